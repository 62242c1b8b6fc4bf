"""An executor's tools as an MCP server, for any transport."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import JournalError
from toolrail.execution.executor import OnEvent, ToolExecutor
from toolrail.execution.replies import journal_unavailable, skipped_result
from toolrail.formats import definition
from toolrail.formats.mcp import call_result
from toolrail.integrations.mcp.failures import meta_of
from toolrail.integrations.mcp.pending_index import PendingCallIndex
from toolrail.integrations.mcp.progress import reporting
from toolrail.integrations.mcp.structured import output_of
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool

log = logging.getLogger("toolrail")

_WAITING = (
    "It waits for a person, under the key {keys}. Tell the user. Once they have decided, "
    "make the same call again to get its result: it runs only once."
)
_COLLECTED = "This is the result of the identical call that was waiting for approval. That call ran once."


@dataclass(frozen=True, slots=True)
class Access:
    """Who is calling, and what they may use."""

    caller: str | None = None
    allowed: Collection[str] | None = None
    deps: Mapping[str, Any] | None = None
    tenant: str | None = None


def create_server(executor: ToolExecutor, *, access: Access | None = None) -> Server[Any]:
    """The official SDK's low-level server. It holds no state, so one may be made for each request."""
    handlers = _Handlers(executor, access or Access())
    return Server(
        "toolrail",
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        get_tool_input_schema=handlers.input_schema,
    )


class _Handlers:
    def __init__(self, executor: ToolExecutor, access: Access) -> None:
        self._executor = executor
        self._access = access
        self._execute = partial(executor.aexecute, caller=access.caller, tenant=access.tenant, deps=access.deps)

    async def list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_describe(tool) for tool in self._executor if self._allows(tool)])

    def input_schema(self, name: str) -> JsonObject | None:
        tool = self._find(name)
        return definition(tool.spec, "mcp")["inputSchema"] if tool else None

    async def call_tool(
        self, context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (tool := self._find(request.name)):
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {request.name[:128]!r}.")
        call = ToolCall(str(context.request_id), tool.name, request.arguments)
        try:
            index = self._index(tool, call)
            async with reporting(context.session) as on_event:
                # A client that hangs up or cancels stops a read, but does not tear a write.
                with anyio.CancelScope(shield=tool.options.effect != "read" or index is not None):
                    result = await self._run(tool, call, index, on_event)
            reply = _reply(tool, result, was_held=bool(index and index.earlier_key))
            if index:
                await index.close()
            return reply
        except Exception:  # The SDK would send its text to the client.
            log.exception("The MCP call of %r failed.", tool.name)
            raise MCPError(types.INTERNAL_ERROR, "Internal error") from None

    async def _run(
        self, tool: Tool[..., Any], call: ToolCall, index: PendingCallIndex | None, on_event: OnEvent
    ) -> ToolResult:
        try:
            if index:
                return await index.follow(lambda key: self._execute(call, key=key, on_event=on_event))
            return await self._execute(call, on_event=on_event)
        except JournalError as error:
            return skipped_result(call, journal_unavailable(error))

    def _index(self, tool: Tool[..., Any], call: ToolCall) -> PendingCallIndex | None:
        """Give the index for a call that may have to wait."""
        if not (self._executor.journal and self._executor.settings.bind_tool(tool).may_wait):
            return None
        try:
            arguments, _ = tool.signature.validator.check(call.arguments, [])
        except Exception:
            return None  # The executor meets the same fault, and reports it.
        return PendingCallIndex(self._executor.journal, self._access.caller, self._access.tenant, tool, arguments)

    def _find(self, name: str) -> Tool[..., Any] | None:
        bound = self._executor.settings.bind(name)
        return bound.tool if bound.is_known and self._allows(bound.tool) else None

    def _allows(self, tool: Tool[..., Any]) -> bool:
        return self._access.allowed is None or tool.name in self._access.allowed


def _describe(tool: Tool[..., Any]) -> types.Tool:
    output = output_of(tool.signature)
    return types.Tool.model_validate(definition(tool.spec, "mcp") | ({"outputSchema": output.schema} if output else {}))


def _reply(tool: Tool[..., Any], result: ToolResult, *, was_held: bool) -> types.CallToolResult:
    reply = types.CallToolResult.model_validate(call_result(result.history_entry()))
    meta = meta_of(result.error) if result.error else {}
    if result.pending:
        keys = [pending.key for pending in result.pending]
        reply.content.append(types.TextContent(text=_WAITING.format(keys=", ".join(keys))))
        meta["toolrail/pending"] = keys
    elif not result.error:
        if output := output_of(tool.signature):
            reply.structured_content = output.content_of(result)
        if was_held:
            reply.content.append(types.TextContent(text=_COLLECTED))
    reply.meta = meta or None
    return reply
