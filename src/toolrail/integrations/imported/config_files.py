"""Configuration files as editors save them: JSON with comments and trailing commas, and `${NAME}` in a value."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolrail.errors import UsageError

# Blanked, so that an error keeps its line. A JSON5 reader would not do: it reads "C:\Users" as "C:Users".
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*+"?)|,(?=\s*[]}])', re.DOTALL)


_VARIABLE = re.compile(r"\$\{(?:(env:)?(\w+|/)(?::-([^{}]*))?\})?")


def read_jsonc(path: Path) -> Any:
    """Read a file of settings. A repeated key is an error."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        for noise in _COMMENT, _TRAILING_COMMA:
            text = noise.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
        return json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is repeated")
        found[key] = value
    return found


def expand(text: str, predefined: Mapping[str, str] | None = None) -> str:
    """Fill in `${NAME}`, `${env:NAME}` and `${NAME:-default}`. Raises `ValueError` for one that has no value."""

    def value_of(match: re.Match[str]) -> str:
        from_environment, name, default = match.groups()
        if name is None:
            raise ValueError("only ${NAME} and ${NAME:-default} can be filled in, so use an environment variable")
        if predefined and name in predefined and not from_environment:
            return predefined[name]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"the environment variable {name} is not set")
        return os.environ[name]

    return _VARIABLE.sub(value_of, text)
