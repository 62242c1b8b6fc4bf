"""The MCP server over streamable HTTP."""

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from toolrail.execution import ToolExecutor
from toolrail.integrations.mcp.server import Access, create_server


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
