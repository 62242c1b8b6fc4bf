"""A script's plan: read it, and decide its calls in one step."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi import APIRouter

from toolrail.execution import Answer, Approve, Deny, is_reviewed_as_plan, plan_of_run
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller, may_see
from toolrail.service.decisions import decide
from toolrail.service.errors import Problem
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.plans import PlanDecided, PlanPage, plan_page
from toolrail.service.schemas.requests import PlanAnswers
from toolrail.service.schemas.responses import errors
from toolrail.service.service import Service

router = APIRouter(tags=["calls"], responses=errors(404))


class _Review(NamedTuple):
    script: CallRecord
    calls: Sequence[CallRecord]
    """The calls that were put to people, and that the caller may see."""


@router.get("/v1/runs/{run_id}/plan")
async def read_plan_of_run(service: TheService, caller: TheCaller, run_id: str) -> PlanPage:
    """The plan that a run waits on."""
    await service.find_run(caller, run_id)
    plan = await in_thread(plan_of_run, service.journal, run_id)
    if plan is None:
        raise Problem(404, "not_found", "This run does not wait on a plan.")
    return await read_plan(service, caller, plan.key)


@router.post("/v1/plans/{key:path}/decide", responses=errors(409))
async def decide_plan(service: TheService, caller: TheCaller, key: str, body: PlanAnswers) -> PlanDecided:
    """Approve and deny calls of a plan in one commit. Once none waits, the script resumes automatically.

    `approve` and `deny` are lists of calls' keys, and a call in neither stays as it is. Denying an approved call that
    has not started takes its approval back.
    """
    review = await in_thread(_find, service, caller, key)
    replies: list[Answer] = [Approve(ticket) for ticket in body.approve]
    replies += (Deny(ticket, body.reason) for ticket in body.deny)
    decisions = await decide(service, caller, _with_calls(replies, review, caller))
    applied = sum(decision.applied for decision in decisions)
    service.resume(review.calls[0])
    plan = await in_thread(_page, service, caller, key)
    return PlanDecided(applied=applied, resumes=await service.can_resume(review.calls[0]), plan=plan)


@router.get("/v1/plans/{key:path}")
async def read_plan(service: TheService, caller: TheCaller, key: str) -> PlanPage:
    """A plan's totals and its calls, who has decided how many, and what came of each.

    Whoever may see one of its calls may read it.
    """
    return await in_thread(_page, service, caller, key)


def _find(service: Service, caller: Caller, key: str) -> _Review:
    """Whoever may see one of a plan's calls may read its script and totals. To others it looks the same as none."""
    journal, now = service.journal, service.journal.now()
    script = journal.call(key)
    if script and is_reviewed_as_plan(script):
        calls = [call for call in journal.calls(parent=key) if call.terms and may_see(caller, call, now)]
        if calls:
            return _Review(script, calls)
    raise Problem(404, "not_found", "There is no plan with this key.")


def _with_calls(replies: Sequence[Answer], review: _Review, caller: Caller) -> list[tuple[Answer, CallRecord]]:
    """Pair each answer with its call, which must be one of the plan's that the caller may decide."""
    if not replies or len({CallKey.of_ticket(reply.key) for reply in replies}) < len(replies):
        raise Problem(422, "validation", "Name at least one call under approve or deny, and each call only once.")
    calls = {call.key: call for call in review.calls}
    answers = []
    for reply in replies:
        call = calls.get(CallKey.of_ticket(reply.key))
        if call is None:
            raise Problem(404, "not_found", f"This plan has no call with the key {reply.key[:300]!r}.")
        if not caller.may_decide_call(call):
            raise Problem(403, "permission", f"You may not decide on calls of {call.name}.")
        answers.append((reply, call))
    return answers


def _page(service: Service, caller: Caller, key: str) -> PlanPage:
    return plan_page(service.journal, service.views, caller, *_find(service, caller, key))
