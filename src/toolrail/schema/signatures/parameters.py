"""Which of a callable's parameters are still open, and which of those are not the model's to set."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from toolrail.errors import DefinitionError
from toolrail.schema.signatures.annotations import Annotations, is_context, is_injected
from toolrail.schema.signatures.injection_checks import framework_marker, refuse_dependency


class Hidden(NamedTuple):
    """What `Signature` has under the same names; `bound` is the keywords that a partial has set."""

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
    """Read from any callable. Its other parameters may have any annotation, or none."""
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
    for p in parameters:
        if not is_injected(kinds.get(p.name)):
            refuse_dependency(getattr(function, "__name__", "the function"), p.name, kinds.get(p.name), p.default)
    contexts = tuple(name for name, kind in kinds.items() if is_context(kind))
    injected = {
        p.name: p.empty if framework_marker(p.default) else p.default
        for p in parameters
        if p.name not in contexts and is_injected(kinds.get(p.name))
    }
    positional = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_ONLY and p.name in (*contexts, *injected))
    return Hidden(injected, contexts, positional, keywords)


def peel(target: Any) -> tuple[Any, int, frozenset[str], str | None]:
    """The function inside, how many positions and which keywords are bound already, and the docstring that applies."""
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
    """The parameters that are left once the first `bound` positions and `keywords` are given."""
    everything = signature.parameters.values()
    by_position = [p.name for p in everything if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    taken = keywords.union(by_position[:bound])
    return [p for p in everything if p.name not in taken]
