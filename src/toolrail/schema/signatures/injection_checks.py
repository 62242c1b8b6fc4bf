"""Finds what the program is meant to fill in, in places where nothing fills it and a model would set it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from inspect import get_annotations
from typing import Any, ForwardRef, Literal, get_args, get_origin, get_type_hints
from weakref import WeakSet

from toolrail.context import InjectedMarker, ToolContext
from toolrail.errors import DefinitionError

_clean: WeakSet[type] = WeakSet()


def refuse_hidden_fields(cls: type) -> None:
    """Check this class's own fields, and not those of the classes that they hold."""
    if cls in _clean:
        return
    for name, annotation in _fields(cls):
        parts = _parts(annotation, set())
        _refuse_markers(cls.__name__, name, parts)
        if any(map(_is_hidden, parts)):
            raise DefinitionError(
                f"{name!r} of {cls.__name__} uses Injected or ToolContext where a model could set it. "
                "They work only as the whole annotation of a function's own parameter."
            )
    _clean.add(cls)


def refuse_dependency(owner: str, name: str, annotation: Any, default: Any) -> None:
    """Refuse a parameter or field that a web framework would fill, such as the signed-in user."""
    _refuse_markers(owner, name, [default, *_parts(annotation, set())])


def _refuse_markers(owner: str, name: str, parts: list[Any]) -> None:
    for marker in parts:
        if is_dependency(marker):
            raise DefinitionError(
                f"{name!r} of {owner} uses {type(marker).__name__}(...), which only its framework fills, so a model "
                f"would choose the value. Declare it as `{name}: Injected[...]`, and pass it in `deps`."
            )


def is_dependency(marker: Any) -> bool:
    """Tell FastAPI's `Depends`, `Security`, `Header` and `Cookie`, and other frameworks' `Depends`, by their names."""
    cls: type = type(marker)
    return _is_dependency_class(cls)


@lru_cache(maxsize=256)
def _is_dependency_class(cls: type) -> bool:
    return any(
        base.__name__.lstrip("_") == "Depends"
        or (base.__name__ in ("Header", "Cookie") and base.__module__.startswith("fastapi."))
        for base in cls.__mro__
    )


def _fields(cls: type) -> Iterator[tuple[str, Any]]:
    if hasattr(cls, "model_fields"):
        for name, field in cls.model_fields.items():
            yield from ((name, part) for part in (field.annotation, field.default, *field.metadata))
        return
    try:
        yield from get_type_hints(cls, include_extras=True).items()
    except (NameError, AttributeError, TypeError):  # Local types: their text is all there is.
        for base in cls.__mro__:
            for name, hint in get_annotations(base).items():
                yield name, ForwardRef(hint) if isinstance(hint, str) else hint
    yield from ((name, field.default) for name, field in getattr(cls, "__dataclass_fields__", {}).items())
    yield "**", getattr(cls, "__extra_items__", None)


def _parts(annotation: Any, seen: set[int]) -> list[Any]:
    """An annotation, and all that it is made of: arguments, metadata, and what aliases stand for."""
    if type(annotation) is type:
        return [annotation]
    if get_origin(annotation) is Literal or id(annotation) in seen:
        return []
    seen.add(id(annotation))
    inner = [getattr(annotation, name) for name in ("__value__", "__supertype__") if hasattr(annotation, name)]
    return [annotation, *(part for each in (*get_args(annotation), *inner) for part in _parts(each, seen))]


def _is_hidden(part: Any) -> bool:
    if isinstance(part, ForwardRef):
        return bool(re.search(r"\bInjected\[|\bToolContext\b", part.__forward_arg__))
    return part is InjectedMarker or part is ToolContext
