"""Finds what is sure to fail in a script, before it has made a write.

A type checker alone would not do. It objects to much ordinary untyped code that runs well, and its stubs of the
standard library differ from what Monty has. So the sandbox itself is asked whether each module and name exists, and of
the type checker's findings only those count that leave no doubt. What the script expects, by naming the exception,
is left to it.
"""

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from toolrail.schema.validation.parse import invalid
from toolrail.scripts.description import stubs_of
from toolrail.scripts.names import HELPERS
from toolrail.scripts.sandbox.process import Checker, Finding, open_checker
from toolrail.scripts.sandbox.source import Source, called_name
from toolrail.tools.tool import Tool
from toolrail.utils.checks import nearest

MISSING_METHODS = {"isocalendar", "timetuple", "ctime", "translate", "maketrans", "format_map", "to_bytes"}
MISSING_METHODS |= {"difference_update", "intersection_update", "symmetric_difference_update"}
"""The type checker's stubs have these, and Monty does not."""

_CALL_BACK = {*vars(itertools), "from_iterable", "sub", "defaultdict"}
"""Monty cannot wait for a tool inside these."""
_ONE_TYPE = r"`(?!None`)[^`|&]+`"
_TOOLS_TYPE = r".*`(Decimal|date|datetime|time|timedelta)`"
_SURE = {
    "missing-argument": ("TypeError", r".* of function"),
    "unknown-argument": ("TypeError", r".* of function"),
    "unresolved-reference": ("NameError", r"Name `(?P<variable>\w+)`"),
    "invalid-key": ("KeyError", r'Unknown key "(?P<key>.*?)" for TypedDict `Result\d+`( - .*)?$'),
    "unresolved-attribute": ("AttributeError", rf"Object of type {_ONE_TYPE} has no attribute `(?P<attribute>\w+)`"),
    "unsupported-operator": ("TypeError", rf"(?={_TOOLS_TYPE}).* of type {_ONE_TYPE} and {_ONE_TYPE}$"),
    "not-subscriptable": ("TypeError", _TOOLS_TYPE),
}
"""For each rule of the type checker that counts: what would be raised, and the messages that leave no doubt."""
_FROM_INFERRED_TYPES = ("unresolved-attribute", "unsupported-operator", "not-subscriptable")
_CHANGES_A_TYPE = ("invalid-assignment", "invalid-argument-type", "invalid-return-type")


def check(source: Source, functions: Mapping[str, Tool[..., Any]]) -> None:
    """Raise `ToolError`, with the line and a way out, if the script is sure to fail or to differ from Python."""
    for node in source.nodes:
        reason = _unsupported(node, source)
        if reason:
            _refuse(getattr(node, "lineno", 1), reason)
    named = {name: tool for name, tool in functions.items() if name in source.names or name in source.own}
    with open_checker(stubs_of(named)) as checker:
        _check_existence(source, checker)
        findings = checker.check_types(source.code)
    if any(finding.rule in _CHANGES_A_TYPE for finding in findings):
        findings = [finding for finding in findings if finding.rule not in _FROM_INFERRED_TYPES]
    for finding in findings:
        if _is_sure(finding, source):
            without_literals = re.sub(r"Literal\[.*?\]`", "literal`", finding.message)  # One may be a secret.
            _refuse(finding.line, f"would fail. {without_literals}")


def _check_existence(source: Source, checker: Checker) -> None:
    for line, code in _imports_and_their_uses(source):
        error = checker.try_out(code)
        is_missing = isinstance(error, ImportError | AttributeError) or "does not support" in str(error)
        if is_missing and not source.names.keys() & {type(error).__name__, "ImportError"}:
            _refuse(line, f"needs what the sandbox does not have: {error}.")
    for name, line in source.names.items():
        if name not in source.tools and name not in HELPERS and checker.try_out(name):
            _refuse(line, f"uses {name[:100]!r}, which is no tool of a script. {nearest(name, list(source.tools))}")


def _refuse(line: int, reason: str) -> NoReturn:
    raise invalid(f"Nothing ran: line {line} {reason}")


def _unsupported(node: ast.AST, source: Source) -> str | None:
    """Say what to write in place of something that the sandbox cannot do as Python does."""
    deferred: list[ast.expr] = []
    match node:
        case ast.Yield() | ast.YieldFrom():
            return "uses yield, which the sandbox does not have. Return a list."
        case ast.FunctionDef(name="__bool__" | "__len__" as name):
            return f"defines {name}, and the sandbox takes every object for true. Write an ordinary method."
        case ast.Attribute(attr=name) if name in MISSING_METHODS and name not in source.own:
            return f"uses {name}, which the sandbox does not have."
        case ast.GeneratorExp() if _shares_a_variable(node, source):
            return "sets a variable with := in a generator, and uses it outside. Write a loop."
        case ast.Compare(ops=[ast.In() | ast.NotIn()]):
            deferred = node.comparators
        case ast.Await(value=ast.Call(func=ast.Name(id=name))) if name in source.names:
            return f"awaits {name}, which is a plain function."
        case ast.Call(func=ast.Name(id=name), args=[_, *_]) if name in source.names and name in source.tools:
            return f"must give {name} keyword arguments only."
        case ast.Call():
            deferred = [keyword.value for keyword in node.keywords if keyword.arg == "key"]
            deferred += node.args if called_name(node) in _CALL_BACK else []
    if any(map(source.calls_later, deferred)):
        return "would call a tool from inside a builtin. Make the calls first, from a loop or a comprehension."
    return None


def _shares_a_variable(generator: ast.GeneratorExp, source: Source) -> bool:
    inside = set(ast.walk(generator))
    assigned = {node.target.id for node in inside if isinstance(node, ast.NamedExpr)}
    if not assigned:
        return False
    outside = [node for node in source.nodes if isinstance(node, ast.Name) and node not in inside]
    return any(node.id in assigned for node in outside)


def _imports_and_their_uses(source: Source) -> Iterator[tuple[int, str]]:
    """Give each import, each use of what was imported, and each class's bases, as code that can be tried alone."""
    imported = {node.asname or node.name for node in source.nodes if isinstance(node, ast.alias)}
    called = {node.func for node in source.nodes if isinstance(node, ast.Call)}
    for node in source.nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node.lineno, ast.unparse(node)
    for node in source.nodes:
        if isinstance(node, ast.ClassDef):
            yield node.lineno, f"class _({', '.join(map(ast.unparse, node.bases))}): pass"
        elif isinstance(node, ast.Attribute):
            root = node.value.value if isinstance(node.value, ast.Attribute) else node.value
            if isinstance(root, ast.Name) and root.id in imported and source.own[root.id] == 1:
                yield node.lineno, ast.unparse(node) + "()" * (node in called)


def _is_sure(finding: Finding, source: Source) -> bool:
    exception, pattern = _SURE.get(finding.rule, ("", "(?!)"))
    found = re.match(pattern, finding.message)
    if not found or exception in source.names:
        return False
    match found.groupdict():
        case {"variable": name}:  # The sandbox has been asked about any other.
            return name in source.own
        case {"attribute": name} | {"key": name}:
            return not _may_set(source, name)
    return True


def _may_set(source: Source, name: str) -> bool:
    """Tell whether the script may set a key or an attribute itself, or asks first whether it is there."""
    harmless: set[object] = set()
    for node in source.nodes:  # A node comes before its parts.
        match node:
            case ast.Subscript(ctx=ast.Load()):
                harmless.add(node.slice)
            case ast.Dict():
                harmless.update(node.keys)
            case ast.Attribute(attr="update") | ast.AugAssign(op=ast.BitOr()):
                return True
            case ast.Constant(value=word) | ast.Attribute(attr=word, ctx=ast.Store()):
                if word == name and node not in harmless:
                    return True
    return False
