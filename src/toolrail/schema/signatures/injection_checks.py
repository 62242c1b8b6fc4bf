"""Finds `Injected` and `ToolContext` inside a type, where nothing fills them and a model would set them."""

import re
from collections.abc import Iterator
from inspect import get_annotations
from typing import Any, ForwardRef, Literal, get_args, get_origin, get_type_hints

from toolrail.context import InjectedMarker, ToolContext
from toolrail.errors import DefinitionError


def refuse_hidden_fields(cls: type) -> None:
    """Looks at this class's own fields, and not into the classes that they hold."""
    for name, annotation in _fields(cls):
        if _hides(annotation, set()):
            raise DefinitionError(
                f"{name!r} of {cls.__name__} uses Injected or ToolContext where a model could set it. "
                "They work only as the whole annotation of a function's own parameter."
            )


def _fields(cls: type) -> Iterator[tuple[str, Any]]:
    if hasattr(cls, "model_fields"):
        for name, field in cls.model_fields.items():
            yield from ((name, part) for part in (field.annotation, *field.metadata))
        return
    try:
        yield from get_type_hints(cls, include_extras=True).items()
    except (NameError, AttributeError, TypeError):  # Local types: their text is all there is.
        for base in cls.__mro__:
            for name, hint in get_annotations(base).items():
                yield name, ForwardRef(hint) if isinstance(hint, str) else hint
    yield "**", getattr(cls, "__extra_items__", None)


def _hides(annotation: Any, seen: set[int]) -> bool:
    if type(annotation) is type:
        return annotation in (InjectedMarker, ToolContext)
    if isinstance(annotation, ForwardRef):
        return bool(re.search(r"\bInjected\[|\bToolContext\b", annotation.__forward_arg__))
    if get_origin(annotation) is Literal or id(annotation) in seen:
        return False
    seen.add(id(annotation))
    inner = [getattr(annotation, name) for name in ("__value__", "__supertype__") if hasattr(annotation, name)]
    return any(_hides(part, seen) for part in (*get_args(annotation), *inner))
