"""Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Sequence

from toolrail.formats.attachments import IMAGES, MB, PDF, Media, Part, parts_of, split, with_text
from toolrail.formats.fragments import streamed_input
from toolrail.formats.history import TextTurn, WireCall, append_merged, keep_native, turns
from toolrail.formats.wire import Piece, count, provider_tool, read_call, reasoning, stop_for, without_nulls
from toolrail.messages import Reply
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import Message, ToolMessage, Usage

FORMAT = "anthropic"
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
MEDIA = Media(IMAGES | {PDF}, image_bytes=3_932_160, document_bytes=23 * MB, images=100)  # 5 MiB and 32 MB, in base64.
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def define(spec: ToolSpec, strict: bool) -> JsonObject:
    described = {"name": spec.name, "description": spec.description or None}
    return without_nulls({**described, "input_schema": spec.parameters, "strict": strict or None})


def read(response: JsonObject) -> Reply:
    blocks = response["content"]
    calls = [read_call(block.get("id"), block.get("name"), block.get("input")) for block in filter(_is_call, blocks)]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    own = [_kept(block) for block in blocks if block["type"] != "text" or block["text"].strip()]
    native = keep_native(FORMAT, own, _bare(text, len(calls)), calls, _CALL_ID)
    container = (response.get("container") or {}).get("id")
    if container:
        native = {"format": FORMAT, "data": own, "metadata": {"container": container}}
    reason = response.get("stop_reason")
    return Reply(text, calls, stop_for(reason), _usage(response.get("usage") or {}), native, reason)


def _usage(usage: JsonObject) -> Usage:
    """Count a turn's tokens. Those of the service's own compaction, or of an advisor, are only among `iterations`."""
    apart = [each for each in usage.get("iterations") or () if each.get("type") in ("compaction", "advisor_message")]
    return sum(map(_tokens, apart), _tokens(usage))


def _tokens(usage: JsonObject) -> Usage:
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        count(usage, "input_tokens") + written + cached,
        count(usage, "output_tokens"),
        cached,
        count(usage.get("output_tokens_details"), "thinking_tokens"),
        written,
    )


def _kept(block: JsonObject) -> JsonObject:
    """Return a block as it goes back, less what the neutral message holds and what the SDK's `parse` adds."""
    return without_nulls(block, "id", "name", "input") if _is_call(block) else without_nulls(block, "parsed_output")


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    encoded: list[JsonObject] = []
    since_said = 0
    for turn in turns(messages, FORMAT, TOOL_NAME, _CALL_ID):
        if isinstance(turn, TextTurn):
            encoded[since_said:] = without_open_server_calls(encoded[since_said:])
            since_said = len(encoded)
            append_merged(encoded, "user", [_block(part) for part in parts_of(turn.as_user, MEDIA)])
        else:
            append_merged(encoded, "assistant", turn.blocks(_bare, _is_call, _fill))
            append_merged(encoded, "user", [_result(call, result) for call, result in turn.results])
    return encoded


def without_open_server_calls(messages: list[JsonObject]) -> list[JsonObject]:
    """Drop the provider's own calls that never got a result. They are refused once the user has spoken again."""
    answered = {block.get("tool_use_id") for message in messages for block in message["content"]}
    kept: list[JsonObject] = []
    for message in messages:
        blocks = [
            block for block in message["content"] if block["type"] not in _SERVER_CALLS or block["id"] in answered
        ]
        append_merged(kept, message["role"], blocks)
    return kept


def _bare(text: str, calls: int) -> list[JsonObject]:
    return ([_block(text)] if text.strip() else []) + [{"type": "tool_use"}] * calls


def _is_call(block: JsonObject) -> bool:
    return bool(block["type"] == "tool_use")


def _fill(block: JsonObject, call: WireCall) -> JsonObject:
    return {**block, "id": call.id, "name": call.name, "input": call.input}


def _result(call: WireCall, result: ToolMessage) -> JsonObject:
    block = {"type": "tool_result", "tool_use_id": call.id}
    if result.get("is_error"):
        return {**block, "content": split(result)[0] or "Error", "is_error": True}
    text, files = split(result, MEDIA)
    return {**block, "content": [_block(part) for part in with_text(text, files)] if files else text}


def _block(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part["media_type"], "data": part["data"]}
    return {"type": "document" if part["media_type"] == PDF else "image", "source": source}


class Stream:
    def __init__(self) -> None:
        self._message: JsonObject = {"type": "message", "role": "assistant", "stop_reason": None}
        self._usage: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._deltas: defaultdict[int, list[JsonObject]] = defaultdict(list)

    @property
    def ended(self) -> bool:
        return bool(self._message["stop_reason"])

    def add(self, chunk: JsonObject) -> list[Piece]:
        match chunk:
            case {"type": "message_start", "message": dict(fields)} | {"type": "message_delta", "delta": dict(fields)}:
                self._message.update(without_nulls(fields))
                self._usage.update(without_nulls(fields.get("usage") or chunk.get("usage") or {}))
            case {"type": "content_block_start", "index": index, "content_block": dict(block)}:
                self._blocks[index] = without_nulls(block)
                return [block.get("text") or ""]
            case {"type": "content_block_delta", "index": index, "delta": dict(delta)}:
                self._deltas[index].append(delta)
                return [*reasoning(delta.get("thinking")), delta.get("text") or ""]
            case {"type": "content_block_stop", "index": index} if (
                self._blocks.get(index, {}).get("type") in _SERVER_CALLS
            ):
                block = _whole(self._blocks[index], self._deltas[index])
                return [provider_tool(block.get("name"), block.get("input"))]
        return []

    def response(self) -> JsonObject:
        blocks = [_whole(block, self._deltas[index]) for index, block in self._blocks.items()]
        if blocks and not self.ended and blocks[-1]["type"] not in ("text", "tool_use"):
            blocks.pop()  # Half a thought has no signature, and would be refused.
        return {**self._message, "content": blocks, "usage": self._usage}


def _whole(start: JsonObject, deltas: list[JsonObject]) -> JsonObject:
    pieces = defaultdict(list)
    for delta in deltas:
        for key, piece in without_nulls(delta, "type").items():
            pieces[key].append(piece)
    block = dict(start)
    for key, values in pieces.items():
        if key == "partial_json":
            block["input"] = streamed_input(values)
        elif key == "citation":
            block["citations"] = values
        elif all(isinstance(value, str) for value in values):
            block[key] = start.get(key, "") + "".join(values)
    return block
