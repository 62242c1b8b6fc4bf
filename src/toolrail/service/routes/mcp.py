"""MCP's streamable HTTP, behind the same gate as the rest."""

from starlette.types import Receive, Scope, Send

from toolrail.execution.executor import ToolExecutor
from toolrail.integrations.mcp.http import McpEndpoint
from toolrail.integrations.mcp.server import Access
from toolrail.service.auth.callers import Caller
from toolrail.service.gate import CALLER


class McpRoute:
    def __init__(self, executor: ToolExecutor, max_body_bytes: int) -> None:
        self._endpoint = McpEndpoint(executor, max_body=max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope[CALLER]
        access = Access(caller.name, caller.tools, caller.dependencies, caller.tenant, may_approve=caller.may_decide)
        await self._endpoint.handle(scope, receive, send, access)
