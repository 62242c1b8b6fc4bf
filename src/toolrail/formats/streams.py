"""From a provider's stream to the response that it would have sent whole."""

from collections.abc import AsyncIterable, Iterable
from typing import Any

from toolrail.errors import ProviderError, UsageError
from toolrail.formats.codec import Stream, codec
from toolrail.formats.failures import reported
from toolrail.formats.wire import Piece, plain
from toolrail.spec import JsonObject

_BEDROCK_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}


class StreamAssembler:
    """Takes the chunks of any provider's stream, as SDK objects or dicts. The format is known by shape."""

    def __init__(self) -> None:
        self._stream: Stream | None = None

    @property
    def ended(self) -> bool:
        """Whether the provider has said that the turn is over."""
        return self._stream is not None and self._stream.ended

    def add(self, chunk: Any) -> str:
        """Take the next chunk, and give the text that it adds. An error event raises `ProviderError`."""
        return "".join(piece for piece in self.feed(chunk) if isinstance(piece, str))

    def feed(self, chunk: Any) -> list[Piece]:
        """Like `add`, but give all that the chunk adds: text as strings, `ReasoningDelta` and `ProviderToolUsed`."""
        data = plain(chunk)
        if isinstance(data.get("data"), dict):  # Mistral's SDK wraps each chunk.
            data = data["data"]
        if data.get("error") or data.get("type") == "error":
            raise reported(data.get("error") or data)
        if self._stream is None:
            if data.get("type") in ("ping", "keepalive"):
                return []
            format = chunk_format(data)
            if format is None:
                raise UsageError(f"Not a chunk of any known stream: {chunk!r:.80}. Pass the SDK's chunks, or dicts.")
            self._stream = codec(format).Stream()
        return [piece for piece in self._stream.add(data) if piece]

    def response(self) -> JsonObject:
        """A response for `process_response`. If the stream has not ended, it reads as cut off and runs nothing."""
        if self._stream is None:
            raise ProviderError("The stream ended before its first chunk.")
        return self._stream.response()


def assemble_stream(chunks: Iterable[Any]) -> JsonObject:
    """Read a stream to its end, and give a response for `process_response`."""
    assembler = StreamAssembler()
    for chunk in chunks:
        assembler.add(chunk)
    return assembler.response()


async def aassemble_stream(chunks: AsyncIterable[Any]) -> JsonObject:
    """Read an async stream to its end, and give a response for `aprocess_response`."""
    assembler = StreamAssembler()
    async for chunk in chunks:
        assembler.add(chunk)
    return assembler.response()


def chunk_format(chunk: JsonObject) -> str | None:
    match chunk:
        case {"choices": [] | [{"delta": _}, *_]} | {"object": "chat.completion.chunk"}:
            return "openai-chat"
        case {"type": str(kind)} if kind.startswith("response."):
            return "openai"
        case {"type": str(kind)} if kind.startswith(("message_", "content_block_")):
            return "anthropic"
        case {"candidates": _} | {"usageMetadata": _} | {"promptFeedback": _}:
            return "gemini"
        case {"usage_metadata": _} | {"prompt_feedback": _}:
            return "gemini"
        case {"message": dict(), "done": _}:
            return "ollama"
    return "bedrock" if any(key in _BEDROCK_EVENTS or key.endswith("Exception") for key in chunk) else None
