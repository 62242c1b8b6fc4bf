"""Text that a person decides on, with nothing in it hidden."""

import json
import re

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
