"""Squaring an answer with the journal.

Validation and middleware can answer a call before its record is read. Yet it may have run: in a process that then
died, under an older definition, or in another worker. Nobody may be told that it did not.
"""

from contextlib import suppress

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution import ledger
from toolrail.execution.doubts import remember_doubt, unsettled
from toolrail.execution.invocation import Invocation
from toolrail.execution.stored import dump_result, load_result
from toolrail.journal.records import UNSTARTED, CallRecord
from toolrail.schema.validation.parse import canonical, parse_arguments


async def seal(call: Invocation, result: ToolResult) -> ToolResult:
    """In a run, an answer that is given without running also makes sure that no other worker ever runs the call."""
    in_run = call.scope.run_id is not None
    if result.pending or not (in_run or result.error) or (call.record and call.record.state not in UNSTARTED):
        return result
    while not (in_run and await ledger.move(call, "done", result=dump_result(result))):
        record = call.record = await ledger.read(call, wait=not call.barrier)
        if record and record.state not in UNSTARTED:
            return await _overrule(call, record, result)
        if not in_run:
            break
    return result


async def _overrule(call: Invocation, record: CallRecord, result: ToolResult) -> ToolResult:
    stored = record.result and load_result(record.result)
    took_no_effect = record.state == "denied" or (stored and stored.error and not stored.error.outcome_unknown)
    if took_no_effect or call.is_read or (record.state == "done" and not result.error):
        return result
    if not (ledger.is_owned(call, record) and (call.scope.run_id or _is_of(call, record))):
        return call.failed(ledger.key_conflict(record.key))
    if not stored:
        return unsettled(call, record)
    if not call.rules.middleware and record.state == "done":
        return call.answered_by(stored)
    # Its output has not passed the middleware that may redact it, so it is withheld.
    await remember_doubt(call)
    kind = result.error.type if result.error else ToolErrorType.EXECUTION
    return call.failed(ToolError("It was refused now, but had been started before.", type=kind, outcome_unknown=True))


def _is_of(call: Invocation, record: CallRecord) -> bool:
    """A run's key stands for one call. A user's key may have been used for another."""
    if call.values is not None:
        return call.was_sent_as(record.name, record.sent)
    with suppress(ToolError):
        sent = parse_arguments(call.call.arguments, [])
        return record.name == call.name and canonical(sent) == canonical(record.sent)
    return False
