"""A conversation, in no provider's format.

Messages are plain JSON. They have the shape that Chat Completions made familiar, plus what other providers need:
`native`, `is_error` and `media`. A codec in `toolrail.formats` turns them into what one provider takes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict


class TextMessage(TypedDict):
    role: Literal["user", "system"]
    content: str | list[dict[str, Any]]
    """Text; or, with attachments, Chat Completions' parts, in which a file is a `data:` URL."""
    failed_run: NotRequired[str]
    """The id of the run that had this message, if it has not completed. No provider is sent it."""
    inner_writes: NotRequired[list[Any]]
    """With no journal, the identities of the writes that its run's scripts and inner agents must not make again."""
    untrusted: NotRequired[list[int]]
    """The positions of the parts that outsiders have written. No provider is sent these numbers."""
    kept_in: NotRequired[list[str]]
    """Where its run keeps the known values, if anything is declared untrusted. No provider is sent it."""


class Function(TypedDict):
    name: str
    arguments: str
    """Always the text of a valid JSON object."""


class CallEntry(TypedDict):
    id: str
    """Never empty, and unique in the conversation."""
    type: Literal["function"]
    function: Function


class Native(TypedDict):
    """A turn as its provider sent it (signatures, reasoning), as JSON. It goes back only to where it came from."""

    format: str
    data: Any
    origin: NotRequired[str]
    """A digest of the server's address."""
    metadata: NotRequired[dict[str, Any]]
    """What came beside the turn: Anthropic's `container`, and Gemini's `groundingMetadata`."""


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    tool_calls: NotRequired[list[CallEntry]]
    native: NotRequired[Native]
    exposed_by: NotRequired[str]
    """What had brought outsiders' text into the conversation, if anything had. No provider is sent it."""


class Attachment(TypedDict):
    media_type: str
    data: str
    """Base64."""
    name: str | None


class ToolMessage(TypedDict):
    """One result. The results of a turn follow it at once, in the order of its calls."""

    role: Literal["tool"]
    tool_call_id: str
    content: str
    is_error: NotRequired[bool]
    media: NotRequired[list[Attachment]]
    in_doubt: NotRequired[list[str]]
    """The keys of writes of unknown outcome, so that a later run does not repeat them. No provider is sent these."""
    exposed_by: NotRequired[str]
    """As for an assistant's message. It is set on a result that may itself hold such text."""
    untrusted: NotRequired[bool]
    """No field of it is trusted, though its text may look like JSON. No provider is sent this."""


Message = TextMessage | AssistantMessage | ToolMessage
"""An item of `run.messages`. It is plain JSON with a `role` and a `content`, in no provider's format."""


MARKS = ("failed_run", "inner_writes", "untrusted", "exposed_by", "kept_in")
"""The keys that toolrail adds to a message for a later run to read. No provider is sent them."""


class _MarkedMessage(dict[str, Any]):
    """A message for Chat Completions. Servers refuse keys that they do not know, so its marks are an attribute."""

    marks: dict[str, Any]


def hiding_marks(converted: dict[str, Any], original: Mapping[str, Any]) -> dict[str, Any]:
    """Give a converted message that still tells of outsiders' text if it comes back in a `history=`."""
    marks = {key: original[key] for key in MARKS if key in original}
    if not marks:
        return converted
    message = _MarkedMessage(converted)
    message.marks = marks
    return message


def showing_marks(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """Turn the marks that `hiding_marks` has kept into keys again."""
    return {**message.marks, **message} if isinstance(message, _MarkedMessage) else message


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens. For every provider, input includes the cache's reads and writes, and output includes the reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


NO_USAGE = Usage()


class Source(NamedTuple):
    """The model that answered, and the terms that its price depends on."""

    provider: str
    model: str
    server: str | None = None
    """The address, if it is not the provider's own."""
    service_tier: str | None = None
    speed: str | None = None
    billed: str | None = None
    """What a gateway says that the request cost, in US dollars."""


class RequestCharge(NamedTuple):
    """One request, as it is billed."""

    source: Source | None
    usage: Usage
