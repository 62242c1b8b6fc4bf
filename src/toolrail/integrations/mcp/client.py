"""The tools of other MCP servers, as a registry."""

import asyncio
import atexit
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from toolrail.checks import require_positive
from toolrail.errors import DefinitionError, ToolError, ToolErrorType
from toolrail.extras import needs_extra
from toolrail.integrations.digits import refuse_rounded
from toolrail.integrations.mcp.config import ServerConfig, Source, servers_of
from toolrail.runtime.workers import in_thread
from toolrail.tools.options import Policy
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool

with needs_extra("mcp"):
    import mcp_types as types
    from anyio.from_thread import start_blocking_portal

    from toolrail.integrations.mcp.connection import Connection
    from toolrail.integrations.mcp.results import output_from

log = logging.getLogger("toolrail")


class McpTools(ToolRegistry):
    """Made by `from_mcp`. Its connections have a thread of their own, so any thread or event loop may use the tools."""

    def __init__(self) -> None:
        super().__init__()
        self.skipped: dict[str, str] = {}
        """The tools that could not be imported, each with the reason."""
        self._connections: list[Connection] = []
        self._is_closed = False
        self._thread = ExitStack()
        self._portal = self._thread.enter_context(start_blocking_portal())
        atexit.register(self.close)

    def close(self) -> None:
        """Disconnect, and stop the servers that were started. It happens at exit too."""
        if not self._is_closed:
            self._is_closed = True
            atexit.unregister(self.close)
            with self._thread:
                self._portal.call(self._disconnect)

    async def aclose(self) -> None:
        await in_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _import(self, servers: Mapping[str, ServerConfig], prefix: str, trust_hints: bool, timeout: float) -> None:
        self._connections = [Connection(name, config, timeout) for name, config in servers.items()]
        listings = [self._portal.start_task_soon(connection.tools) for connection in self._connections]
        for server, connection, listing in zip(servers, self._connections, listings, strict=True):
            for remote in listing.result():
                if remote.name in servers[server].disabled_tools:
                    continue
                name = prefix + (f"{server}__" if server else "") + remote.name
                try:
                    self.register(self._tool(name, remote, connection, _policy(remote) if trust_hints else {}))
                except DefinitionError as error:
                    log.warning("The MCP tool %r is left out: %s", name, error)
                    self.skipped[name] = str(error)

    def _tool(self, name: str, remote: types.Tool, connection: Connection, policy: Policy) -> Tool[..., Any]:
        async def call(**arguments: Any) -> Any:
            if self._is_closed:
                raise ToolError("The connection to its MCP server has been closed.", type=ToolErrorType.UNAVAILABLE)
            refuse_rounded(arguments)
            return output_from(
                await asyncio.wrap_future(self._portal.start_task_soon(connection.call, remote.name, arguments))
            )

        return Tool.from_schema(name, remote.description or remote.title or "", remote.input_schema, call, **policy)

    async def _disconnect(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))


def from_mcp(
    source: Source,
    *,
    prefix: str = "",
    trust_hints: bool = False,
    policies: Mapping[str, Policy] | None = None,
    connect_timeout: float = 60,
) -> McpTools:
    """Connect, and import every tool.

    Args:
        source: A command, as a string or a list; a URL; an `mcpServers` file or mapping; or one server's entry.
        prefix: Goes before each name. The tools of a server in `mcpServers` are named `SERVER__TOOL`.
        trust_hints: Take each tool's effect from its server. Otherwise all are writes.
        policies: Options of `tool`, by the names that the tools end up with.
        connect_timeout: Seconds for a server to start and list its tools.
    """
    require_positive("connect_timeout", connect_timeout)
    servers = servers_of(source)
    with ExitStack() as unless_done:
        tools = unless_done.enter_context(McpTools())
        tools._import(servers, prefix, trust_hints, connect_timeout)
        tools.apply(policies or {})
        unless_done.pop_all()
    return tools


async def afrom_mcp(
    source: Source,
    *,
    prefix: str = "",
    trust_hints: bool = False,
    policies: Mapping[str, Policy] | None = None,
    connect_timeout: float = 60,
) -> McpTools:
    """`from_mcp`, without blocking the event loop while the servers start."""
    return await in_thread(
        partial(
            from_mcp, source, prefix=prefix, trust_hints=trust_hints, policies=policies, connect_timeout=connect_timeout
        )
    )


def _policy(remote: types.Tool) -> Policy:
    hints = remote.annotations or types.ToolAnnotations()
    return {"effect": "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"}
