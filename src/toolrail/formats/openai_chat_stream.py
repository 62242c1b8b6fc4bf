"""Chat Completions streams, as compatible servers really send them: no index, id or order can be relied on."""

import json
from dataclasses import dataclass, field
from typing import Any

from toolrail.formats.attachments import text_of
from toolrail.formats.wire import not_a_function_call, present, streamed_input
from toolrail.spec import JsonObject

_TEXT_FIELDS = ("refusal", "reasoning", "reasoning_content")
_BLOCK_TEXT = {"text": "text", "thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    fields: JsonObject = field(default_factory=dict)
    named_again: bool = False
    """The name came again after some arguments: the start of another call, or only a server's habit."""
    twin: "_Call | None" = None
    """The call before, if nothing but the arguments tells the two apart."""

    def is_whole(self) -> bool:
        closed = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return closed and isinstance(streamed_input(self.pieces), dict)

    def is_resent(self) -> bool:
        return self.twin is not None and streamed_input(self.pieces) == streamed_input(self.twin.pieces)

    def entry(self) -> JsonObject:
        function = {"name": self.name, "arguments": "".join(self.pieces)}
        return {**self.fields, "id": self.id, "type": "function", "function": function}


class _Calls:
    """Sorts fragments into calls."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str], _Call] = {}

    def add(self, fragment: JsonObject) -> None:
        if fragment.get("type") not in (None, "", "function"):
            raise not_a_function_call(fragment["type"])
        function = fragment.get("function") or {}
        id, name, piece = fragment.get("id") or "", function.get("name") or "", function.get("arguments")
        piece = piece if isinstance(piece, str) else "" if piece is None else json.dumps(piece)
        call = self._call_for(fragment.get("index"), id, name, piece)
        if name != call.name:
            call.name += name
        elif name and call.pieces:
            call.named_again = True
        if piece:
            call.pieces.append(piece)
        call.id = call.id or id
        call.fields.update(present(fragment, "index", "id", "type", "function"))
        self._by_index[call.index] = self._by_index[None] = self._by_id[call.index, call.id] = call

    def _call_for(self, index: int | None, id: str, name: str, piece: str) -> _Call:
        call = (self._by_id.get((index, id)) if id else None) or self._by_index.get(index)
        if call is None:
            return self._start(_Call(index))
        opens_another = piece.lstrip().startswith("{") and call.is_whole()
        if id and call.id and id != call.id and ((name and call.name) or opens_another):
            return self._start(_Call(index))
        if name and call.name and name != call.name and (call.pieces or id or index is None):
            return self._start(_Call(index))
        if opens_another and (name or call.named_again):
            twin = call if id or index is not None else None
            return self._start(_Call(index, id or (call.id if twin else ""), name or call.name, twin=twin))
        return call

    def _start(self, call: _Call) -> _Call:
        self.calls.append(call)
        return call


class Stream:
    def __init__(self) -> None:
        self._calls = _Calls()
        self._content: list[JsonObject] = []
        self._texts: dict[str, list[str]] = {}
        self._lists: dict[str, list[Any]] = {}
        self._objects: dict[str, JsonObject] = {}
        self._usage: JsonObject = {}
        self._reason: str | None = None
        self._closed = False

    def add(self, chunk: JsonObject) -> str:
        choices = chunk.get("choices") or ()
        self._usage = chunk.get("usage") or self._usage
        self._closed = bool(chunk.get("usage")) and not choices  # Such a chunk is sent only at the very end.
        for choice in choices:
            if not choice.get("index"):
                self._reason = choice.get("finish_reason") or self._reason
                return self._add_delta(present(choice.get("delta") or {}))
        return ""

    def _add_delta(self, delta: JsonObject) -> str:
        content = delta.pop("content", "")
        if content:
            self._content += content if isinstance(content, list) else [{"type": "text", "text": content}]
        for fragment in delta.pop("tool_calls", ()):
            self._calls.add(fragment)
        for key, value in delta.items():
            if key in _TEXT_FIELDS:
                self._texts.setdefault(key, []).append(value)
            elif isinstance(value, list):
                self._lists.setdefault(key, []).extend(value)
            elif isinstance(value, dict):
                self._objects.setdefault(key, {}).update(present(value))
        return text_of(content) or delta.get("refusal", "")

    def response(self) -> JsonObject:
        only_text = all(part.get("type") == "text" for part in self._content)
        message = {
            "role": "assistant",
            "content": (text_of(self._content) or None) if only_text else _joined(self._content),
            **{key: "".join(pieces) for key, pieces in self._texts.items()},
            **{key: _joined(blocks) for key, blocks in self._lists.items()},
            **self._objects,
        }
        if calls := [call.entry() for call in self._calls.calls if not call.is_resent()]:
            message["tool_calls"] = calls
        reason = self._reason or ("stop" if self._closed else "length")
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {"object": "chat.completion", "choices": [choice], "usage": self._usage}


def _joined(fragments: list[Any]) -> list[Any]:
    """Fragments of text and reasoning blocks, as whole blocks. A signature ends a block."""
    runs: list[list[Any]] = []
    for fragment in fragments:
        if runs and _continues(runs[-1][-1], fragment):
            runs[-1].append(fragment)
        else:
            runs.append([fragment])
    return [_block(run) if len(run) > 1 else run[0] for run in runs]


def _continues(last: Any, fragment: Any) -> bool:
    if not (isinstance(last, dict) and isinstance(fragment, dict)) or last.get("signature"):
        return False
    return last.get("type") in _BLOCK_TEXT and all(last.get(key) == fragment.get(key) for key in ("type", "index"))


def _block(run: list[JsonObject]) -> JsonObject:
    key = _BLOCK_TEXT[run[0]["type"]]
    pieces = [fragment[key] for fragment in run if fragment.get(key)]
    nested = any(isinstance(piece, list) for piece in pieces)  # Mistral's thinking is itself a list of blocks.
    whole = _joined([part for piece in pieces for part in piece]) if nested else "".join(pieces)
    return {**{name: value for fragment in run for name, value in present(fragment).items()}, key: whole}
