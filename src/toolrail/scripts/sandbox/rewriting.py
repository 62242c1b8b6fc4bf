"""Rewrites a script so that it means what Python means, and so that a rehearsal notices where it needs a result.

Monty asks no object for its truth, and makes a list of every generator. Neither can be changed from inside the sandbox,
so the places concerned are rewritten to call the functions of the `prelude`.
"""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from toolrail.schema.validation.parse import invalid
from toolrail.scripts.names import HELPERS
from toolrail.scripts.sandbox.source import Source, called_name

_INSPECTORS = ("bool", "isinstance", "type", "hasattr", "getattr")
_STATISTICS = {"mean", "stdev", "pstdev", "variance", "pvariance"}
"""Monty's own take no Decimals."""
_TAKE_ALL = {"list", "tuple", "set", "frozenset", "dict", "sorted", "min", "max", "join", "update", "fromkeys", "union"}
_TAKE_ALL |= {"Counter", "deque", "fmean", "median", "fsum", "prod"}
"""These functions and methods take every item of an iterable, so they may as well be given a list."""


@dataclass(frozen=True, slots=True)
class Program:
    """A script as the sandbox runs it."""

    code: str
    functions: Collection[str]
    """The names that the host answers for."""
    lines: Mapping[int, int]
    """For each line of `code`, the script's own."""
    calls: Collection[tuple[int, str]]
    """The line of `code`, and the function, of each call of a tool."""
    has_value: bool
    """Whether it ends in an expression."""


def rewrite(source: Source) -> Program:
    """Make the program for a script. This uses up the source's tree."""
    tree = source.tree
    match tree.body:
        case [*_, ast.Assign(targets=[ast.Name() as name])]:
            tree.body.append(ast.copy_location(ast.Expr(name), name))  # `result = ...` is meant as the result.
        case [*_, ast.Expr() as last] if not source.calls_later(last.value):
            last.value = _call("_argument", last.value)  # The model is to see the items of a `zip` or a view.
    try:
        code = ast.unparse(_Rewriter(source).visit(tree))
        rewritten = ast.parse(code)
    except (RecursionError, SyntaxError, ValueError):
        raise invalid("Nothing ran: an expression or an f-string is nested too deeply. Split it up.") from None
    lines, calls = {}, set()
    for old, new in zip(_statements(tree), _statements(rewritten), strict=True):
        lines[new.lineno] = old.lineno
    for node in ast.walk(rewritten):
        match node:
            case ast.Call(func=ast.Name(id=function)) if function in source.tools and function in source.names:
                calls.add((node.lineno, function))
    has_value = bool(tree.body) and isinstance(tree.body[-1], ast.Expr | ast.Return)
    return Program(code, {*source.tools, *HELPERS}, lines, calls, has_value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._own_functions = {node.name for node in source.nodes if isinstance(node, ast.FunctionDef)}

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Call() if called_name(node) not in self._own_functions:
                self._adapt_arguments(node)
            case ast.Starred(ctx=ast.Load()) | ast.Assign(targets=[ast.Tuple()]) | ast.AugAssign():
                if self._source.calls_later(node.value):
                    node.value = _unpacked(node)
        self.generic_visit(node)
        _check_tests(node)
        match node:
            case ast.GeneratorExp():
                return _lazy(node.elt, node.generators)
            case ast.Call(func=ast.Attribute(value=target, attr="extend"), args=[items]):
                return _call("_extend", target, items)
            case ast.Call(func=ast.Attribute(value=kind, attr="strptime"), args=[text, pattern]):
                return _call("_strptime", kind, text, pattern)
            case ast.Call(args=[items], keywords=[]) if called_name(node) in _STATISTICS - self._own_functions:
                return _call("_statistic", ast.Constant(called_name(node)), node.func, items)
            case ast.Attribute(attr="__class__", ctx=ast.Load()):
                return _call("_type", node.value)
            case ast.Delete(targets=[ast.Subscript(value=target, slice=key)]) if not isinstance(key, ast.Slice):
                return ast.copy_location(ast.Expr(ast.Call(ast.Attribute(target, "pop"), [key], [])), node)
        return node

    def _adapt_arguments(self, call: ast.Call) -> None:
        name = called_name(call)
        for keyword in call.keywords:
            if name in self._source.tools:
                keyword.value = _call("_argument", keyword.value)
            elif keyword.arg == "key" and name in ("sorted", "sort", "min", "max", "groupby"):
                keyword.value = _as_function(keyword.value)
        match call.args:
            case [ast.GeneratorExp() as items] if name == "sum" and not self._source.calls_later(items):
                call.args[0] = ast.ListComp(items.elt, items.generators)  # This is several times as fast.
            case [ast.GeneratorExp() as items, *_] if name in _TAKE_ALL:
                call.args[0] = ast.ListComp(items.elt, items.generators)
            case [ast.Name() | ast.Call() as items, *_] if name in _TAKE_ALL:
                call.args[0] = _call("_drained", items)
            case [function, *_] if name in ("map", "filter"):
                call.args[0] = _as_function(function)


def _check_tests(node: ast.AST) -> None:
    """Check for the placeholder wherever the node looks at a value's truth, type or text."""
    match node:
        case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
            node.test = _made(node.test)
        case ast.Match():
            node.subject = _made(node.subject)
        case ast.comprehension():
            node.ifs = list(map(_made, node.ifs))
        case ast.BoolOp():
            node.values[:-1] = map(_made, node.values[:-1])
        case ast.UnaryOp(op=ast.Not()):
            node.operand = _made(node.operand)
        case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
            node.left, node.comparators[0] = _made(node.left), _made(node.comparators[0])
        case ast.Call(args=[first, *_]) if called_name(node) in _INSPECTORS:
            node.args[0] = _made(first)
        case ast.ExceptHandler():
            node.type = _call("_unless_unmade", node.type or ast.Name("BaseException"))
        case ast.FormattedValue(format_spec=ast.JoinedStr() as spec, conversion=-1):
            node.value, node.format_spec = _call("_formatted", node.value, spec), None


def _unpacked(node: ast.Starred | ast.Assign | ast.AugAssign) -> ast.expr:
    """List the items that Python would take. `a, b = items` stops at a third, which is enough to fail."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=names)]) if not any(isinstance(name, ast.Starred) for name in names):
            return _call("_first", ast.Constant(len(names) + 1), node.value)
    return _call("_drained", node.value)


def _lazy(element: ast.expr, loops: list[ast.comprehension]) -> ast.expr:
    """Turn `(f(x) for x in xs if p(x))` into `_Generator(lambda _item: [f(x) for x in [_item] if p(x)], xs)`."""
    outer, *inner = loops
    one_turn = ast.comprehension(outer.target, ast.List([ast.Name("_item")]), outer.ifs, 0)
    expand = _lambda("_item", ast.ListComp(_lazy(element, inner) if inner else element, [one_turn]))
    generator = _call("_Generator", expand, outer.iter)
    return _call("_flattened", generator) if inner else generator


def _as_function(node: ast.expr) -> ast.expr:
    """Turn `counts.get` or `str.lower` into a lambda, since Monty's own methods can be called but not passed."""
    match node:
        case ast.Attribute(value=ast.Name(id="str")):
            return _lambda("_item", ast.Call(ast.Attribute(ast.Name("_item"), node.attr), [], []))
        case ast.Attribute():
            return _lambda("*_items", ast.Call(node, [ast.Name("*_items")], []))
    return node


def _made(node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant | ast.Compare) else _call("_made", node)


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(arguments), [])


def _lambda(parameter: str, body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [ast.arg(parameter)], None, [], [], None, []), body)


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
