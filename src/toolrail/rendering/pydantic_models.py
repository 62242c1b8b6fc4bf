"""Writes pydantic models with no hidden field, and with opaque enums by name.

pydantic writes a model and all that it holds in one call, and knows neither rule. Walking each instance in Python would
be slow, so a class's schema is read once, and only the instances of a class that may break a rule are walked.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from toolrail.utils.enums import by_name, opaque_members


@lru_cache(maxsize=1024)
def declared_fields(cls: Any) -> dict[str, Any]:
    """Give the fields of a pydantic model or a dataclass by name, with its computed ones. Other classes have none."""
    declared = dict(getattr(cls, "__dataclass_fields__", {}))
    declared |= getattr(cls, "__pydantic_fields__", {})
    if hasattr(cls, "__pydantic_decorators__"):
        declared |= {name: each.info for name, each in cls.__pydantic_decorators__.computed_fields.items()}
    return declared


@lru_cache(maxsize=1024)
def hidden_fields(cls: type) -> frozenset[str]:
    """Name the fields that are private by their name, by `repr=False` or by pydantic's `exclude=True`."""

    def is_hidden(field: Any) -> bool:
        annotation = getattr(field, "type", None)
        if "exclude=True" in str(annotation) or "repr=False" in str(annotation):  # It may be postponed, and so be text.
            return True
        marks = (field, getattr(field, "default", None), *get_args(annotation))
        return any(getattr(mark, "exclude", None) is True or getattr(mark, "repr", None) is False for mark in marks)

    return frozenset(name for name, field in declared_fields(cls).items() if name.startswith("_") or is_hidden(field))


@lru_cache(maxsize=1024)
def has_opaque_enums(cls: type) -> bool:
    """Tell whether a pydantic class declares such an enum at any depth."""
    return any(node.get("type") == "enum" and opaque_members(node["cls"]) for node in schema_nodes(cls))


def may_hide_fields(cls: type) -> bool:
    """Tell whether a pydantic class declares a hidden field at any depth, or has a place that may hold any model."""
    return any(
        node.get("type") in ("any", "is-instance")
        or node.get("extra_fields_behavior") == "allow"
        or (node.get("type") in ("model", "dataclass") and hidden_fields(node["cls"]))
        for node in schema_nodes(cls)
    )


def schema_nodes(cls: type) -> Iterator[dict[str, Any]]:
    """Yield each dict in a pydantic class's core schema."""
    todo: list[Any] = [getattr(cls, "__pydantic_core_schema__", None)]
    while todo:
        part = todo.pop()
        if type(part) is dict:
            yield part
            todo += part.values()
        elif type(part) in (list, tuple):
            todo += part


def hidden_parts(value: Any) -> dict[Any, Any]:
    """Find the hidden fields at any depth of a value, in the form of pydantic's `exclude` argument."""
    cls: type = type(value)
    if getattr(cls, "__pydantic_root_model__", False):
        return hidden_parts(value.root)
    if isinstance(value, set | frozenset):  # pydantic applies a set's `exclude` to each of its items.
        return {key: inner for item in value for key, inner in hidden_parts(item).items()}
    hidden: dict[Any, Any] = dict.fromkeys(hidden_fields(cls), True)
    members: Mapping[Any, Any]
    if isinstance(value, Mapping):
        members = value
    elif isinstance(value, list | tuple | deque):
        members = dict(enumerate(value))
    else:
        shown = {name: getattr(value, name, None) for name in declared_fields(cls) if name not in hidden}
        members = shown | (getattr(value, "__pydantic_extra__", None) or {}) if shown else {}
    for key, member in members.items():
        inner = type(member) not in (str, int, float) and hidden_parts(member)
        if inner:
            hidden[key] = inner
    return hidden


def with_enum_names(model: Any, written: Any, hidden: dict[Any, Any]) -> Any:
    """Put names in place of the opaque enum values in `written`, which is the model as JSON without its `hidden` parts.

    The model's dump in Python's types has the same shape, and still has the members.
    """
    cls: type = type(model)
    if not has_opaque_enums(cls):
        return written
    dumped = model.__pydantic_serializer__.to_python(model, exclude=hidden, by_alias=True, warnings=False)
    return _named(dumped, written)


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
