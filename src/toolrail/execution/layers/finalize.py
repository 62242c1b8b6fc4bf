"""Makes sure that a result never denies what the journal recorded, and enters it in the run's history.

Validation and middleware can answer a call before its record is read. Yet it may have run: in a process that then
died, under an older definition, or in another worker.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from toolrail.calls import ToolResult
from toolrail.errors import ForeignRunError, JournalError, ToolError, ToolErrorType
from toolrail.execution import recording
from toolrail.execution.call import CANCELLED, Call, Handler, Outcome, Suspended, is_unknown, took_no_effect
from toolrail.execution.durability import outbox
from toolrail.execution.failures import key_conflict
from toolrail.execution.history import EarlierCall, may_have_taken_effect
from toolrail.execution.model_turns import journal_unavailable
from toolrail.execution.settings import BoundTool
from toolrail.journal import lifecycle
from toolrail.journal.records import UNSTARTED, CallRecord
from toolrail.journal.serialization import dump_result, load_result
from toolrail.schema.validation.parse import canonical, parse_arguments


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.is_tracked:
        return inner

    async def finalize(call: Call) -> Outcome:
        try:
            outcome = await inner(call)
            if isinstance(outcome, Suspended) or call.is_preview:
                return outcome
            if call.is_recorded and (not _has_met_its_record(call) or _was_overtaken(call, outcome)):
                outcome = await _check_record(call, outcome)
            return outcome if tool.is_read or isinstance(outcome, Suspended) else await _remember(call, outcome)
        except JournalError as error:
            if call.context.run_id or call.parent:
                raise  # The run stops, and can be resumed.
            refusal = journal_unavailable(error)
            return call.failed(_part_done() if tool.has_children and call.attempt.started else refusal)

    return finalize


def _part_done() -> ToolError:
    message = "The journal became unavailable, so this call was stopped part of the way."
    return ToolError(message, type=ToolErrorType.UNAVAILABLE, outcome_unknown=True)


def _has_met_its_record(call: Call) -> bool:
    record = call.attempt.record
    return (
        record is not None and record.state not in UNSTARTED and (record.state != "delegated" or call.attempt.started)
    )


def _was_overtaken(call: Call, result: ToolResult) -> bool:
    """Tell whether the record did not take this try's failure, as when another worker has tried since."""
    record = call.attempt.record
    is_failed_write = took_no_effect(result) and not (call.tool.is_read or call.tool.is_composite)
    return is_failed_write and record is not None and may_have_taken_effect(record)


async def _check_record(call: Call, result: ToolResult) -> Outcome:
    """In a run, an answer that is given without running also makes sure that no other worker ever runs the call."""
    is_final = bool(call.context.run_id or call.parent)
    if not (is_final or result.error):
        return result
    while True:
        record = await recording.read(call, wait=True)
        if record and not recording.has_same_origin(call, record):
            return call.failed(key_conflict(record.key))
        if record and record.state == "deferred" and record.is_overdue(call.journal.now()):
            await call.backend.blocking(partial(call.journal.apply, record, lifecycle.Expired()))
            continue
        if record and record.state not in UNSTARTED:
            return await _prefer_recorded_outcome(call, record, result)
        skipped = lifecycle.Skipped(dump_result(result))
        if not is_final:  # Its key stays free, for a corrected call.
            if not call.attempt.started:
                await call.backend.blocking(partial(call.journal.log, recording.new_record(call), skipped))
            return result
        if record and record.terms and not call.tool.is_known and call.barrier is not CANCELLED:
            how = "Resume it where that tool is; or deny the call, or cancel the run."
            raise ForeignRunError(f"Run {record.run_id} waits on {record.name}, which is not a tool here. {how}")
        call.attempt.record = record
        with suppress(recording.RevisionConflict):
            await recording.advance(call, skipped)
            return result


async def _prefer_recorded_outcome(call: Call, record: CallRecord, result: ToolResult) -> Outcome:
    if not may_have_taken_effect(record) or call.tool.is_read or (record.state == "done" and not result.error):
        return result
    if not (call.context.run_id or _is_of(call, record)):
        return call.failed(key_conflict(record.key))
    call.attempt.record = record
    if record.state == "done" and record.result and record.run_id and not (record.claim or call.tool.is_composite):
        return call.answered_by(load_result(record.result))  # Another worker has answered it without running it.
    if record.state in ("running", "deferred"):
        return Suspended([recording.pending_of(call, record)])
    if record.state == "done" and record.result and not call.tool.settings.middleware:
        call.attempt.result = call.answered_by(load_result(record.result))
        return call.attempt.result
    kind = result.error.type if result.error else ToolErrorType.EXECUTION
    message = "This call was rejected, but an earlier attempt had already started."
    call.attempt.result = call.failed(ToolError(message, type=kind, outcome_unknown=True))
    if record.state == "delegated":
        await recording.withdraw_children(call)
        await outbox.report(call, None, lifecycle.Rejected(dump_result(call.attempt.result)))
    return call.attempt.result


def _is_of(call: Call, record: CallRecord) -> bool:
    """A run's key stands for one call. A user's key may have been used for another."""
    if call.values is not None:
        return recording.was_sent_as(call, record)
    with suppress(ToolError):
        sent = parse_arguments(call.request.arguments, [])
        return record.name == call.name and canonical(sent) == canonical(record.subject.sent)
    return False


async def _remember(call: Call, result: ToolResult) -> ToolResult:
    """Enter a write in the history, and name on its result the writes in doubt that it stands for."""
    history, attempt, key = call.context.history, call.attempt, call.identity
    if (repeated := attempt.repeats) and not result.error:  # The model has now been told how that one ended.
        history.in_doubt.pop(repeated.key or repeated, None)
        history.add_write(key, repeated)
    doubts = [repeated.key] if repeated and repeated.key and is_unknown(result) else []
    if (own := attempt.result) and not took_no_effect(own):
        record = attempt.record
        earlier = EarlierCall.of_record(record) if record and call.values is None else EarlierCall.of(call)
        if not call.tool.is_composite:
            history.add_write(key, earlier)
        if is_unknown(own) or result.error:
            history.in_doubt[key] = earlier
            doubts = doubts or [key]
            if record and record.state == "done" and not record.doubted:
                with suppress(recording.RevisionConflict):
                    await recording.advance(call, lifecycle.Doubted())
    if call.tool.has_children and is_unknown(result) and call.is_recorded:  # Another process may have made them.
        history.load(await call.backend.blocking(partial(call.journal.calls, parent=key)))
    if call.tool.is_composite:
        doubts += (inner for inner in history.in_doubt if isinstance(inner, str) and inner.startswith(key.child("")))
    return replace(result, details=result.details._replace(in_doubt=list(map(str, doubts)))) if doubts else result
