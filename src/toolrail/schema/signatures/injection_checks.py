"""Finds what the program is meant to fill in, in places where nothing fills it and a model would set it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from inspect import get_annotations
from typing import Any, ForwardRef, Literal, get_args, get_origin, get_type_hints
from weakref import WeakSet

from toolrail.context import InjectedMarker, ToolContext
from toolrail.errors import DefinitionError

_FILLED_BY_FRAMEWORKS = {
    "agents": {"RunContextWrapper"},
    "fastapi": {"Cookie", "Header"},
    "fastmcp": {"Context"},
    "langchain_core": {
        "BaseCallbackManager",
        "BaseRunManager",
        "DirectlyInjectedToolArg",
        "InjectedToolArg",
        "RunnableConfig",
    },
    "langgraph": {"BaseStore", "Runtime"},
    "mcp": {"Context", "Resolve", "ServerRequestContext"},
    "pydantic_ai": {"RunContext"},
    "starlette": {"HTTPConnection"},
    "uncalled_for": {"Dependency"},  # FastMCP's `CurrentAccessToken()` and its like.
}
"""The markers and contexts of each package. They go by name, so that none of the packages is imported."""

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
    """Refuse a parameter or field that another framework would fill, such as the signed-in user."""
    _refuse_markers(owner, name, [default, *_parts(annotation, set())])


def _refuse_markers(owner: str, name: str, parts: list[Any]) -> None:
    for part in parts:
        marker = framework_marker(part)
        if marker:
            raise DefinitionError(
                f"{name!r} of {owner} uses {marker}, which only its framework fills, so a model would choose the "
                f"value. Declare it as `{name}: Injected[...]`, and pass it in `deps`."
            )


def framework_marker(part: Any) -> str | None:
    """Name the class of a default, or of a part of an annotation, if another framework fills such a value."""
    origin = get_origin(part) or part
    cls: type = origin if isinstance(origin, type) else type(origin)
    return cls.__name__ if _is_filled_by_framework(cls) else None


@lru_cache(maxsize=256)
def _is_filled_by_framework(cls: type) -> bool:
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        name = base.__name__.lstrip("_")
        if name == "Depends" or name in _FILLED_BY_FRAMEWORKS.get(package, ()):
            return True
    return False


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
