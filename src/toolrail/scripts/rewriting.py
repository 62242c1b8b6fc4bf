"""Rewrites a script so that a rehearsal notices where it needs a write's result. Lines keep their numbers."""

import ast
from collections.abc import Iterator

from toolrail.scripts.placeholder import CHECK_HANDLER, CHECK_TEST, FORMAT
from toolrail.scripts.source import Source, called_name

_INSPECTORS = ("bool", "isinstance", "type")
_NOT_IN_A_LAMBDA = ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom


def with_checks(source: Source) -> str:
    """Put the placeholder's functions round each test, each handler's types and each text that formats a value."""
    # Before Python 3.12, the positions inside an f-string are wrong.
    texts = (node for node in source.nodes if isinstance(node, ast.JoinedStr))
    quoted = {part for text in texts for value in text.values for part in ast.walk(value)}
    inserts: list[tuple[int, int, str]] = []
    for node in (node for node in source.nodes if node not in quoted):
        if isinstance(node, ast.ExceptHandler) and node.type is None:
            inserts.append((node.lineno, node.col_offset + len("except"), f" {CHECK_HANDLER}(BaseException)"))
        for part, opening in _wrappers(node):
            assert part.end_lineno and part.end_col_offset is not None
            inserts += (part.lineno, part.col_offset, f"({opening}("), (part.end_lineno, part.end_col_offset, ")))")
    lines = list(map(bytearray, source.code.encode().splitlines(keepends=True)))  # Columns count bytes.
    # Nodes come outermost first, and the sort is stable, so at one place the outer opening ends up in front.
    for line, column, text in sorted(inserts, key=lambda insert: insert[:2])[::-1]:
        lines[line - 1][column:column] = text.encode()
    return b"".join(lines).decode()


def _wrappers(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    """Give each expression to wrap, and the start of the call that goes round it."""
    yield from ((test, f"{CHECK_TEST}(") for test in _tests_of(node))
    if isinstance(node, ast.ExceptHandler) and node.type:
        yield node.type, f"{CHECK_HANDLER}("
    if isinstance(node, ast.JoinedStr):
        parts = list(ast.walk(node))
        has_format = any(isinstance(part, ast.FormattedValue) and part.format_spec for part in parts)
        if has_format and not any(isinstance(part, _NOT_IN_A_LAMBDA) for part in parts):
            yield node, f"{FORMAT}(lambda: "


def _tests_of(node: ast.AST) -> list[ast.expr]:
    """Give the values whose truth or type the node looks at."""
    match node:
        case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
            return [node.test]
        case ast.Match():
            return [node.subject]
        case ast.comprehension():
            return node.ifs
        case ast.BoolOp():
            return node.values[:-1]
        case ast.UnaryOp(op=ast.Not()):
            return [node.operand]
        case ast.Compare(ops=[ast.Is() | ast.IsNot(), *_]):
            return [node.left]
        case ast.Call(args=[first, *_]) if called_name(node) in _INSPECTORS and not isinstance(first, ast.Starred):
            return [first]
    return []
