"""What can be told from a script's text before it runs."""

import ast
from collections.abc import Collection, Iterator

from toolrail.schema.validation.parse import invalid
from toolrail.scripts.limits import MAX_CODE
from toolrail.scripts.names import BUILTINS, HELPERS
from toolrail.utils.checks import nearest


class Source:
    """A script that parses. Raises `ToolError` for one that does not."""

    def __init__(self, code: str) -> None:
        if len(code) > MAX_CODE:
            raise invalid(f"The script has {len(code):,} characters, and may have {MAX_CODE:,}.")
        try:
            self._tree = ast.parse(code, "script")
        except SyntaxError as error:
            raise invalid(f"Nothing ran: line {error.lineno or 1} has a syntax error: {error.msg}") from None
        except (ValueError, RecursionError, MemoryError):
            raise invalid("Nothing ran: the script is nested too deeply, or is not text.") from None
        self.code = code
        self.nodes = list(ast.walk(self._tree))
        self._own = set(self._bound_names())
        uses = (node for node in self.nodes if isinstance(node, ast.Name) and node.id not in BUILTINS)
        self.names = {node.id: node.lineno for node in uses if node.id not in self._own}
        """The names that it leaves to the sandbox, each with a line where it is used."""

    def check(self, functions: Collection[str]) -> None:
        """Raise `ToolError` unless every name is known, and the tools are called as they must be."""
        for name, line in self.names.items():
            if name not in functions and name not in HELPERS and "*" not in self._own:
                hint = nearest(name, list(functions))
                raise invalid(f"Nothing ran: line {line} uses {name[:100]!r}, which is no tool of a script. {hint}")
        for node in self.nodes:
            call = node.value if isinstance(node, ast.Await) else node
            name = called_name(call) or ""
            if isinstance(call, ast.Call) and name in self.names:
                if call is not node:
                    raise invalid(f"Nothing ran: line {call.lineno} awaits {name}, which is a plain function.")
                if call.args and name in functions:
                    raise invalid(f"Nothing ran: line {call.lineno} must give {name} keyword arguments only.")

    def means_the_same(self, other: "Source") -> bool:
        """Tell whether the two differ at most in layout and comments."""
        try:
            return ast.dump(self._tree) == ast.dump(other._tree)
        except RecursionError:
            return self.code == other.code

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

    def _bound_names(self) -> Iterator[str]:
        for node in self.nodes:
            match node:
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
                    yield name
                case ast.alias():
                    yield node.asname or node.name.partition(".")[0]
                case _ if isinstance(defined := getattr(node, "name", None), str):  # def, class, except, match.
                    yield defined


def called_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
