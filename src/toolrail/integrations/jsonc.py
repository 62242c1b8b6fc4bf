"""JSON with comments and trailing commas, as editors save their settings."""

import json
import re
from pathlib import Path
from typing import Any

from toolrail.errors import UsageError

# Blanked, so that an error keeps its line. A JSON5 reader would not do: it reads "C:\Users" as "C:Users".
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*+"?)|,(?=\s*[]}])', re.DOTALL)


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
