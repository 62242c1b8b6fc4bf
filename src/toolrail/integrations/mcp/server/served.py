"""A tool and its results, as a client is given them. What an imported server said is passed on as it came."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jsonschema_rs
import mcp_types as types

from toolrail.execution import Delivery, ToolExecutor
from toolrail.formats import definition
from toolrail.formats.mcp import call_result
from toolrail.integrations.mcp.client.failures import meta_of
from toolrail.integrations.mcp.client.remote import RemoteTool
from toolrail.integrations.mcp.server.structured import OutputSchema, output_of
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool

_WAITS_FOR_PERSON = (
    "It waits for a person, under the key {keys}. Tell the user. Once they have decided, "
    "make the same call again to get its result: it runs only once."
)
_WAITS_FOR_RESULT = (
    "It has started, under the key {keys}. Make the same call again later to get its result: it runs only once."
)
_OWN_META = ("toolrail/", "io.modelcontextprotocol/")
"""These keys describe one hop, so a gateway writes its own and passes on none."""
_COLLECTED = "This is the result of an identical call that was sent before. That call ran once."


class ServedTool:
    def __init__(self, tool: Tool[..., Any], executor: ToolExecutor) -> None:
        self.tool = tool
        self._settings = executor.settings
        self._remote = tool.func if isinstance(tool.func, RemoteTool) else None
        self._output = _widened_output(self._remote) if self._remote else output_of(tool.signature)
        may_be_rebuilt = self._settings.middleware or tool.options.cache or executor.may_wait(tool.name)
        self._promises_their_schema = bool(self._remote) and not may_be_rebuilt

    def describe(self, offered: Iterable[Tool[..., Any]]) -> types.Tool:
        ours, theirs = definition(self.tool.spec_among(offered), "mcp"), self._remote.definition if self._remote else {}
        # Whether it reads or writes is what this executor enforces, and not what its server claims.
        hints = theirs.get("annotations", {}) | ours["annotations"]
        schemas = {"inputSchema": _for_any_client(ours["inputSchema"]), "outputSchema": self._output_schema()}
        return types.Tool.model_validate(theirs | ours | schemas | {"annotations": hints})

    def reply(self, delivery: Delivery, upstream: types.CallToolResult | None) -> types.CallToolResult:
        """Write a result. `upstream` is what an imported server answered, if the call reached one just now."""
        result = delivery.result
        reply = types.CallToolResult.model_validate(call_result(result.history_entry()))
        meta = meta_of(result.error) if result.error else {}
        # A server's own reply would lack what middleware did, and the note that an approver changed the arguments.
        is_untouched = self._remote and not (self._settings.middleware or result.details.is_edited)
        if upstream and is_untouched and upstream.is_error == bool(result.error):
            reply.structured_content = upstream.structured_content
            meta |= {key: value for key, value in (upstream.meta or {}).items() if not key.startswith(_OWN_META)}
            if result.error:
                reply.content += [block for block in upstream.content if not isinstance(block, types.TextContent)]
            elif _length(upstream) <= self._settings.max_content:
                reply.content = list(upstream.content)
        elif self._output and not result.error:
            whole = result.details.whole if self._promises_their_schema else None  # A repeat's note would not fit.
            reply.structured_content = self._output.content_of(replace(result, content=whole) if whole else result)
        if result.pending:
            keys = meta["toolrail/pending"] = [pending.key for pending in result.pending]
            has_started = all(pending.waits_for == "result" for pending in result.pending)
            advice = _WAITS_FOR_RESULT if has_started else _WAITS_FOR_PERSON
            reply.content.append(types.TextContent(text=advice.format(keys=", ".join(keys))))
        elif delivery.is_collected and not result.error:
            reply.content.append(types.TextContent(text=_COLLECTED))
        reply.meta = meta or None
        return reply

    def _output_schema(self) -> JsonObject | None:
        if self._remote and self._promises_their_schema:
            schema = _valid_output_schema(self._remote)
        else:
            schema = self._output.schema if self._output else None
        return schema and _for_any_client(schema)


@lru_cache(maxsize=4096)
def _valid_output_schema(remote: RemoteTool) -> JsonObject | None:
    """Give the server's output schema if it is valid. A broken one would make a client refuse every result."""
    schema: JsonObject = remote.definition.get("outputSchema", {})
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except ValueError:
        return None
    return schema if schema.get("type") == "object" else None


@lru_cache(maxsize=4096)
def _widened_output(remote: RemoteTool) -> OutputSchema | None:
    schema = _valid_output_schema(remote)
    output = OutputSchema(schema) if schema else None
    return None if output is None or output.is_wrapped else output


def _for_any_client(schema: JsonObject) -> JsonObject:
    """Spell out `true` and `false` among the properties, since the handshake protocol takes only objects there."""
    properties = schema.get("properties", {})
    spelt_out: JsonObject = {
        name: {} if node else {"not": {}} for name, node in properties.items() if isinstance(node, bool)
    }
    return schema | {"properties": properties | spelt_out} if spelt_out else schema


def _length(reply: types.CallToolResult) -> int:
    parts = (block.resource if isinstance(block, types.EmbeddedResource) else block for block in reply.content)
    return sum(len(getattr(part, "text", "")) for part in parts)
