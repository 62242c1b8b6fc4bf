"""Who is calling an MCP server, and what they may do."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Access:
    caller: str | None = None
    allowed: Collection[str] | None = None
    """The names of the tools that it may see and call. None: all of them."""
    deps: Mapping[str, Any] | None = None
    tenant: str | None = None
    may_approve: Callable[[str], bool] = lambda tool: False
    """Given a tool's name, whether the caller may approve its calls."""
    user: str | None = None
    """Who the audit says decided, where the caller has no name."""

    @property
    def person(self) -> str | None:
        return self.caller or self.user

    def allows(self, tool: str) -> bool:
        return self.allowed is None or tool in self.allowed
