"""The function behind an imported tool."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import mcp_types as types

from toolrail.context import ToolContext
from toolrail.integrations.digits import refuse_rounded
from toolrail.integrations.mcp.results import output_from
from toolrail.spec import JsonObject
from toolrail.tools.options import Policy

_replies: ContextVar[list[types.CallToolResult]] = ContextVar("toolrail_mcp_replies")


@dataclass(frozen=True, eq=False)
class RemoteTool:
    """Calls a server's tool, and keeps its definition so that a gateway can pass all of it on."""

    definition: JsonObject
    send: Callable[[JsonObject, ToolContext], Awaitable[types.CallToolResult]]

    # The context's name is one that no server's argument has.
    async def __call__(self, /, _toolrail_context: ToolContext | None = None, **arguments: Any) -> Any:
        refuse_rounded(arguments)
        reply = await self.send(arguments, _toolrail_context or ToolContext(key=""))
        _replies.get([]).append(reply)
        return output_from(reply)

    def policy(self, trust_hints: bool) -> Policy:
        """The effect that the server declares. A hint that only makes a call safer needs no trust."""
        hints = self.definition.get("annotations", {})
        if hints.get("readOnlyHint"):
            return {"effect": "read"} if trust_hints else {}
        if hints.get("idempotentHint") and trust_hints:
            return {"effect": "idempotent"}
        return {"effect": "write"} if hints.get("destructiveHint") else {}


@contextmanager
def collecting_replies() -> Iterator[list[types.CallToolResult]]:
    """Collect what servers answer to the calls that are made in this block, as they sent it."""
    replies: list[types.CallToolResult] = []
    token = _replies.set(replies)
    try:
        yield replies
    finally:
        _replies.reset(token)
