"""Assembles Chat Completions streams, as compatible servers really send them.

OpenAI numbers each call's fragments by `index`, but other servers omit or reuse the index, the id or both. Sorting by
index alone would merge two calls, or split one. So a fragment continues the latest call that it can belong to, and
starts a new one only on evidence: another id, another name, or a new object after arguments that are already whole.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from toolrail.formats.attachments import text_of
from toolrail.formats.failures import reported
from toolrail.formats.fragments import extends, is_whole, join_arguments, json_object
from toolrail.formats.wire import Piece, not_a_function_call, reasoning, without_nulls
from toolrail.spec import JsonObject

_TEXT_FIELDS = ("refusal", "reasoning", "reasoning_content")
_ENDING = ("finish_reason", "provider_specific_fields")
_BLOCK_TEXT = {"text": "text", "thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass(slots=True)
class _PartialCall:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    fields: JsonObject = field(default_factory=dict)
    named_again: bool = False
    """The name came again after some arguments: the start of another call, or only a server's habit."""
    follows: "_PartialCall | None" = None
    """The call before, if only a repeated name tells the two apart."""

    @property
    def arguments(self) -> str:
        return join_arguments(self.pieces)

    def is_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and is_whole(self.arguments)

    def supersedes(self, earlier: "_PartialCall") -> bool:
        """Without an index, as when every call comes whole, only an empty start is taken for the same call."""
        before = json_object(earlier.arguments)
        return extends(json_object(self.arguments), before) and (self.index is not None or not before)

    def entry(self) -> JsonObject:
        function = {"name": self.name, "arguments": self.arguments}
        return {**self.fields, "id": self.id, "type": "function", "function": function}


class _CallSorter:
    """Sorts fragments into calls."""

    def __init__(self) -> None:
        self.calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}
        self._by_id: dict[tuple[int | None, str], _PartialCall] = {}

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
        call.fields.update(without_nulls(fragment, "index", "id", "type", "function"))
        self._by_index[call.index] = self._by_index[None] = self._by_id[call.index, call.id] = call

    def _call_for(self, index: int | None, id: str, name: str, piece: str) -> _PartialCall:
        call = (self._by_id.get((index, id)) if id else None) or self._by_index.get(index)
        if call is None:
            return self._start(_PartialCall(index))
        is_in_question = id not in ("", call.id) if call.id else bool(name or call.named_again)
        opens_another = is_in_question and piece.lstrip().startswith("{") and call.is_whole()
        if id and call.id and id != call.id and ((name and call.name) or opens_another):
            return self._start(_PartialCall(index))
        if name and call.name and name != call.name and (call.pieces or id or index is None):
            return self._start(_PartialCall(index))
        if opens_another and not call.id:
            return self._start(_PartialCall(index, id, name or call.name, follows=call))
        return call

    def entries(self) -> list[JsonObject]:
        stale = {id(call.follows) for call in self.calls if call.follows and call.supersedes(call.follows)}
        return [call.entry() for call in self.calls if id(call) not in stale]

    def _start(self, call: _PartialCall) -> _PartialCall:
        self.calls.append(call)
        return call


class Stream:
    def __init__(self) -> None:
        self._calls = _CallSorter()
        self._content: list[JsonObject] = []
        self._texts: dict[str, list[str]] = {}
        self._lists: dict[str, list[Any]] = {}
        self._objects: dict[str, JsonObject] = {}
        self._fields: JsonObject = {"usage": {}}
        self._ending: JsonObject = {}
        self._closed = False

    @property
    def ended(self) -> bool:
        return "finish_reason" in self._ending or self._closed

    def add(self, chunk: JsonObject) -> list[Piece]:
        choices = chunk.get("choices") or ()
        self._fields.update({key: chunk[key] for key in ("id", "model", "usage", "service_tier") if chunk.get(key)})
        self._closed = bool(chunk.get("usage")) and not choices  # Such a chunk is sent only at the very end.
        for choice in choices:
            if choice.get("error"):
                raise reported(choice["error"])
            if not choice.get("index"):
                self._ending.update({key: choice[key] for key in _ENDING if choice.get(key)})
                return self._add_delta(without_nulls(choice.get("delta") or {}))
        return []

    def _add_delta(self, delta: JsonObject) -> list[Piece]:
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
                self._objects.setdefault(key, {}).update(without_nulls(value))
        parts = content if isinstance(content, list) else ()  # Mistral's reasoning is a part of the content.
        thought = (
            delta.get("reasoning_content")
            or delta.get("reasoning")
            or "".join(text_of(p.get("thinking")) for p in parts)
        )
        return [*reasoning(thought), text_of(content) or delta.get("refusal", "")]

    def response(self) -> JsonObject:
        only_text = all(part.get("type") == "text" for part in self._content)
        message = {
            "role": "assistant",
            "content": (text_of(self._content) or None) if only_text else _joined(self._content),
            **{key: "".join(pieces) for key, pieces in self._texts.items()},
            **{key: _joined(blocks) for key, blocks in self._lists.items()},
            **self._objects,
        }
        calls = self._calls.entries()
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": "stop" if self._closed else "length", **self._ending}
        return {"object": "chat.completion", "choices": [choice], **self._fields}


def _joined(fragments: list[Any]) -> list[Any]:
    """Join fragments of text and reasoning into whole blocks. A signature ends a block."""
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
    return {**{name: value for fragment in run for name, value in without_nulls(fragment).items()}, key: whole}
