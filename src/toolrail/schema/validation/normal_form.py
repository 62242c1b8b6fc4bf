"""Writes a call's arguments as text that is equal for calls that mean the same.

The JSON will not do: a model may leave a default out, spell a decimal two ways, or list a set in another order. Nor
will the validated values, which hold what factories made, and objects whose equality only their authors know. So the
two are walked side by side. Each part is taken from the value where that is understood, and otherwise from the JSON.

The text says little of types, so that it outlasts a deploy which makes an amount a `Decimal`, or adds a parameter.
"""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from functools import lru_cache, reduce
from operator import attrgetter, itemgetter, or_
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from pydantic_core import to_json

from toolrail.schema.validation.builder import Builder, key_text
from toolrail.schema.validation.defaults import UNSENT, defaults_of, factory_fields_of, given_fields
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK

_SCALARS = (str, int, float, Decimal, date, time, timedelta, UUID, PurePath)
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_NO_DEFAULT = object()

_defaults_of = lru_cache(maxsize=256)(defaults_of)
"""A call may hold thousands of objects of one class."""
_factory_fields_of = lru_cache(maxsize=256)(factory_fields_of)


class Detail(NamedTuple):
    """How much the text says. By default that is everything."""

    without: Collection[str] = ()
    """The names of the fields to leave out, wherever a factory may fill them."""
    names_classes: bool = True
    """Whether each object has its class's name, which tells the members of a union apart."""


class NormalForm(NamedTuple):
    text: str
    """It leaves out each field that has its default."""
    nulls: list[str]
    """Which of those were sent as `null`, where the tool can tell that from a field that was left out."""


def normal_form(
    sent: JsonObject, values: Any, defaults: Mapping[str, Any], builder: Builder | None, detail: Detail
) -> NormalForm:
    """Write checked arguments. `builder` is None if the tool is given the JSON itself, with no defaults filled in."""
    writer = _Writer(builder, detail)
    fields = writer.fields(sent, getattr(values, "instance", values), defaults, sees_nulls=builder is None)
    return NormalForm(ascii(fields), sorted(writer.nulls))  # Unlike `repr`, it is the same in every version of Python.


class _Writer:
    def __init__(self, builder: Builder | None, detail: Detail) -> None:
        self._names = builder.wire_names if builder else {}
        self._factory_keys = builder.factory_keys if builder else ()
        self._detail = detail
        self.nulls: set[str] = set()

    def part(self, sent: Any, value: Any) -> Any:
        if getattr(value, "__pydantic_root_model__", False):
            return self.part(sent, value.root)
        if isinstance(sent, dict):
            return self._object(sent, value)
        if isinstance(sent, list):
            return self._array(sent, value)
        if isinstance(value, Enum):
            value = value.value
        is_understood = sent != MASK and _is_scalar(value)
        return _scalar(value if is_understood else sent)

    def fields(self, sent: JsonObject, value: Any, defaults: Mapping[str, Any], *, sees_nulls: bool) -> list[Any]:
        given, is_patch = [], _is_patch(type(value))
        for name, raw, built in given_fields(sent, value, self._names):
            is_cleared = raw is None and is_patch
            if is_cleared or not _has_default(raw, built, defaults.get(name, _NO_DEFAULT)):
                given.append((name, raw, built))
            elif raw is None and sees_nulls:
                self.nulls.add(name)
        if any(raw is UNSENT for _, raw, _ in given):
            # A validator has filled a field: from the clock perhaps, or with a part that it took out of another.
            given = [(name, raw, _untouched(raw, built)) for name, raw, built in given if raw is not UNSENT]
        parts = [(name, self.part(raw, built)) for name, raw, built in given if not self._omits(value, name)]
        return sorted(parts, key=itemgetter(0))

    def _omits(self, value: Any, name: str) -> bool:
        if name not in self._detail.without:
            return False
        kind: type = type(value)
        return name in (_factory_fields_of(kind) if has_fields(kind) else self._factory_keys)

    def _object(self, sent: JsonObject, value: Any) -> dict[str, Any]:
        kind: type = type(value)
        if has_fields(kind):
            label = kind.__name__ if self._detail.names_classes else ""
            return {label: self.fields(sent, value, _defaults_of(kind), sees_nulls=_is_model(kind))}
        by_text = {key_text(key): item for key, item in value.items()} if isinstance(value, dict) else {}
        if len(by_text) == len(sent) and all(map(_is_plain, by_text.values())) and MASK not in str(sent):
            sent = {key: _stand_in(item) for key, item in by_text.items()}  # A validator may have respelt the keys.
        return {"": self.fields(sent, by_text, {}, sees_nulls=False)}

    def _array(self, sent: list[Any], value: Any) -> list[Any]:
        if isinstance(value, set | frozenset):
            return sorted((self.part(*pair) for pair in _members_of(sent, value)), key=ascii)
        is_in_step = isinstance(value, list | tuple) and len(value) == len(sent)
        return list(map(self.part, sent, value if is_in_step else sent))


def _members_of(sent: list[Any], members: Set[Any]) -> list[tuple[Any, Any]]:
    """Pair each member of a set with its JSON. A set has lost their order, so objects are built again, in a list."""
    kinds = frozenset(map(type, members))
    if members and all(map(has_fields, kinds)):
        with suppress(Exception):  # The user's own validator may raise anything, and may well refuse a mask.
            return list(zip(sent, _list_of(kinds).build(to_json(sent)), strict=True))
    if MASK not in str(sent) and all(map(_is_plain, members)):
        return [(_stand_in(each), each) for each in members]
    return [(each, each) for each in sent]


@lru_cache(maxsize=64)
def _list_of(kinds: frozenset[type]) -> Builder:
    from pydantic import TypeAdapter

    member = reduce(or_, sorted(kinds, key=attrgetter("__name__")))
    adapter: Any = TypeAdapter(list[member])  # type: ignore[valid-type]
    return Builder(adapter.core_schema, adapter.validator, lambda members: members)


def _is_plain(value: Any) -> bool:
    """Tell whether a value is a scalar, or holds only scalars, so that it can stand in for its own JSON."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_plain, value))
    if isinstance(value, Enum):
        return _is_plain(value.value)
    return value is None or _is_scalar(value)


def _stand_in(value: Any) -> Any:
    """Give a plain value the shape of its JSON."""
    return list(map(_stand_in, value)) if isinstance(value, tuple | frozenset) else value


def _is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALARS) or hasattr(type(value), "unicode_string")  # pydantic's URLs have no one base.


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value) if isinstance(value, float) else value)
        return ("number", str(_EXACT.normalize(number) or 0))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value)


def _untouched(sent: Any, value: Any) -> Any:
    """Give a field as it was before any validator, which for a decimal is still a number."""
    with suppress(ArithmeticError, TypeError, ValueError):
        return Decimal(sent) if isinstance(value, Decimal) else sent
    return sent


def _is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__")


def has_fields(kind: type) -> bool:
    """Tell whether a class is a model or a dataclass."""
    return _is_model(kind) or is_dataclass(kind)


def _is_patch(kind: type) -> bool:
    """Tell whether a model has only fields that are None unless they are sent. To send it `null` is to clear one."""
    return _is_model(kind) and all(default is None for default in _defaults_of(kind).values())


def _has_default(sent: Any, value: Any, default: object) -> bool:
    if default is _NO_DEFAULT or (sent and sent is not UNSENT and _is_patch(type(value))):
        return False
    # A default is not validated, so it may be written as it would be sent: "0.30" for a decimal.
    return _is_default(value, default) or (type(value) is not type(default) and _is_default(sent, default))


def _is_default(value: object, default: object) -> bool:
    """Compare as Python does, except that `()` is an empty list and `True` is not 1."""
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return len(value) == len(default) and all(map(_is_default, value, default))
    if isinstance(value, bool) != isinstance(default, bool):
        return False
    return value is default or (value == default) is True
