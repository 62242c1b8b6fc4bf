"""Puts images and files into a request.

A file goes as itself where the provider takes it. A text file goes as its text. Of any other the model is told that it
is there and why it is not shown, so that it never answers as if it had read it.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from toolrail.errors import UsageError
from toolrail.formats.photos import is_large_image, scaled_down
from toolrail.media import File
from toolrail.spec import JsonObject
from toolrail.transcript import Attachment, Message, ToolMessage
from toolrail.utils.decoding import decode

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
MB = 1_000_000
_TEXT_TYPES = re.compile(r"text/|[^;]*[/+-](json|ndjson|jsonl|xml|yaml|toml|csv|sql|javascript)(;|$)", re.IGNORECASE)
_VAGUE_TYPES = ("", "application/octet-stream", "application/vnd.ms-excel")
"""Browsers give the last of these to a CSV file on a machine that has Excel."""
_BINARY_START = re.compile(rb"(?!\xff\xfe|\xfe\xff).*?[\x00-\x08\x0e-\x19\x1c-\x1f]", re.DOTALL)
"""A control character, in a file that does not begin as UTF-16 does."""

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
        """Say why the provider cannot be sent this file as it is, or return None."""
        if is_image(file) and file["media_type"] not in self.types and self.types:
            return "the provider does not take this type of image. Save it as JPEG or PNG"
        if file["media_type"] not in self.types or is_text(file):
            return "this message cannot carry it"
        size = len(file["data"]) * 3 // 4
        most = self.image_bytes if is_image(file) else self.document_bytes
        if size > most:
            remedy = ". It is scaled down if Pillow is installed and can read it" if is_image(file) else ""
            return f"it has {size / MB:.3g} MB, and the provider takes {most / MB:.3g} MB{remedy}"
        return None if size else "it is empty"


NO_MEDIA = Media(frozenset())


def is_image(file: Attachment) -> bool:
    return file["media_type"].startswith("image/")


def is_text(file: Attachment) -> bool:
    if file["media_type"].partition(";")[0] in _VAGUE_TYPES:
        is_named_so = (file.get("name") or "").lower().endswith((".csv", ".tsv", ".txt"))
        return is_named_so or not _BINARY_START.match(b64decode(file["data"][:2048]))
    return bool(_TEXT_TYPES.match(file["media_type"]))


def with_text_files_read(message: Any) -> Any:
    """Return a user's message or a result in which each text file has become text, as every provider is sent it."""
    if not any(map(is_text, files_in(message))):
        return message
    return replace_files(message, lambda file: "it is text" if is_text(file) else None)


def with_photos_scaled(message: Any) -> Any:
    """Return a user's message or a result in which each large image has been scaled down."""
    if not any(map(is_large_image, files_in(message))):
        return message
    if message["role"] == "tool":
        return {**message, "media": list(map(scaled_down, message.get("media", ())))}
    content = []
    for part in message["content"]:
        file = _attachment(part)
        content.append(content_part(scaled_down(file)) if file and is_large_image(file) else part)
    return {**message, "content": content}


@lru_cache(maxsize=8)  # A file is read again for each request of a run.
def _as_text(label: str, data: str, media_type: str) -> str:
    """Write a text file under its label. If its encoding had to be guessed, the model is told so."""
    decoded = decode(b64decode(data), media_type)
    if decoded is None:
        return f"[{label} is not shown: it is not text, or its encoding cannot be told. Save it as UTF-8.]"
    heading = f"{label}, {decoded.caveat}" if decoded.caveat else label
    return f"[{heading}:]\n{decoded.text}"


def split(message: ToolMessage, media: Media = NO_MEDIA) -> tuple[str, list[Attachment]]:
    """Return a result's text, and the files that the provider takes. The other files are told in the text."""
    if not message.get("media"):
        return text_of(message["content"]), []
    fitted = replace_files(with_photos_scaled(message), media.objection)
    return fitted["content"], fitted["media"]


def with_text(text: str, files: list[Attachment]) -> list[Part]:
    """Return the parts of a result. Blank text, which services refuse, is left out."""
    return [text, *files] if text.strip() else [*files]


def _fitted(file: Attachment, objection: Callable[[Attachment], str | None]) -> Part:
    """Return the file itself if there is no objection, else a text file's text, else a note that it is not shown."""
    why = objection(file)
    if why is None:
        return file
    label = f"{file['name']} ({file['media_type']})" if file.get("name") else f"A file of type {file['media_type']}"
    return _as_text(label, file["data"], file["media_type"]) if is_text(file) else f"[{label} is not shown: {why}.]"


def data_url(file: Attachment) -> str:
    return f"data:{file['media_type']};base64,{file['data']}"


def text_of(content: Any) -> str:
    """Return the text of Chat Completions content: a string, a list of parts, or null."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content or ""


def content_part(part: Part | File) -> JsonObject:
    """Write text or a file as a part of Chat Completions content, which is how a history holds attachments."""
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
            header, _, data = url.partition(",")
            media_type = header.removeprefix("data:").removesuffix(";base64")
            bare = media_type.partition(";")[0]
            if bare in IMAGES or bare == PDF:  # Only a text file needs its parameters, for its charset.
                media_type = bare
            return Attachment(media_type=media_type, data=data, name=part.get("file", {}).get("filename"))
    return None


def parts_of(content: Any, media: Media) -> list[Part]:
    """Read Chat Completions content for another format. Blank text, which services refuse, is left out."""
    parts = [_part(part, media) for part in content] if isinstance(content, list) else [content or ""]
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _part(part: Mapping[str, Any], media: Media) -> Part:
    if part.get("type") == "text":
        return str(part["text"])
    file = _attachment(part)
    if file:
        return _fitted(file, media.objection)
    raise UsageError(
        f"A message part of type {part.get('type')!r} cannot be put into this format. "
        "Use text, or an image or file given as a data: URL."
    )


def files_in(message: Mapping[str, Any]) -> Sequence[Attachment]:
    content = message.get("content")
    if isinstance(content, list):
        return [*filter(None, map(_attachment, content)), *message.get("media", ())]
    return message.get("media") or ()


def replace_files(message: Any, objection: Callable[[Attachment], str | None]) -> Any:
    """Return a user's message or a result in which each file that meets an objection is told as text."""
    if message["role"] == "tool":
        parts = [_fitted(file, objection) for file in message.get("media", ())]
        text = "\n\n".join(filter(None, [text_of(message["content"]), *(p for p in parts if isinstance(p, str))]))
        return {**message, "content": text, "media": [part for part in parts if not isinstance(part, str)]}
    if not isinstance(message.get("content"), list):
        return message
    content = []
    for part in message["content"]:
        file = _attachment(part)
        fitted = file and _fitted(file, objection)
        content.append(content_part(fitted) if isinstance(fitted, str) else part)
    return {**message, "content": content}


def within_counts(messages: Sequence[Message], media: Media) -> Sequence[Message]:
    """Return a history whose oldest files have become notes, if it has more than a request may."""
    holders = [position for position, message in enumerate(messages) if files_in(message)]
    if not holders:
        return messages
    kinds = [
        is_image(file) for position in holders for file in files_in(messages[position]) if not media.objection(file)
    ]
    surplus = {True: _surplus(kinds.count(True), media.images), False: _surplus(kinds.count(False), media.documents)}

    def objection(file: Attachment) -> str | None:
        if media.objection(file) or not surplus[is_image(file)]:
            return None
        surplus[is_image(file)] -= 1
        return "the conversation has more files than the provider takes"

    fitted = list(messages)
    for position in holders:
        if any(surplus.values()):
            fitted[position] = replace_files(fitted[position], objection)
    return fitted


def _surplus(count: int, most: int) -> int:
    """Count the files that must go. They go in large steps, since each step voids the provider's cache."""
    step = max(most // 2, 1)
    return -(-max(count - most, 0) // step) * step
