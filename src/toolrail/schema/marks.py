"""Marks are private keywords, which tell dispatch about a schema what a model is not told.

One of them flags a default that is a secret, since a schema goes to the provider with every request.
"""

import inspect
import os
import re
from contextlib import suppress
from typing import Any

from toolrail.schema.walk import transform
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import is_secret_name

ENUM_VALUES = "x-toolrail-values"
"""Beside an `enum` of names: the value of each, which is accepted too."""
SECRET = "x-toolrail-secret"
"""The value is a secret, though its `format` is not "password"."""
SECRET_DEFAULT = "x-toolrail-secret-default"
"""The `default` beside it is a secret."""

MARKS = frozenset({ENUM_VALUES, SECRET, SECRET_DEFAULT})


_MIN_LENGTH = 8
"""Shorter text is in the environment by chance, like "C" or "root"."""


def unmarked(schema: JsonObject) -> JsonObject:
    """Copy a schema as a model may see it: with no marks, and no secret defaults."""

    def strip(node: JsonObject) -> JsonObject:
        hidden = MARKS | {"default"} if SECRET_DEFAULT in node else MARKS
        return {keyword: value for keyword, value in node.items() if keyword not in hidden}

    return transform(schema, strip)


def is_secret(node: JsonObject) -> bool:
    """Tell whether a node describes a secret value."""
    return node.get("format") == "password" or SECRET in node


def mark_secret_defaults(schema: JsonObject, owner: Any) -> JsonObject:
    """Mark the properties of an object's schema whose defaults are secrets. `owner` is their function or class."""
    for name, node in schema.get("properties", {}).items():
        if isinstance(node, dict) and _is_secret(name, node.get("default"), owner):
            node[SECRET_DEFAULT] = True
    return schema


def _is_secret(name: str, value: Any, owner: Any) -> bool:
    if isinstance(value, dict):
        return any(_is_secret(key, item, owner) or _is_secret(name, item, owner) for key, item in value.items())
    if isinstance(value, list):
        return any(_is_secret(name, item, owner) for item in value)
    if not value or not isinstance(value, str):
        return False
    if is_secret_name(name):
        return True
    return len(value) >= _MIN_LENGTH and (_is_login_url(value) or _is_from_environment(value, owner))


def _is_login_url(text: str) -> bool:
    return re.search(r"://[^/@:]*:[^/@]+@", text) is not None


def _is_from_environment(text: str, owner: Any) -> bool:
    if not any(
        value == text or (len(value) >= _MIN_LENGTH and value in text and name != "PWD" and is_secret_name(name))
        for name, value in os.environ.items()
    ):
        return False
    # What is written in the source stays, or `stage="production"` would give each machine a schema of its own.
    with suppress(OSError, TypeError):
        source = inspect.getsource(inspect.getmodule(owner) or owner)
        return f'"{text}"' not in source and f"'{text}'" not in source
    return True
