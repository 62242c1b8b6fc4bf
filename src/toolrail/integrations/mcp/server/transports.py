"""The MCP server over streamable HTTP, and over standard input and output."""

import asyncio
import getpass
import os
import sys
from collections.abc import Callable
from secrets import token_hex
from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from toolrail.execution import ToolExecutor
from toolrail.integrations.mcp.server.approval import Access
from toolrail.integrations.mcp.server.handlers import create_server


class McpEndpoint:
    """The endpoint keeps no sessions, so any replica can answer any request. Its owner checks keys, Host and Origin."""

    def __init__(self, executor: ToolExecutor, *, max_body: int = 4 * 2**20) -> None:
        self._executor = executor
        self._max_body = max_body

    async def handle(self, scope: Scope, receive: Receive, send: Send, access: Access) -> None:
        """Answer one ASGI request. If it started a write, this returns when that has ended, client or no client."""
        server = create_server(self._executor, access=access)
        # One for each request, since a mounted app gets no lifespan events to start a lasting one.
        manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=self._max_body)
        async with manager.run():
            await manager.handle_request(scope, receive, send)


def serve_stdio(load: Callable[[], ToolExecutor]) -> None:
    """Serve until the client closes its end. `load` is called once nothing that it prints can reach the client."""
    reader, writer = _take_standard_streams()
    server = create_server(load(), access=Access(may_approve=lambda tool: True, user=_user(), client=token_hex(16)))

    async def serve() -> None:
        async with stdio_server(anyio.wrap_file(reader), anyio.wrap_file(writer)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(serve())


def _user() -> str:
    """Name whoever started this process, and so owns the client."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "local user"


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """From here on, all other code and its child processes read nothing and write to standard error.

    The SDK does the same, but only while it serves, and tools also print when they are imported and at exit.
    """
    reader = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    writer = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reader, writer
