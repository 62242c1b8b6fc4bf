"""Tools that toolrail runs itself, such as an agent: they get the whole call, and may make calls of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from toolrail.errors import DefinitionError
from toolrail.tools.options import Policy
from toolrail.tools.tool import Tool

if TYPE_CHECKING:
    from toolrail.execution.call import Handler
    from toolrail.execution.dependencies import DepsSource
    from toolrail.execution.settings import ExecutorSettings

_OPTIONS = {"effect", "approve", "describe"}


class CompositeTool(Tool[..., Any]):
    """`func` gives the schema, and `perform` runs in its place.

    It has no effect of its own. Its children are what is claimed, so `perform` must be safe to repeat from the top.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        perform: Handler,
        name: str | None = None,
        description: str | None = None,
        policy: Policy | None = None,
        *,
        has_children: bool = False,
        inner: ExecutorSettings | None = None,
        inner_deps: DepsSource | None = None,
    ) -> None:
        super().__init__(func, name, description, policy)
        self.perform, self.has_children = perform, has_children
        self.inner, self.inner_deps = inner, inner_deps
        """Set if its children run under another executor than its own."""

    def _declare(self, name: str, description: str, policy: Policy) -> None:
        if ignored := policy.keys() - _OPTIONS:
            raise DefinitionError(f"{name} only calls other tools, so {min(ignored)} does not apply. Set it on those.")
        super()._declare(name, description, policy)
