"""A call's record in the journal: looked up, claimed before the tool starts, and closed after."""

import hashlib
import logging
import time
from dataclasses import replace
from functools import partial
from typing import Any

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import JournalError, ToolError, ToolErrorType
from toolrail.execution.invocation import Invocation
from toolrail.execution.stored import dump_result
from toolrail.journal.owner import this_process
from toolrail.journal.records import CallRecord, State
from toolrail.rendering import as_plain
from toolrail.schema.validation.parse import canonical

log = logging.getLogger("toolrail")

CLAIM_GRACE = 1.0
"""Seconds past its timeout for a claim's owner to record what happened."""
OPEN_ENDED_WAIT = 30.0
"""How long to wait for another worker's claim that has no deadline."""
RECORD_DELAYS = (0.1, 0.5, 1.0, 2.0, 4.0)


def key_conflict(key: str) -> ToolError:
    return ToolError(f"The key {key!r} was used before, for a different call.", type=ToolErrorType.VALIDATION)


def journal_away(cause: JournalError) -> ToolError:
    log.error("A call was not started. %s", cause)
    message = "The journal is unavailable, so nothing was started."
    error = ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)
    error.__cause__ = cause
    return error


def definition_of(call: Invocation) -> str:
    spec = call.plan.tool.spec
    if "digest" not in spec.memo:
        text = canonical(
            {"name": spec.name, "text": spec.description, "schema": spec.parameters, "effect": spec.effect}
        )
        spec.memo["digest"] = hashlib.sha256(text.encode()).hexdigest()
    return spec.memo["digest"]  # type: ignore[no-any-return]


async def read(call: Invocation, *, wait: bool) -> CallRecord | None:
    """The record under the call's key. While another worker is running it, wait for what comes of that."""
    assert call.scope.journal and call.key
    give_up, pause = time.monotonic() + OPEN_ENDED_WAIT, 0.005
    while record := await call.backend.blocking(partial(call.scope.journal.call, call.key)):
        if not wait or record.state != "running" or record.in_doubt:
            break
        if record.deadline is None and time.monotonic() > give_up:
            break
        await call.backend.sleep(pause := min(pause * 2, 0.25))
    return record


async def look_up(call: Invocation, *, wait: bool = True) -> CallRecord | None:
    """`read`, for a valid call. Raises if the record is of a different one."""
    record = await read(call, wait=wait)
    if record and not (is_owned(call, record) and call.was_sent_as(record.name, record.sent)):
        raise key_conflict(record.key)
    call.record = record
    return record


async def recall_defaults(call: Invocation) -> None:
    """Take the defaults that factories made when the call was first recorded, in place of new ones."""
    record = await read(call, wait=False)
    if record and record.made and is_owned(call, record) and record.definition == definition_of(call):
        call.made = record.made
        call.change(call.sent)


def is_owned(call: Invocation, record: CallRecord) -> bool:
    return (record.caller, record.run_id) == (call.scope.caller, call.scope.run_id)


def is_as_shown(call: Invocation, record: CallRecord) -> bool:
    """Whether a person who saw the record saw this call: these arguments, for this definition."""
    return record.definition == definition_of(call) and call.is_identical(record.name, record.arguments)


def pending_of(call: Invocation, record: CallRecord) -> PendingCall:
    """With the declared types, where the call is still what the record holds."""
    is_same = call.values is not None and call.is_identical(record.name, record.arguments)
    return replace(record.pending, arguments=call.fresh_values()) if is_same else record.pending


def binding(call: Invocation) -> dict[str, Any]:
    """The fields of a record that say what is to run."""
    defaults = {name: value for name, value in (call.values or {}).items() if name not in call.data}
    arguments = {"sent": call.sent, "made": call.made, "arguments": call.data, "defaults": as_plain(defaults)}
    return arguments | {"definition": definition_of(call)}


def changed(call: Invocation, state: State, **changes: Any) -> CallRecord:
    """The call's record, new or as last seen, in another state."""
    if call.record:
        return replace(call.record, state=state, **changes)
    record = CallRecord(call.identity, call.name, state, call.scope.run_id, call.scope.caller, call.batch)
    return replace(record, **({} if call.values is None else binding(call)) | changes)


async def move(call: Invocation, state: State, **changes: Any) -> bool:
    """False if somebody else has changed the record since it was looked up."""
    assert call.scope.journal
    saved = await call.backend.blocking(partial(call.scope.journal.save, changed(call, state, **changes)))
    call.record = saved or call.record
    return saved is not None


async def claim(call: Invocation) -> bool:
    deadline = call.plan.timeout and time.time() + call.plan.timeout + CLAIM_GRACE
    claimed = {"owner": this_process(), "deadline": deadline, "result": None, "approved": call.approved}
    return await move(call, "running", **claimed, **(binding(call) if call.record else {}))


def close(call: Invocation, result: ToolResult) -> None:
    """Record what came of a claimed try. It blocks, and never raises: the claim alone prevents a repeat."""
    for delay in (*RECORD_DELAYS, None):
        try:
            return _close(call, result)
        except JournalError:
            if delay is None:
                log.exception("The result of %s could not be recorded; it will be in doubt.", call.key)
            else:
                time.sleep(delay)
    return None


def _close(call: Invocation, result: ToolResult) -> None:
    journal, error = call.scope.journal, result.error
    assert journal and call.key
    if error and error.outcome_unknown:
        changes: dict[str, Any] = {"state": "unknown", "result": dump_result(result)}
    elif error and (error.recoverable or call.plan.is_read):
        changes = {"state": "ready", "result": dump_result(result)}
    else:
        changes = {"state": "done", "result": dump_result(result)}
    changes["doubted"] = call.key in call.scope.doubts
    record = call.record
    while record and record.state != "done":  # A late finish may have overtaken the news of its timeout.
        if saved := journal.save(replace(record, **changes)):
            call.record = saved
            return
        # Somebody has settled or rerun it meanwhile. A success is still a fact, and stops a rerun that has not begun.
        record = None if error else journal.call(call.key)
