"""Puts names in place of the opaque enum values that pydantic writes inside a model."""

from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from toolrail.utils.enums import by_name, opaque_members


@lru_cache(maxsize=1024)
def has_opaque_enums(cls: type) -> bool:
    """Whether a class is pydantic's, and declares such an enum at any depth."""
    todo: list[Any] = [getattr(cls, "__pydantic_core_schema__", None)]
    while todo:
        if type(part := todo.pop()) is dict:
            if part.get("type") == "enum" and opaque_members(part["cls"]):
                return True
            todo += part.values()
        elif type(part) in (list, tuple):
            todo += part
    return False


def with_enum_names(model: Any, written: Any) -> Any:
    """`written` is the model in JSON's types. Its dump in Python's types has the same shape, and keeps the members."""
    return _named(model.__pydantic_serializer__.to_python(model, by_alias=True, warnings=False), written)


def _named(dumped: Any, written: Any) -> Any:
    if isinstance(dumped, Enum):
        name = by_name(dumped)
        # If it was not written as its value, a serializer of the model's own has had its say.
        return name if name is not dumped and written == to_jsonable_python(dumped, fallback=str) else written
    if isinstance(dumped, dict) and isinstance(written, dict) and len(dumped) == len(written):
        return {
            by_name(key) if isinstance(key, Enum) else text: _named(dumped[key], written[text])
            for key, text in zip(dumped, written, strict=True)
        }
    if isinstance(dumped, list | tuple) and isinstance(written, list) and len(dumped) == len(written):
        return list(map(_named, dumped, written))
    if isinstance(dumped, set | frozenset) and isinstance(written, list):  # The two may be in different orders.
        members = [each for each in dumped if isinstance(each, Enum)]
        return [next((by_name(each) for each in members if each.value == item), item) for item in written]
    return written
