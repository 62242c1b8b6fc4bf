"""Nothing that needs approval runs without it."""

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import ToolErrorType
from toolrail.execution import ledger
from toolrail.execution.doubts import Changed
from toolrail.execution.failures import Denied
from toolrail.execution.invocation import Invocation


def denial(call: Invocation, reason: str = "") -> ToolResult:
    message = f"A person denied this call, so it did not run.{f' Their reason: {reason}' if reason else ''}"
    return call.failed(Denied(message, type=ToolErrorType.PERMISSION))


async def needs_approval(call: Invocation) -> bool:
    """Also sets `call.approved` from the journal."""
    record, rule = call.record, call.plan.tool.options.approve
    if call.approved or (record and record.approved and ledger.is_as_shown(call, record)):
        call.approved = True
        return False
    if record and (record.state == "waiting" or record.approved):
        return True  # Once a person has been asked, only a person's answer counts.
    return rule if isinstance(rule, bool) else bool(await call.backend.resolve(rule(call.fresh_values())))


async def seek_approval(call: Invocation) -> ToolResult | None:
    """None if the call may go on."""
    scope = call.scope
    if not scope.approver:
        return await hold(call)
    pending = PendingCall(call.identity, call.plan.tool.name, call.fresh_values(), scope.caller)
    if await call.backend.hook(scope.approver, pending) is True:
        call.approved = True
        return None
    if call.is_recorded and not await ledger.move(call, "denied"):
        raise Changed
    return denial(call)


async def hold(call: Invocation) -> ToolResult:
    """Leave the call for a person, where it can wait for one."""
    if call.scope.keep:
        call.scope.keep()
    message = "This call needs a person's approval, so it has not run."
    result = call.failed(Denied(message, type=ToolErrorType.PERMISSION))
    if call.is_recorded and (call.scope.keep or not call.scope.run_id):
        record = call.record
        if not (record and record.state == "waiting" and ledger.is_as_shown(call, record)):
            round_ = record.round + (record.approved or record.state == "waiting") if record else 1
            if not await ledger.move(
                call, "waiting", approved=False, result=None, round=round_, **ledger.binding(call)
            ):
                raise Changed
        assert call.record
        result.pending = [ledger.pending_of(call, call.record)]
    return result
