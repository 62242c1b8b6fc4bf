"""From a server's result to a tool's output."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

import mcp_types as types
from pydantic_core import from_json, to_json

from toolrail.integrations.mcp.failures import error_from
from toolrail.integrations.presented import presented
from toolrail.media import File, Image

TEXT = "_text"
"""The key under which text stands beside, or in for, structured content."""


def output_from(result: types.CallToolResult) -> Any:
    """The structured content, or else the text. With files, a list of the text and them.

    The model reads both the text and the structured content, but nothing twice.
    """
    parts, structured = [_part(block) for block in result.content], result.structured_content
    texts, files = [part for part in parts if isinstance(part, str)], [part for part in parts if isinstance(part, File)]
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
    if files:
        return [text, *files] if text else files[0] if len(files) == 1 else files
    return text


def _repeats(text: str, structured: Any) -> bool:
    """Whether `text` is the structured content, or the one value that it wraps, or an item of that."""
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
