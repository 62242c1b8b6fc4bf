"""Tells which fields of a class a model is not shown, and keeps their values from the class's own serializers."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import lru_cache
from operator import is_
from types import SimpleNamespace
from typing import Any, NoReturn, Self, get_args

from pydantic_core import SchemaSerializer, core_schema

from toolrail.utils.sensitive import MASK, is_secret_name


@lru_cache(maxsize=1024)
def declared_fields(cls: Any) -> dict[str, Any]:
    """Give the fields of a pydantic model or a dataclass by name, with its computed ones. Other classes have none."""
    return getattr(cls, "__dataclass_fields__", {}) | getattr(cls, "__pydantic_fields__", {}) | _computed_fields(cls)


@lru_cache(maxsize=1024)
def hidden_fields(cls: type) -> frozenset[str]:
    """Name the fields that are private by their name, by `repr=False` or by pydantic's `exclude=True`."""
    excluded = (name for name, field in declared_fields(cls).items() if _has(field, "exclude", True))
    return shown_by_pydantic(cls).union(excluded)


@lru_cache(maxsize=1024)
def shown_by_pydantic(cls: type) -> frozenset[str]:
    """Name those hidden fields that pydantic writes all the same, since it knows only `exclude=True`."""
    return _secret_fields(cls).union(name for name in declared_fields(cls) if name.startswith("_"))


@lru_cache(maxsize=1024)
def _secret_fields(cls: type) -> frozenset[str]:
    """Name the fields with `repr=False`. One that is only excluded is often there for a serializer to read."""
    fields = declared_fields(cls) | {field.name: field for field in getattr(cls, "__attrs_attrs__", ())}
    return frozenset(name for name, field in fields.items() if _has(field, "repr", False))


def secret_columns(row: Any) -> list[str]:
    """Name the columns of a SQLAlchemy or SQLModel row that nobody chose to return, such as a password's hash."""
    names = secretly_named(row.__class__)
    return [name for name in names if isinstance(vars(row).get(name), str | bytes)] if names else []


@lru_cache(maxsize=1024)
def secretly_named(cls: Any) -> list[str]:
    """List the columns of an ORM's class that are named like secrets. Other classes have none."""
    columns = cls.__mapper__.columns.keys() if hasattr(cls, "__mapper__") else ()
    return list(filter(is_secret_name, columns))


def spellings_in(value: Any, names: Collection[str]) -> list[tuple[str, str]]:
    """Pair each of `names` with itself, and with each alias that a model anywhere in a value writes it under."""
    found, seen, todo = {(name, name) for name in names}, {}, [value]
    while todo:
        item = todo.pop()
        if item is None or isinstance(item, str | int | float | type) or id(item) in seen:
            continue
        seen[id(item)] = item  # It is kept, so that its id stays its own.
        fields = declared_fields(item.__class__)
        found |= {(name, _written_name(name, fields[name])) for name in names if name in fields}
        # An ORM's row may have left its session, and asking it for an attribute would then raise.
        todo += (vars(item) if hasattr(item, "__mapper__") else _parts(item)).values()
    return sorted(found)


def _written_name(name: str, field: Any) -> str:
    marks = (field, getattr(field, "default", None), *get_args(getattr(field, "type", None)))
    aliases = (getattr(mark, option, None) for mark in marks for option in ("serialization_alias", "alias"))
    return next((alias for alias in aliases if isinstance(alias, str)), name)


def _has(field: Any, option: str, value: bool) -> bool:
    annotation = getattr(field, "type", None) or getattr(field, "annotation", None)
    if f"{option}={value}" in str(annotation):  # It may be postponed, and so be text.
        return True
    marks = (field, getattr(field, "default", None), *get_args(annotation))
    return any(getattr(mark, option, None) is value for mark in marks)


def masked(
    value: Any,
    originals: dict[int, Any],
    secrets_of: Callable[[type], frozenset[str]] = _secret_fields,
    inside: tuple[int, ...] = (),
) -> Any:
    """Give a value with a mask in each field that `secrets_of` names, and each secret column, at any depth.

    Nothing is changed: what holds such a field is copied, and `originals` leads from each copy's id to its original.
    A computed field cannot be masked in a copy, so an object that hides one gives way to a `StandIn`.
    """
    if isinstance(value, str | int | float | type) or id(value) in inside:
        return value
    inside = (*inside, id(value))
    parts = _parts(value)
    secret = secrets_of(value.__class__)
    twins = {
        key: _Mask() if key in secret and part is not None else masked(part, originals, secrets_of, inside)
        for key, part in parts.items()
    }
    twins |= dict.fromkeys(parts.keys() & secret_columns(value), MASK)
    if isinstance(value, Mapping):  # Its keys may be objects too.
        twins = {masked(key, originals, secrets_of, inside): twin for key, twin in twins.items()}
    computed = secret.intersection(_computed_fields(value.__class__))
    is_unchanged = all(map(is_, twins, parts)) and all(map(is_, twins.values(), parts.values()))
    if is_unchanged and not computed:
        return value
    twin = StandIn(value, twins | dict.fromkeys(computed, _Mask())) if computed else _with_parts(value, twins)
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
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    cls: type = type(value)
    stored = {*declared_fields(cls), *_secret_fields(cls)}.difference(_computed_fields(cls))
    return {name: getattr(value, name, None) for name in stored} | (getattr(value, "__pydantic_extra__", None) or {})


@lru_cache(maxsize=1024)
def _computed_fields(cls: Any) -> dict[str, Any]:
    if hasattr(cls, "__pydantic_decorators__"):
        return {name: each.info for name, each in cls.__pydantic_decorators__.computed_fields.items()}
    if not hasattr(cls, "__dataclass_fields__"):
        return {}
    # pydantic writes a plain dataclass's computed fields too, but keeps no list of them.
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    marks = {name: getattr(member, "decorator_info", None) for name, member in members.items()}
    return {name: mark for name, mark in marks.items() if hasattr(mark, "wrapped_property")}


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, list | tuple | set | frozenset | deque):
        return getattr(value, "_make", type(value))(parts.values())
    if isinstance(value, Mapping):
        return parts
    twin = copy(value)
    extras = getattr(twin, "__pydantic_extra__", None) or {}
    for key, part in parts.items():
        if key in extras:
            extras[key] = part
        elif key in getattr(twin, "__dict__", ()):  # An ORM would note an assignment as a change to the original.
            vars(twin)[key] = part
        else:
            object.__setattr__(twin, key, part)  # The class may be frozen.
    return twin


class StandIn:
    """A stand-in has the fields of an object that hides a computed one, and is written as that object is.

    It has none of the object's methods and properties, since they could read that field.
    """

    __slots__ = ("__dict__", "_original")

    def __init__(self, original: Any, fields: dict[str, Any]) -> None:
        self._original = original
        vars(self).update(fields)

    def __repr__(self) -> str:
        return MASK

    def __getattr__(self, name: str) -> NoReturn:
        error = AttributeError if name.startswith("_") else TypeError
        raise error(f"A serializer cannot use {name}, as its object has a computed field with repr=False.")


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
