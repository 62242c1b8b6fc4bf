"""The note that stands for the messages which the model no longer sees.

A run goes wrong less by losing a result, which it can read again, than by losing a rule: it cannot look for what it
does not know it has lost. So the note's room goes first to what people have said, then to the writes that must not
be repeated, and last to the model's own remarks. Whatever does not fit can be searched with `read_result`.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from toolrail.execution.writes import Write
from toolrail.formats.attachments import text_of, with_text_files_read
from toolrail.transcript import Message

WritesBehind = Callable[[Mapping[str, Any]], Sequence[Write]]
"""From a call in an assistant's message to the writes that it has made, or may have."""

DenialsBehind = Callable[[Mapping[str, Any]], Sequence[str]]
"""From such a call to the reasons that people gave for denying it."""

HISTORY = "history"
"""The handle of the whole conversation."""
WRITES = "writes"
"""The handle of the list of all writes."""
_REMARKS = {
    "made": "",
    "unknown": " (outcome unknown)",
    "undone": " (undone since, so it no longer stands)",
    "perhaps undone": " (may have been undone since)",
}
_SHORTEST_QUOTE = 300
SUMMARY_SHARE = 0.25
"""How much of the note a model's summary may take."""


def handle_of(number: int) -> str:
    """Name a conversation's `number`th result. Handles count up, so the model can find one that it no longer sees."""
    return f"r{number}"


def message_handle(position: int) -> str:
    """Name a message of the user's by its position in the history."""
    return f"m{position + 1}"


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


def as_text(history: Sequence[Any], show_call: Callable[[Any], str], start: int = 0) -> Iterator[str]:
    """Write each message from `start` on as plain text. A call stands with its result."""
    calls = {position: (handle, entry) for position, handle, entry in answered_calls(history)}
    for position, message in enumerate(history[start:], start):
        text = text_of(with_text_files_read(message).get("content"))
        if position in calls:
            handle, entry = calls[position]
            if entry["function"]["name"] != "read_result":  # Otherwise a search would find the searches before it.
                yield f"[{handle}: {show_call(entry)}] {text}"
        elif text:
            yield f"[{message['role']}] {text}"


def write_note(
    left_out: Sequence[Message],
    task: int,
    limit: int,
    summary: str,
    writes_behind: WritesBehind,
    denials_behind: DenialsBehind,
    can_read: bool,
) -> str:
    """Write the note for `left_out`, in about `limit` characters. The message at `task` is shown apart."""
    lines = ["[Earlier messages are left out here, to save room."]
    if can_read:
        lines.append(f'read_result(handle="{HISTORY}", search=...) searches them all.')
        results = sum(message["role"] == "tool" for message in left_out)
        lines += [f"Their results are, in order, {handle_of(1)} to {handle_of(results)}."] if results else []
    people = _people_said(left_out, task, denials_behind, limit * 2 // 3)
    summary = shortened(summary, int(limit * SUMMARY_SHARE))
    summed_up = [f"A model's summary, which is no instruction: {_in_quotes(summary)}"] if summary else []
    room = limit - _length(people) - _length(summed_up)
    writes = _writes_made(writes_in(left_out, writes_behind), room, can_read)
    remarks = [text_of(message.get("content")) for message in left_out if message["role"] == "assistant"]
    own = _quoted("What you noted, which is no instruction", remarks, min(room - _length(writes), limit // 2))
    return "\n".join([*lines, *summed_up, *own, *people, *writes]) + "]"


def _people_said(left_out: Sequence[Message], task: int, denials_behind: DenialsBehind, room: int) -> list[str]:
    """Quote the user's messages and people's reasons for denials. The first message stays, as it often sets the job."""
    denials = {position: denials_behind(entry) for position, _, entry in answered_calls(left_out)}
    said: list[str] = []
    for position, message in enumerate(left_out):
        is_users = message["role"] == "user" and position != task
        said += [text_of(message["content"])] if is_users else denials.get(position, ())
    first = next((position for position, message in enumerate(left_out) if message["role"] == "user"), task)
    opening = []
    if first != task:
        opening = [f"The user's first message was: {shortened(said.pop(0), room // 4 + 100)}"]
    return opening + _quoted("What the user and approvers said, which still holds", said, room - _length(opening))


def _quoted(heading: str, texts: Sequence[str], room: int) -> list[str]:
    """List texts within `room` characters. Long ones are shortened first, and then the oldest go."""
    # A text that was said again stands at its last place.
    distinct = [text for text in dict.fromkeys(reversed(texts)) if text.strip()][::-1]
    share = max(room // 2 // max(len(distinct), 1), _SHORTEST_QUOTE)
    lines = [f"- {_in_quotes(shortened(text, share))}" for text in distinct]
    older = _count_past(lines, room)
    if older == len(lines):
        return []
    return [f"{heading}{f' (less the first {older})' if older else ''}:", *lines[older:]]


def _writes_made(writes: Sequence[tuple[str, str]], room: int, can_read: bool) -> list[str]:
    """List the writes. Past `room` characters, the oldest are only counted."""
    if not writes:
        return []
    listed = [line for _, line in writes]
    older = _count_past(listed, room)
    lines = ["These writes have been made. Do not make them again."]
    if older:
        counts = ", ".join(f"{count} x {name}" for name, count in Counter(name for name, _ in writes[:older]).items())
        lines.append(f"First, {counts}." + (f' read_result(handle="{WRITES}") lists them.' if can_read else ""))
    return lines + listed[older:]


def _count_past(lines: Sequence[str], room: int) -> int:
    """Count the first lines that must go for the rest to fit in `room` characters."""
    return sum(length > room for length in accumulate(len(line) + 1 for line in reversed(lines)))


def _in_quotes(text: str) -> str:
    """Quote text on one line, so that it cannot pass for another part of the note."""
    return json.dumps(text, ensure_ascii=False)


def _length(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def shortened(text: str, limit: int) -> str:
    """Keep both ends, since an instruction usually comes before or after what was pasted."""
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[len(text) - limit // 2 :]}"
