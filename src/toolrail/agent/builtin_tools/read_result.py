"""`read_result`: the model reads on in a result that was capped or compacted, or searches it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from toolrail.agent.context_window.note import (
    HISTORY,
    WRITES,
    WritesBehind,
    as_text,
    handle_of,
    message_handle,
    writes_in,
)
from toolrail.agent.state.run_state import RunState
from toolrail.calls import NO_DETAILS, ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.settings import CompositeTool
from toolrail.formats.attachments import text_of, with_text_files_read
from toolrail.journal.interface import Store
from toolrail.journal.serialization import load_files
from toolrail.media import File

_PAGE = 8000
_FRAME = 200
"""Room for our own words round a page, so that it is not capped in its turn."""
_BEFORE_A_MATCH, _AFTER_A_MATCH = 100, 300


def _read_result(
    handle: Annotated[str, "Such as r1; or history, for the whole conversation"],
    offset: Annotated[int, Field(ge=0), "How many characters to skip"] = 0,
    search: Annotated[str, "Show only the places that have this text"] = "",
) -> None:
    """Read or search an earlier result that is shown only in part, or no longer. Its tool does not run again."""


async def _perform(call: Call, attempt: Attempt) -> ToolResult:
    assert call.values
    assert call.context.find_result
    handle, offset, search = call.values["handle"], call.values.get("offset", 0), call.values.get("search")
    try:
        text, files = await call.backend.blocking(partial(call.context.find_result, handle))
    except ToolError as error:
        return call.failed(error)
    size = max(min(_PAGE, call.tool.settings.max_content - _FRAME), 1)
    result = call.succeeded(_matches(text, search, offset, size) if search else _page(text, offset, size))
    result.media = () if offset or search else files
    return result


read_result = CompositeTool(_read_result, _perform, "read_result", policy={"effect": "read"})


def find_result(
    state: RunState, store: Store, read_writes: Callable[[], WritesBehind], show_call: Callable[[Any], str], handle: str
) -> tuple[str, Sequence[File]]:
    """Give the whole text and the files of a result of this conversation. It blocks, and raises `ToolError`."""
    if handle == HISTORY:
        return "\n".join(as_text(state.messages, show_call)), ()
    if handle == WRITES:
        return "\n".join(line for _, line in writes_in(state.messages, read_writes())), ()
    for place, said in enumerate(state.messages):
        if said["role"] == "user" and handle == message_handle(place):
            return text_of(with_text_files_read(said)["content"]), ()
    positions = [position for position, message in enumerate(state.messages) if message["role"] == "tool"]
    position = {handle_of(number): position for number, position in enumerate(positions, 1)}.get(handle)
    if position is None:
        known = f"They are {handle_of(1)} to {handle_of(len(positions))}." if positions else "There are none yet."
        raise ToolError(f"No result has the handle {handle[:40]!r}. {known}", type=ToolErrorType.NOT_FOUND)
    message: Any = state.messages[position]
    details = state.capped.get(position, NO_DETAILS)
    stored = store.text(details.whole_id) if details.whole_id else None
    whole = with_text_files_read({**message, "content": stored or details.whole or message["content"]})
    return text_of(whole["content"]), load_files(whole.get("media", ()))


def _page(text: str, offset: int, size: int) -> str:
    end = min(offset + size, len(text))
    rest = f"Read on with offset={end}." if end < len(text) else "That is the end."
    return f"{text[offset:end]}\n[Characters {min(offset, end)} to {end} of {len(text)}. {rest}]"


def _matches(text: str, search: str, offset: int, size: int) -> str:
    """Show each place with what stands round it. The text is searched for as it is, in any case."""
    pattern = re.compile(re.escape(search), re.IGNORECASE)
    excerpts: list[str] = []
    found = pattern.search(text, offset)
    while found and (not excerpts or size >= _AFTER_A_MATCH + _FRAME):
        start = max(found.start() - min(_BEFORE_A_MATCH, size // 4), 0)
        offset = max(min(found.end() + _AFTER_A_MATCH, start + size), found.end())
        excerpts.append(f"[At {start}:] {text[start:offset]}")
        size -= len(excerpts[-1])
        offset = max(offset - len(search) + 1, found.end())  # A match that this excerpt cuts gets its own.
        found = pattern.search(text, offset)
    if found:
        return "\n".join([*excerpts, f"[There are more. Search on with offset={found.start()}.]"])
    return "\n".join(excerpts) or f"[That text is not there. The result has {len(text)} characters.]"
