"""Tells which of a callable's parameters are still open, and which of those are not the model's to set.

A model must never choose a value that the program was meant to fill in, such as the signed-in user. `Injected` and
`ToolContext` are filled only as a function's own parameters. Anywhere else, they and other frameworks' markers would be
taken for ordinary fields, so they are refused at definition.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from inspect import Parameter, get_annotations
from types import FunctionType, MethodType
from typing import Any, ForwardRef, Literal, NamedTuple, get_args, get_origin, get_type_hints
from weakref import WeakSet

from toolrail.context import InjectedMarker, ToolContext
from toolrail.errors import DefinitionError
from toolrail.schema.signatures.annotations import Annotations, is_context, is_injected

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


class Hidden(NamedTuple):
    """These are the hidden parameters, as `Signature` has them. `bound` holds the keywords that a partial has set."""

    injected: dict[str, Any]
    contexts: tuple[str, ...]
    positional: tuple[str, ...]
    bound: frozenset[str]

    @property
    def names(self) -> list[str]:
        return [*self.injected, *self.contexts]

    @property
    def needs(self) -> list[str]:
        return [name for name, default in self.injected.items() if default is Parameter.empty]


def hidden_parameters(target: Callable[..., Any]) -> Hidden:
    """Read the hidden parameters of any callable. Its others may have any annotation, or none."""
    function, bound, keywords, _ = peel(target)
    try:
        parameters = still_open(_signature(function), bound, keywords)
    except DefinitionError:
        parameters = []
    annotations = Annotations(inspect.unwrap(function))
    kinds = {}
    for parameter in parameters:
        with suppress(Exception):  # An annotation is any expression.
            kinds[parameter.name] = annotations.evaluate(parameter.annotation)
    return find_hidden(getattr(function, "__name__", "the function"), parameters, kinds, keywords)


def find_hidden(owner: str, parameters: list[Parameter], kinds: dict[str, Any], bound: frozenset[str]) -> Hidden:
    """Pick out the hidden parameters, given their types by name. Refuse one that only another framework fills."""
    injected, contexts, positional = {}, [], []
    for parameter in parameters:
        name, default = parameter.name, parameter.default
        kind = kinds.get(name)
        if not is_injected(kind):
            _refuse_markers(owner, name, [default, *_parts(kind, set())])
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        if is_context(kind):
            contexts.append(name)
        elif is_injected(kind):
            injected[name] = Parameter.empty if framework_marker(default) else default
        else:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(name)
    return Hidden(injected, tuple(contexts), tuple(positional), bound)


def peel(target: Any) -> tuple[Any, int, frozenset[str], str | None]:
    """Give the function inside, how many positions and which keywords are bound already, and the docstring that
    applies.
    """
    bound, keywords, docstring = 0, frozenset[str](), None
    while not isinstance(target, FunctionType):
        if isinstance(target, partial):
            docstring = docstring or vars(target).get("__doc__")
            bound, keywords, target = bound + len(target.args), keywords.union(target.keywords), target.func
        elif isinstance(target, MethodType):
            docstring = docstring or inspect.getdoc(target)
            bound, target = bound + 1, target.__func__
        elif hasattr(target, "__wrapped__"):
            target = target.__wrapped__
        elif isinstance(type(target).__call__, FunctionType):
            docstring = docstring or target.__call__.__doc__ or target.__doc__
            bound, target = bound + 1, type(target).__call__
        else:
            break
    return target, bound, keywords, docstring or target.__doc__


def declared(function: Any) -> inspect.Signature:
    """Read the signature by which a function can be called, through any decorators."""
    signature = _signature(function)
    if not hasattr(function, "__wrapped__"):
        return signature
    from toolrail.schema.signatures.wrappers import as_called

    return as_called(function, signature)


def _signature(function: Any) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        return inspect.signature(function)
    except (TypeError, ValueError) as error:
        name = getattr(function, "__name__", repr(function))
        raise DefinitionError(f"{name} has no signature to read. Wrap it in a function with annotations.") from error


def still_open(signature: inspect.Signature, bound: int, keywords: frozenset[str]) -> list[Parameter]:
    """List the parameters that are left once the first `bound` positions and `keywords` are given."""
    everything = signature.parameters.values()
    by_position = [p.name for p in everything if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    taken = keywords.union(by_position[:bound])
    return [p for p in everything if p.name not in taken]


def refuse_hidden_fields(cls: type) -> None:
    """Refuse a class with a field that the program is meant to fill. The classes that it holds are not checked."""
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
    """List an annotation and all that it is made of: arguments, metadata, and what aliases stand for."""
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
