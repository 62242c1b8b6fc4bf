"""The functions that a script can call, and the tools behind them."""

import builtins
import keyword
import re
from collections.abc import Collection, Iterable
from typing import Any

from toolrail.tools.tool import Tool

PARALLEL = "parallel"
LOAD_RESULT = "load_result"
HELPERS = (PARALLEL, LOAD_RESULT)
_INTERACTIVE = {"breakpoint", "copyright", "credits", "exit", "help", "input", "license", "quit"}
_TAKEN = {*dir(builtins), *keyword.kwlist, *HELPERS} - _INTERACTIVE


def function_name(tool_name: str) -> str:
    """Spell a tool's name as an identifier that Python does not use itself."""
    name = re.sub(r"\W|^(?=\d)", "_", tool_name, flags=re.ASCII)
    return f"{name}_" if name in _TAKEN else name


def functions_of(tools: Iterable[Tool[..., Any]], allowed: Collection[str] | None = None) -> dict[str, Tool[..., Any]]:
    """Give the tools that a script may call, by their names in it. A tool that needs no respelling keeps its name."""
    functions: dict[str, Tool[..., Any]] = {}
    for tool in sorted(tools, key=lambda tool: function_name(tool.name) != tool.name):
        name = function_name(tool.name)
        while name in functions:
            name += "_"
        functions[name] = tool
    return {
        name: tool
        for name, tool in functions.items()
        if not tool.runs_scripts and (allowed is None or tool.name in allowed)
    }
