"""What an answer means: a value for the model, or an error that says whether anything may have happened."""

import json
import re
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any
from urllib.parse import quote, quote_plus

from toolrail.errors import ToolError, ToolErrorType
from toolrail.media import File, Image

MAX_BYTES = 10_000_000

_MAX_ERROR_CHARACTERS = 2000
_MIN_SECRET_CHARACTERS = 8  # A shorter one would be found in innocent text.
_SECRET_NAME = re.compile(r"auth(?!or$)|key|token|secret|passw|session|sid$|signature")
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|ndjson|jsonl|xml|yaml|javascript|urlencoded)")
_ERROR_TYPES = {
    400: ToolErrorType.VALIDATION,
    401: ToolErrorType.PERMISSION,
    403: ToolErrorType.PERMISSION,
    404: ToolErrorType.NOT_FOUND,
    408: ToolErrorType.TIMEOUT,
    410: ToolErrorType.NOT_FOUND,
    422: ToolErrorType.VALIDATION,
    429: ToolErrorType.RATE_LIMIT,
    502: ToolErrorType.UNAVAILABLE,
    503: ToolErrorType.UNAVAILABLE,
    504: ToolErrorType.TIMEOUT,
}


class UnknownOutcome(ToolError):
    """The request was sent, and the API may have acted on it. The tool's effect decides whether to send it again."""

    def __init__(self, message: str, *, type: ToolErrorType, retry_after: float | None = None) -> None:
        super().__init__(message, type=type, retry_after=retry_after, outcome_unknown=True)


def result_of(response: Any, body: bytes, secrets: Collection[str]) -> Any:
    """The tool's output. Raises `ToolError` for a failure."""
    if not response.is_success and response.status_code not in (303, 304):  # 303: done, and the result is elsewhere.
        raise _failure(response, _hidden(_decoded(response, body), secrets))
    if len(body) > MAX_BYTES:  # Not an error, or the model would repeat a write that worked.
        return {"status": response.status_code, "note": f"The answer is over {MAX_BYTES:,} bytes, so it is left out."}
    if not body or not response.is_success:
        location = _hidden(response.headers.get("location", ""), secrets)
        return {"status": response.status_code} | ({"location": location} if location else {})
    media_type = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    if not _TEXT_TYPE.fullmatch(media_type):
        return (Image if media_type.startswith("image/") else File)(body, media_type)
    text = _hidden(_decoded(response, body), secrets)
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return json.loads(text.removeprefix("\ufeff"))
    return text


def secrets_of(request: Any, credentials: Collection[tuple[str, str]], offered: Collection[str]) -> set[str]:
    """The credentials that `request` carried, as an API might echo them. What the model itself set is none."""
    cookies = [pair.strip().partition("=")[::2] for pair in request.headers.get("cookie", "").split(";")]
    sent = {"header": request.headers.multi_items(), "query": request.url.params.multi_items(), "cookie": cookies}
    values = {
        value
        for location, pairs in sent.items()
        for name, value in pairs
        if (location, name.lower()) in credentials
        or (_SECRET_NAME.search(name.lower()) and name.lower() not in offered)
    }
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


def _hidden(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text


def _decoded(response: Any, body: bytes) -> str:
    return body.decode(response.encoding, errors="replace")


def _failure(response: Any, text: str) -> ToolError:
    status = response.status_code
    detail = "a redirect, which is never followed" if 300 <= status < 400 else text.strip()[:_MAX_ERROR_CHARACTERS]
    message = f"The API answered HTTP {status}: {detail}" if detail else f"The API answered HTTP {status}."
    error_type, wait = _ERROR_TYPES.get(status, ToolErrorType.EXECUTION), _retry_after(response)
    if status >= 500 or status == 408:  # Even 503: a gateway says it when the server behind it dies halfway.
        return UnknownOutcome(message, type=error_type, retry_after=wait)
    # Many a server answers a finished POST with 302.
    unknown = status in (301, 302)
    return ToolError(message, type=error_type, recoverable=status == 429, retry_after=wait, outcome_unknown=unknown)


def _retry_after(response: Any) -> float | None:
    value = response.headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        return float(value)
    try:
        return max(0.0, float(parsedate_to_datetime(value).timestamp() - time()))
    except (ValueError, OverflowError):
        return None
