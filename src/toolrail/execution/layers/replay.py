"""Answers a call from its record, or decides that a try of unknown outcome may be followed by another."""

from dataclasses import replace

from toolrail.calls import Happened, NotHappened, ToolResult
from toolrail.errors import Denied, ToolError, ToolErrorType
from toolrail.execution import recording
from toolrail.execution.call import Call, Handler, Outcome, Suspended
from toolrail.execution.failures import key_conflict, to_tool_error
from toolrail.execution.history import EarlierCall
from toolrail.execution.settings import BoundTool
from toolrail.journal import lifecycle, owner
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_result, load_result

RECONCILE = "reconcile"
"""Who the audit says settled a call, when the tool's hook did."""


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.is_tracked:
        return inner

    async def replay(call: Call) -> Outcome:
        while True:
            try:
                if call.is_recorded and (answer := await _from_record(call)):
                    return answer
                outcome = await inner(call)
            except recording.RevisionConflict:
                continue
            return call.attempt.truth(outcome) if isinstance(outcome, ToolResult) else outcome

    return replay


async def _from_record(call: Call) -> Outcome | None:
    """None if the call may proceed."""
    record = await recording.read(call, wait=not call.is_preview)
    if record is None:
        return None
    if not (recording.has_same_origin(call, record) and recording.was_sent_as(call, record)):
        raise key_conflict(record.key)
    approval = call.tool.options.approve
    if approval and approval.editable and record.subject.edits != (call.edits or {}):
        raise recording.EditConflict
    call.attempt.record = record
    call.attempt.resends = record.resends
    if record.is_overdue(call.journal.now()):
        record = await recording.advance(call, lifecycle.Expired())
    match record.state:
        case "done":
            return _stored(call, record)
        case "denied":
            call.context.history.denied[record.key] = denial = EarlierCall.of_record(record)
            return call.denied(denial.reason)
        case "expired":
            return _expired(call, record)
        case "deferred":
            return Suspended([recording.pending_of(call, record)])
        case "running" | "unknown" if record.claim is None or record.claim != call.attempt.claim:
            return await _after_unfinished_try(call, record)
    return None


def _stored(call: Call, record: CallRecord) -> ToolResult:
    assert record.result
    result = call.attempt.replayed = call.answered_by(load_result(record.result))
    if record.claim or call.tool.is_composite:  # Else it was answered without running.
        call.attempt.result = result
    return result


def _expired(call: Call, record: CallRecord) -> ToolResult:
    if not record.doubted:
        why = "Its approval expired before it could start" if record.approved else "Nobody answered in time"
        return call.failed(Denied(f"{why}, so this call did not run."))
    message = "This call was started, but nobody answered in time with its result."
    call.attempt.result = call.failed(ToolError(message, type=ToolErrorType.TIMEOUT, outcome_unknown=True))
    return call.attempt.result


async def _after_unfinished_try(call: Call, record: CallRecord) -> Outcome | None:
    options = call.tool.options
    if record.is_in_doubt(call.journal.now()) and not (call.barrier or call.is_preview):
        if record.answer:
            return _stored(call, await recording.advance(call, lifecycle.ending_by(record.answer)))
        if options.effect == "write":
            if options.reconcile and await _reconcile(call, record):
                return await _from_record(call)
        elif _may_run_again(call, record):
            if options.effect == "idempotent":
                message = "This call was started, and its outcome is unknown."
                call.attempt.result = call.failed(ToolError(message, outcome_unknown=True))
            return None
    if record.result:  # Its caller has been told, or was about to be.
        return _stored(call, record)
    return Suspended([recording.pending_of(call, record)])


def _may_run_again(call: Call, record: CallRecord) -> bool:
    """Tell whether the earlier try has stopped, and nobody would have to be asked about this one."""
    is_as_approved = recording.matches_approval(call, record) if record.approved else True
    return is_as_approved and not call.tool.capacity.is_hung(record.tool_key)


async def _reconcile(call: Call, record: CallRecord) -> bool:
    """Ask the tool's hook what happened. True if that settles the call."""
    assert call.tool.options.reconcile and record.claim
    # Asked first: a live owner could land the call, and die, while the hook looks.
    was_dead = owner.is_dead(record.claim.owner)
    try:
        # The hook gets the key that the tool passed on, to look it up by.
        pending = replace(recording.pending_of(call, record), key=record.tool_key)
        outcome = await call.backend.hook(call.tool.options.reconcile, pending)
    except Exception as exception:
        to_tool_error(call, exception)
        return False
    if isinstance(outcome, Happened):
        result = call.succeeded(outcome.output)
        await recording.advance(call, lifecycle.Confirmed(RECONCILE, dump_result(result)))
    elif isinstance(outcome, NotHappened) and was_dead:
        await recording.advance(call, recording.not_happened(record, outcome, RECONCILE))
    else:
        return False
    return True
