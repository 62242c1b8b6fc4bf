"""A call's record, as the layers read and advance it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from toolrail.calls import NotHappened, PendingCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, UNCAPPED, Call
from toolrail.execution.durability import outbox
from toolrail.execution.failures import key_conflict
from toolrail.execution.history import History
from toolrail.journal import lifecycle
from toolrail.journal.lifecycle import Event
from toolrail.journal.records import UNSTARTED, CallRecord, Claim, KeyTaken, Subject, Terms
from toolrail.journal.serialization import dump_result
from toolrail.rendering import as_plain, error_text
from toolrail.schema.validation.defaults import completed
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


OPEN_ENDED_WAIT = 30.0
"""How long to wait for another process's claim that has no deadline."""

WITHHELD = "The call succeeded, but its result could not pass middleware, and is withheld."


class RevisionConflict(Exception):
    """Somebody else has changed the call's record. The layer `replay` starts again from what it is now."""


class EditConflict(Exception):
    """An approver has edited the call since its arguments were restored. The layer `recall` starts again."""


async def read(call: Call, *, wait: bool = False) -> CallRecord | None:
    """Read the record under the call's key. With `wait`, wait for the outcome while another process runs it."""
    journal, backend = call.journal, call.backend
    give_up, pause = backend.monotonic() + OPEN_ENDED_WAIT, 0.005
    while record := await backend.blocking(partial(_read, journal, call.identity)):
        claim = record.claim if wait and record.state == "running" else None
        if not claim or claim == call.attempt.claim or record.is_in_doubt(journal.now()):
            break
        if call.barrier is CANCELLED or (claim.deadline is None and backend.monotonic() > give_up):
            break
        call.context.history.is_following = True
        await backend.sleep(pause := min(pause * 2, 0.25))
    return record


async def advance(call: Call, *events: Event) -> CallRecord:
    """Apply events to the record as it was last read. Raises `RevisionConflict` if it has changed since."""
    return await call.backend.blocking(partial(apply, call, call.attempt.record, *events))


async def request(call: Call, event: lifecycle.Requested) -> CallRecord:
    """Ask for approval: at once, or by adding to the requests that the call's parent collects."""
    if call.requests is None:
        return await advance(call, event)
    record = call.attempt.record or new_record(call)
    call.requests.append((record, [event]))
    return lifecycle.advance(record, event, call.journal.now())


def apply(call: Call, record: CallRecord | None, *events: Event) -> CallRecord:
    """`advance`, in a thread that may block. It is given the record, since a late report may replace the attempt's."""
    try:
        stored = call.journal.apply(record or new_record(call), *events, guard=call.guard)
    except KeyTaken:
        raise key_conflict(call.identity) from None
    if stored is None:
        raise RevisionConflict
    call.attempt.record = stored
    return stored


def new_record(call: Call) -> CallRecord:
    context = call.context
    origin = context.run_id, context.caller, context.tenant, call.batch, call.parent
    return CallRecord(call.identity, call.name, *origin, Subject() if call.values is None else subject_of(call))


def subject_of(call: Call) -> Subject:
    shown = call.tool.validator.masked(call.arguments)
    if defaults := {name: value for name, value in (call.values or {}).items() if name not in call.arguments}:
        shown = as_plain(defaults) | shown
    return Subject(call.sent, call.generated, call.edits or {}, call.arguments, shown, call.tool.definition)


def has_same_origin(call: Call, record: CallRecord) -> bool:
    """Tell whether the record's key was built from the same parts, and does not merely spell the same."""
    context = call.context
    ours = context.run_id, context.caller, context.tenant, call.batch, call.parent
    return ours == (record.run_id, record.caller, record.tenant, record.batch, record.parent)


def was_sent_as(call: Call, record: CallRecord) -> bool:
    return record.name == call.name and call.tool.validator.same(call.sent, record.subject.sent)


def has_same_arguments(call: Call, record: CallRecord) -> bool:
    return call.tool.validator.same(call.arguments, completed(record.subject.arguments, call.generated))


def matches_approval(call: Call, record: CallRecord) -> bool:
    """Tell whether a person who saw the record saw this call: these arguments, for this definition."""
    return record.subject.definition == call.tool.definition and has_same_arguments(call, record)


def pending_of(call: Call, record: CallRecord) -> PendingCall:
    """Give the record's pending call, with the declared types where this call is still what it holds."""
    is_same = call.values is not None and has_same_arguments(call, record)
    return replace(record.pending, arguments=call.fresh_values()) if is_same else record.pending


def ending(call: Call, own: ToolResult, told: ToolResult) -> lifecycle.Ended:
    """Choose the event for a try's `own` result. It stores `told`, which is what middleware made of that."""
    stored = dump_result(told)
    if own.error is None:
        return lifecycle.Finished(stored)
    if call.tool.is_composite:
        return lifecycle.Rejected(stored)
    if own.error.outcome_unknown:
        return lifecycle.Lost(stored)
    return lifecycle.Failed(stored) if own.error.recoverable or call.tool.is_read else lifecycle.Rejected(stored)


def not_happened(record: CallRecord, outcome: NotHappened, by: str | None) -> Event:
    """Choose the event for a call in doubt that is said to have taken no effect."""
    if outcome.run:
        return lifecycle.Released(by)
    error = ToolError("This call did not take effect, and is not to run.", type="cancelled")
    return lifecycle.Dropped(by, failure(record, error))


def failure(record: CallRecord, error: ToolError) -> JsonObject:
    """Give the stored form of an error that somebody has given as a call's result."""
    return dump_result(ToolResult("", record.name, record.subject.shown, None, error_text(error, UNCAPPED), error))


def storable(call: Call, own: ToolResult) -> ToolResult:
    """Give a result that has not passed middleware as it may be stored: without its text, if there is middleware."""
    if not call.tool.settings.middleware:
        return own
    if (error := own.error) is None:
        return call.succeeded(WITHHELD)
    facts = {"recoverable": error.recoverable, "outcome_unknown": error.outcome_unknown}
    return call.failed(ToolError("The call failed.", type=error.type, **facts))


async def withdraw_children(call: Call) -> None:
    """Make sure that no call under this one still waits for approval, or ever starts."""
    journal, key = call.journal, call.identity
    result = dump_result(call.failed(ToolError("Not run, because the call that made it has ended.", type="cancelled")))

    def withdraw() -> None:
        in_run = journal.calls(states=UNSTARTED, run_id=call.context.run_id or key.sub_run())
        records = in_run if call.context.run_id else in_run + journal.calls(states=UNSTARTED, parent=key)
        for record in records:
            if record.key.is_under(key):
                journal.update(record.key, lambda now: [lifecycle.Skipped(result)] if now.state in UNSTARTED else [])

    await call.backend.blocking(withdraw)


def store_history(history: History, journal: Journal) -> None:
    """Record what a run must not forget, in the journal that it gets when it first waits."""
    latest = list(history.latest.values())
    older = [each for each in history.in_doubt.values() if each.key not in history.latest]
    for sequence, each in enumerate([*older, *latest], 1):
        if (call := each.live) and (own := call.attempt.result):
            record, claim = new_record(call), Claim("", "", None, sequence, call.attempt.resends)
            subject, told = record.subject, call.attempt.filtered or storable(call, own)
            start = lifecycle.Delegated(subject) if call.tool.is_composite else lifecycle.Claimed(subject, claim)
            call.attempt.record = journal.apply(record, start, ending(call, own, told))
            history.writes = sequence
    for each in history.denied.values():
        if each.live:
            record = new_record(each.live)
            journal.apply(record, lifecycle.Requested(record.subject, Terms()), lifecycle.Denied(None, each.reason))


def _read(journal: Journal, key: str) -> CallRecord | None:
    outbox.flush(journal, key)
    return journal.call(key)
