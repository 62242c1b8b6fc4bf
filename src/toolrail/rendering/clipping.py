"""Caps the text of a result, between rows where it has any."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_MAX_DEPTH = 4
"""How far inside objects the rows are looked for. Each level reads the text once more."""

_NOTICE = "\n[... truncated: only the first {} of {} rows are shown ...]"

_decode = json.JSONDecoder().raw_decode
_first_key = re.compile(r'\[(\{"\w+":)').match
_skip = re.compile(r"[\s,:]*").match


class _Span(NamedTuple):
    """A span is a JSON value, and where it is in the text."""

    value: Any
    start: int
    end: int


def clip(text: str, limit: int) -> str:
    """Shorten text to about `limit` characters, and say what is left out.

    JSON keeps its first rows, whole. Other text keeps its start and its end.
    """
    if len(text) > limit:
        text = _first_flat_rows(text, limit) or _first_rows(text, limit) or _both_ends(text, limit)
    return replace_surrogates(text)


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which no provider takes, with a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _both_ends(text: str, limit: int) -> str:
    head = limit * 2 // 3
    notice = f"\n[... truncated: {len(text) - limit} of {len(text)} characters left out ...]\n"
    return text[:head] + notice + text[len(text) - (limit - head) :]


def _first_flat_rows(text: str, limit: int) -> str | None:
    """Cut a list of flat records, which most large results are, without parsing it."""
    opening = _first_key(text)
    if not opening or not text.endswith("}]"):
        return None
    # A bare quote before a letter opens a string, so this is never found inside one.
    between = "}," + opening[1]
    total = text.count(between) + 1
    end = text.rfind(between, 0, max(limit - len(_NOTICE.format(total, total)), 0) + len(between) - 2)
    if end < 0 or text.count("{") != total:  # Any other brace may be that of an inner record.
        return None
    count = text.count(between, 0, end) + 1
    return text[:end] + "}]" + _NOTICE.format(count, total)


def _first_rows(text: str, limit: int) -> str | None:
    """Cut the text itself, so that what is kept is not changed by being read and written again."""
    with suppress(ValueError, RecursionError):
        rows = _bulk(text, _span(text, 0), len(text) - limit)
        if rows is None:
            return None
        total = len(rows.value)
        rest = text[rows.end - 1 :]
        room = limit - len(rest) - len(_NOTICE.format(total, total))
        count = end = 0
        for row in _members(text, rows):
            if row.end > room:
                break
            count, end = count + 1, row.end
        if count:
            return text[:end] + rest + _NOTICE.format(count, total)
    return None


def _bulk(text: str, span: _Span, excess: int) -> _Span | None:
    """Find the list or the map that holds most of the text, and is long enough to give up `excess` characters."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(span.value, dict) or not 0 < len(span.value) <= 50:
            break
        largest = max(_members(text, span), key=lambda member: member.end - member.start)
        if largest.end - largest.start <= max(excess, (span.end - span.start) // 2):
            break
        span = largest
    return span if isinstance(span.value, dict | list) else None


def _members(text: str, container: _Span) -> Iterator[_Span]:
    position = container.start + 1
    for _ in container.value:
        if isinstance(container.value, dict):
            position = _span(text, position).end  # The key.
        member = _span(text, position)
        yield member
        position = member.end


def _span(text: str, position: int) -> _Span:
    separators = _skip(text, position)
    start = separators.end() if separators else position
    value, end = _decode(text, start)
    return _Span(value, start, end)
