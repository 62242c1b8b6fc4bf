"""Images and files: natively where a provider takes them, else in the nearest honest form."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.errors import UsageError
from toolrail.media import File
from toolrail.spec import JsonObject
from toolrail.transcript import Attachment, Message, ToolMessage

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
MB = 1_000_000
_TEXT_ENDINGS = ("/json", "+json", "/xml", "+xml", "/yaml")

Part = str | Attachment


@dataclass(frozen=True, slots=True)
class Media:
    """The files that a provider takes: their types, the size of one, and how many in a request."""

    types: frozenset[str]
    image_bytes: int = 20 * MB
    document_bytes: int = 20 * MB
    images: int = 500
    documents: int = 500

    def objection(self, file: Attachment) -> str | None:
        if file["media_type"] not in self.types:
            return "this message cannot carry it"
        size, most = len(file["data"]) * 3 // 4, self.image_bytes if is_image(file) else self.document_bytes
        if size > most:
            return f"it has {size / MB:.3g} MB, and the provider takes {most / MB:.3g} MB"
        return None if size else "it is empty"


NO_MEDIA = Media(frozenset())


def is_image(file: Attachment) -> bool:
    return file["media_type"].startswith("image/")


def split(message: ToolMessage, media: Media = NO_MEDIA) -> tuple[str, list[Attachment]]:
    """A result's text, and the files that the provider takes. The other files are told in the text."""
    if not message.get("media"):
        return text_of(message["content"]), []
    fitted = replace_files(message, media.objection)
    return fitted["content"], fitted["media"]


def with_text(text: str, files: list[Attachment]) -> list[Part]:
    """The parts of a result. Blank text, which services refuse, is left out."""
    return [text, *files] if text.strip() else [*files]


def _fitted(file: Attachment, objection: Callable[[Attachment], str | None]) -> Part:
    """The file itself, if there is no objection; else a text file's text; else the fact that it is not there."""
    if (why := objection(file)) is None:
        return file
    media_type = file["media_type"]
    label = f"{file['name']} ({media_type})" if file.get("name") else f"A file of type {media_type}"
    if media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS):
        return f"[{label}:]\n{b64decode(file['data']).decode('utf-8-sig', errors='replace')}"
    return f"[{label} is not shown: {why}.]"


def data_url(file: Attachment) -> str:
    return f"data:{file['media_type']};base64,{file['data']}"


def text_of(content: Any) -> str:
    """The text of Chat Completions content: a string, a list of parts, or null."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content or ""


def content_part(part: Part | File) -> JsonObject:
    """Text or a file as a part of Chat Completions content, which is how a history holds a user's attachments."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, File):
        part = Attachment(media_type=part.media_type, data=b64encode(part.data).decode(), name=part.name)
    if is_image(part):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    name = part["name"] or ("file.pdf" if part["media_type"] == PDF else "file")
    return {"type": "file", "file": {"filename": name, "file_data": data_url(part)}}


def _attachment(part: Mapping[str, Any]) -> Attachment | None:
    match part:
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}} if url.startswith("data:"):
            header, _, data = url.removeprefix("data:").partition(",")
            return Attachment(media_type=header.partition(";")[0], data=data, name=part.get("file", {}).get("filename"))
    return None


def parts_of(content: Any, media: Media) -> list[Part]:
    """A user's Chat Completions content, for another format. Blank text, which services refuse, is left out."""
    parts = [_part(part, media) for part in content] if isinstance(content, list) else [content or ""]
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _part(part: Mapping[str, Any], media: Media) -> Part:
    if part.get("type") == "text":
        return str(part["text"])
    if file := _attachment(part):
        return _fitted(file, media.objection)
    raise UsageError(
        f"A message part of type {part.get('type')!r} cannot be put into this format. "
        "Use text, or an image or file given as a data: URL."
    )


def files_in(message: Mapping[str, Any]) -> Sequence[Attachment]:
    if isinstance(content := message.get("content"), list):
        return [*filter(None, map(_attachment, content)), *message.get("media", ())]
    return message.get("media") or ()


def replace_files(message: Any, objection: Callable[[Attachment], str | None]) -> Any:
    """A user's message or a result, in which each file that meets an objection is told as text."""
    if message["role"] == "tool":
        parts = [_fitted(file, objection) for file in message.get("media", ())]
        text = "\n\n".join(filter(None, [text_of(message["content"]), *(p for p in parts if isinstance(p, str))]))
        return {**message, "content": text, "media": [part for part in parts if not isinstance(part, str)]}
    if not isinstance(message["content"], list):
        return message
    content = []
    for part in message["content"]:
        fitted = (file := _attachment(part)) and _fitted(file, objection)
        content.append(content_part(fitted) if isinstance(fitted, str) else part)
    return {**message, "content": content}


def within_counts(messages: Sequence[Message], media: Media) -> Sequence[Message]:
    """A history whose oldest files have become notes, if it has more than a request may."""
    holders = [(position, files) for position, message in enumerate(messages) if (files := files_in(message))]
    if not holders:
        return messages
    kinds = [is_image(file) for _, files in holders for file in files if not media.objection(file)]
    surplus = {True: _surplus(kinds.count(True), media.images), False: _surplus(kinds.count(False), media.documents)}

    def objection(file: Attachment) -> str | None:
        if media.objection(file) or not surplus[is_image(file)]:
            return None
        surplus[is_image(file)] -= 1
        return "the conversation has more files than the provider takes"

    fitted = list(messages)
    for position, _ in holders:
        if any(surplus.values()):
            fitted[position] = replace_files(fitted[position], objection)
    return fitted


def _surplus(count: int, most: int) -> int:
    """Files go in large steps, since each step voids the provider's cache."""
    step = max(most // 2, 1)
    return -(-max(count - most, 0) // step) * step
