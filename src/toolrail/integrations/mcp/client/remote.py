"""The function behind an imported tool: it sends the call, and turns the server's result into an output."""

from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from pydantic_core import from_json, to_json

from toolrail.context import ToolContext
from toolrail.integrations.imported.presented import presented
from toolrail.integrations.mcp.client.failures import error_from
from toolrail.media import File, Image
from toolrail.spec import JsonObject
from toolrail.tools.options import ToolOptions
from toolrail.utils.digits import refuse_rounded

_replies: ContextVar[list[types.CallToolResult]] = ContextVar("toolrail_mcp_replies")


TEXT = "_text"
"""The key under which text stands beside, or in for, structured content."""


@dataclass(frozen=True, eq=False)
class RemoteTool:
    """A function that calls a server's tool. It keeps the definition, so that a gateway can pass all of it on."""

    definition: JsonObject
    send: Callable[[JsonObject, ToolContext], Awaitable[types.CallToolResult]]

    # The context's name is one that no server's argument has.
    async def __call__(self, /, _toolrail_context: ToolContext | None = None, **arguments: Any) -> Any:
        refuse_rounded(arguments)
        reply = await self.send(arguments, _toolrail_context or ToolContext(key=""))
        _replies.get([]).append(reply)
        return output_from(reply)

    def policy(self, trust_hints: bool) -> ToolOptions:
        """Give the options that the server declares. A hint that only makes a call safer needs no trust."""
        hints = self.definition.get("annotations", {})
        options: ToolOptions = {"untrusted": True} if hints.get("openWorldHint") else {}
        if hints.get("readOnlyHint"):
            return options | {"effect": "read"} if trust_hints else options
        if hints.get("idempotentHint") and trust_hints:
            return options | {"effect": "idempotent"}
        # A payment only adds something, so its hint is false. Either value says that the tool changes things.
        return options | {"effect": "write"} if hints.get("destructiveHint") is not None else options


@contextmanager
def collecting_replies() -> Iterator[list[types.CallToolResult]]:
    """Collect what servers answer to the calls that are made in this block, as they sent it."""
    replies: list[types.CallToolResult] = []
    token = _replies.set(replies)
    try:
        yield replies
    finally:
        _replies.reset(token)


def output_from(result: types.CallToolResult) -> Any:
    """Give the structured content, or else the text. If there are files, give a list of the text and the files.

    The model reads both the text and the structured content, but nothing twice.
    """
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if isinstance(part, File)]
    structured = result.structured_content
    if structured is not None:
        texts = [text for text in texts if text.strip() and not _repeats(text, structured)]
        if not (texts or files or result.is_error):
            return structured
        if isinstance(structured, dict) and TEXT not in structured and not (files or result.is_error):
            return presented(structured, {TEXT: "\n".join(texts), **structured})
        written = to_json(structured)
        if not any(b64encode(file.data) in written for file in files):  # As text, a file would fill the context.
            texts.append(written.decode())
    text = "\n".join(texts)
    if result.is_error:
        raise error_from(result, text)
    if text and files:
        return [text, *files]
    return files[0] if len(files) == 1 else files or text


def _repeats(text: str, structured: Any) -> bool:
    """Tell whether `text` is the structured content, or the one value that it wraps, or an item of that."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        (inner,) = structured.values()
        values += [inner, *(inner if isinstance(inner, list) else ())]
    with suppress(ValueError):
        return text in values or from_json(text) in values
    return False


def _part(block: types.ContentBlock) -> str | File:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _file(blob.blob, blob.mime_type or "application/octet-stream", blob.uri.rpartition("/")[2])
    return block.model_dump_json(by_alias=True, exclude_none=True)  # A link, which is not followed.


def _file(data: str, media_type: str, name: str | None = None) -> File:
    return (Image if media_type.startswith("image/") else File)(b64decode(data), media_type, name)
