"""The credentials that a request carried, kept out of what a model reads."""

import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

_MIN_SECRET_CHARACTERS = 8  # A shorter one would be found in innocent text.
_SECRET_NAME = re.compile(r"auth(?!or$)|key|token|secret|passw|session|sid$|signature")


def secrets_of(
    request: Any,
    credentials: Collection[tuple[str, str]] = (),
    offered: Collection[str] = (),
    fixed: Iterable[tuple[str, Any]] = (),
) -> set[str]:
    """Find the credentials that `request` carried, as an API might echo them. What the model set is not one."""
    cookies = [pair.strip().partition("=")[::2] for pair in request.headers.get("cookie", "").split(";")]
    sent = {"header": request.headers.multi_items(), "query": request.url.params.multi_items(), "cookie": cookies}
    values = {
        value
        for location, pairs in sent.items()
        for name, value in pairs
        if (location, name.lower()) in credentials
        or (_SECRET_NAME.search(name.lower()) and name.lower() not in offered)
    }
    values |= {value for name, value in fixed if isinstance(value, str) and _SECRET_NAME.search(name.lower())}
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    values.add(token)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(token).decode().partition(":")
            values.add(password or user)  # Some APIs take their key as the user's name.
    return {form for value in values if len(value) >= _MIN_SECRET_CHARACTERS for form in _spellings(value)}


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    return {secret, in_json, in_json.replace("/", r"\/"), quote(secret), quote(secret, safe=""), quote_plus(secret)}


def hide(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text
