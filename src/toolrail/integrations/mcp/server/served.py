"""A tool and its results, as a client is given them.

A client rejects structured content that does not fit the tool's output schema, and a write that has happened would
then look as if it had failed. Yet middleware, the cache or clipping may change any result. So the schema that we
publish also admits bare text. Only where nothing can change it is an imported server's own schema passed on, with its
answers as they came.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jsonschema_rs
import mcp_types as types
from pydantic_core import from_json

from toolrail.calls import ToolResult
from toolrail.execution import Delivery, ToolExecutor
from toolrail.formats import definition
from toolrail.formats.mcp import call_result
from toolrail.integrations.mcp.client.failures import meta_of
from toolrail.integrations.mcp.client.remote import TEXT, RemoteTool
from toolrail.rendering import clip
from toolrail.schema.signatures.signature import Signature
from toolrail.schema.walk import transform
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
_COLLECTED = (
    "This is the result of an identical call that was sent before. That call ran once, and this one did not run. "
    "Only if it is meant to happen a second time, send it again."
)
_TEXT_SCHEMA = {"type": "string", "description": "A note, or a result that was cut short or has another shape."}
_PLAIN_OBJECT = {"type", "description", "properties", "required", "additionalProperties", "$defs"}
_PLAIN_OBJECT |= {"$schema", "definitions", "title"}


class ServedTool:
    def __init__(self, tool: Tool[..., Any], executor: ToolExecutor) -> None:
        self.tool = tool
        self._settings = executor.settings
        self._remote = tool.func if isinstance(tool.func, RemoteTool) else None
        self._output = _widened_output(self._remote) if self._remote else _output_of(tool.signature)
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
            reply.structured_content = self._structured(result, self._output)
        if result.pending:
            keys = meta["toolrail/pending"] = [pending.key for pending in result.pending]
            has_started = all(pending.waits_for == "result" for pending in result.pending)
            advice = _WAITS_FOR_RESULT if has_started else _WAITS_FOR_PERSON
            reply.content.append(types.TextContent(text=advice.format(keys=", ".join(keys))))
        elif delivery.is_collected and not result.error:
            reply.content.append(types.TextContent(text=_COLLECTED))
        reply.meta = meta or None
        return reply

    def _structured(self, result: ToolResult, output: "_OutputSchema") -> Any:
        """Keep toolrail's notes out of the value, but beside it, since some clients show the model nothing else."""
        whole = result.details.whole
        if whole is not None and self._promises_their_schema:  # It has no room for a note, or for a text cut short.
            return output.content_of(replace(result, content=whole))
        value = clip(whole, self._settings.max_content) if whole else result.content
        if value == result.content or not result.content.startswith(value):  # Middleware may have changed it.
            return output.content_of(result)
        content = output.content_of(replace(result, content=value))
        return content | {TEXT: f"{content.get(TEXT, '')}{result.content.removeprefix(value)}".lstrip()}

    def _output_schema(self) -> JsonObject | None:
        if self._remote and self._promises_their_schema:
            schema = _valid_output_schema(self._remote)
        else:
            schema = self._output.schema if self._output else None
        return schema and _for_any_client(schema)


class _OutputSchema:
    """An object keeps its fields, and any other value goes under `result`, since older clients take only objects."""

    def __init__(self, returns: JsonObject) -> None:
        root = transform(returns, _without_zoned_format)
        is_object = root.get("type") == "object" and root.keys() <= _PLAIN_OBJECT
        self.is_wrapped = not is_object or TEXT in root.get("properties", ())
        if self.is_wrapped:
            definitions = {"$defs": root.pop("$defs")} if "$defs" in root else {}
            root = {"type": "object", "properties": {"result": root}, "required": ["result"], **definitions}
        root["properties"] = {**root.get("properties", {}), TEXT: _TEXT_SCHEMA}
        required = root.pop("required", None)
        if required:
            root["anyOf"] = [{"required": required}, {"required": [TEXT]}]
        self.schema = root
        self._validator = jsonschema_rs.validator_for(root, offline=True, validate_formats=True)

    def content_of(self, result: ToolResult) -> Any:
        """Read from what the model sees, never from `output`, which may hold what middleware has redacted."""
        for value in _readings(result):
            content = {"result": value} if self.is_wrapped else value
            if self._validator.is_valid(content):
                return content
        return {TEXT: result.content}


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
def _widened_output(remote: RemoteTool) -> _OutputSchema | None:
    schema = _valid_output_schema(remote)
    output = _OutputSchema(schema) if schema else None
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


@lru_cache(maxsize=4096)
def _output_of(signature: Signature) -> _OutputSchema | None:
    """Describe what a tool returns, or give None if that cannot be done."""
    try:
        return _OutputSchema(signature.output_schema) if signature.output_schema else None
    except ValueError:  # A pattern in Python's own dialect, say.
        return None


def _readings(result: ToolResult) -> Iterator[Any]:
    """Yield what the content may stand for: JSON, or the bare text of a string or of bytes."""
    # A date that comes back from the journal is a string too, but its content is JSON.
    if type(result.output) is not str or result.content == f'"{result.output}"':
        with suppress(ValueError):
            yield from_json(result.content, allow_inf_nan=False)
    yield result.content


def _without_zoned_format(node: JsonObject) -> JsonObject:
    """These formats demand a time zone, which Python's values need not have."""
    if node.get("format") in ("date-time", "time"):
        del node["format"]
    return node
