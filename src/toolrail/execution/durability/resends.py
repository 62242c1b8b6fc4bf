"""Calls that were sent under one key have one effect, so a success of any of them ends them all.

An idempotent call whose outcome is unknown is *resent* when the model makes it again: the new call has a record of its
own, and its tool is given the first one's key. News of that key can then come from any try, from outside, or from a
person. A failure is never carried over, since it says nothing of the other tries. Every function here blocks.
"""

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.lifecycle import Event
from toolrail.journal.records import CallRecord

SAME_KEY = "a call with the same key"
"""Who the audit says answered a call, when its result is that of another."""


def sharing_key(store: Store, record: CallRecord) -> list[CallRecord]:
    """List the other calls whose tool was given the same key as this one's."""
    if not (record.scope and record.claim and record.claim.was_made_with("rerun")):
        return []
    records = store.calls(scope=record.scope, name=record.name)
    return [other for other in records if other.tool_key == record.tool_key and other.key != record.key]


def awaiting_result(store: Store, named: CallRecord, *, is_failure: bool) -> CallRecord:
    """Give the call that a result for this one's key belongs to: the latest that waits for it, or has had it."""

    def takes_it(record: CallRecord) -> bool:
        if any(verdict.type == "answered" and verdict.by != SAME_KEY for verdict in record.verdicts):
            return is_failure or record.has_succeeded  # So a failure that comes twice does not end an earlier call.
        return record.is_unsettled and lifecycle.allows(record, lifecycle.Answered)

    newest_first = sorted([named, *sharing_key(store, named)], key=lambda record: record.sequence, reverse=True)
    return next(filter(takes_it, newest_first), named)


def carry_over(store: Store, record: CallRecord) -> None:
    """If this call has succeeded, give its result to the others with its key that have no known end."""
    result = record.result
    if not (result and record.has_succeeded and (record.resends or record.doubted)):
        return

    def ending(other: CallRecord) -> list[Event]:
        if other.state == "deferred":
            return [lifecycle.Answered(SAME_KEY, result)]
        return [lifecycle.Finished(result)] if other.is_unsettled else []

    for other in sharing_key(store, record):
        store.update(other.key, ending)


def known_answer(store: Store, record: CallRecord) -> Event | None:
    """Answer a resend that waits for a result, if its key has had one. That will not be sent a second time."""
    results = (other.result for other in sharing_key(store, record) if other.has_succeeded)
    result = next(filter(None, results), None)
    return lifecycle.Answered(SAME_KEY, result) if result else None


def explain_failure(call: Call, record: CallRecord, result: ToolResult) -> ToolResult:
    """Word a resend's failure so that it does not deny what an earlier call with its key has done, or may have."""
    others = sharing_key(call.context.store, record)
    if any(other.is_unsettled for other in others):
        message = "It failed now, and the outcome of the identical call before it is unknown."
        return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
    if any(other.has_succeeded and other.doubted for other in others):
        message = "It failed now, but the identical call before it has turned out to have succeeded."
        return call.failed(ToolError(message, type=ToolErrorType.CANCELLED))
    return result
