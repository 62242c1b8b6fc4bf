"""Makes text safe to pass on: with nothing hidden from a person, and nothing that UTF-8 cannot spell."""

import json
import re
from typing import Any

# What `str.isprintable` passes, though it leaves no mark: joiners, fillers, variation selectors, blank Braille.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def in_full(text: str) -> str:
    """Write `text` as one line in which every character can be seen."""
    escaped = (escape(letter) if not letter.isprintable() or _BLANKS.match(letter) else letter for letter in text)
    return "".join(escaped)


def escape(text: str) -> str:
    """Escape `text` as JSON does."""
    return json.dumps(text)[1:-1]


def well_formed(value: Any) -> Any:
    """Copy text or JSON, with U+FFFD for each lone surrogate. The halves of a pair are joined."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item) for key, item in value.items()}
    return list(map(well_formed, value)) if isinstance(value, list) else value
