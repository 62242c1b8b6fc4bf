"""From the values that leave the sandbox to JSON's."""

from datetime import date, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any

from pydantic_core import to_jsonable_python
from pydantic_monty import MontyClassProxy

from toolrail.scripts import placeholder
from toolrail.scripts.limits import MAX_OUTPUT, ScriptStopped

_MAX_DEPTH = 100
_MAX_INT_BITS = 4096


def as_json_value(value: object, what: str) -> Any:
    """Convert a value, within the limit on output: a list that holds itself twice over is small only in the sandbox.

    Raises `TypeError` for what JSON cannot say, `ScriptStopped` past a limit, and `ResultNeeded` for a placeholder.
    """
    room = MAX_OUTPUT

    def convert(value: object, depth: int) -> Any:
        nonlocal room
        room -= 2 + (len(value) if isinstance(value, str) else value.bit_length() // 3 if type(value) is int else 0)
        if room < 0 or depth > _MAX_DEPTH:
            raise ScriptStopped(f"The size of {what} is past the limit of {MAX_OUTPUT:,} characters or its depth.")
        match value:
            case str() if placeholder.TEXT in value:
                raise placeholder.ResultNeeded
            case str() | None:
                return value
            case int() if value.bit_length() <= _MAX_INT_BITS:
                return value
            case float() if isfinite(value):
                return value
            case dict():
                return {_key(convert(key, depth)): convert(item, depth + 1) for key, item in value.items()}
            case list() | tuple():
                return [convert(item, depth + 1) for item in value]
            case set() | frozenset():  # Its order here differs from one process to the next.
                return sorted((convert(item, depth + 1) for item in value), key=repr)
            case Decimal() | date() | time() | timedelta():
                return convert(to_jsonable_python(value), depth)
            case MontyClassProxy(name=placeholder.CLASS):
                raise placeholder.ResultNeeded
            case MontyClassProxy(is_dataclass=True):
                return convert(value.attributes, depth)
        kind = getattr(value, "name", type(value).__name__)
        raise TypeError(f"Only JSON values can be in {what}, and this {kind} is not one.")

    return convert(value, 0)


def _key(key: object) -> str:
    return key if isinstance(key, str) else str(key)
