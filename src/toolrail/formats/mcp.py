"""The Model Context Protocol: a server's tool list and its call results."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from toolrail.formats.wire import without_nulls
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import Attachment, Message, ToolMessage

FORMAT = "mcp"
TOOL_NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")


def define(spec: ToolSpec, strict: bool) -> JsonObject:
    """A write keeps the protocol's default of "may be destructive", which is all that its effect says."""
    hints = {"readOnlyHint": spec.effect == "read", "idempotentHint": spec.effect in ("read", "idempotent")}
    described = {"name": spec.name, "description": spec.description or None}
    return without_nulls({**described, "inputSchema": spec.parameters, "annotations": hints})


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    """MCP carries no conversation, only results."""
    return [call_result(message) for message in messages if message["role"] == "tool"]


def call_result(message: ToolMessage) -> JsonObject:
    """Write a result as a `CallToolResult`."""
    files = [_block(file) for file in message.get("media", ())]
    text = [{"type": "text", "text": message["content"]}] if message["content"] or not files else []
    return {"content": text + files, "isError": message.get("is_error", False)}


def _block(file: Attachment) -> JsonObject:
    kind = file["media_type"].partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": file["data"], "mimeType": file["media_type"]}
    uri = f"attachment:{quote(file['name'] or 'file', safe='')}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": file["media_type"], "blob": file["data"]}}
