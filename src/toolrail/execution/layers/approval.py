"""Lets nothing run that needs approval and does not have it, for exactly these arguments and this definition."""

from dataclasses import replace

from toolrail.calls import PendingCall
from toolrail.errors import Denied
from toolrail.execution import recording
from toolrail.execution.call import Call, Handler, Outcome, Suspended
from toolrail.execution.history import EarlierCall
from toolrail.execution.review.requests import new_request, reason_to_ask_again
from toolrail.execution.settings import BoundTool
from toolrail.journal import lifecycle
from toolrail.tools.policies import Approval


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if not (tool.options.approve or tool.is_tracked):
        return inner

    async def approve(call: Call) -> Outcome:
        record = call.attempt.record
        if record and record.state in ("running", "unknown", "delegated"):  # It was let through, and has started.
            return await inner(call.with_changes(is_approved=record.approved))
        was_asked = bool(record and record.terms)  # From then on, only a person's answer counts.
        policy = tool.options.approve or Approval()
        if not (was_asked or await _is_needed(call, policy)):
            return await inner(call)
        if record and record.terms and (lacking := set(record.terms.deps).difference(call.context.given)):
            why = f"it was asked for with its own dependency {min(lacking)!r}, which was not passed again"
            return call.failed(Denied(f"This call has not run: {why}."))
        is_approved = record and record.approved and not reason_to_ask_again(call, policy, record)
        if not is_approved and (refusal := await _ask(call, policy)):
            return refusal
        return await inner(call.with_changes(is_approved=True))

    # A call may have been waiting since before its tool lost the option.
    return approve if tool.options.approve else lambda call: approve(call) if call.attempt.record else inner(call)


async def _is_needed(call: Call, policy: Approval) -> bool:
    if not call.tool.options.approve:
        return False
    if policy.when is None or call.is_repeat:
        return True
    given = [call.fresh_values(), call.new_context()] if policy.takes_context else [call.fresh_values()]
    return await call.backend.resolve(policy.when(*given)) is not False


async def _ask(call: Call, policy: Approval) -> Outcome | None:
    """None if the call has been approved on the spot."""
    context, record = call.context, call.attempt.record
    is_open = bool(record and record.state == "waiting" and not reason_to_ask_again(call, policy, record))
    if context.approver and not policy.needs_names:  # An approver has no name.
        return await _ask_approver(call, policy, is_open)
    if not (context.can_wait and context.storage.ensure_journal()):
        if record and record.approved:
            return call.failed(Denied("This is not the call that was approved, so it has not run."))
        return call.failed(Denied("This call needs a person's approval, so it has not run."))
    if not (record and is_open):
        record = await recording.request(call, new_request(call, policy))
    return Suspended([recording.pending_of(call, record)])


async def _ask_approver(call: Call, policy: Approval, is_open: bool) -> Outcome | None:
    assert call.context.approver
    request, backend = new_request(call, policy), call.backend
    asked = lifecycle.advance(call.attempt.record or recording.new_record(call), request, 0).pending
    pending: PendingCall = replace(asked, key=str(call.identity), arguments=call.fresh_values())
    asked_at = backend.monotonic()
    is_approved = await backend.hook(call.context.approver, pending) is True
    is_late = policy.expires is not None and backend.monotonic() - asked_at >= policy.expires
    if call.is_recorded:
        answer = lifecycle.Expired() if is_late else lifecycle.Approved(None) if is_approved else lifecycle.Denied(None)
        await recording.advance(call, *([] if is_open else [request]), answer)
    if is_late:
        return call.failed(Denied("Nobody answered in time, so this call did not run."))
    if not is_approved and call.tool.is_tracked:
        call.context.history.denied[call.identity] = EarlierCall.of(call)
    return None if is_approved else call.denied()
