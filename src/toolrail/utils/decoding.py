"""Turns the bytes of a text file into text, in the encoding that chardet finds."""

import re
from typing import NamedTuple

CODE_PAGES = (*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030")
"""What Excel saves a CSV file in, depending on the language of Windows."""
_EVIDENT = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
"""A file's bytes leave no doubt of these, so they hold even against a charset that is declared."""
_WEIGHTS = {"cp1252": 1.5}
"""It is the commonest code page, and chardet alone takes short Spanish and Italian files for others."""
_PLAIN_LINES = re.compile(rb"(?<=\n)[\t\n\r -~]{1000,}\n")
"""They tell nothing, and could fill the 16 kB by which chardet judges."""
_CHARSET = re.compile(r';\s*charset="?([\w-]+)', re.IGNORECASE)


class Decoded(NamedTuple):
    text: str
    caveat: str | None
    """What whoever reads the text must be told, if its encoding is a guess."""


def charset_of(media_type: str) -> str:
    """Give the charset that a media type declares, or an empty text."""
    found = _CHARSET.search(media_type)
    return found[1] if found else ""


def decode(data: bytes, media_type: str = "") -> Decoded | None:
    """Give a file's text, or None if it is not text."""
    from chardet import detect_all
    from chardet.registry import lookup_encoding

    declared = lookup_encoding(charset_of(media_type))
    if declared == "iso8859-1":  # Servers call Windows-1252 by this name, which has no € or curly quotes.
        declared = "cp1252"
    others = [declared] if declared and declared not in _EVIDENT else CODE_PAGES
    candidates = detect_all(
        _PLAIN_LINES.sub(b"", data),
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        include_encodings=[*_EVIDENT, *others],
        no_match_encoding=declared if declared in others else None,
        compat_names=False,
    )
    best = max(candidates, key=lambda each: each["confidence"] * _WEIGHTS.get(each["encoding"] or "", 1))
    encoding = best["encoding"]
    text = data.decode(encoding or "utf-8", errors="replace")
    if encoding is None:  # chardet says so of any file with control characters, such as a coloured log.
        return None if "\ufffd" in text else Decoded(text, None)
    is_guess = encoding not in (declared, *_EVIDENT)
    return Decoded(text, f"read as {encoding}, which is a guess, so some letters may be wrong" if is_guess else None)
