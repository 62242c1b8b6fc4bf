"""Finds the defaults that are secrets, which must not go to a provider in a schema."""

import inspect
import os
import re
from contextlib import suppress
from typing import Any

from toolrail.schema.marks import SECRET_DEFAULT
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import is_secret_name

_MIN_LENGTH = 8
"""Shorter text is in the environment by chance, like "C" or "root"."""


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
