"""May this call start? Its record, the calls before it and its approval each have a say."""

from toolrail.calls import ToolResult
from toolrail.execution import ledger
from toolrail.execution.approval import denial, needs_approval, seek_approval
from toolrail.execution.doubts import Changed, earlier_twin, resolve_claim
from toolrail.execution.invocation import CANCELLED, Invocation
from toolrail.execution.stored import load_result


async def admit(call: Invocation) -> ToolResult | None:
    """The call's answer, if it has one without running."""
    while True:
        try:
            return await _from_record(call) or await _from_policy(call)
        except Changed:
            continue


async def _from_record(call: Invocation) -> ToolResult | None:
    if not (call.is_recorded and (record := await ledger.look_up(call, wait=not call.barrier))):
        return None
    if record.state == "denied":
        return denial(call, record.reason)
    if record.state == "done" and record.result:
        return call.answered_by(load_result(record.result))
    return await resolve_claim(call, record) if record.state in ("running", "unknown") else None


async def _from_policy(call: Invocation) -> ToolResult | None:
    barrier, is_read = call.barrier, call.plan.is_read
    if barrier and not barrier.spares_approved:
        # An agent's run may have begun, and must be cancelled in its turn.
        return None if barrier is CANCELLED and call.plan.tool.delegate else call.failed(barrier.error())
    if call.scope.doubts and not is_read and (answer := await earlier_twin(call)):
        return answer
    is_held_back = barrier is not None and not is_read
    will_ask = call.scope.approver or not is_held_back or not call.scope.keep
    if await needs_approval(call) and will_ask and (answer := await seek_approval(call)):
        return answer
    return call.failed(barrier.error()) if barrier and is_held_back and not call.approved else None
