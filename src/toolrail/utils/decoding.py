"""Turns the bytes of a text file into text.

A file in one of Windows' code pages does not say which, and in a short one several give letters that make sense. The
library scores them all. Where the best two are close, the reader is given both, since it can tell a name from nonsense.
"""

import re
from contextlib import suppress
from typing import NamedTuple

_WITH_BOM = ["utf-8-sig", "utf-16", "utf-32"]
_CODE_PAGES = [*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030"]
"""What Excel saves a CSV file in, depending on the language of Windows."""
_WESTERN_PRIOR = 1.5
"""Most such files are in Windows-1252. Without this weight, short Spanish and Italian ones are taken for others."""
_CLOSE = 0.65
_PLAIN_LINES = re.compile(rb"(?<=\n)[\t-~]{1000,}\n")
"""They tell nothing, and could fill all of the library's sample."""
_CHARSET = re.compile(r';\s*charset="?([\w-]+)', re.IGNORECASE)


class Reading(NamedTuple):
    """A reading is a file's text in one encoding."""

    text: str
    guess: str | None = None
    """The encoding, if the file does not state it."""


def charset_of(media_type: str) -> str | None:
    """Give the charset that a media type declares."""
    found = _CHARSET.search(media_type)
    return found[1] if found else None


def readings_of(data: bytes, media_type: str = "") -> list[Reading]:
    """Give the likeliest text, and then any other that is nearly as likely. Bytes that are not text have none."""
    declared = charset_of(media_type)
    with suppress(ValueError):  # The charset is unknown, or the bytes are not in it.
        if declared and declared.lower() != "utf-8":
            return [Reading(data.decode(_likeliest(data, [declared])[0]))]
    with suppress(ValueError):
        return [Reading(data.decode("utf-8-sig"))]
    as_utf_8 = data.decode("utf-8-sig", errors="replace")
    if _is_mostly_sound(as_utf_8):
        return [Reading(as_utf_8)]
    guesses: dict[str, str] = {}
    with suppress(ValueError):
        for encoding in _likeliest(data, _CODE_PAGES):
            guesses.setdefault(data.decode(encoding), encoding)
    return [Reading(text, None if encoding in _WITH_BOM else encoding) for text, encoding in guesses.items()]


def _is_mostly_sound(as_utf_8: str) -> bool:
    """A file that was cut off, or has a stray byte, is still UTF-8. A code page seldom makes a sound character."""
    beyond_ascii = len(as_utf_8) - len(as_utf_8.encode("ascii", errors="ignore"))
    return 5 * as_utf_8.count("\ufffd") <= beyond_ascii


def _likeliest(data: bytes, encodings: list[str]) -> list[str]:
    """List the best of the encodings, and those that come close to it. Raise `ValueError` if none fits."""
    from chardet import detect_all

    sample = _PLAIN_LINES.sub(b"", data)
    found = detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=_WITH_BOM + encodings,
        compat_names=False,
        no_match_encoding=None,
    )
    scores = {
        each["encoding"]: each["confidence"] * (_WESTERN_PRIOR if each["encoding"] == "cp1252" else 1)
        for each in found
        if each["encoding"]
    }
    least = _CLOSE * max(scores.values())
    return sorted((name for name in scores if scores[name] >= least), key=scores.__getitem__, reverse=True)
