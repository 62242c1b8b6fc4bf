"""A server's list of tools, read so that one odd entry costs that tool alone."""

from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp import Client, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolrail.errors import DefinitionError
from toolrail.spec import JsonObject
from toolrail.utils.checks import first_fault

_AS_SENT = "toolrail/tools"
_KEPT = {"title", "description", "input_schema", "output_schema", "annotations", "icons"}


@dataclass
class Listing:
    instructions: str | None = None
    tools: dict[str, JsonObject] = field(default_factory=dict)
    """The definitions by name, as MCP writes them."""
    skipped: dict[str, str] = field(default_factory=dict)


async def list_tools(client: Client) -> Listing:
    """Read every page. The client needs `keep_entries` among its middleware."""
    listing, cursor, seen = Listing(client.instructions), None, set()
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        for entry in (page.meta or {})[_AS_SENT]:
            try:
                listing.tools.setdefault(entry["name"], _definition(entry, page))
            except DefinitionError as error:
                listing.skipped[entry["name"]] = str(error)
        cursor = page.next_cursor
        if not cursor:
            break
        if cursor in seen:
            raise MCPError(types.INTERNAL_ERROR, "its list of tools never ends")
        seen.add(cursor)
    return listing


async def keep_entries(message: Any, call_next: Any) -> Any:
    """Carry the entries of `tools/list` past the SDK, which refuses a whole list over one of them."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = (entry for entry in result["tools"] if isinstance(entry, dict) and isinstance(entry.get("name"), str))
    entries = [entry | {"inputSchema": _with_root(entry.get("inputSchema"))} for entry in named]
    # In the stateless protocol, the SDK reads from the schemas which arguments go in headers too.
    needs_schemas = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
    stand_ins = [
        {"name": entry["name"], "inputSchema": entry["inputSchema"] if needs_schemas else {"type": "object"}}
        for entry in entries
        if isinstance(entry["inputSchema"], dict) and entry["inputSchema"]["type"] == "object"
    ]
    return result | {"tools": stand_ins, "_meta": {_AS_SENT: entries}}


def _with_root(schema: Any) -> Any:
    """Arguments are always an object, though some servers do not say so. Go's write null for an empty list."""
    schema = schema or {}
    if not isinstance(schema, dict):
        return schema
    return {"type": "object"} | {key: value for key, value in schema.items() if value is not None}


def _definition(entry: JsonObject, page: types.ListToolsResult) -> JsonObject:
    try:
        tool = types.Tool.model_validate(entry)
    except ValidationError as error:
        raise DefinitionError(first_fault(error)) from None
    if tool.input_schema["type"] != "object":
        raise DefinitionError(f'inputSchema.type: must be "object", not {tool.input_schema["type"]!r}.')
    if all(other.name != tool.name for other in page.tools):
        raise DefinitionError("An x-mcp-header in its schema is not valid.")
    if tool.execution and tool.execution.task_support == "required":
        raise DefinitionError("It runs only as a task, which toolrail cannot start.")
    interface = (tool.meta or {}).get("ui")
    seen_by = interface.get("visibility") if isinstance(interface, dict) else None
    if isinstance(seen_by, list) and "model" not in seen_by:
        raise DefinitionError("It is for the server's own user interface, and not for a model.")
    return tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=_KEPT)
