"""Ollama's native chat API."""

import re
from collections.abc import Sequence

from toolrail.formats import openai_chat
from toolrail.formats.attachments import Media, parts_of, split
from toolrail.formats.fragments import last_snapshots
from toolrail.formats.history import ModelTurn, TextTurn, WireCall, turns
from toolrail.formats.wire import Piece, count, read_call, reasoning, stop_for, without_nulls
from toolrail.messages import Reply
from toolrail.spec import JsonObject
from toolrail.transcript import Message, Native, ToolMessage, Usage

FORMAT = "ollama"
TOOL_NAME = openai_chat.TOOL_NAME
_CALL_ID = re.compile(r".+")
MEDIA = Media(frozenset({"image/png", "image/jpeg", "image/webp"}))

define = openai_chat.define


def read(response: JsonObject) -> Reply:
    message = response["message"]
    calls = [
        read_call(entry.get("id"), entry["function"].get("name"), entry["function"].get("arguments"))
        for entry in message.get("tool_calls") or ()
    ]
    usage = Usage(count(response, "prompt_eval_count"), count(response, "eval_count"))
    native = Native(format=FORMAT, data={"thinking": message["thinking"]}) if message.get("thinking") else None
    reason = response.get("done_reason") or "stop"
    return Reply(message.get("content") or "", calls, stop_for(reason), usage, native, reason)


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    encoded: list[JsonObject] = []
    for turn in turns(messages, FORMAT, TOOL_NAME, _CALL_ID):
        if isinstance(turn, TextTurn):
            encoded.append(_said(turn))
        elif turn.text or turn.calls:
            encoded += [_turn(turn), *(_result(call, result) for call, result in turn.results)]
    return encoded


def _said(said: TextTurn) -> JsonObject:
    parts = parts_of(said.content, MEDIA)
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    images = [part["data"] for part in parts if not isinstance(part, str)]
    return without_nulls(
        {"role": "user" if said.role == "user" else "system", "content": text, "images": images or None}
    )


def _turn(turn: ModelTurn) -> JsonObject:
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in turn.calls]
    return without_nulls(
        {"role": "assistant", "content": turn.text, **(turn.native or {}), "tool_calls": calls or None}
    )


def _result(call: WireCall, result: ToolMessage) -> JsonObject:
    text, files = split(result, MEDIA)
    images = [file["data"] for file in files] or None
    return without_nulls(
        {"role": "tool", "tool_name": call.name, "tool_call_id": call.id, "content": text, "images": images}
    )


class Stream:
    def __init__(self) -> None:
        self._messages: list[JsonObject] = []
        self._last: JsonObject = {"done": True, "done_reason": "length"}
        self.ended = False

    def add(self, chunk: JsonObject) -> list[Piece]:
        message = without_nulls(chunk.get("message") or {})
        self._messages.append(message)
        if chunk.get("done"):
            self._last, self.ended = chunk, True
        return [*reasoning(message.get("thinking")), message.get("content", "")]

    def response(self) -> JsonObject:
        texts = {key: "".join(message.get(key, "") for message in self._messages) for key in ("content", "thinking")}
        calls = [call for message in self._messages for call in message.get("tool_calls", ())]
        calls = last_snapshots(calls, lambda call: (call.get("id"), *map(call["function"].get, ("name", "arguments"))))
        return {**self._last, "message": {"role": "assistant", **texts, "tool_calls": calls}}
