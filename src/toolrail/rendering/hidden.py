"""Tells which fields of a class a model is not shown, and keeps their values from the class's own serializers."""

from collections import deque
from collections.abc import Iterable, Iterator
from copy import copy
from functools import lru_cache
from typing import Any, NoReturn, Self, get_args

from pydantic_core import SchemaSerializer, core_schema

from toolrail.utils.sensitive import MASK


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
    excluded = (
        name for name, field in declared_fields(cls).items() if name.startswith("_") or _has(field, "exclude", True)
    )
    return _secret_fields(cls).union(excluded)


@lru_cache(maxsize=1024)
def _secret_fields(cls: type) -> frozenset[str]:
    """Name the fields with `repr=False`. One that is only excluded is often there for a serializer to read."""
    fields = declared_fields(cls) | {field.name: field for field in getattr(cls, "__attrs_attrs__", ())}
    return frozenset(name for name, field in fields.items() if _has(field, "repr", False))


def _has(field: Any, option: str, value: bool) -> bool:
    annotation = getattr(field, "type", None) or getattr(field, "annotation", None)
    if f"{option}={value}" in str(annotation):  # It may be postponed, and so be text.
        return True
    marks = (field, getattr(field, "default", None), *get_args(annotation))
    return any(getattr(mark, option, None) is value for mark in marks)


def masked(value: Any, originals: dict[int, Any], inside: tuple[int, ...] = ()) -> Any:
    """Give a value with a mask in each field that has `repr=False`, at any depth.

    Nothing is changed: what holds such a field is copied, and `originals` leads from each copy's id to its original.
    """
    if isinstance(value, str | int | float | type) or id(value) in inside:
        return value
    inside = (*inside, id(value))
    parts = _parts(value)
    secret = _secret_fields(value.__class__)
    twins = {
        key: _Mask() if key in secret and part is not None else masked(part, originals, inside)
        for key, part in parts.items()
    }
    if all(twins[key] is parts[key] for key in parts):
        return value
    twin = _with_parts(value, twins)
    originals[id(twin)] = value
    return twin


def hidden_places(value: Any, written: Any) -> Iterator[list[str | int]]:
    """Give the path of each field with `repr=False` that `written`, the value as JSON, therefore lacks."""
    if isinstance(written, list) and isinstance(value, list | tuple):
        parts: Iterable[tuple[Any, Any]] = enumerate(value[: len(written)])
    elif isinstance(written, dict):
        for name in _secret_fields(value.__class__).difference(written):
            yield [name]
        # An ORM's row may have left its session, and asking it for an attribute would then raise.
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        parts = ((name, part) for name, part in fields.items() if name in written)
    else:
        return
    for key, part in parts:
        yield from ([key, *path] for path in hidden_places(part, written[key]))


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    cls: type = type(value)
    stored = (name for name in {*declared_fields(cls), *_secret_fields(cls)} if not _is_computed(cls, name))
    return {name: getattr(value, name, None) for name in stored} | (getattr(value, "__pydantic_extra__", None) or {})


def _is_computed(cls: Any, name: str) -> bool:
    return hasattr(cls, "__pydantic_decorators__") and name in cls.__pydantic_decorators__.computed_fields


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, list | tuple | set | frozenset | deque):
        return getattr(value, "_make", type(value))(parts.values())
    twin = copy(value)
    extras = twin if isinstance(twin, dict) else getattr(twin, "__pydantic_extra__", None) or {}
    for key, part in parts.items():
        if key in extras:
            extras[key] = part
        else:
            object.__setattr__(twin, key, part)  # The class may be frozen.
    return twin


class _Mask:
    """A mask stands in for a hidden value. A part of it is masked too, and a question about it has no answer."""

    __pydantic_serializer__ = SchemaSerializer(core_schema.any_schema(serialization=core_schema.to_string_ser_schema()))

    def __repr__(self) -> str:
        return MASK

    def __format__(self, spec: str) -> str:
        return MASK

    def __getitem__(self, key: object) -> str:
        return MASK

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: object, **kwargs: object) -> Self:
        return self

    def __hash__(self) -> int:
        return id(self)

    def _refuse(self, *others: object) -> NoReturn:
        raise TypeError("A serializer depends on a field with repr=False. Work that out in a computed field instead.")

    __bool__ = __eq__ = __len__ = __iter__ = _refuse
