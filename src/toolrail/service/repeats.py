"""Whether an answer that changed nothing repeats the one that stands, as a retry does, or conflicts with it."""

from contextlib import suppress
from typing import Any

from toolrail.calls import Decision, Happened, NotHappened
from toolrail.errors import ToolError, UsageError
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.review.decisions import Answer, Approve, Deny, Reply, Settle
from toolrail.execution.review.edits import checked
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_result
from toolrail.rendering import as_plain
from toolrail.spec import JsonObject


def is_repeat(
    reply: Reply, by: str, decision: Decision, record: CallRecord, call: JsonObject, executor: ToolExecutor
) -> bool:
    """`call` is the record as the API shows it."""
    match reply:
        case Approve(key, arguments):
            mine = [each["type"] for each in call["decisions"][-2:] if each["by"] == by]
            is_same_request = key == record.ticket or (bool(arguments) and mine == ["edited", "approved"])
            has_voted = decision.status == "waiting" and call["state"] == "waiting"
            is_as_edited = call["arguments"] | as_plain(arguments or {}) == call["arguments"]
            return is_same_request and is_as_edited and (decision.status == "approved" or has_voted)
        case Deny():
            return decision.status == "denied"
        case Settle(key, outcome):
            if decision.status != "settled" or key != record.ticket or outcome == NotHappened():
                return False
            if isinstance(outcome, Happened):
                return call["decisions"][-1]["happened"] is True and _has_result(record, outcome.output)
            return call["decisions"][-1]["happened"] is False
        case Answer(_, value):
            is_stored = _has_result(record, value) or _has_result(record, _converted(value, record, executor))
            return decision.status == "answered" and is_stored


def _converted(value: Any, record: CallRecord, executor: ToolExecutor) -> Any:
    """A result is stored as its tool's type, which may spell a decimal or a time otherwise."""
    with suppress(UsageError):
        return checked(value, record, executor.settings.find_anywhere(record.name, record.subject.definition))
    return value


def _has_result(record: CallRecord, value: Any) -> bool:
    if not (body := record.result or record.answer):
        return False
    stored = load_result(body)
    if isinstance(value, ToolError) or stored.error:
        return isinstance(value, ToolError) and value.message == (stored.error and stored.error.message)
    return _is_within(as_plain(value), stored.output)


def _is_within(given: Any, stored: Any) -> bool:
    """Validation may have added defaults."""
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(name in stored and _is_within(value, stored[name]) for name, value in given.items())
    if isinstance(given, list) and isinstance(stored, list):
        return len(given) == len(stored) and all(map(_is_within, given, stored))
    return bool(given == stored)
