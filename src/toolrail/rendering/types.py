"""Notes where a result's JSON has a Decimal, a date or a time, and puts those back. JSON has them all as text.

The note is a JSON Schema with nothing but formats in it, so it is read in the same way as a declared return type.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from toolrail.rendering.converters import converter_for, native
from toolrail.rendering.writer import as_plain
from toolrail.spec import JsonObject

FORMATS: dict[str, type] = {
    "decimal": Decimal,
    "date-time": datetime,  # It comes before `date`, which is its base.
    "date": date,
    "time": time,
    "duration": timedelta,
}


def types_in(output: Any, written: Any) -> JsonObject:
    """Describe the typed values of an output. Only what is in its JSON counts, as middleware may hide some."""
    if isinstance(written, str):
        return next(({"format": name} for name, kind in FORMATS.items() if isinstance(output, kind)), {})
    if not isinstance(written, dict | list):
        return {}
    parts = _parts(output)
    if isinstance(written, dict) and isinstance(parts, dict):
        if not parts.keys() >= written.keys():  # Its keys are not text.
            parts = dict(zip(as_plain(dict.fromkeys(parts)), parts.values(), strict=False))
        members = {key: types_in(parts.get(key), item) for key, item in written.items()}
        typed = {key: member for key, member in members.items() if member}
        return {"properties": typed} if typed else {}
    if isinstance(written, list) and isinstance(parts, list):
        items = list(map(types_in, parts, written))
        if any(items):
            return {"items": items[0]} if items.count(items[0]) == len(items) else {"prefixItems": items}
    return {}


def parse_format(text: str, format: str | None) -> object:
    """Read text as what its format says. It stays text if it is not that, as after middleware has rewritten it."""
    with suppress(ValueError, ArithmeticError):
        return _parser(format)(text) if format in FORMATS else text
    return text


def _parts(output: Any) -> Any:
    """Give the dict or the list that a value is written as, with its items as they are. None if there is none."""
    with suppress(Exception):  # The converter is the user's, and has been reported when the value was written.
        while type(output) not in (dict, list):
            convert = converter_for(output.__class__)
            output = convert(output) if convert and convert is not native else output.model_dump(by_alias=True)
        return output
    return None


@cache
def _parser(format: str) -> Callable[[str], object]:
    from pydantic import TypeAdapter

    kind: Any = FORMATS[format]
    if kind is timedelta:
        return TypeAdapter(timedelta).validate_python
    return Decimal if kind is Decimal else kind.fromisoformat
