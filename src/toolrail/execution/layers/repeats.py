"""Holds back a call that repeats an earlier one of its run: one that was denied, is in doubt, or has just succeeded."""

import logging
from collections.abc import Awaitable
from functools import partial
from itertools import islice

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution import recording
from toolrail.execution.call import Call, Handler, Outcome, is_unknown, took_no_effect, with_note
from toolrail.execution.history import EarlierCall, may_have_taken_effect
from toolrail.execution.settings import BoundTool
from toolrail.journal import lifecycle
from toolrail.journal.serialization import dump_result, load_result
from toolrail.transcript import NO_USAGE

log = logging.getLogger("toolrail")

_REPEAT = (
    "Note: this call is a repeat of an identical one that succeeded, so it did not run. This is that one's result."
)
_UNKNOWN = ToolResult("", "", error=ToolError("", outcome_unknown=True))


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.is_tracked or (tool.is_read and not tool.options.approve):
        return inner
    guards_latest = tool.tool.holds_back_repeats and not tool.is_composite

    def guard(call: Call) -> Awaitable[Outcome]:
        history = call.context.history
        may_repeat = (
            call.earlier_result or history.denied or history.in_doubt or (guards_latest and _latest_writes(call))
        )
        return _checked(inner, call, guards_latest) if may_repeat else inner(call)

    return guard


def _latest_writes(call: Call) -> list[EarlierCall]:
    """List the latest write, if it is of this tool. Of writes that ran together, each is the latest."""
    history = call.context.history
    ran_together = call.tool.settings.parallel and not call.parent  # A script's writes never do.
    latest = history.latest_beside(call.identity) if ran_together else islice(reversed(history.latest.values()), 1)
    return [each for each in latest if each.name == call.name]


async def _checked(inner: Handler, call: Call, guards_latest: bool) -> Outcome:
    history, record, this = call.context.history, call.attempt.record, EarlierCall.of(call)
    if record and (record.claim or record.state == "delegated"):  # It has been let through before.
        return await inner(call)
    if call.earlier_result:
        return _as_repeat(call, call.earlier_result)
    is_approved = bool(record and record.approved)
    if not is_approved and (denials := this.find_in(history.denied.values())):
        return call.denied(denials[0].reason)
    for earlier in this.find_in(list(history.in_doubt.values())):
        if (result := await _outcome_of(call, earlier)) is None:
            continue
        call.attempt.repeats = earlier
        if not is_unknown(result):
            return _as_repeat(call, result)
        may_resend = _may_resend(call, earlier) and this.runs_as(earlier)
        return await _resend(inner, call, earlier) if may_resend else _not_run_again(call)
    for earlier in this.find_in(_latest_writes(call)) if guards_latest and not is_approved else ():
        result = await _outcome_of(call, earlier)
        if result and not is_unknown(result):
            if call.tool.options.approve and (call.context.can_wait or call.context.approver):
                return await inner(call.with_changes(is_repeat=True))
            return _as_repeat(call, result)
    return await inner(call)


async def _outcome_of(call: Call, earlier: EarlierCall) -> ToolResult | None:
    """Find out how an earlier write stands now, since it may have landed or been settled. None if it took no effect."""
    result, journal = earlier.live.attempt.result if earlier.live else None, call.context.storage.journal
    if journal and earlier.key and (result is None or is_unknown(result) or result.details.filtered_by):
        record = await call.backend.blocking(partial(journal.call, earlier.key))
        if record and (record.caller, record.tenant) == (call.context.caller, call.context.tenant):
            if not may_have_taken_effect(record):
                return None
            result = load_result(record.result) if record.state == "done" and record.result else None
    return None if result and took_no_effect(result) else result or _UNKNOWN


def _as_repeat(call: Call, result: ToolResult) -> ToolResult:
    repeat = with_note(call.answered_by(result), _REPEAT)
    repeat.usage, call.attempt.replayed = NO_USAGE, repeat
    return repeat


def _may_resend(call: Call, earlier: EarlierCall) -> bool:
    is_stopped = not call.tool.capacity.is_hung(earlier.resends or earlier.key)
    return call.tool.options.effect == "idempotent" and earlier.key is not None and is_stopped


async def _resend(inner: Handler, call: Call, earlier: EarlierCall) -> Outcome:
    """Run an idempotent call under the first one's key, so that whatever it calls can tell that it is the same."""
    call.attempt.resends = earlier.resends or earlier.key
    outcome = await inner(call)
    if not isinstance(outcome, ToolResult) or call.is_preview:
        return outcome
    if took_no_effect(outcome) and call.attempt.started:  # That says nothing of the first.
        return _not_run_again(call, "It failed now, and the outcome of the identical call before it is unknown.")
    if not outcome.error and earlier.key and (journal := call.context.storage.journal):
        landed = [lifecycle.Finished(dump_result(recording.storable(call, outcome)))]
        close = partial(journal.update, earlier.key, lambda record: landed if record.state == "unknown" else [])
        await call.backend.blocking(close)
    return outcome


def _not_run_again(call: Call, message: str | None = None) -> ToolResult:
    if message is None:
        message = "Not run again: an identical call was made before, and its outcome is unknown."
        log.warning(
            "%s was not started: an identical call has an unknown outcome. If it is harmless to repeat, "
            'declare it with @tool(effect="read") or @tool(effect="idempotent").',
            call.name,
        )
    return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
