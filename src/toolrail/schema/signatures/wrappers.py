"""Works out what the decorators round a function do to the way in which it can be called.

`functools.wraps` makes a wrapper show the signature of the function inside, which may not be its own. If the wrapper
supplies an argument, such as a session, believing that signature would offer it to the model. So the wrapper's source
is read for what it passes on, and a wrapper that cannot be followed is refused.
"""

import ast
import inspect
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import Parameter
from textwrap import dedent
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from toolrail.errors import DefinitionError

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BINDINGS = (ast.Assign, ast.AnnAssign, ast.NamedExpr, ast.withitem, ast.comprehension, ast.For)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


class _Supplied(NamedTuple):
    """These are the arguments that a wrapper gives the function itself."""

    positions: frozenset[int]
    keywords: frozenset[str]
    after_the_rest: bool = False


def as_called(function: Any, declared: inspect.Signature) -> inspect.Signature:
    """Give the signature that the wrappers leave open. One that takes no keywords makes parameters positional-only."""
    parameters = list(declared.parameters.values())
    for wrapper in reversed(list(_wrappers(function))):
        parameters = _callable_through(wrapper, _as_indexed(wrapper, _not_supplied(wrapper, parameters)))
    return declared.replace(parameters=parameters)


def _wrappers(function: Any) -> Iterator[FunctionType]:
    """Yield the wrappers, outermost first. One that states a `__signature__` is believed."""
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
    # What only one of several calls supplies, such as a retry's `cached=False`, is still the model's to set.
    supplied = {name for call in calls for name in call.keywords if all(name in other.keywords for other in calls)}
    supplied.update(name for call in calls for place, name in enumerate(by_position) if place in call.positions)
    return [p for p in parameters if p.name not in supplied]


def _as_indexed(wrapper: FunctionType, parameters: list[Parameter]) -> list[Parameter]:
    """A wrapper that reads `args[0]`, as `singledispatch` does, must be given that argument by position."""
    definition = _definition(wrapper.__code__)
    if not (definition and definition.args.vararg):
        return parameters
    count = 0
    for node in ast.walk(definition):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(int(index))) if name == definition.args.vararg.arg:
                count = max(count, wrapper.__code__.co_argcount + index + 1)
    leading = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind in _POSITIONAL else p for p in parameters[:count]]
    return leading + parameters[count:]


def _callable_through(wrapper: FunctionType, parameters: list[Parameter]) -> list[Parameter]:
    own = inspect.signature(wrapper, follow_wrapped=False)
    if not any(p.kind is p.VAR_KEYWORD for p in own.parameters.values()):
        parameters = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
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
def _definition(code: CodeType) -> _Definition | None:
    try:
        definition = ast.parse(dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, IndexError):
        return None
    return definition if isinstance(definition, _Definition) else None


@lru_cache(maxsize=256)
def _read_calls(code: CodeType, inner: frozenset[str]) -> list[_Supplied]:
    """Read from a wrapper's source what it passes to the names in `inner`. Without source, it supplies nothing."""
    definition = _definition(code)
    if not definition:
        return []
    calls = (node for node in ast.walk(definition) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
    return [_supplied(call, definition) for call in calls if _mentions(call.func, inner)]


def _supplied(call: ast.Call, wrapper: _Definition) -> _Supplied:
    named = {each.arg for each in (*wrapper.args.posonlyargs, *wrapper.args.args, *wrapper.args.kwonlyargs)}
    rest = {each.arg for each in (wrapper.args.vararg, wrapper.args.kwarg) if each}
    given = _derived(wrapper, named | rest)
    spread = {place: each.value for place, each in enumerate(call.args) if isinstance(each, ast.Starred)}
    # Where `*args` goes on whole, whatever stands beside it is an addition, even if it was worked out from them.
    is_whole = any(isinstance(each, ast.Name) and each.id in rest - _stored(wrapper) for each in spread.values())
    forwarded = _derived(wrapper, named) if is_whole else given
    own = {
        place for place, each in enumerate(call.args) if not _mentions(each, given if place in spread else forwarded)
    }

    read = named | _texts(wrapper)
    has_others = any(each.arg is None for each in call.keywords)
    keywords = {
        each.arg
        for each in call.keywords
        if each.arg and not (_mentions(each.value, given) and (each.arg in read or not has_others))
    }
    return _Supplied(
        frozenset(own), frozenset(keywords | _set_keys(wrapper, rest)), any(a >= b for a in own for b in spread)
    )


def _set_keys(wrapper: _Definition, rest: set[str]) -> set[str]:
    """Name the keys that a wrapper sets and never reads, as in `kwargs["db"] = db`.

    One that is set only under some other condition than its absence, such as a test mode, does not count.
    """
    written, read = set[str](), set[str]()
    for node in ast.walk(wrapper):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key)), context) if name in rest:
                (written if isinstance(context, ast.Store) else read).add(key)
            case ast.Call(ast.Attribute(ast.Name(name)), [ast.Constant(str(key)), *_]) if name in rest:
                read.add(key)
            case ast.If(test):
                read |= _texts(node) - _texts(test)
    return written - read


def _derived(wrapper: _Definition, names: set[str]) -> set[str]:
    """Give `names`, and the variables that are worked out from them."""
    names = set(names)
    for node in sorted(ast.walk(wrapper), key=lambda node: getattr(node, "lineno", sys.maxsize)):
        for binding in getattr(node, "items", [node]):  # A `with` has several.
            if isinstance(binding, _BINDINGS) and _mentions(binding, names):
                names |= _stored(binding)
    return names


def _texts(tree: ast.AST) -> set[str]:
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _stored(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _mentions(expression: ast.AST, names: Collection[str]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(expression))
