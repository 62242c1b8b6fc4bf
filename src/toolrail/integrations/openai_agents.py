"""toolrail tools in the OpenAI Agents SDK."""

from typing import Any

from toolrail.calls import ToolCall, ToolResult
from toolrail.execution import key_of
from toolrail.formats.attachments import PDF, data_url
from toolrail.integrations.bridge import Bridge, CallerOf, DepsOf, function_of, text_and_files
from toolrail.runtime.backends import LOOP
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.extras import needs_extra
from toolrail.utils.identity_key import IdentityKey

with needs_extra("openai-agents"):
    import agents
    from agents.tool_context import ToolContext


def to_openai_agents(tools: Tools, *, deps: DepsOf | None = None, caller: CallerOf | None = None) -> list[agents.Tool]:
    """Tools for `Agent(tools=...)`. `deps` and `caller` are functions of the run's `context`.

    Unless the executor has an approver, a call that needs approval is one of the run's `interruptions`.
    """
    bridge = Bridge(tools, deps, caller)
    return [_function_tool(tool, bridge) for tool in bridge.executor]


def _function_tool(tool: Tool[..., Any], bridge: Bridge) -> agents.FunctionTool:
    spec = function_of(tool, bridge.executor)

    async def needs_approval(context: agents.RunContextWrapper[Any], arguments: JsonObject, call_id: str) -> bool:
        origin = bridge.origin(context.context, IdentityKey(context.usage))
        return await bridge.calls.must_ask(ToolCall(call_id, tool.name, arguments), origin, LOOP)

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        call = ToolCall(context.tool_call_id, tool.name, arguments)
        approved = context.is_tool_approved(context.qualified_tool_name, call.id) is True
        run = IdentityKey(context.usage)  # The SDK gives a run no id, and this object is the run's own.
        # Only the provider's ids outlast a saved state, and they may repeat: so only what a resumption runs gets a key.
        key = key_of(call.id, context.tool_call and context.tool_call.id, call.name, arguments) if approved else None
        async with bridge.turns.in_order(run, call.id, bridge.runs_alone(tool.name), None, LOOP):
            return _content(
                await bridge.calls.run(call, bridge.origin(context.context, run, key), LOOP, approved=approved)
            )

    return agents.FunctionTool(
        spec["name"],
        spec["description"],
        spec["parameters"],
        invoke,
        strict_json_schema=False,
        needs_approval=needs_approval if tool.options.approve and not bridge.executor.approver else False,
    )


def _content(result: ToolResult) -> Any:
    text, files = text_and_files(result)
    media = [
        agents.ToolOutputFileContent(file_data=data_url(file), filename=file["name"] or "file.pdf")
        if file["media_type"] == PDF
        else agents.ToolOutputImage(image_url=data_url(file))
        for file in files
    ]
    return [agents.ToolOutputText(text=text), *media] if media else text
