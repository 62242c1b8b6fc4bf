"""What the model is told of the messages that it no longer sees: their results' handles, and the writes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from toolrail.execution.writes import Write
from toolrail.formats.attachments import text_of
from toolrail.transcript import Message

WritesBehind = Callable[[Mapping[str, Any]], Sequence[Write]]
"""From a call in an assistant's message to the writes that it has made, or may have."""

WRITES = "writes"
"""The handle of the list of all writes."""
_REMARKS = {
    "made": "",
    "unknown": " (outcome unknown)",
    "undone": " (undone since, so it no longer stands)",
    "perhaps undone": " (may have been undone since)",
}
_REQUEST_CHARACTERS = 2000


def handle_of(number: int) -> str:
    """Name a conversation's `number`th result. Handles count up, so the model can find one that it no longer sees."""
    return f"r{number}"


def answered_calls(history: Sequence[Any]) -> Iterator[tuple[int, str, Mapping[str, Any]]]:
    """Give each result's position and handle, and its call as the assistant's message has it."""
    entries: dict[str, Any] = {}
    number = 0
    for position, message in enumerate(history):
        if message["role"] == "assistant":
            entries = {entry["id"]: entry for entry in message.get("tool_calls", ())}
        elif message["role"] == "tool":
            number += 1
            yield position, handle_of(number), entries[message["tool_call_id"]]


def writes_in(history: Sequence[Any], writes_behind: WritesBehind) -> list[tuple[str, str]]:
    """Give the tool and a line for each write that took effect, or may have."""
    return [
        (write.name, f"{handle} {write.for_the_model()}{_REMARKS[write.status]}")
        for _, handle, entry in answered_calls(history)
        for write in writes_behind(entry)
    ]


def summarize(left_out: Sequence[Message], task: int, limit: int, writes_behind: WritesBehind, can_read: bool) -> str:
    """Write the note that stands for `left_out`. Past `limit` characters, the oldest writes are only counted."""
    lines = ["[Earlier messages are left out here, to save room."]
    first = next((position for position, message in enumerate(left_out) if message["role"] == "user"), task)
    if first != task:
        request = _shortened(text_of(left_out[first].get("content")), min(_REQUEST_CHARACTERS, limit // 4 + 100))
        lines.append(f"The user's first message was: {request}")
    if (results := sum(message["role"] == "tool" for message in left_out)) and can_read:
        lines.append(f"read_result reads their results: in order, {handle_of(1)} to {handle_of(results)}.")
    writes = writes_in(left_out, writes_behind)
    if writes:
        older = len(writes) - sum(length <= limit for length in accumulate(len(line) + 1 for _, line in writes[::-1]))
        lines.append("These writes have been made. Do not make them again.")
        if older:
            counts = ", ".join(
                f"{count} x {name}" for name, count in Counter(name for name, _ in writes[:older]).items()
            )
            lines.append(f"First, {counts}." + (f' read_result(handle="{WRITES}") lists them.' if can_read else ""))
        lines += (line for _, line in writes[older:])
    return "\n".join(lines) + "]"


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."
