"""The fixed pair that stands in for a long list of tools, so that the list, and the prompt cache, never change."""

from functools import partial
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from toolrail.calls import ToolCall, ToolResult
from toolrail.execution.call import Call
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.settings import CompositeTool
from toolrail.schema.validation.parse import invalid, parse_arguments
from toolrail.tools.tool import Tool, tool
from toolrail.utils.digits import exact_json


def _search_tools(
    query: Annotated[str, "What you want to do, in a few words"],
    limit: Annotated[int, Field(ge=1, le=20), "How many tools to show"] = 5,
) -> None:
    """Find tools for a task. There are many more than are listed here. Run one that you find with call_tool."""


@tool(effect="write")
def call_tool(
    name: Annotated[str, "The tool's name"],
    # Text, because a strict provider has no way to say "any object".
    arguments: Annotated[Any, WithJsonSchema({"type": "string"}), "Its arguments, as a JSON object"],
) -> None:
    """Run a tool that search_tools found."""


async def _search(call: Call, attempt: Attempt) -> ToolResult:
    assert call.values
    registry, allowed, limit = call.tool.settings.registry, call.context.allowed, call.values["limit"]
    search = partial(registry.search, call.values["query"], limit if allowed is None else len(registry))
    tools = [tool for tool in await call.backend.blocking(search) if allowed is None or tool.name in allowed]
    has_scripts = any(tool.runs_scripts for tool in registry)
    return call.succeeded([_entry(tool, has_scripts) for tool in tools[:limit]])


def _entry(tool: Tool[..., Any], has_scripts: bool) -> dict[str, Any]:
    """Describe a tool that was found. A script's author must also know what it returns."""
    entry = {"name": tool.name, "description": tool.description, "parameters": tool.spec.parameters}
    if has_scripts and tool.signature.output_schema:
        entry["returns"] = tool.signature.output_schema
    return entry


search_tools = CompositeTool(_search_tools, _search, "search_tools", policy={"effect": "read"})


def unwrap(call: ToolCall) -> ToolCall:
    """Return the call inside a `call_tool`, or raise `ToolError`."""
    outer = parse_arguments(call.arguments, [], decimals=True)
    if not isinstance(outer.get("name"), str) or outer.keys() - {"name", "arguments"}:
        raise invalid('call_tool takes exactly "name" and "arguments"; the tool\'s own arguments go inside the latter.')
    inner = outer.get("arguments")
    return ToolCall(call.id, outer["name"], inner if isinstance(inner, str) else exact_json(inner))
