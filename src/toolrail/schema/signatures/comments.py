"""Comments beside or above parameters, and beside the return annotation."""

import ast
import linecache
import re
import tokenize
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType

from toolrail.schema.signatures.docstrings import Docs

_DIRECTIVE = (
    r"(?i:noqa|nosec|nosemgrep|nosonar|noinspection|pragma)\b|(TODO|FIXME|XXX)\b"
    r"|type:\s*(ignore|[\w.]+(\[.*\])?$)|(fmt|flake8|isort|mypy|pylint|pyrefly|pyright|pytype|ruff|ty|yapf):"
)


def read_comments(function: FunctionType, names: Collection[str]) -> Docs:
    """Nothing is found where there is no source."""
    found: dict[str, list[str]] = {}
    above: list[str] = []
    current = ""  # The parameter being read, or "return".
    depth = last_row = start_row = def_row = 0
    previous, side_column = "", -1
    for token in _header(function):
        row, column = token.start
        def_row = def_row or row
        if token.type == tokenize.COMMENT:
            if depth > 1:
                continue
            if row == last_row or column == side_column:
                side_column = column
                if depth or current == "return" or def_row < start_row == row:
                    found.setdefault(current, []).append(_words(token.string))
            elif _is_parameter(token.string):
                above = []  # Those comments were about it.
            else:
                above.append(_words(token.string))
            continue
        if depth == 1 and token.string in names and previous in ("(", ",", "*", "**"):
            current, start_row = token.string, row
            found[current], above = above, []
        elif depth == 0 and token.string == "->":
            current = "return"
        elif token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
        previous, last_row, side_column = token.string, token.end[0], -1
    texts = {name: " ".join(filter(None, words)) for name, words in found.items()}
    return Docs(returns=texts.pop("return", ""), parameters=texts)


def _header(function: FunctionType) -> Iterator[tokenize.TokenInfo]:
    """The tokens from the function's name to the end of its `def` statement."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not _may_have_comment(islice(lines, code.co_firstlineno - 1, None)):
        return
    source = (lines[index] for index in range(code.co_firstlineno - 1, len(lines)))
    tokens = tokenize.generate_tokens(lambda: next(source, ""))
    with suppress(tokenize.TokenError, SyntaxError, StopIteration):  # The file has changed since it was imported.
        if code.co_name == "<lambda>" or not any(token.string == "def" for token in tokens):
            return
        if next(tokens).string == code.co_name:
            for token in tokens:
                if token.type == tokenize.NEWLINE:
                    return
                if token.type != tokenize.NL:
                    yield token


def _may_have_comment(lines: Iterable[str]) -> bool:
    """Look for a `#` up to the end of the `def` statement, which is far quicker than reading its tokens."""
    depth = 0
    for line in lines:
        if "#" in line:
            return True
        depth += line.count("(") - line.count(")")
        if depth == 0 and line.endswith(":\n"):
            break
    return False


def _is_parameter(comment: str) -> bool:
    """Whether this is a parameter that was commented out. `# unit: cents` would parse as one, but lacks the comma."""
    code = comment.lstrip("# \t")
    if not re.match(r"\*{0,2}\w+\s*(:.*=|[:=].*,\s*(#|$))", code):
        return False
    try:
        ast.parse(f"def _({code}\n): ...")
    except SyntaxError:
        return False
    return True


def _words(comment: str) -> str:
    pieces = (piece.strip() for piece in re.split(r"^#+:?|\s#\s|\s#(?=noqa)", comment))
    return " # ".join(piece for piece in pieces if piece and not re.match(_DIRECTIVE, piece))
