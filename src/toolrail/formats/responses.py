"""Knowing a provider's response by its shape."""

from typing import Any

from toolrail.errors import UsageError
from toolrail.formats.codec import codec
from toolrail.formats.failures import reported
from toolrail.formats.streams import chunk_format
from toolrail.formats.wire import plain
from toolrail.messages import Reply
from toolrail.spec import JsonObject


def read_response(response: Any) -> tuple[str, Reply]:
    """The format of a whole response, SDK object or dict, and the turn that it holds."""
    data = plain(response)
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
    if chunk_format(data) or "stream" in data or hasattr(response, "__next__") or hasattr(response, "__aiter__"):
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
