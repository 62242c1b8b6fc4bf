"""Claims each try in the journal before it starts, and records how it ended. A claim is what prevents a repeat."""

from concurrent.futures import Future
from functools import partial
from secrets import token_hex
from typing import Any

from toolrail.calls import ToolResult
from toolrail.errors import JournalError
from toolrail.execution import recording
from toolrail.execution.call import Call, Handler, Outcome, Suspended, is_final, is_unknown
from toolrail.execution.durability import outbox
from toolrail.execution.failures import unavailable
from toolrail.execution.runners.function import late_result
from toolrail.execution.settings import BoundTool
from toolrail.journal import lifecycle, owner
from toolrail.journal.records import Claim
from toolrail.runtime.backends import Job

GRACE_SECONDS = 1.0
"""How long past its timeout a claim's owner has to record what happened."""


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.is_tracked:
        return inner
    if tool.is_composite:
        return partial(_delegated, inner) if tool.has_children else inner

    async def claim(call: Call) -> Outcome:
        attempt = call.attempt
        if tool.may_defer:  # Its result may come at once, and must find a record.
            call.context.storage.ensure_journal()
        if call.is_recorded:
            await _claim(call)
        if not tool.is_read:  # Any process that resumes a run makes its reads.
            call.context.history.is_following = False
        try:
            outcome = await inner(call)
        except BaseException:
            await _after_try(call)
            if attempt.job and attempt.context and not tool.is_read:  # The exit waits for its late result too.
                call.backend.abandon(attempt.job, finish_at_exit=True, until=attempt.context.deadline)
            raise
        if isinstance(outcome, Suspended):
            return await _defer(call, outcome)
        if attempt.claim or attempt.job:
            await _after_try(call)
        return outcome

    return claim


def wrap_middleware(inner: Handler, tool: BoundTool) -> Handler:
    if not (tool.is_tracked and tool.settings.middleware):
        return inner

    async def record(call: Call) -> Outcome:
        attempt = call.attempt
        attempt.is_filtering = True
        try:
            outcome = await inner(call)
            attempt.filtered = outcome if isinstance(outcome, ToolResult) else None
            return outcome
        finally:
            attempt.is_filtering = False
            if not attempt.is_trying:  # A try that outlives its middleware records its own end.
                await _close(call, attempt.filtered)

    return record


async def _claim(call: Call) -> None:
    attempt, tool, history, journal = call.attempt, call.tool, call.context.history, call.journal
    record = attempt.record
    if record and (record.is_overdue(journal.now()) or not lifecycle.allows(record, lifecycle.Claimed)):
        # While it waited for its turn, its approval has run out or an earlier try has landed.
        raise recording.RevisionConflict
    history.writes += not tool.is_read
    deadline = tool.timeout and journal.now() + tool.timeout + GRACE_SECONDS
    claim = Claim(token_hex(8), owner.this_process(), deadline, 0 if tool.is_read else history.writes, attempt.resends)
    event, writing = lifecycle.Claimed(recording.subject_of(call), claim, call.charges), Future[None]()

    def write() -> None:
        if writing.set_running_or_notify_cancel():
            try:
                recording.apply(call, record, event)
            finally:
                writing.set_result(None)

    try:
        await call.backend.blocking(write)
    except BaseException as error:
        if (isinstance(error, JournalError) or not isinstance(error, Exception)) and not writing.cancel():
            # The claim may be stored all the same, for a try that will never start.
            writing.add_done_callback(lambda _: outbox.report_later(call, claim, _release(call)))
        raise
    if deadline and journal.now() > deadline:  # It is in doubt already, and somebody may be settling it.
        await outbox.report(call, claim, _release(call))
        raise unavailable("The journal was too slow, so the call was not started.")
    attempt.is_trying, attempt.claim = True, claim


def _release(call: Call) -> lifecycle.Ended:
    """Give up a claim whose try never started. An earlier try that is in doubt stays so."""
    result = call.attempt.truth(call.failed(unavailable("The call was interrupted before it started.")))
    return recording.ending(call, result, recording.storable(call, result))


async def _after_try(call: Call) -> None:
    attempt, claim = call.attempt, call.attempt.claim
    attempt.is_trying = False
    if attempt.job and not call.tool.is_read:
        call.context.history.abandoned.append(attempt.job)
    try:
        if not (attempt.is_filtering and is_final(attempt.result)):
            await _close(call, None)
    finally:
        if attempt.job and not call.tool.is_read:
            attempt.job.add_done_callback(partial(_finished_late, call, claim))


async def _close(call: Call, filtered: ToolResult | None) -> None:
    attempt = call.attempt
    claim, attempt.claim, own = attempt.claim, None, attempt.result
    if claim or (own and attempt.record and attempt.record.state == "delegated"):
        event = recording.ending(call, own, filtered or recording.storable(call, own)) if own else _release(call)
        await outbox.report(call, claim, event)


def _finished_late(call: Call, claim: Claim | None, job: Job[Any]) -> None:
    attempt = call.attempt
    if job is not attempt.job or not (result := late_result(call, job)) or is_unknown(result):
        return
    if result.error and attempt.tries > 1:  # That says nothing of the tries before it.
        return
    attempt.result, attempt.filtered, attempt.claim = result, None, None
    if attempt.record and attempt.record.claim:
        event = recording.ending(call, result, recording.storable(call, result))
        if isinstance(event, lifecycle.Failed) and (call.context.run_id or call.parent):
            event = lifecycle.Rejected(event.result)  # Its run has moved on, so a worker that is behind must not retry.
        outbox.report_later(call, claim or attempt.record.claim, event)


async def _defer(call: Call, wait: Suspended) -> Outcome:
    """Record that the result will come from outside, unless it has come already."""
    attempt, journal = call.attempt, call.key and call.context.storage.ensure_journal()
    if not journal:
        return attempt.conclude(call.as_result(wait))
    if not attempt.claim:
        await _claim(call)
    claim, attempt.claim, attempt.is_trying = attempt.claim, None, False
    expires = wait.later.expires if wait.later else None
    await outbox.report(call, claim, lifecycle.Deferred(expires and journal.now() + expires))
    raise recording.RevisionConflict  # The record now has the wait, or the result.


async def _delegated(inner: Handler, call: Call) -> Outcome:
    await _mark_delegated(call)
    call.attempt.started = True
    outcome = await inner(call)
    await _mark_delegated(call)  # The run may have got its journal only now.
    if isinstance(outcome, ToolResult):
        call.attempt.result = outcome
        if not call.attempt.is_filtering:
            await _close(call, None)
    return outcome


async def _mark_delegated(call: Call) -> None:
    record = call.attempt.record
    if call.key and call.context.storage.journal and not (record and record.state == "delegated"):
        await recording.advance(call, lifecycle.Delegated(recording.subject_of(call)))
