"""Chat Completions, and all that is compatible with it: LiteLLM, Mistral, llama.cpp, vLLM and the rest."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, cast

from toolrail.formats.attachments import IMAGES, PDF, Media, content_part, replace_files, split, text_of
from toolrail.formats.failures import reported
from toolrail.formats.history import keep_native, own_data, stand_in_id, wire_name
from toolrail.formats.openai_chat_stream import Stream as Stream
from toolrail.formats.wire import count, not_a_function_call, only_one, read_call, stop_for, without_nulls
from toolrail.messages import Reply, Stop
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import MARKS, Message, Usage, hiding_marks

FORMAT = "openai-chat"
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALL_ID = re.compile(r".{1,40}")
MEDIA = Media(IMAGES | {PDF}, document_bytes=32_000_000)
_NOT_ECHOED = ("role", "content", "tool_calls", "refusal", "annotations", "audio", "parsed", "prefix")


def define(spec: ToolSpec, strict: bool) -> JsonObject:
    function = {
        "name": spec.name,
        "description": spec.description or None,
        "parameters": spec.parameters,
        "strict": strict or None,
    }
    return {"type": "function", "function": without_nulls(function)}


def read(response: JsonObject) -> Reply:
    choice = only_one(response["choices"])
    if choice.get("error"):
        raise reported(choice["error"])
    message = choice["message"]
    entries = message.get("tool_calls") or ()
    if message.get("function_call") and not entries:
        raise not_a_function_call("function_call (the old `functions` API)")
    calls = []
    for entry in entries:
        function = entry.get("function")
        if not function:
            raise not_a_function_call(entry.get("type"))
        calls.append(read_call(entry.get("id"), function.get("name"), function.get("arguments")))
    reply = Reply(text_of(message.get("content")) or message.get("refusal") or "", calls)
    reply.reason = _reason(choice)
    reply.stop = "refusal" if message.get("refusal") else _stop(reply)
    reply.usage = _usage(response.get("usage") or {})
    reply.native = keep_native(FORMAT, _own_fields(message), {}, calls, _CALL_ID)
    return reply


def _reason(choice: JsonObject) -> str | None:
    """LiteLLM reports a cut-off or malformed turn as finished, and keeps the provider's own reason beside that."""
    beside, inside = (part.get("provider_specific_fields") or {} for part in (choice, choice["message"]))
    native = beside.get("native_finish_reason") or inside.get("stop_reason")
    return native if isinstance(native, str) and stop_for(native) != "end" else choice.get("finish_reason")


def _stop(reply: Reply) -> Stop:
    if reply.reason:
        return stop_for(reply.reason)
    # Some servers give no reason. Cut-off JSON shows by itself, unless the cut came before its first character.
    return "cut_off" if any(call.arguments == "" for call in reply.calls) else "end"


def _usage(usage: JsonObject) -> Usage:
    prompt, details = count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
    return Usage(
        prompt,
        # Gemini's compatible endpoint counts reasoning only in the total.
        max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        count(usage.get("completion_tokens_details"), "reasoning_tokens"),
        count(details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
    )


def _own_fields(message: JsonObject) -> JsonObject:
    """Collect what a server added to the message and to each call: reasoning and signatures, under many names."""
    fields = _filled(message, *_NOT_ECHOED, "function_call")
    if isinstance(message.get("content"), list):
        fields["content"] = [without_nulls(part) for part in message["content"]]
    per_call = [_filled(entry, "id", "type", "function", "index") for entry in message.get("tool_calls") or ()]
    if any(per_call):
        fields["tool_calls"] = per_call
    return fields


def _filled(fields: JsonObject, *dropped: str) -> JsonObject:
    """Drop empty fields. An empty string stays: DeepSeek wants its `reasoning_content` back even then."""
    kept = without_nulls(fields, *dropped)
    return {
        key: value for key, value in kept.items() if (without_nulls(value) if isinstance(value, dict) else value != [])
    }


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    """The history already has this shape, so a message that needs no change is passed on as it is."""
    encoded: list[JsonObject] = []
    new_ids: dict[str, str] = {}
    files: list[JsonObject] = []
    for message in cast("Sequence[Any]", messages):
        role = message["role"]
        if role == "tool":
            as_it_is = len(message) == 3 and not new_ids
            encoded.append(message if as_it_is else _result(message, new_ids, files))
            continue
        if files:
            encoded.append({"role": "user", "content": files})
            files = []
        if role != "assistant":
            fitted = replace_files(message, MEDIA.objection)
            encoded.append(_without_our_keys(fitted) if len(fitted) > 2 else fitted)
        elif message.get("tool_calls") or message.get("content"):
            new_ids = {}
            encoded.append(message if _is_ready(message) else _turn(message, new_ids))
    if files:
        encoded.append({"role": "user", "content": files})
    return encoded


def _without_our_keys(message: Mapping[str, Any]) -> JsonObject:
    return hiding_marks({key: value for key, value in message.items() if key not in MARKS}, message)


def _is_ready(turn: Mapping[str, Any]) -> bool:
    if "native" in turn or "exposed_by" in turn or "untrusted" in turn or turn.get("tool_calls") == []:
        return False
    for entry in turn.get("tool_calls") or ():
        if len(entry["id"]) > 40 or not TOOL_NAME.fullmatch(entry["function"]["name"]):
            return False
    return True


def _turn(turn: Mapping[str, Any], new_ids: dict[str, str]) -> JsonObject:
    own = own_data(turn, FORMAT)
    left_out = "native", "tool_calls", *MARKS
    message = {key: value for key, value in {**turn, **(own or {})}.items() if key not in left_out}
    per_call: Iterable[JsonObject] = chain((own or {}).get("tool_calls", ()), repeat({}))
    for entry, fields in zip(turn.get("tool_calls") or (), per_call, strict=False):
        id, function = entry["id"], entry["function"]
        if own is None and not _CALL_ID.fullmatch(id):
            new_ids[id] = stand_in_id(id)
        function = {**function, "name": wire_name(function["name"], TOOL_NAME)}
        message.setdefault("tool_calls", []).append(
            {**entry, **fields, "id": new_ids.get(id, id), "function": function}
        )
    return hiding_marks(message, turn)


def _result(result: Any, new_ids: dict[str, str], files: list[JsonObject]) -> JsonObject:
    """A tool message holds only text. Its images and PDFs go into `files`, for a user message after the results."""
    id = new_ids.get(result["tool_call_id"], result["tool_call_id"])
    text, media = split(result, MEDIA)
    if media:
        files += [content_part(f"Returned by tool call {id}:"), *map(content_part, media)]
    return hiding_marks({"role": "tool", "tool_call_id": id, "content": text}, result)
