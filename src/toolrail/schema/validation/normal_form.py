"""Writes a call's arguments as text that is equal for calls that mean the same.

The JSON will not do: a model may leave a default out, spell a decimal two ways, or list a set in another order. Nor
will the validated values, which hold what factories made, and objects whose equality only their authors know. So the
two are walked side by side. Each part is taken from the value where that is understood, and otherwise from the JSON.

The text says little of types, so that it outlasts a deploy which makes an amount a `Decimal`, or adds a parameter.
"""

from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from functools import lru_cache
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from toolrail.schema.validation.defaults import UNSENT, WireNames, defaults_of, given_fields
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK

_SCALARS = (str, int, float, Decimal, date, time, timedelta, UUID, PurePath)
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_NO_DEFAULT = object()

_defaults_of = lru_cache(maxsize=256)(defaults_of)
"""A call may hold thousands of objects of one class."""


class NormalForm(NamedTuple):
    text: str
    """It leaves out each field that has its default."""
    spelt: list[str]
    """The fields that were sent with their defaults, where the tool can tell: to a patch, `null` means "clear it"."""


def normal_form(sent: JsonObject, values: Any, defaults: Mapping[str, Any], names: WireNames | None) -> NormalForm:
    """Write checked arguments. `names` is None if the tool is given the JSON itself, with no defaults filled in."""
    writer = _Writer(names or {})
    fields = writer.fields(sent, getattr(values, "instance", values), defaults, keeps_spelling=names is None)
    return NormalForm(ascii(fields), sorted(writer.spelt))  # Unlike `repr`, it is the same in every version of Python.


class _Writer:
    def __init__(self, names: WireNames) -> None:
        self._names = names
        self.spelt: set[str] = set()

    def part(self, sent: Any, value: Any) -> Any:
        if getattr(value, "__pydantic_root_model__", False):
            return self.part(sent, value.root)
        if isinstance(sent, dict):
            return self._object(sent, value)
        if isinstance(sent, list):
            return self._array(sent, value)
        if isinstance(value, Enum):
            value = value.value
        is_understood = sent != MASK and isinstance(value, _SCALARS)
        return _scalar(value if is_understood else sent)

    def fields(self, sent: JsonObject, value: Any, defaults: Mapping[str, Any], *, keeps_spelling: bool) -> list[Any]:
        fields = []
        for name, raw, built in given_fields(sent, value, self._names):
            if _is_default(built, defaults.get(name, _NO_DEFAULT)):
                if keeps_spelling and raw is not UNSENT:
                    self.spelt.add(name)
            elif raw is UNSENT:  # A validator has set it, from the clock perhaps, or from a part of another field.
                return self.fields(sent, sent, {}, keeps_spelling=False)
            else:
                fields.append((name, self.part(raw, built)))
        return sorted(fields, key=itemgetter(0))

    def _object(self, sent: JsonObject, value: Any) -> dict[str, Any]:
        """Its class's name tells the members of a union apart."""
        kind: type = type(value)
        is_model = hasattr(kind, "__pydantic_fields_set__")
        if is_model or is_dataclass(kind):
            return {kind.__name__: self.fields(sent, value, _defaults_of(kind), keeps_spelling=is_model)}
        is_in_step = isinstance(value, dict) and len(value) >= len(sent)
        return {"": self.fields(sent, value if is_in_step else sent, {}, keeps_spelling=False)}

    def _array(self, sent: list[Any], value: Any) -> list[Any]:
        if isinstance(value, set | frozenset):  # Its members cannot be paired with their JSON.
            members = value if MASK not in sent and all(isinstance(each, _SCALARS) for each in value) else sent
            return sorted((self.part(each, each) for each in members), key=ascii)
        is_in_step = isinstance(value, list | tuple) and len(value) == len(sent)
        return list(map(self.part, sent, value if is_in_step else sent))


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value) if isinstance(value, float) else value)
        return ("number", str(_EXACT.normalize(number) or 0))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value)


def _is_default(value: object, default: object) -> bool:
    """A default is not validated, so it may be `0` for a decimal or `()` for a list. But `True` is not 1."""
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return len(value) == len(default) and all(map(_is_default, value, default))
    if default is _NO_DEFAULT or isinstance(value, bool) != isinstance(default, bool):
        return False
    return value is default or (value == default) is True
