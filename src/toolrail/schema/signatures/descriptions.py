"""Reads what a function says of itself: its docstring, and the comments beside or above its parameters.

Docstrings come in Google, NumPy and Sphinx style, as untidy as people write them. Knowing the parameters' names lets
this read what general parsers miss: no indentation, no blank lines, and mixed styles. Text that is not understood stays
in the body, since it may be a warning that the model needs.
"""

import ast
import inspect
import linecache
import re
import tokenize
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from types import FunctionType

_PARAMETER_TITLES = {"args", "arguments", "parameters", "params", "attributes", "inputs", "kwargs"}
_PARAMETER_TITLES |= {"keyword args", "keyword arguments", "other parameters"}
_RETURN_TITLES = {"returns", "return", "yields", "yield"}
_OTHER_TITLES = {"raises", "note", "notes", "warning", "warnings", "caution", "example", "examples", "see also"}

_TITLE = r"[#*\s]*([A-Za-z][A-Za-z ]{2,18}?)\**\s*(?::\**\s*(.*))?"
_FIELD = r"[:@](param|parameter|arg|argument|key|keyword|type|returns?|rtype|yields?|raises?)\b(.*)"
_ENTRY = r"(?:[-*•]\s+)?[\\*`]*(\w+(?:,\s*\w+)*)[*`]*\s*(?:\(.*?\)\s*)?(?:(?::(?!//)|--?|[\u2013\u2014])\s*(.*))?"


_DIRECTIVE = (
    r"(?i:noqa|nosec|nosemgrep|nosonar|noinspection|pragma)\b|(TODO|FIXME|XXX)\b"
    r"|type:\s*(ignore|[\w.]+(\[.*\])?$)|(fmt|flake8|isort|mypy|pylint|pyrefly|pyright|pytype|ruff|ty|yapf):"
)


@dataclass
class Docs:
    """This is what a function says of itself, of each parameter, and of its result."""

    body: str = ""
    parameters: dict[str, str] = field(default_factory=dict)
    returns: str = ""


def read_docstring(docstring: str | None, names: Collection[str]) -> Docs:
    """Take out what describes the parameters and the return value. All else, caveats too, stays in the body."""
    text = inspect.cleandoc(docstring or "")
    if "\n" not in text and ":" not in text:
        return Docs(text.strip())
    return _DocstringReader(names).read([line.rstrip() for line in text.splitlines()])


class _DocstringReader:
    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.body: list[str] = []
        self.returns: list[str] = []
        self.parameters: dict[str, list[str]] = {}
        self.target = self.body  # Where a line goes that starts nothing new.
        self.section = ""
        self.numpy = False
        self.title_indent = 0
        self.entry_indent: int | None = None

    def read(self, lines: list[str]) -> Docs:
        for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
            text = line.lstrip()
            indent = len(line) - len(text)
            if not text or _is_rule(text):
                if not self.section:
                    self.body.append(line)
            elif not (self._field(text, indent) or self._title(line, indent, underlined=_is_rule(after))):
                self._line(line, indent, after_blank=not before)
        parameters = {name: " ".join(words).strip() for name, words in self.parameters.items()}
        body = re.sub(r"\n{3,}", "\n\n", "\n".join(self.body)).strip()
        return Docs(body, parameters, " ".join(self.returns).strip())

    def _open(self, section: str, indent: int, target: list[str], numpy: bool = False) -> None:
        self.section, self.title_indent, self.target, self.numpy = section, indent, target, numpy
        self.entry_indent = None

    def _field(self, text: str, indent: int) -> bool:
        """Read a Sphinx field, such as `:param int days: How many.`, and tell whether the line was one."""
        match = re.fullmatch(_FIELD, text)
        if not match:
            return False
        kind, rest = match.groups()
        head, colon, words = rest.partition(":")
        if not colon:
            head, _, words = ("", "", rest) if kind.startswith(("return", "yield")) else rest.strip().partition(" ")
        if kind.startswith("raise"):
            self._open("", indent, self.body)
            self.body.append(f"Raises {head.strip()}: {words.strip()}")
            return True
        target: list[str] = []
        if kind.startswith(("return", "yield")):
            target = self.returns
        elif not kind.endswith("type") and head.strip():
            target = self.parameters.setdefault(head.split()[-1].strip("\\*"), [])
        self._open("field", indent, target)
        self.entry_indent = indent
        target.append(words.strip())
        return True

    def _title(self, line: str, indent: int, underlined: bool) -> bool:
        match = re.fullmatch(_TITLE, line)
        if not match or (self.section == "parameters" and match[1] in self.names):
            return False
        if self.entry_indent is not None and indent > self.entry_indent:
            return False
        title, rest = match[1].lower(), match[2]
        if title in _PARAMETER_TITLES and (not rest or re.split(r"\W", rest)[0] in self.names):
            self._open("parameters", indent, [], underlined)
        elif title in _RETURN_TITLES:
            self._open("returns", indent, self.returns, underlined)
        elif underlined or (title in _OTHER_TITLES and indent <= self.title_indent):
            self._open("", indent, self.body)
            self.body.append(line)
            return True
        else:
            return False
        if rest:
            self._line(rest, indent + 4, after_blank=False)
        return True

    def _line(self, line: str, indent: int, after_blank: bool) -> None:
        text = line.strip()
        first = self.entry_indent is None
        level = indent if self.entry_indent is None else self.entry_indent
        if self.section == "parameters" and self._entry(text, indent, level):
            self.entry_indent = level
        elif self.section == "returns" and first:
            self.entry_indent = indent
            is_type = self.numpy and re.fullmatch(r"(\w+ ?: .*|[\w.]+(\[.*\])?(( or | of | \| )\S+)*)", text)
            self.returns.append("" if is_type else re.sub(r"^[\w.]+(\[.*?\]+)?( \| \w+)*: ", "", text))
        elif not self.section or first or (indent <= self.title_indent and (after_blank or indent < level)):
            if not (self.section and first):
                self._open("", 0, self.body)
            self.body.append(line)
        elif self.section == "parameters" and after_blank and indent <= level:
            self.target = self.body
            self.body += ["", text]
        else:
            self.target.append(text)

    def _entry(self, text: str, indent: int, level: int) -> bool:
        """Read the first line about a parameter, such as `days (int): How many.`, and tell whether it was one."""
        match = re.fullmatch(_ENTRY, text)
        if not match:
            return False
        names = re.split(r",\s*", match[1])
        if names[0] in self.names:
            if indent > level and (names[0] in self.parameters or not match[2] or self.numpy or indent > level + 3):
                return False
        elif indent != level or match[2] is None or not names[0].islower():
            return False  # Prose, such as "Important: ...". Typed entries for parameters that are gone are dropped.
        elif not re.match(r"[^:(]*(\(.*\)\s*:| :)", text):
            # With no type, nothing tells a parameter that is gone from a caveat, such as "important: ...".
            self.target = self.body
            self.body.append(text)
            return True
        self.target = [] if self.numpy else [match[2] or ""]
        if self.numpy and match[2] and " : " not in text and len(match[2].split()) > 3:
            self.target.append(match[2])  # Google's kind of entry under NumPy's kind of title.
        self.parameters.update(dict.fromkeys(names, self.target))
        return True


def _is_rule(line: str) -> bool:
    text = line.strip()
    return len(text) >= 3 and not text.strip("-=")


def read_comments(function: FunctionType, names: Collection[str]) -> Docs:
    """Read the comments in a function's `def` statement. Nothing is found where there is no source."""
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
    """Yield the tokens from the function's name to the end of its `def` statement."""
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
    """Tell whether a comment is a parameter that was commented out. `# unit: cents` is none, as it lacks the comma."""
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
