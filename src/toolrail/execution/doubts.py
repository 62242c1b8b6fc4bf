"""Calls that may or may not have taken effect, and so must not simply run again."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from toolrail.calls import Happened, NotHappened, ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution import ledger
from toolrail.execution.failures import explain
from toolrail.execution.invocation import Invocation, Scope
from toolrail.execution.outputs import is_unfinished, outcome_of
from toolrail.execution.stored import dump_result, load_result
from toolrail.journal.owner import is_dead
from toolrail.journal.records import CallRecord
from toolrail.runtime.backends import Job
from toolrail.runtime.workers import start_thread

log = logging.getLogger("toolrail")


class Changed(Exception):
    """Somebody else has changed the call's record: look again."""


def note_doubt(call: Invocation) -> None:
    """Remember a try whose outcome is unknown. If it is still running, learn from how it ends."""
    call.scope.doubts[call.identity] = call
    if call.job:
        call.job.add_done_callback(partial(_finished_late, call))


async def remember_doubt(call: Invocation) -> None:
    """The call has run, or may have, and its caller gets an error in place of its result. A repeat must not run."""
    call.scope.doubts.setdefault(call.identity, call if call.result else None)
    if call.scope.run_id and call.record and not call.record.doubted:
        await ledger.move(call, call.record.state, doubted=True)


def _finished_late(call: Invocation, job: Job[Any]) -> None:
    if job is not call.job or job.cancelled():
        return
    try:
        if is_unfinished(output := outcome_of(job)):
            return
        result = call.succeeded(output)
    except ToolError as error:
        result = call.failed(error)
    except (Exception, SystemExit):
        return
    call.result = result
    if call.record:
        start_thread(partial(ledger.close, call, result))


def record_doubts(doubts: dict[str, Invocation | None]) -> None:
    """For a run that gets its journal only when it first pauses."""
    for call in doubts.values():
        if call and call.result and call.scope.journal and not call.record and not call.plan.tool.delegate:
            call.record = call.scope.journal.save(ledger.changed(call, "running", doubted=True))
            ledger.close(call, call.result)


def recall_doubts(scope: Scope) -> None:
    """For a run that goes on from the journal."""
    for record in scope.journal.calls(run_id=scope.run_id) if scope.journal else ():
        if record.doubted:
            scope.doubts.setdefault(record.key, None)


async def earlier_twin(call: Invocation) -> ToolResult | None:
    """The answer to a call that repeats one in doubt. None if it repeats none, or may run all the same."""
    journal = call.scope.journal
    for key, twin in list(call.scope.doubts.items()):
        if key == call.key or (twin and not call.is_twin(twin)):
            continue
        result = twin and twin.result
        if journal and (not result or _is_unknown(result)):
            record = await call.backend.blocking(partial(journal.call, key))
            if record and (record.state in ("ready", "denied") or not call.was_sent_as(record.name, record.sent)):
                continue
            result = load_result(record.result) if record and record.result else result
        is_running = key in list(call.plan.capacity.hung.values())
        if call.plan.tool.options.effect == "idempotent" and not is_running:
            continue
        if result and not _is_unknown(result):
            if result.error:
                continue  # It is known to have failed.
            return call.answered_by(result)
        log.warning(
            "%s was not started: an identical call in this run has an unknown outcome. If it is harmless to repeat, "
            'declare it with @tool(effect="read") or @tool(effect="idempotent").',
            call.name,
        )
        message = "Not run again: an identical call was made before, and its outcome is unknown."
        return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
    return None


async def resolve_claim(call: Invocation, record: CallRecord) -> ToolResult | None:
    """The answer to a call whose own key has an unfinished claim. None if it may run again."""
    options = call.plan.tool.options
    if record.in_doubt and not call.barrier:
        if options.effect != "write":
            if record.key not in list(call.plan.capacity.hung.values()):
                return None
        elif options.reconcile:
            await _reconcile(call, record)
    if record.result:  # Its caller has been told, or was about to be.
        call.scope.doubts.setdefault(record.key, None)
        return call.answered_by(load_result(record.result))
    return unsettled(call, record)


def unsettled(call: Invocation, record: CallRecord) -> ToolResult:
    """The answer to a call that only a person can settle."""
    how = "nobody knows how it ended" if record.in_doubt else "is still running"
    result = call.failed(ToolError(f"This call was started, and {how}.", outcome_unknown=True))
    result.pending = [ledger.pending_of(call, record)]
    return result


async def _reconcile(call: Invocation, record: CallRecord) -> None:
    """Raises `Changed` if the hook settles it."""
    reconcile = call.plan.tool.options.reconcile
    assert reconcile
    was_dead = is_dead(record.owner)  # Asked first: a live one could land the call, and die, while the hook looks.
    try:
        # The hook gets the key that the tool passed on, to look it up by.
        outcome = await call.backend.hook(reconcile, replace(ledger.pending_of(call, record), key=record.key))
    except Exception as exception:
        explain(call, exception)
        return
    if isinstance(outcome, Happened):
        await ledger.move(call, "done", result=dump_result(call.succeeded(outcome.output)))
        raise Changed
    if isinstance(outcome, NotHappened) and was_dead:
        await ledger.move(call, "ready", result=None)
        raise Changed


def _is_unknown(result: ToolResult) -> bool:
    return bool(result.error and result.error.outcome_unknown)
