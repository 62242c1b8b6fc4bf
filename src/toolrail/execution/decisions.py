"""A person's answers to pending calls. Each is used once, however often it is delivered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from toolrail.calls import Happened, NotHappened, Outcome, ToolResult
from toolrail.errors import NotFoundError, UsageError
from toolrail.execution.rules import MAX_CONTENT
from toolrail.execution.stored import dump_result
from toolrail.journal.records import CallRecord
from toolrail.rendering import render

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


def find(journal: Journal, key: str) -> CallRecord:
    """The record behind a `PendingCall.key`."""
    base, _, round_ = key.rpartition("~")
    if record := journal.call(key) or (journal.call(base) if round_.isdecimal() else None):
        return record
    raise NotFoundError(f"No call has the key {key!r}.")


def approve(journal: Journal, key: str, *, by: str | None = None) -> CallRecord:
    """Let a waiting call run. Returns the record as it now stands, which an earlier answer may have decided."""

    def change(record: CallRecord) -> CallRecord | None:
        if record.state == "waiting" and record.ticket == key:
            return replace(record, state="ready", approved=True, decided_by=by)
        return None

    return _decide(journal, key, change)


def deny(journal: Journal, key: str, reason: str = "", *, by: str | None = None) -> CallRecord:
    """Refuse a call. Until it starts, this also takes back an approval."""

    def change(record: CallRecord) -> CallRecord | None:
        if record.state in ("waiting", "ready"):
            return replace(record, state="denied", approved=False, reason=reason, decided_by=by)
        return None

    return _decide(journal, key, change)


def settle(journal: Journal, key: str, outcome: Outcome, *, by: str | None = None) -> CallRecord:
    """Say what came of a call that was claimed and never finished. `NotHappened` lets it run again."""
    require_outcome(outcome)

    def change(record: CallRecord) -> CallRecord | None:
        if record.state not in ("running", "unknown"):
            return None
        if isinstance(outcome, Happened):
            content, media = render(outcome.output, MAX_CONTENT)
            result = ToolResult("", record.name, record.arguments, outcome.output, content, media=media)
            return replace(record, state="done", result=dump_result(result), decided_by=by)
        if record.ticket == key:
            return replace(record, state="ready", result=None, round=record.round + 1, decided_by=by)
        return None

    return _decide(journal, key, change)


def require_outcome(outcome: object) -> None:
    if not isinstance(outcome, Happened | NotHappened):
        raise UsageError(f"A call is settled with Happened(output) or NotHappened(), not {outcome!r}.")


def _decide(journal: Journal, key: str, change: Callable[[CallRecord], CallRecord | None]) -> CallRecord:
    while True:
        record = find(journal, key)
        if (new := change(record)) is None:
            return record
        if saved := journal.save(new):
            return saved
