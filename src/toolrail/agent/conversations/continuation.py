"""What a conversation's messages tell a new run of the runs before it: writes in doubt, and runs that still wait."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.summary import answered_calls
from toolrail.agent.state.run_state import NO_RESULT, NOT_RUN
from toolrail.calls import ToolCall
from toolrail.errors import ToolError
from toolrail.execution.context import RunContext
from toolrail.execution.history import EarlierCall
from toolrail.rendering import IN_DOUBT
from toolrail.schema.validation.parse import parse_arguments
from toolrail.transcript import Message

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


def unfinished_runs(messages: Sequence[Message]) -> dict[str, list[int]]:
    """By run, the positions of the messages that only stand in for a result."""
    found: dict[str, list[int]] = {}
    for position, message in enumerate(messages):
        if message["role"] == "tool" and isinstance(text := message["content"], str):
            for prefix in NOT_RUN, NO_RESULT:
                if text.startswith(prefix):
                    found.setdefault(text.removeprefix(prefix), []).append(position)
    return found


def writes_in_doubt(messages: Sequence[Message], catalog: ToolCatalog) -> tuple[list[EarlierCall], list[str]]:
    """Find the calls that the model was told may have taken effect, and the keys of all such writes, inner ones too."""
    calls: dict[object, tuple[ToolCall, list[str]]] = {}
    keys: list[str] = []
    for position, _, function in answered_calls(messages):
        message: Any = messages[position]
        request = ToolCall("", function["name"], function["arguments"])
        text, own_keys = message["content"], [key for key in message.get("in_doubt", ()) if isinstance(key, str)]
        is_error = bool(message.get("is_error")) or (isinstance(text, str) and text.startswith(("Error (", NO_RESULT)))
        keys += own_keys
        if is_error and isinstance(text, str) and (IN_DOUBT in text or text.startswith(NO_RESULT)):
            calls.setdefault(_fingerprint(request), (request, own_keys))
        elif calls and not is_error and (cleared := calls.pop(_fingerprint(request), None)):  # Its outcome was told.
            keys = [key for key in keys if key not in cleared[1][:1]]
    return [call for request, own in calls.values() if (call := _earlier(request, own, catalog))], keys


def recall_writes(context: RunContext, calls: list[EarlierCall], keys: list[str], journal: Journal | None) -> None:
    """Enter the conversation's writes in doubt in the run's history. A key counts only if it is this caller's."""
    records = journal.calls_by_key(keys) if journal and keys else {}
    in_doubt = context.history.in_doubt
    for call in calls:
        record = records.get(call.key or "")
        if record and (record.caller, record.tenant, record.name) != (context.caller, context.tenant, call.name):
            call.key = None
        in_doubt[call.key or call] = call
    for record in records.values():
        if (record.caller, record.tenant) == (context.caller, context.tenant):
            in_doubt[record.key] = EarlierCall.of_record(record)


def _fingerprint(request: ToolCall) -> object:
    return request.name, json.dumps(json.loads(str(request.arguments)), sort_keys=True)


def _earlier(request: ToolCall, keys: list[str], catalog: ToolCatalog) -> EarlierCall | None:
    route = catalog.route(request)
    try:
        sent = parse_arguments(route.request.arguments, [])
    except ToolError:
        return None
    return EarlierCall(keys[0] if keys else None, route.tool.name, sent)
