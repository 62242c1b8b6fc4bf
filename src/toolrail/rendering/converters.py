"""Chooses the function that turns an object which JSON cannot hold into one that it can."""

from collections import UserString
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from io import BytesIO, StringIO
from re import Pattern
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, TypeVar, overload

from toolrail.rendering.hidden import StandIn, hidden_fields
from toolrail.rendering.pydantic_models import Layout, unchecked_fields
from toolrail.rendering.registered import RENDERERS, Converter, renderer_for
from toolrail.utils.checks import require
from toolrail.utils.enums import by_name, opaque_members

C = TypeVar("C", bound=Converter)

_NATIVE = (Enum, str, int, float, type(None), date, time, timedelta, Decimal, complex, Pattern)


@overload
def register_renderer(cls: type) -> Callable[[C], C]: ...
@overload
def register_renderer(cls: type, function: C) -> C: ...
def register_renderer(cls: type, function: Converter | None = None) -> Any:
    """Say what a model reads when a tool returns an instance of a class. It also works as a decorator.

    Many classes need no renderer. A named tuple or a database row gives its fields, and columns that share a name are
    numbered, as in `id#1`. An attrs class is read like a dataclass. A data frame or an array gives whole records, with
    null for a missing value. `bytes` give their text if they are UTF-8, and otherwise base64. A response of requests,
    httpx, urllib3 or Starlette gives its status and body, but no headers. XML gives its markup, and an `email` message
    its sender, recipients, date, subject and body. A generator or a cursor gives up to a million items. An exception
    gives its class and text. Any other object gives its `to_dict()`, or the `__str__` that its class defines, but never
    its `repr`.

    A pydantic model gives its fields, except those with `exclude=True` or `repr=False`, and its secrets are masked. A
    dataclass gives its fields, except those that start with `_` or have `repr=False`. A SQLAlchemy, SQLModel or Django
    object gives its columns, without relations or deferred columns, and a column that is named like a secret is masked.
    A PIL image is sent as an `Image`. A model's own serializer reads a mask in place of a field with `repr=False`. If
    that is a computed field, the serializer can use the object's fields, but not its methods or properties. If a value
    cannot be shown, the model is told so and a warning is logged.

    What is hidden or masked in an object is so inside a pydantic model too, and the renderer of a model or a dataclass
    is used there. That holds even if a field has been assigned another type than it declares.

    Args:
        cls: The class. Its subclasses are rendered in the same way.
        function: Takes the object, and gives text, a `File`, or anything else that a tool could return.
    """
    require(isinstance(cls, type), "register_renderer takes a class, and then a function")
    require(cls not in (str, int, float, bool, dict, list, type(None)), f"{cls.__name__} is JSON's own type")
    if function is None:
        return lambda function: register_renderer(cls, function)
    RENDERERS[cls] = function
    renderer_for.cache_clear()
    converter_for.cache_clear()
    layout_of.cache_clear()
    is_flat.cache_clear()
    return function


def native(value: Any) -> Any:
    """Leave a value to pydantic, which writes it as its class says."""
    return value


@lru_cache(maxsize=1024)
def converter_for(cls: type) -> Converter | None:
    """Find the converter for a class. None means that its objects cannot be shown."""
    from toolrail.rendering.libraries import library_converter

    found = renderer_for(cls) or library_converter(cls)
    if found:
        return found
    if issubclass(cls, Enum) and opaque_members(cls):
        return by_name
    if hasattr(cls, "__pydantic_serializer__") or issubclass(cls, _NATIVE):
        return native
    for kinds, converter in _BY_BASE:
        if issubclass(cls, kinds):
            return converter
    if hasattr(cls, "n_sequence_fields"):
        return _struct_fields
    if is_dataclass(cls):
        return _dataclass_fields
    if hasattr(cls, "__attrs_attrs__"):
        return _attrs_fields
    for method, converter in _BY_METHOD.items():
        if callable(getattr(cls, method, None)):
            return converter
    if issubclass(cls, (Sequence, Set, ValuesView, Iterator)):
        return list
    return None if cls.__str__ is object.__str__ else own_words


def is_native(cls: type) -> bool:
    """Tell whether pydantic can be left to write an instance that holds only what its class declares."""
    return layout_of(cls) is not None


@lru_cache(maxsize=1024)
def is_flat(cls: type) -> bool:
    """Tell whether pydantic can be left to write any instance."""
    return layout_of(cls) == {}


@lru_cache(maxsize=1024)
def layout_of(cls: type) -> Layout | None:
    return unchecked_fields(cls) if converter_for(cls) is native else None


def text_or_base64(data: bytes | bytearray | memoryview) -> str:
    """Decode text, and write anything else in base64."""
    from base64 import urlsafe_b64encode

    try:
        text = str(data, "utf-8")
    except UnicodeError:
        text = "\0"
    return urlsafe_b64encode(data).decode() if "\0" in text else text


def own_words(value: Any) -> str:
    """Write a value as its class's own `__str__` does."""
    text = str(value)
    if " at 0x" in text:
        raise TypeError("Its text is only an address.")
    return text


def _public(members: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if not name.startswith("_")}


@lru_cache(maxsize=1024)
def _shown_fields(cls: Any) -> list[str]:
    return [field.name for field in fields(cls) if field.name not in hidden_fields(cls)]


def _dataclass_fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _shown_fields(value.__class__)}


def _attrs_fields(value: Any) -> dict[str, Any]:
    """A field's own `repr` function may format it or mask it, so the model reads what that gives."""
    shown = ((field, getattr(value, field.name)) for field in value.__attrs_attrs__ if field.repr)
    return _public({field.name: item if field.repr is True else field.repr(item) for field, item in shown})


def _struct_fields(value: Any) -> dict[str, Any]:
    """Give the fields of a named tuple that is written in C, such as that of `os.stat`."""
    members = vars(type(value)).items()
    return {name: getattr(value, name) for name, member in members if isinstance(member, MemberDescriptorType)}


_BY_BASE: list[tuple[Any, Converter]] = [
    ((bytes, bytearray, memoryview), text_or_base64),
    ((BytesIO, StringIO), lambda buffer: buffer.getvalue()),
    (UserString, str),
    (StandIn, lambda stand_in: stand_in._original),
    (BaseException, lambda error: f"{type(error).__name__}: {error}".removesuffix(": ")),
    (SimpleNamespace, lambda namespace: _public(vars(namespace))),
]
_BY_METHOD: dict[str, Converter] = {
    "_asdict": lambda row: row._asdict(),
    "keys": lambda mapping: {key: mapping[key] for key in mapping.keys()},  # noqa: SIM118
    "to_dict": lambda value: value.to_dict(),
    "tolist": lambda array: array.tolist(),
}
