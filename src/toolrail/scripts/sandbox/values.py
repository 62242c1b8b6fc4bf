"""The values that cross into and out of the sandbox. Outside it they are JSON, which is what the journal replays."""

from datetime import date, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any

from pydantic_core import to_jsonable_python
from pydantic_monty import MontyClassProxy

from toolrail.rendering.types import parse_format
from toolrail.schema.flat import KINDS
from toolrail.schema.shapes import Shape, item_shapes, member_shapes
from toolrail.scripts.limits import MAX_OUTPUT, ScriptStopped
from toolrail.scripts.sandbox import prelude
from toolrail.utils.sensitive import MASK

_MAX_DEPTH = 100
_MAX_INT_BITS = 4096


def as_script_value(value: Any, shapes: list[Shape], secret: object) -> object:
    """Give a result's JSON with a Decimal, a date or a time wherever `shapes` has one, and `secret` for each mask."""
    if value == MASK:
        return secret
    forms = [form for shape in shapes for form in shape.forms if KINDS.get(type(value)) in form.types]
    match value:
        case dict():
            return {key: as_script_value(item, member_shapes(forms, key), secret) for key, item in value.items()}
        case list():
            return [as_script_value(item, item_shapes(forms, index), secret) for index, item in enumerate(value)]
        case str() if len({form.format for form in forms}) == 1:
            return parse_format(value, forms[0].format)
    return value


def as_json_value(value: object, *, is_result: bool = False) -> Any:
    """Convert a value, within the limit on output: a list that holds itself twice over is small only in the sandbox.

    Raises `ScriptStopped` past a limit, and `ResultNeeded` for a placeholder. What JSON cannot say is a `TypeError` in
    a call's arguments. In the script's result it is described, as the work has been done by then.
    """
    what = "the script's result" if is_result else "a call's arguments"
    room = MAX_OUTPUT

    def convert(value: object, depth: int) -> Any:
        nonlocal room
        room -= 2 + (len(value) if isinstance(value, str) else value.bit_length() // 3 if type(value) is int else 0)
        if room < 0 or depth > _MAX_DEPTH:
            raise ScriptStopped(f"The size of {what} is past the limit of {MAX_OUTPUT:,} characters or its depth.")
        match value:
            case str() if prelude.UNMADE_TEXT in value:
                raise prelude.ResultNeeded
            case str() | None:
                return value
            case int() if value.bit_length() <= _MAX_INT_BITS:
                return value
            case float() if isfinite(value):
                return value
            case dict():
                return {str(convert(key, depth)): convert(item, depth + 1) for key, item in value.items()}
            case list() | tuple():
                return [convert(item, depth + 1) for item in value]
            case set() | frozenset():  # Its order here differs from one process to the next.
                return sorted((convert(item, depth + 1) for item in value), key=repr)
            case Decimal() | date() | time() | timedelta():
                return convert(to_jsonable_python(value), depth)
            case MontyClassProxy(name=prelude.UNMADE):
                raise prelude.ResultNeeded
            case MontyClassProxy(is_dataclass=True):
                return convert(value.attributes, depth)
            case MontyClassProxy(name=prelude.SECRET):
                if is_result:
                    return MASK
                raise ScriptStopped(prelude.NO_SECRETS)
            case BaseException() if is_result:
                return convert(f"{type(value).__name__}: {value}", depth)
        kind = getattr(value, "name", type(value).__name__)
        if is_result:
            return f"<{kind}>"
        raise TypeError(f"Only JSON values can be in {what}, and this {kind} is not one.")

    return convert(value, 0)
