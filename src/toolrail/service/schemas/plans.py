"""A script's plan as a caller sees it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from toolrail.execution import PlannedBudget, amounts_of, plan_of
from toolrail.journal.content import ERASED
from toolrail.journal.records import CallRecord
from toolrail.journal.store import Journal
from toolrail.service.auth.callers import Caller, may_approve
from toolrail.service.schemas.outcomes import outcome_of
from toolrail.service.schemas.responses import Amount, BudgetLine, CallOutcome, OutcomeStatus, Pending, Shown
from toolrail.service.schemas.views import CallViews, unknown_arguments


class PlanCall(Pending):
    position: int = Field(description="Its place among the plan's calls, counted from 0")
    outcome: CallOutcome | None = Field(description="Null while it waits for approval")
    amounts: dict[str, Amount] = Field(description="Each budgeted amount by its name, as a decimal")
    shares: list[Amount] = Field(description="Its part of the amount of each of the plan's `budgets`")
    unknown_arguments: list[str] = Field(description="After untrusted text, those that no trusted source supplied")
    may_decide: bool
    may_approve: bool


class PlanTool(Shown):
    name: str
    count: int = Field(description="How many calls of it are still to run")
    waiting: int = Field(description="How many of those wait for approval")
    totals: dict[str, Amount]
    can_undo: bool


class PlanDecision(Shown):
    type: Literal["approved", "edited", "denied", "settled", "answered"]
    by: str | None
    at: float = Field(description="Of the latest")
    count: int


class PlanPage(Shown):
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
    notes: list[str] = Field(description="The warnings that are not about a budget")
    pending: list[PlanCall] = Field(description="In the script's order")
    others: list[PlanCall] = Field(description="The calls that no longer wait. An approved one can still be denied")
    decided: list[PlanDecision]
    outcomes: dict[OutcomeStatus, int] = Field(description="Of the calls that were put to people")


class PlanDecided(Shown):
    applied: int = Field(description="How many answers counted. The others' calls had been decided or changed")
    resumes: bool = Field(description="False if this service cannot act on it now, and its own program or caller must")
    plan: PlanPage


def plan_page(
    journal: Journal, views: CallViews, caller: Caller, script: CallRecord, calls: Sequence[CallRecord]
) -> PlanPage:
    """Describe the plan of `script`. `calls` are those that were put to people and that `caller` may see."""
    now = journal.now()
    switches = views.holding_switches(calls)
    outcomes = [outcome_of(call, now, views.needs_filter, switch=switches.get(call.key)) for call in calls]
    plan = plan_of(journal, script.key) if any(outcome.status == "waiting" for outcome in outcomes) else None
    budgets = plan.budgets if plan else []
    lines = [_line(call, position, outcomes[position], budgets, caller) for position, call in enumerate(calls)]
    return PlanPage.of(
        script,
        request=views.requests([script]).get(script.run_id or ""),
        code=script.subject.shown.get("code", ERASED),
        atomic=bool(script.subject.shown.get("atomic")),
        has_ended=script.state != "delegated",
        tools=plan.tools if plan else [],
        budgets=budgets,
        warnings=plan.warnings if plan else [],
        notes=replace(plan, budgets=()).warnings if plan else [],
        pending=[line for line in lines if not line.outcome],
        others=[line for line in lines if line.outcome],
        decided=_decided(calls),
        outcomes=Counter(outcome.status for outcome in outcomes),
    )


def _line(
    call: CallRecord, position: int, outcome: CallOutcome, budgets: Sequence[PlannedBudget], caller: Caller
) -> PlanCall:
    is_waiting = outcome.status == "waiting"
    return PlanCall.of(
        call.pending,
        position=position,
        outcome=None if is_waiting else outcome,
        approved_by=[vote.by for vote in call.votes if vote.by],
        amounts=amounts_of(call.charges),
        shares=[budget.shares.get(call.key, 0) for budget in budgets],
        unknown_arguments=unknown_arguments(call),
        may_decide=caller.may_decide_call(call),
        may_approve=is_waiting and may_approve(caller, call),
    )


def _decided(calls: Iterable[CallRecord]) -> list[PlanDecision]:
    """Count each person's answers of each kind."""
    verdicts = sorted((verdict for call in calls for verdict in call.verdicts), key=lambda verdict: verdict.at)
    latest = {(verdict.type, verdict.by): verdict for verdict in verdicts}
    counts = Counter((verdict.type, verdict.by) for verdict in verdicts)
    return [PlanDecision.of(verdict, count=counts[kind]) for kind, verdict in latest.items()]
