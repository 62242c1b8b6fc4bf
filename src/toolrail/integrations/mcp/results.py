"""From a server's result to a tool's output."""

from base64 import b64decode
from typing import Any

import mcp_types as types

from toolrail.integrations.mcp.failures import error_from
from toolrail.media import File, Image


def output_from(result: types.CallToolResult) -> Any:
    """The structured content, or else the text. With files, a list of the text and them."""
    parts = [_part(block) for block in result.content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise error_from(result, text)
    if files := [part for part in parts if isinstance(part, File)]:
        return [text, *files] if text else files[0] if len(files) == 1 else files
    return text if result.structured_content is None else result.structured_content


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
