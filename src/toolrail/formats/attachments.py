"""Images and files: natively where a provider takes them, else in the nearest honest form."""

from base64 import b64decode
from collections.abc import Collection, Mapping
from typing import Any

from toolrail.errors import UsageError
from toolrail.messages import Attachment, ToolMessage

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
_TEXT_ENDINGS = ("/json", "+json", "/xml", "+xml", "/yaml")

Part = str | Attachment


def split(message: ToolMessage, accepted: Collection[str]) -> tuple[str, list[Attachment]]:
    """A result's text, and its files of the `accepted` types. The other files are told in the text."""
    text, media = text_of(message["content"]), message.get("media")
    if not media:
        return text, []
    told = [as_text(file) for file in media if file["media_type"] not in accepted]
    return "\n\n".join(filter(None, [text, *told])), [file for file in media if file["media_type"] in accepted]


def with_text(text: str, files: list[Attachment]) -> list[Part]:
    """The parts of a result. Blank text, which services refuse, is left out."""
    return [text, *files] if text.strip() else [*files]


def without_media(message: ToolMessage) -> ToolMessage:
    return {**message, "content": split(message, ())[0], "media": []}


def as_text(file: Attachment) -> str:
    """A text file's text; of any other file, the fact that it is not there."""
    media_type = file["media_type"]
    label = f"{file['name']} ({media_type})" if file.get("name") else f"A file of type {media_type}"
    if media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS):
        return f"[{label}:]\n{b64decode(file['data']).decode('utf-8-sig', errors='replace')}"
    return f"[{label} is not shown: this message cannot carry it.]"


def data_url(file: Attachment) -> str:
    return f"data:{file['media_type']};base64,{file['data']}"


def text_of(content: Any) -> str:
    """The text of Chat Completions content: a string, a list of parts, or null."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content or ""


def parts_of(content: Any, accepted: Collection[str]) -> list[Part]:
    """A user's Chat Completions content, for another format. Blank text, which services refuse, is left out."""
    parts = [_part(part, accepted) for part in content] if isinstance(content, list) else [content or ""]
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _part(part: Mapping[str, Any], accepted: Collection[str]) -> Part:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}} if url.startswith("data:"):
            header, _, data = url.removeprefix("data:").partition(",")
            name = part.get("file", {}).get("filename")
            file = Attachment(media_type=header.partition(";")[0], data=data, name=name)
            return file if file["media_type"] in accepted else as_text(file)
    raise UsageError(
        f"A message part of type {part.get('type')!r} cannot be put into this format. "
        "Use text, or an image or file given as a data: URL."
    )
