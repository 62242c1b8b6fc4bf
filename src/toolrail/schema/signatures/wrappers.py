"""What the decorators round a function do to the way in which it can be called.

`functools.wraps` makes a wrapper show the signature of the function inside, which may not be its own.
"""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import Parameter
from textwrap import dedent
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from toolrail.errors import DefinitionError

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class _Supplied(NamedTuple):
    """The arguments that a wrapper gives the function itself."""

    positions: frozenset[int]
    keywords: frozenset[str]
    after_the_rest: bool = False


def as_called(function: Any, declared: inspect.Signature) -> inspect.Signature:
    """Give the signature that the wrappers leave open. One that takes no keywords makes parameters positional-only."""
    parameters = list(declared.parameters.values())
    for wrapper in reversed(list(_wrappers(function))):
        parameters = _callable_through(wrapper, _not_supplied(wrapper, parameters))
    return declared.replace(parameters=parameters)


def _wrappers(function: Any) -> Iterator[FunctionType]:
    """Outermost first. One that states a `__signature__` is believed."""
    while hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        if isinstance(function, FunctionType):
            yield function
        function = function.__wrapped__


def _not_supplied(wrapper: FunctionType, parameters: list[Parameter]) -> list[Parameter]:
    inner = set()
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):
            if cell.cell_contents is vars(wrapper)["__wrapped__"]:
                inner.add(name)
    calls = _read_calls(wrapper.__code__, frozenset(inner))
    if any(call.after_the_rest for call in calls) or len({call.positions for call in calls}) > 1:
        raise _unusable(wrapper, "supplies an argument, and which one is not clear")
    by_position = [p.name for p in parameters if p.kind in _POSITIONAL]
    supplied = {name for call in calls for name in call.keywords}
    supplied.update(name for call in calls for place, name in enumerate(by_position) if place in call.positions)
    return [p for p in parameters if p.name not in supplied]


def _callable_through(wrapper: FunctionType, parameters: list[Parameter]) -> list[Parameter]:
    own = inspect.signature(wrapper, follow_wrapped=False)
    positional = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind in _POSITIONAL else p for p in parameters]
    reachable = [p for p in positional if p.kind is not p.KEYWORD_ONLY or p.default is p.empty]
    for choice in parameters, positional, reachable:
        keywords = {p.name: None for p in choice if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        with suppress(TypeError):
            own.bind(*(None for p in choice if p.kind is p.POSITIONAL_ONLY), **keywords)
            return choice
    raise _unusable(wrapper, f"takes {own}, which does not fit the function's parameters")


def _unusable(wrapper: FunctionType, why: str) -> DefinitionError:
    return DefinitionError(
        f"The decorator round {wrapper.__name__} {why}. Have it take and pass on *args and **kwargs and supply "
        "its own by keyword, give it a __signature__, or use Injected."
    )


@lru_cache(maxsize=256)
def _read_calls(code: CodeType, inner: frozenset[str]) -> list[_Supplied]:
    """Read from a wrapper's source what it passes to the names in `inner`. Without source, it supplies nothing."""
    try:
        definition = ast.parse(dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, IndexError):
        return []
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    given = _from_the_caller(definition)
    rest = {each.arg for each in (definition.args.vararg, definition.args.kwarg) if each}
    assigned = {
        node.slice.value
        for statement in ast.walk(definition)
        if isinstance(statement, ast.Assign) and not _mentions(statement.value, given)
        for node in statement.targets
        if isinstance(node, ast.Subscript) and _mentions(node.value, rest) and isinstance(node.slice, ast.Constant)
        if isinstance(node.slice.value, str)
    }
    calls = []
    for call in ast.walk(definition):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in inner:
            own = [place for place, argument in enumerate(call.args) if not _mentions(argument, given)]
            spread = min((place for place, each in enumerate(call.args) if isinstance(each, ast.Starred)), default=255)
            keywords = {each.arg for each in call.keywords if each.arg and not _mentions(each.value, given)}
            calls.append(_Supplied(frozenset(own), frozenset(keywords | assigned), any(p >= spread for p in own)))
    return calls


def _from_the_caller(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """The names that may hold what the wrapper was called with."""
    given = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
    assignments = [node for node in ast.walk(definition) if isinstance(node, ast.Assign | ast.AnnAssign)]
    for statement in sorted(assignments, key=lambda node: node.lineno):
        if statement.value and _mentions(statement.value, given):
            given.update(n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return given


def _mentions(expression: ast.AST, names: set[str]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(expression))
