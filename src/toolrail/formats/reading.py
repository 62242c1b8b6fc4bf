"""Reads what a provider sent, whole or as a stream, without being told which provider it was.

The format is known by shape, so SDK objects and plain JSON both work. A stream is first put together into the response
that the provider would have sent whole, so that there is only one reader for each format.
"""

from collections.abc import AsyncIterable, Iterable
from typing import Any

from toolrail.errors import ProviderError, UsageError
from toolrail.formats.codec import Stream, codec
from toolrail.formats.failures import reported
from toolrail.formats.wire import Piece, as_dict
from toolrail.messages import Reply
from toolrail.spec import JsonObject

_BEDROCK_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}


def read_response(response: Any) -> tuple[str, Reply]:
    """Return the format of a whole response, SDK object or dict, and the turn that it holds."""
    data = as_dict(response)
    format = _response_format(data)
    if format is None:
        raise reported(data["error"]) if data.get("error") else UsageError(_what_to_pass(response, data))
    try:
        return format, codec(format).read(data)
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"The response looks like the {format} format, but is not well formed: {error!r}") from error


def _response_format(data: JsonObject) -> str | None:
    match data:
        case {"choices": [{"message": dict()} | {"error": dict()}, *_]}:
            return "openai-chat"
        case {"output": list()}:
            return "openai"
        case {"content": list(), "stop_reason": _} | {"content": list(), "type": "message", "usage": _}:
            return "anthropic"
        case {"candidates": [{"finishReason": str()} | {"finish_reason": str()}, *_]}:
            return "gemini"
        case {"promptFeedback": {"blockReason": str()}} | {"prompt_feedback": {"block_reason": str()}}:
            return "gemini"
        case {"output": {"message": dict()}, "stopReason": _}:
            return "bedrock"
        case {"message": dict(), "done": True}:
            return "ollama"
    return None


def _what_to_pass(response: Any, data: JsonObject) -> str:
    if data.get("choices") == []:
        return "The response has no choices. If it is a chunk of a stream, pass assemble_stream(stream)."
    if _chunk_format(data) or "stream" in data or hasattr(response, "__next__") or hasattr(response, "__aiter__"):
        return (
            "This is a stream, or a chunk of one: it does not say why the model stopped. "
            "Pass the whole response, or assemble_stream(stream)."
        )
    if "role" in data or "message" in data:
        return "This is a bare message, which hides whether it was cut off. Pass the whole response."
    found = f"a {type(response).__name__}" + (f" with the keys {list(data)[:8]}" if data else "")
    return (
        f"Not a response of any known shape: {found}. Pass what the SDK returned, or its JSON as a dict, from Chat "
        "Completions, Responses, Anthropic Messages, Gemini generateContent, Bedrock Converse or Ollama chat."
    )


class StreamAssembler:
    """Takes the chunks of any provider's stream, as SDK objects or dicts. The format is known by shape.

    It copes with what compatible servers are reported to send: missing or repeated indexes, ids and headers, arguments
    before the name or as an object, and all the arguments so far in each chunk. A call whose arguments contradict each
    other is refused. An error event raises `ProviderError`.

    A stream that ends without a stop reason is cut off, and runs nothing. The exception is a Chat Completions stream
    whose last chunk holds only usage, since servers send that at the very end.
    """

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
        data = as_dict(chunk)
        if isinstance(data.get("data"), dict):  # Mistral's SDK wraps each chunk.
            data = data["data"]
        if data.get("error") or data.get("type") == "error":
            raise reported(data.get("error") or data)
        if self._stream is None:
            if data.get("type") in ("ping", "keepalive"):
                return []
            format = _chunk_format(data)
            if format is None:
                raise UsageError(f"Not a chunk of any known stream: {chunk!r:.80}. Pass the SDK's chunks, or dicts.")
            self._stream = codec(format).Stream()
        return [piece for piece in self._stream.add(data) if piece]

    def response(self) -> JsonObject:
        """Return a response for `process_response`. Until the stream ends it reads as cut off, and runs nothing."""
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


def _chunk_format(chunk: JsonObject) -> str | None:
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
