"""A script's plan: read it, and decide its calls in one step."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from toolrail.execution.review.decisions import MAX_REASON, Approve, Deny, Reply
from toolrail.execution.review.plans import Plan, amounts_of, is_reviewed_as_plan, plan_of, plan_of_run
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_pending
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.decisions import decide
from toolrail.service.errors import Problem, json_response
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.outcomes import OutcomeStatus, outcome_of
from toolrail.service.schemas.shapes import BudgetLine, Given, Pending, errors
from toolrail.service.schemas.views import may_approve, may_see
from toolrail.service.service import Service
from toolrail.spec import JsonObject

router = APIRouter(tags=["calls"], responses=errors(404))


class PlanAnswers(Given):
    """Calls are named by their keys, so that none is approved unseen. One that is in neither list keeps waiting."""

    approve: list[str] = Field([])
    deny: list[str] = Field([])
    reason: Annotated[str, Field(max_length=MAX_REASON)] = Field("", description="For the denied calls")


class PlanCall(Pending):
    amounts: dict[str, str] = Field(description="Each budgeted amount by its name, as a decimal")
    may_decide: bool
    may_approve: bool


class PlanTool(BaseModel):
    name: str
    count: int = Field(description="How many calls of it are still to run")
    waiting: int = Field(description="How many of those wait for approval")
    totals: dict[str, str]
    can_undo: bool


class PlanDecision(BaseModel):
    type: Literal["approved", "edited", "denied", "settled", "answered"]
    by: str | None
    at: float = Field(description="Of the latest")
    count: int


class PlanPage(BaseModel):
    key: str = Field(description="The key of the script's own call")
    run_id: str | None
    caller: str | None
    tenant: str | None
    created: float
    request: str | None = Field(description="The message that started its run")
    code: str
    atomic: bool
    has_ended: bool = Field(description="Until then, the script may ask for more")
    tools: list[PlanTool] = Field(description="Empty, like `budgets` and `warnings`, when no call waits")
    budgets: list[BudgetLine]
    warnings: list[str]
    pending: list[PlanCall] = Field(description="In the script's order")
    decided: list[PlanDecision]
    outcomes: dict[OutcomeStatus, int] = Field(description="Of the calls that were put to people")


class PlanDecided(BaseModel):
    applied: int = Field(description="How many answers counted. The others' calls had been decided or changed")
    resumes: bool = Field(description="False if this service cannot act on it now, and its own program or caller must")
    plan: PlanPage


class _Review(NamedTuple):
    script: CallRecord
    calls: Sequence[CallRecord]
    """Those that were put to people, and that the caller may see."""


@router.get("/v1/runs/{run_id}/plan", response_model=PlanPage)
async def read_plan_of_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """The plan that a run waits on."""
    await service.find_run(caller, run_id)
    if not (plan := await in_thread(partial(plan_of_run, service.journal, run_id))):
        raise Problem(404, "not_found", "This run does not wait on a plan.")
    return await read_plan(service, caller, plan.key)


@router.post("/v1/plans/{key:path}/decide", response_model=PlanDecided, responses=errors(409))
async def decide_plan(service: TheService, caller: TheCaller, key: str, body: PlanAnswers) -> Response:
    """Approve and deny calls of a plan in one commit. Once none waits, the script resumes automatically."""
    review = await in_thread(partial(_find, service, caller, key))
    replies: list[Reply] = [Approve(ticket) for ticket in body.approve]
    replies += (Deny(ticket, body.reason) for ticket in body.deny)
    decisions = await decide(service, caller, _with_calls(replies, review, caller))
    applied = sum(decision.applied for decision in decisions)
    service.resume(review.calls[0])
    plan = await in_thread(partial(_page, service, caller, key))
    return json_response({"applied": applied, "resumes": await service.can_resume(review.calls[0]), "plan": plan})


@router.get("/v1/plans/{key:path}", response_model=PlanPage)
async def read_plan(service: TheService, caller: TheCaller, key: str) -> Response:
    """A plan's totals and waiting calls; and who has decided how many, and what came of them."""
    return json_response(await in_thread(partial(_page, service, caller, key)))


def _find(service: Service, caller: Caller, key: str) -> _Review:
    """Whoever may see one of a plan's calls may read its script and totals. To others it looks the same as none."""
    journal, now = service.journal, service.journal.now()
    if (script := journal.call(key)) and is_reviewed_as_plan(script):
        asked = [call for call in journal.calls(parent=key) if call.terms]
        if calls := [call for call in asked if may_see(caller, call, now)]:
            return _Review(script, calls)
    raise Problem(404, "not_found", "There is no plan with this key.")


def _with_calls(replies: Sequence[Reply], review: _Review, caller: Caller) -> list[tuple[Reply, CallRecord]]:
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


def _page(service: Service, caller: Caller, key: str) -> JsonObject:
    script, calls = _find(service, caller, key)
    waiting, now = [call for call in calls if call.state == "waiting"], service.journal.now()
    return {
        "key": key,
        "run_id": script.run_id,
        "caller": script.caller,
        "tenant": script.tenant,
        "created": script.created,
        "request": service.views.inbox([script], caller)[0]["request"],
        "code": script.subject.shown["code"],
        "atomic": bool(script.subject.shown.get("atomic")),
        "has_ended": script.state != "delegated",
        "pending": [_waiting(call, caller) for call in waiting if not call.is_overdue(now)],
        "decided": _decided(calls),
        "outcomes": Counter(outcome_of(call, now, needs_filter=True).status for call in calls),
    } | _figures(plan_of(service.journal, key) if waiting else None)


def _waiting(call: CallRecord, caller: Caller) -> JsonObject:
    rights = {"may_decide": caller.may_decide_call(call), "may_approve": may_approve(caller, call)}
    return dump_pending(call.pending) | rights | {"amounts": _decimals(amounts_of(call.charges))}


def _figures(plan: Plan | None) -> JsonObject:
    if plan is None:
        return {"tools": [], "budgets": [], "warnings": []}
    tools = [
        {name: getattr(tool, name) for name in PlanTool.model_fields} | {"totals": _decimals(tool.totals)}
        for tool in plan.tools
    ]
    budgets = [
        {"label": budget.label} | _decimals({"amount": budget.amount, "left": budget.left, "limit": budget.limit})
        for budget in plan.budgets
    ]
    return {"tools": tools, "budgets": budgets, "warnings": plan.warnings}


def _decided(calls: Iterable[CallRecord]) -> list[JsonObject]:
    verdicts = sorted((verdict for call in calls for verdict in call.verdicts), key=lambda verdict: verdict.at)
    latest = {(verdict.type, verdict.by): verdict.at for verdict in verdicts}
    counts = Counter((verdict.type, verdict.by) for verdict in verdicts)
    return [{"type": type, "by": by, "at": latest[type, by], "count": count} for (type, by), count in counts.items()]


def _decimals(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    return {name: f"{amount:f}" for name, amount in amounts.items()}
