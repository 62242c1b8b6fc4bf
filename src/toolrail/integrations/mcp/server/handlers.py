"""An executor's tools as an MCP server, for any transport."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.calls import ToolCall
from toolrail.errors import ToolrailError
from toolrail.events import CallEvent, Progress
from toolrail.execution import Delivery, KeylessCaller, ToolExecutor
from toolrail.formats import definition
from toolrail.integrations.mcp.client.registry import McpTools
from toolrail.integrations.mcp.client.remote import collecting_replies
from toolrail.integrations.mcp.server.approval import Access, ApprovalForms
from toolrail.integrations.mcp.server.served import ServedTool
from toolrail.runtime.backends import call_on
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool

log = logging.getLogger("toolrail")

_REFRESH_SECONDS = 3
"""How long a client waits for imported servers to list their tools again."""
_PROGRESS_BACKLOG = 256
_PROGRESS_STEP = 1e-6


def create_server(executor: ToolExecutor, *, access: Access | None = None) -> Server[Any]:
    """Make the official SDK's low-level server. It holds no state, so each request may have its own."""
    access, tools = access or Access(), executor.registry
    handlers = _Handlers(executor, access)
    server = Server(
        "toolrail",
        instructions=tools.instructions_for(access.allowed) if isinstance(tools, McpTools) else None,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        get_tool_input_schema=handlers.input_schema,
    )
    server.add_notification_handler("notifications/cancelled", types.CancelledNotificationParams, handlers.cancelled)
    return server


class _Handlers:
    def __init__(self, executor: ToolExecutor, access: Access) -> None:
        self._executor = executor
        self._access = access
        self._calls = KeylessCaller(executor, access.caller, access.tenant, access.deps, access.allowed, access.client)
        self._turns = WeakValueDictionary[str | None, anyio.Lock]()
        """Identical calls share a key. They take turns to ask, so that one form is open for all of them."""

    async def list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        await self._refresh()
        tools = [tool for tool in self._executor if self._access.allows(tool.name)]
        return types.ListToolsResult(tools=[ServedTool(tool, self._executor).describe(tools) for tool in tools])

    def input_schema(self, name: str) -> JsonObject | None:
        tool = self._find(name)
        return definition(tool.spec, "mcp")["inputSchema"] if tool else None

    async def call_tool(
        self, context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        tool = self._find(request.name) or await self._find_anew(request.name)
        call = ToolCall(str(context.request_id), tool.name, request.arguments)
        try:
            return await self._answer(context, tool, call, request)
        except Exception:  # The SDK would send its text to the client.
            log.exception("The MCP call of %r failed.", tool.name)
            raise MCPError(types.INTERNAL_ERROR, "Internal error") from None

    async def cancelled(self, _: ServerRequestContext[Any], notice: types.CancelledNotificationParams) -> None:
        await self._calls.cancelled(str(notice.request_id))

    async def _answer(
        self,
        context: ServerRequestContext[Any],
        tool: Tool[..., Any],
        call: ToolCall,
        request: types.CallToolRequestParams,
    ) -> types.CallToolResult | types.InputRequiredResult:
        forms = ApprovalForms(self._executor, self._access, context.session)
        await forms.record(request.input_responses or {})
        key = request.request_state
        with collecting_replies() as upstream:
            while True:
                delivery = await self._run(context, tool, call, forms, key)
                if not forms.unasked(delivery.result):
                    break
                key = delivery.key
                async with self._turns.setdefault(key, anyio.Lock()):
                    questions = await forms.questions_about(delivery.result)
                    if questions and context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                        # The client calls again, with the answers and the key.
                        return types.InputRequiredResult(input_requests=dict(questions), request_state=key)
                    await forms.ask(questions)
                if not (questions or await forms.is_outdated(delivery.result)):
                    break
        reply = ServedTool(tool, self._executor).reply(delivery, upstream[-1] if upstream else None)
        await anyio.lowlevel.checkpoint_if_cancelled()  # A client that has left is told nothing.
        await self._calls.told(delivery, call.id)
        return reply

    async def _run(
        self,
        context: ServerRequestContext[Any],
        tool: Tool[..., Any],
        call: ToolCall,
        forms: ApprovalForms,
        key: str | None,
    ) -> Delivery:
        # Without a journal, nobody but this client could ever answer.
        can_wait = bool(self._executor.journal) or forms.can_approve(tool)
        async with _reporting(context.session) as on_event:
            # A client that hangs up or cancels stops a read, but does not tear a write.
            with anyio.CancelScope(shield=tool.options.effect != "read" or self._executor.may_wait(tool.name)):
                delivery = await self._calls.run(call, on_event, can_wait=can_wait, resumes=key)
        return delivery

    def _find(self, name: str) -> Tool[..., Any] | None:
        bound = self._executor.settings.bind(name)
        return bound.tool if bound.is_known and self._access.allows(bound.tool.name) else None

    async def _find_anew(self, name: str) -> Tool[..., Any]:
        """Look again for an imported tool that may have been accepted, or whose server may be back."""
        is_expected = self._access.allows(name) and self._executor.registry.expects(name)
        if is_expected:
            await self._refresh()
        tool = self._find(name)
        if tool:
            return tool
        why = " It is withheld until somebody accepts its definition, or its server is down." if is_expected else ""
        raise MCPError(types.INVALID_PARAMS, f"There is no tool named {name[:128]!r}.{why}")

    async def _refresh(self) -> None:
        tools = self._executor.registry
        if isinstance(tools, McpTools):
            try:
                await tools.arefresh(_REFRESH_SECONDS)
            except ToolrailError as error:  # Such as a damaged lock file. What was accepted before still holds.
                log.warning("The imported tools were not refreshed: %s", error)


@asynccontextmanager
async def _reporting(session: ServerSession) -> AsyncIterator[Callable[[CallEvent], None]]:
    """Yield an `on_event` that forwards progress. A slow client misses reports, and never holds up the tool."""
    loop = asyncio.get_running_loop()
    sender, receiver = anyio.create_memory_object_stream[Progress](_PROGRESS_BACKLOG)

    def offer(event: Progress) -> None:
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError, anyio.BrokenResourceError):
            sender.send_nowait(event)

    def on_event(event: CallEvent) -> None:
        if isinstance(event, Progress):
            call_on(loop, offer, event)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_forward, receiver, session)
        with sender:
            yield on_event
            await anyio.lowlevel.checkpoint()  # The last report may still be on its way to `offer`.


async def _forward(events: MemoryObjectReceiveStream[Progress], session: ServerSession) -> None:
    done = -_PROGRESS_STEP
    with events:
        async for event in events:
            done = max(done + _PROGRESS_STEP, event.done or 0)  # The protocol wants it to rise with every report.
            await session.report_progress(done, event.total, event.message or None)
