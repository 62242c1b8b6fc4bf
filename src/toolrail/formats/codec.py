"""The interface of a provider's module, and the way to it by a format's name. Each is imported on first use."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from toolrail.errors import UsageError
from toolrail.formats.attachments import NO_MEDIA, Media, replace_files, with_photos_scaled, within_counts
from toolrail.formats.wire import Piece
from toolrail.messages import Reply
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import AssistantMessage, Message, ToolMessage

_MODULES = {
    "openai-chat": "openai_chat",
    "openai": "openai_responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock": "bedrock",
    "ollama": "ollama",
    "mcp": "mcp",
}
FORMATS: tuple[str, ...] = tuple(_MODULES)


class Stream(Protocol):
    """Gathers one provider's chunks into the response that it would have sent whole."""

    @property
    def ended(self) -> bool:
        """Whether the provider has said that the turn is over."""

    def add(self, chunk: JsonObject) -> list[Piece]: ...

    def response(self) -> JsonObject: ...


class Codec(Protocol):
    """A provider's module. MCP has no model behind it, and so no `read`, `Stream` or `MEDIA`."""

    FORMAT: str
    TOOL_NAME: re.Pattern[str]
    MEDIA: Media
    Stream: Callable[[], Stream]

    def define(self, spec: ToolSpec, strict: bool) -> JsonObject:
        """Return the definition of a spec whose name and parameters already suit this provider."""

    def read(self, response: JsonObject) -> Reply: ...

    def encode(self, messages: Sequence[Message]) -> list[JsonObject]: ...


@cache
def codec(format: str) -> Codec:
    module = _MODULES.get("openai-chat" if format == "litellm" else format)
    if module is None:
        raise UsageError(f"Unknown format {format!r}. Choose from: {', '.join(FORMATS)}, litellm.")
    return cast(Codec, import_module(f"toolrail.formats.{module}"))


def encode(messages: Sequence[Message], format: str) -> list[JsonObject]:
    """Write a history as one provider takes it. The result may share parts with `messages`."""
    provider = codec(format)
    if format == "mcp":
        return provider.encode(messages)
    return provider.encode(within_counts(list(map(with_photos_scaled, messages)), provider.MEDIA))


def encode_result(message: ToolMessage, turn: AssistantMessage, format: str) -> JsonObject:
    """Write one result of `turn` as one message."""
    provider = codec(format)
    if provider.FORMAT == "openai-chat":  # Its images and files need a second message.
        message = replace_files(message, NO_MEDIA.objection)
    return provider.encode([turn, message])[-1]
