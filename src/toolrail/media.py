"""Images and files for the model, from a tool or from the user."""

import mimetypes
import re
from os import PathLike
from pathlib import Path
from typing import Self

from toolrail.errors import UsageError

_SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF....WEBP",
    "application/pdf": b"%PDF-",
}
_OFFICE_TYPES = {
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
"""Before Python 3.14, `mimetypes` knows these only from a system file that small containers lack."""
_UNKNOWN = "application/octet-stream"


class File:
    """A file for the model. A tool returns it alone or anywhere inside a list or a dict, and a prompt may hold it.

    A text file is sent as its text, even when it is labelled as Excel. It may be in UTF-8, UTF-16 or one of Windows'
    code pages, or in any charset that `media_type` declares. An undeclared code page is a guess, which can be wrong
    if the first 16 kB have few letters beyond ASCII, so the model is told which was taken. The text counts towards
    `context_tokens`. Past `max_content` it is cut, and the model can read the rest with `read_result`. An agent that
    has no tools lacks that one too, so its model is sent the whole of a prompt's file.

    An image of over 3.75 MB, such as a phone's photo, is sent as a JPEG of 3 megapixels, and the history keeps the
    original. That needs Pillow, which the `anthropic`, `bedrock` and `gemini` extras install. If a file cannot be sent,
    the model is told why, and a warning is logged.

    Anthropic takes 3.9 MB for an image, 23 MB for a document, and 100 images in a request. Bedrock takes 3.75 MB, 4.5
    MB, and 20 images and 5 documents. Gemini takes 14 MB for either, and the others 20 MB and 32 MB, with 500 of each
    in a request. Past a count, the oldest files go first. Chat Completions gets files in a user message after the
    results. Gemini takes them in results from version 3 on.

    Every provider takes text files and PNG, JPEG and WebP images. All but Gemini and Ollama take GIF, and all but
    Ollama take PDF. Gemini also takes HEIC, Bedrock takes Word and Excel files, and MCP takes any file.

    Args:
        data: The file's bytes.
        media_type: Such as `text/csv; charset=windows-1250`. Without one, an image, a PDF and text are known by their
            first bytes.
        name: What the model is told that the file is called.
    """

    __slots__ = ("data", "media_type", "name")

    def __init__(self, data: bytes, media_type: str = _UNKNOWN, name: str | None = None) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"{type(self).__name__} takes bytes. For a path, use {type(self).__name__}.from_path.")
        if not isinstance(media_type, str):
            raise UsageError('media_type is a text such as "text/csv".')
        self.data = data
        self.media_type = media_type or _UNKNOWN
        # Providers refuse an image whose first bytes contradict its type, as a JPEG saved as .png does.
        if self.media_type == _UNKNOWN or media_type.startswith("image/") or "pdf" in media_type.lower():
            found = (kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL))
            self.media_type = next(found, self.media_type)
        self.name = name

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        """Read a file; its extension gives the media type."""
        path = Path(path)
        media_type = _OFFICE_TYPES.get(path.suffix.lower()) or mimetypes.guess_type(path)[0]
        return cls(path.read_bytes(), media_type or _UNKNOWN, path.name)

    def __repr__(self) -> str:
        name = f"{self.name}, " if self.name else ""
        return f"[{type(self).__name__}: {name}{self.media_type}, {len(self.data)} bytes]"


class Image(File):
    """A PNG, JPEG, GIF or WebP image for the model. Its first bytes decide which, whatever `media_type` says."""

    __slots__ = ()

    def __init__(self, data: bytes, media_type: str = "image/png", name: str | None = None) -> None:
        super().__init__(data, media_type, name)
