"""Names a tool's `undo` function, and checks what it takes."""

import inspect
from collections.abc import Callable

from toolrail.errors import DefinitionError
from toolrail.schema.signatures.parameters import hidden_parameters


def undo_name(tool_name: str) -> str:
    """Name a tool's undo, as the journal and the audit do."""
    return f"{tool_name}.undo"


def undone_tool(name: str) -> str:
    """Name the tool that an undo belongs to, whose rights it has. Any other name stays as it is."""
    return name.removesuffix(undo_name(""))


def check_undo(tool_name: str, undo: Callable[..., object]) -> None:
    """Raise now if the function could not be called once it is needed."""
    try:
        inspect.signature(undo).bind({}, None, **dict.fromkeys(hidden_parameters(undo).names))
    except TypeError:
        raise DefinitionError(
            f"The undo of {tool_name} must take (arguments, output), and after them only Injected and ToolContext."
        ) from None
