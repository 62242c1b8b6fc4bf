"""Getting a person's answer to what the policies ask: from the record, in advance, from an `approver`, or later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toolrail.execution.call import Call, Suspended
from toolrail.execution.policies import requests, twins
from toolrail.execution.policies.assessment import Assessment
from toolrail.execution.policies.contract import ALLOW, Allow, Refuse
from toolrail.execution.stored_form import pending_of
from toolrail.journal import lifecycle

if TYPE_CHECKING:
    from toolrail.execution.durability.attempt import Attempt


async def seek_approval(call: Call, attempt: Attempt, assessment: Assessment) -> Allow | Refuse | Suspended | None:
    """Allow a call once a person has approved exactly these arguments, for this definition of the tool.

    None if an `approver` has just answered. That answer is in the record, and must meet the policies like any other.
    """
    context, record, asks = call.context, attempt.record, assessment.asks
    answers_count = record is not None and record.terms and not requests.reason_to_ask_again(call, record)
    is_approved = bool(record and answers_count and record.approved)
    if is_approved and not await twins.is_untold_repeat(call, record):
        return ALLOW
    is_open = bool(record and answers_count and record.state == "waiting")
    standing = assessment.standing
    if standing and attempt.is_preview:  # It may be taken back before the call is reached.
        return ALLOW
    if standing:
        asking = [] if is_open else [await call.in_store(requests.new_request, call, record, asks, None)]
        await attempt.advance(call, *asking, lifecycle.Approved(standing.by, under=standing.key))
        return ALLOW
    # An approver function has no name, so it cannot be one of two people, or somebody other than the caller.
    has_approver = context.approver is not None and not call.tool.approval.needs_names
    if not (has_approver or context.can_wait):
        otherwise = next((ask.otherwise for ask in asks if ask.otherwise), None)
        denial = requests.untold_repeat() if is_approved else requests.nobody_to_ask(record, asks)
        return otherwise or Refuse(call.failed(denial))
    requests.require_caller(call)
    if record and is_open and not has_approver:
        return Suspended([pending_of(call, record)])
    request = await call.in_store(requests.new_request, call, record, asks, attempt.drafts)
    if has_approver:
        answer = await requests.ask_approver(call, record, request)
        is_stored = is_open and record and record.pending.note == request.terms.note
        await attempt.advance(call, *([] if is_stored else [request]), answer)
        return None
    asked = attempt.drafts.add(call, record, request) if attempt.drafts else await attempt.advance(call, request)
    return Suspended([pending_of(call, asked)])
