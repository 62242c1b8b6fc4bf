"""Reads a neutral history as the turns that a provider's format is built from.

A provider wants its own turns back exactly as it sent them, with their reasoning and signatures, and wants the turns of
others in a form that it accepts. So a message keeps the provider's own copy under `native`, but only where that says
more than the message does. The calls always come from the neutral message, where their ids and arguments are repaired.
"""

import re
from base64 import b32encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic_core import from_json

from toolrail.calls import ToolCall
from toolrail.errors import UsageError
from toolrail.formats.attachments import text_of
from toolrail.schema.names import tool_alias
from toolrail.spec import JsonObject
from toolrail.transcript import Message, Native, ToolMessage


@dataclass(slots=True)
class WireCall:
    """A call under an id and a name that the provider takes, with its result."""

    id: str
    name: str
    arguments: str
    given_id: str
    result: ToolMessage | None = None

    @property
    def input(self) -> JsonObject:
        try:
            value = from_json(self.arguments.encode())
        except ValueError:  # A history written elsewhere may hold broken arguments, which services refuse.
            return {}
        return value if isinstance(value, dict) else {}


@dataclass(slots=True)
class ModelTurn:
    """The model's turn. `native` is what the provider sent, if it sent it in the format that is being written."""

    text: str
    calls: list[WireCall]
    native: Any

    @property
    def results(self) -> list[tuple[WireCall, ToolMessage]]:
        return [(call, call.result) for call in self.calls if call.result]

    def blocks(
        self,
        bare: Callable[[str, int], list[JsonObject]],
        is_slot: Callable[[JsonObject], bool],
        fill: Callable[[JsonObject, WireCall], JsonObject],
    ) -> list[JsonObject]:
        """Return the provider's own blocks, or else bare ones, with the calls put back into them.

        A stored block keeps only the slot of a call, since the neutral message holds its id, name and arguments.
        `bare` makes the blocks for a text and a number of calls, `is_slot` finds a slot, and `fill` fills it.
        """
        blocks = self.native
        if blocks is None or sum(map(is_slot, blocks)) != len(self.calls):
            blocks = bare(self.text, len(self.calls))
        calls = iter(self.calls)
        return [fill(block, next(calls)) if is_slot(block) else block for block in blocks]


@dataclass(slots=True)
class TextTurn:
    """A message from the user or the system. `content` is as in Chat Completions."""

    role: str
    content: Any

    @property
    def as_user(self) -> Any:
        """The content, for a format that has no system role inside its history."""
        return self.content if self.role == "user" else f"[System] {text_of(self.content)}"


def turns(
    messages: Sequence[Message], format: str, tool_name: re.Pattern[str], call_id: re.Pattern[str]
) -> Iterator[TextTurn | ModelTurn]:
    """Group each turn of the model with its results. Ids that the provider gave stay; others must fit `call_id`."""
    seen: set[str] = set()
    turn: ModelTurn | None = None
    for message in messages:
        if message["role"] == "tool":
            _attach(message, turn)
            continue
        if turn:
            yield turn
            turn = None
        if message["role"] != "assistant":
            yield TextTurn(message["role"], message["content"])
            continue
        turn = ModelTurn(text_of(message.get("content")), [], own_data(message, format))
        for entry in message.get("tool_calls") or ():
            id, function = entry["id"], entry["function"]
            if id in seen or (turn.native is None and not call_id.fullmatch(id)):
                id = stand_in_id(f"{id}:{len(seen)}" if id in seen or not id else id)
            seen.add(id)
            turn.calls.append(WireCall(id, wire_name(function["name"], tool_name), function["arguments"], entry["id"]))
    if turn:
        yield turn


def _attach(result: ToolMessage, turn: ModelTurn | None) -> None:
    for call in turn.calls if turn else ():
        if call.result is None and call.given_id == result["tool_call_id"]:
            call.result = result
            return
    raise UsageError(f"The result for {result['tool_call_id']!r} does not follow a turn that makes that call.")


def own_data(message: Mapping[str, Any], format: str) -> Any:
    native = message.get("native")
    return native["data"] if native and native["format"] == format else None


def without_native(message: Any) -> Any:
    """Return a message without the provider's own copy of it, and so without reasoning and signatures."""
    return {key: value for key, value in message.items() if key != "native"}


def keep_native(
    format: str, data: Any, bare: Any, calls: Sequence[ToolCall], call_id: re.Pattern[str]
) -> Native | None:
    """Keep `data`, unless a turn built from the neutral message would come out the same."""
    if data == bare and all(not call.id or call_id.fullmatch(call.id) for call in calls):
        return None
    return {"format": format, "data": data}


def append_merged(messages: list[JsonObject], role: str, blocks: list[JsonObject], key: str = "content") -> None:
    """Add a message, keeping the roles alternating and leaving no message empty. It may keep `blocks`."""
    if messages and messages[-1]["role"] == role:
        messages[-1][key] += blocks
    elif blocks:
        messages.append({"role": role, key: blocks})


def wire_name(name: str, rule: re.Pattern[str]) -> str:
    return name if rule.fullmatch(name) else tool_alias(name)


def stand_in_id(id: str) -> str:
    """Derive nine letters and digits, which every provider takes. They never vary, which keeps caches valid."""
    return b32encode(sha256(id.encode(errors="replace")).digest())[:9].decode()
