"""An executor's tools as an MCP server, for any transport."""

import logging
from functools import partial
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import JournalError, ToolrailError
from toolrail.execution import ToolExecutor, journal_unavailable, skipped_result
from toolrail.formats import definition
from toolrail.integrations.mcp.access import Access
from toolrail.integrations.mcp.approval import Approvals, can_be_asked
from toolrail.integrations.mcp.client.registry import McpTools
from toolrail.integrations.mcp.client.remote import collecting_replies
from toolrail.integrations.mcp.pending_index import PendingCallIndex
from toolrail.integrations.mcp.progress import reporting
from toolrail.integrations.mcp.served import ServedTool
from toolrail.journal.store import Journal
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool

__all__ = ["Access", "create_server"]

log = logging.getLogger("toolrail")

_REFRESH_SECONDS = 3
"""How long a client waits for imported servers to list their tools again."""


def create_server(executor: ToolExecutor, *, access: Access | None = None) -> Server[Any]:
    """Make the official SDK's low-level server. With a journal it holds no state, so each request may have its own."""
    handlers, tools = _Handlers(executor, access := access or Access()), executor.registry
    return Server(
        "toolrail",
        instructions=tools.instructions_for(access.allowed) if isinstance(tools, McpTools) else None,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        get_tool_input_schema=handlers.input_schema,
    )


class _Handlers:
    def __init__(self, executor: ToolExecutor, access: Access) -> None:
        self._executor = executor
        self._access = access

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
        if not self._executor.journal and self._can_approve_in_place(tool, context):
            self._executor = self._executor.replace(journal=Journal(None))  # The call waits in memory meanwhile.
        call = ToolCall(str(context.request_id), tool.name, request.arguments)
        try:
            return await self._answer(context, tool, call, request.input_responses or {})
        except Exception:  # The SDK would send its text to the client.
            log.exception("The MCP call of %r failed.", tool.name)
            raise MCPError(types.INTERNAL_ERROR, "Internal error") from None

    async def _answer(
        self, context: ServerRequestContext[Any], tool: Tool[..., Any], call: ToolCall, answers: types.InputResponses
    ) -> types.CallToolResult | types.InputRequiredResult:
        approvals, index = Approvals(self._executor, self._access, context.session), self._index(tool, call)
        await approvals.record(answers)
        with collecting_replies() as upstream:
            while questions := await approvals.questions_about(result := await self._run(context, tool, call, index)):
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:  # The client calls again, with the answers.
                    return types.InputRequiredResult(input_requests=dict(questions))
                await approvals.ask(questions)
        was_waiting = bool(index and index.earlier_key and not approvals.asked)
        reply = ServedTool(tool, self._executor).reply(
            call, result, upstream[-1] if upstream else None, was_waiting=was_waiting
        )
        if index:
            await index.close()
        return reply

    async def _run(
        self, context: ServerRequestContext[Any], tool: Tool[..., Any], call: ToolCall, index: PendingCallIndex | None
    ) -> ToolResult:
        access = self._access
        async with reporting(context.session) as on_event:
            execute = partial(
                self._executor.aexecute,
                call,
                caller=access.caller,
                tenant=access.tenant,
                deps=access.deps,
                on_event=on_event,
                allowed_tools=access.allowed,
            )
            # A client that hangs up or cancels stops a read, but does not tear a write.
            with anyio.CancelScope(shield=tool.options.effect != "read" or index is not None):
                try:
                    result = await (index.follow(lambda key: execute(key=key)) if index else execute())
                except JournalError as error:
                    result = skipped_result(call, journal_unavailable(error))
        return result

    def _can_approve_in_place(self, tool: Tool[..., Any], context: ServerRequestContext[Any]) -> bool:
        takes_one_word = not tool.options.approve.needs_names if tool.options.approve else tool.runs_scripts
        return takes_one_word and self._access.may_approve(tool.name) and can_be_asked(context.session)

    def _index(self, tool: Tool[..., Any], call: ToolCall) -> PendingCallIndex | None:
        """Give the index for a call that may have to wait."""
        if not (self._executor.journal and self._executor.may_wait(tool.name)):
            return None
        try:
            arguments, _ = tool.signature.validator.check(call.arguments, [])
        except Exception:
            return None  # The executor meets the same fault, and reports it.
        return PendingCallIndex(self._executor.journal, self._access.caller, self._access.tenant, tool, arguments)

    def _find(self, name: str) -> Tool[..., Any] | None:
        bound = self._executor.settings.bind(name)
        return bound.tool if bound.is_known and self._access.allows(bound.tool.name) else None

    async def _find_anew(self, name: str) -> Tool[..., Any]:
        """Look again for an imported tool that may have been accepted, or whose server may be back."""
        is_expected = self._access.allows(name) and self._executor.registry.expects(name)
        if is_expected:
            await self._refresh()
        if tool := self._find(name):
            return tool
        why = " It is withheld until somebody accepts its definition, or its server is down." * is_expected
        raise MCPError(types.INVALID_PARAMS, f"There is no tool named {name[:128]!r}.{why}")

    async def _refresh(self) -> None:
        if isinstance(tools := self._executor.registry, McpTools):
            try:
                await tools.arefresh(_REFRESH_SECONDS)
            except ToolrailError as error:  # Such as a damaged lock file. What was accepted before still holds.
                log.warning("The imported tools were not refreshed: %s", error)
