"""Calls that were sent under one key have one effect, so a success of any of them ends them all.

An idempotent call whose outcome is unknown is *resent* when the model makes it again: the new call has a record of its
own, and its tool is given the first one's key. News of that key can then come three ways: from the resend's own try,
from outside, or from a person. A failure is never carried over, since it says nothing of the other tries.
"""

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution import stored_form
from toolrail.execution.call import Call, took_no_effect
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.lifecycle import Change, Event
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_result

SAME_KEY = "a call with the same key"
"""Who the audit says answered a call, when its result is that of another."""


def sharing_key(store: Store, record: CallRecord) -> list[CallRecord]:
    """List the other calls whose tool was given the same key as this one's. It blocks."""
    if not (record.scope and record.claim and record.claim.was_made_with("rerun")):
        return []
    records = store.calls(scope=record.scope, name=record.name)
    return [other for other in records if other.tool_key == record.tool_key and other.key != record.key]


def awaiting_result(store: Store, first: CallRecord) -> CallRecord:
    """Give the call that takes a result which is sent to this one's key: the latest that still waits for it."""
    records = sorted([first, *sharing_key(store, first)], key=lambda record: record.sequence)
    sent = [record for record in records if record.may_have_taken_effect]
    waiting = [record for record in sent if lifecycle.allows(record, lifecycle.Answered)]
    return (waiting or sent or [first])[-1]


def carried_over(store: Store, record: CallRecord, event: Event, now: float) -> list[Change]:
    """Give what follows for the other calls with its key, when somebody answers or settles a call."""
    if not isinstance(event, lifecycle.Answered | lifecycle.Confirmed) or event.result["error"]:
        return []
    changes: list[Change] = []
    for other in sharing_key(store, record):
        if other.is_in_doubt(now) or other.has_lapsed:
            changes.append((other, [lifecycle.Confirmed(event.by, event.result)]))
        elif other.is_unsettled and not other.answer:
            changes.append((other, [lifecycle.Answered(event.by, event.result)]))
    return changes


def known_answer(store: Store, record: CallRecord) -> Event | None:
    """Answer a resend that waits for a result, if its key has had one. That will not be sent a second time."""
    results = (other.result for other in sharing_key(store, record) if other.has_succeeded)
    result = next(filter(None, results), None)
    return lifecycle.Answered(SAME_KEY, result) if result else None


def after_resend(call: Call, record: CallRecord, result: ToolResult) -> ToolResult:
    """Carry the result of a resend's own try over to the calls before it that have no known end. It blocks."""
    store = call.context.store
    firsts = [first for first in sharing_key(store, record) if first.is_unsettled]
    if firsts and took_no_effect(result):
        message = "It failed now, and the outcome of the identical call before it is unknown."
        return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
    if result.error:
        return result
    stored = dump_result(stored_form.unfiltered(call, result))

    def land(first: CallRecord) -> list[Event]:
        if first.state == "deferred":
            return [lifecycle.Answered(SAME_KEY, stored)]
        return [lifecycle.Finished(stored)] if first.is_unsettled else []

    for first in firsts:
        store.update(first.key, land)
    return result
