"""What the model is told of the messages that it no longer sees: their results' handles, and the writes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from toolrail.formats.attachments import text_of
from toolrail.rendering import IN_DOUBT
from toolrail.transcript import Message

AsWrite = Callable[[Mapping[str, str]], tuple[str, str] | None]
"""From a call's name and arguments in a history to those that may be shown; None if it is no write."""

WRITES = "writes"
"""The handle of the list of all writes."""
_ARGUMENT_CHARACTERS = 200
_REQUEST_CHARACTERS = 2000


def handle_of(number: int) -> str:
    """Name a conversation's `number`th result. Handles count up, so the model can find one that it no longer sees."""
    return f"r{number}"


def answered_calls(history: Sequence[Any]) -> Iterator[tuple[int, str, Mapping[str, str]]]:
    """Give each result's position and handle, and the name and arguments of its call."""
    functions: dict[str, Any] = {}
    number = 0
    for position, message in enumerate(history):
        if message["role"] == "assistant":
            functions = {entry["id"]: entry["function"] for entry in message.get("tool_calls", ())}
        elif message["role"] == "tool":
            number += 1
            yield position, handle_of(number), functions[message["tool_call_id"]]


def writes_in(history: Sequence[Any], as_write: AsWrite) -> list[tuple[str, str]]:
    """Give the tool and a line for each write that took effect, or may have."""
    writes = []
    for position, handle, function in answered_calls(history):
        failed = history[position].get("is_error")
        in_doubt = history[position].get("in_doubt") or (failed and IN_DOUBT in text_of(history[position]["content"]))
        if (in_doubt or not failed) and (write := as_write(function)):
            line = f"{handle} {write[0]} {_shortened(write[1], _ARGUMENT_CHARACTERS)}"
            writes.append((write[0], f"{line} (outcome unknown)" if in_doubt else line))
    return writes


def summarize(left_out: Sequence[Message], task: int, limit: int, as_write: AsWrite, can_read: bool) -> str:
    """Write the note that stands for `left_out`. Past `limit` characters, the oldest writes are only counted."""
    lines = ["[Earlier messages are left out here, to save room."]
    first = next((position for position, message in enumerate(left_out) if message["role"] == "user"), task)
    if first != task:
        request = _shortened(text_of(left_out[first].get("content")), min(_REQUEST_CHARACTERS, limit // 4 + 100))
        lines.append(f"The user's first message was: {request}")
    if (results := sum(message["role"] == "tool" for message in left_out)) and can_read:
        lines.append(f"read_result reads their results: in order, {handle_of(1)} to {handle_of(results)}.")
    if writes := writes_in(left_out, as_write):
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
