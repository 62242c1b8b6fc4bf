"""What a tool's `undo` function takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolrail.errors import DefinitionError
from toolrail.schema.signatures.parameters import hidden_parameters


class Hidden(NamedTuple):
    injected: Mapping[str, Any]
    """Each dependency's default."""
    contexts: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [*self.injected, *self.contexts]

    @property
    def needs(self) -> list[str]:
        return [name for name, default in self.injected.items() if default is inspect.Parameter.empty]


def undo_name(tool_name: str) -> str:
    """Name a tool's undo, as the journal and the audit do."""
    return f"{tool_name}.undo"


def undone_tool(name: str) -> str:
    """Name the tool that an undo belongs to, whose rights it has. Any other name stays as it is."""
    return name.removesuffix(undo_name(""))


def hidden_of(undo: Callable[..., object]) -> Hidden:
    return Hidden(*hidden_parameters(undo)[:2])


def check_undo(tool_name: str, undo: Callable[..., object]) -> None:
    """Raise now if the function could not be called once it is needed."""
    try:
        inspect.signature(undo).bind({}, None, **dict.fromkeys(hidden_of(undo).names))
    except TypeError:
        raise DefinitionError(
            f"The undo of {tool_name} must take (arguments, output), and after them only Injected and ToolContext."
        ) from None
