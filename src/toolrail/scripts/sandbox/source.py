"""What can be told from a script's text before it runs."""

import ast
from collections import Counter
from collections.abc import Collection, Iterator

from toolrail.schema.validation.parse import invalid
from toolrail.scripts.limits import MAX_CODE

_LAZY_BUILTINS = ("map", "filter", "zip", "enumerate", "iter")


class Source:
    """A script that parses. Raises `ToolError` for one that does not."""

    def __init__(self, code: str, tools: Collection[str] = ()) -> None:
        if len(code) > MAX_CODE:
            raise invalid(f"The script has {len(code):,} characters, and may have {MAX_CODE:,}.")
        try:
            self.tree = ast.parse(code, "script")
        except SyntaxError as error:
            raise invalid(f"Nothing ran: line {error.lineno or 1} has a syntax error: {error.msg}") from None
        except (ValueError, RecursionError, MemoryError):
            raise invalid("Nothing ran: the script is nested too deeply, or is not text.") from None
        self.code = code
        self.nodes = list(ast.walk(self.tree))
        self.own = Counter(self._bound_names())
        """The names that it defines, each with the number of places where it does."""
        uses = (node for node in self.nodes if isinstance(node, ast.Name))
        self.names = {node.id: node.lineno for node in uses if node.id not in self.own}
        """The names that it leaves to the sandbox, each with a line where it is used."""
        self.tools = tools
        self._callers = set(tools).difference(self.own)
        self._find_callers()

    def calls_later(self, node: ast.AST) -> bool:
        """Tell whether this is a function or a generator that may call a tool when it is used."""
        match node:
            case ast.Name():
                return node.id in self._callers
            case ast.Lambda() | ast.FunctionDef():
                return self._mentions_caller(node)
            case ast.GeneratorExp(generators=[first, *others]):  # Python evaluates its first iterable at once.
                return self.calls_later(first.iter) or any(map(self._mentions_caller, (node.elt, *first.ifs, *others)))
            case ast.Call() if called_name(node) in _LAZY_BUILTINS:
                return any(map(self.calls_later, node.args))
        return False

    def without_literals(self, mask: str) -> str:
        """Give the code with `mask` for each string and number that is not a key, and with no comments."""
        tree = ast.parse(self.code)
        nodes = list(ast.walk(tree))
        keys: set[object] = {node.slice for node in nodes if isinstance(node, ast.Subscript)}
        keys.update(key for node in nodes if isinstance(node, ast.Dict) for key in node.keys)
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in keys and not isinstance(node.value, bool | None):
                node.value = mask
        return ast.unparse(tree)

    def _find_callers(self) -> None:
        """Add the script's names for whatever calls tools. The second pass finds what uses a later definition."""
        for node in self.nodes * 2:
            match node:
                case (ast.FunctionDef(name=name) as value) | ast.Assign(targets=[ast.Name(id=name)], value=value):
                    if self.calls_later(value):
                        self._callers.add(name)

    def _mentions_caller(self, node: ast.AST) -> bool:
        return any(isinstance(part, ast.Name) and part.id in self._callers for part in ast.walk(node))

    def _bound_names(self) -> Iterator[str]:
        for node in self.nodes:
            match node:
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
                    yield name
                case ast.alias():
                    yield node.asname or node.name.partition(".")[0]
                case _ if isinstance(defined := getattr(node, "name", None), str):  # def, class, except, match.
                    yield defined


def called_name(call: ast.Call) -> str:
    """Give the name of the function or the method that is called, or nothing if it has none."""
    return getattr(call.func, "id", getattr(call.func, "attr", ""))
