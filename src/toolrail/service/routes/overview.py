"""How things stand, at a glance: what waits, how calls have ended, and how far the budgets are used."""

from datetime import UTC, date, datetime, timedelta, timezone
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from toolrail.calls import WaitsFor
from toolrail.execution import budget_uses
from toolrail.journal.search import Filter
from toolrail.journal.tallies import Ending
from toolrail.service.auth.callers import Caller, approvers_view
from toolrail.service.errors import Problem
from toolrail.service.routes.audit import audit_view
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.responses import Amount, Call, Shown
from toolrail.service.service import Service

DAYS = 14
MAX_LISTED = 20

router = APIRouter(tags=["status"])


class BacklogLine(Shown):
    name: str
    waits_for: WaitsFor
    size: int = Field(description="How many calls of this tool wait for this")
    oldest: float = Field(description="When the first of them was made")


class Day(Shown):
    date: date
    outcomes: dict[Ending, int] = Field(description="Each recorded call counts once, by the last thing known of it")


class BudgetUseLine(Shown):
    label: str
    tools: list[str]
    tenant: str | None
    owner: str | None = Field(description="The value of the budget's `by`")
    spent: Amount
    limit: Amount
    ends: float = Field(description="When its period is over")


class Overview(Shown):
    now: float
    waiting: list[BacklogLine] = Field(description="The longest wait first")
    unknown: list[Call] = Field(description=f"The {MAX_LISTED} oldest calls whose outcome is unknown")
    days: list[Day] = Field(description=f"The last {DAYS} days, oldest first")
    budgets: list[BudgetUseLine] = Field(description=f"The {MAX_LISTED} fullest, of those with any spending")
    budgets_total: int
    unspent: list[str] = Field(description="The other budgets for an hour, a day or a month, each in words")


@router.get("/v1/overview")
def read_overview(
    service: TheService,
    viewer: TheCaller,
    utc_offset: Annotated[int, Query(gt=-1440, lt=1440, description="Of the days' time zone, in minutes")] = 0,
) -> Overview:
    """What waits, calls by day and outcome, and the use of budgets. It is for whoever may decide calls."""
    if not (viewer.admin or viewer.approve):
        raise Problem(403, "permission", "The overview is for those who may decide calls.")
    journal, view = service.journal, approvers_view(viewer)
    journal.list_lost_claims()
    unknown, _ = journal.search.pending(view, Filter(), "outcome", MAX_LISTED, 0, ())
    budgets = _budgets(service, viewer)
    return Overview(
        now=journal.now(),
        waiting=[BacklogLine.of(group) for group in journal.tallies.backlog(view)],
        unknown=service.views.calls(unknown),
        days=_days(service, viewer, timezone(timedelta(minutes=utc_offset))),
        budgets=budgets[:MAX_LISTED],
        budgets_total=len(budgets),
        unspent=_unspent(service, viewer, budgets),
    )


def _days(service: Service, viewer: Caller, zone: timezone) -> list[Day]:
    now = datetime.fromtimestamp(service.journal.now(), UTC).astimezone(zone)
    start = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=DAYS - 1)
    counts = service.journal.tallies.endings_by_day(audit_view(service, viewer), start.timestamp(), DAYS)
    return [Day(date=start.date() + timedelta(days=number), outcomes=each) for number, each in enumerate(counts)]


def _budgets(service: Service, viewer: Caller) -> list[BudgetUseLine]:
    """List the budgets of the tools that the viewer may decide, the fullest first."""
    uses = budget_uses(service.executor.settings, service.journal.tallies.accounts(), service.journal.now())
    in_reach = (use for use in uses if viewer.is_operator or use.tenant == viewer.tenant)
    theirs = [use for use in in_reach if any(map(viewer.may_decide, use.tools))]
    theirs.sort(key=lambda use: use.share, reverse=True)
    return [BudgetUseLine.of(use) for use in theirs]


def _unspent(service: Service, viewer: Caller, uses: list[BudgetUseLine]) -> list[str]:
    used = {(use.label, tool) for use in uses for tool in use.tools}
    tools = [tool for tool in service.executor.settings.all_tools() if viewer.may_decide(tool.name)]
    budgets = {(budget.label, tool.name) for tool in tools for budget in tool.options.budget if budget.per != "run"}
    return [f"{label} of {tool}" for label, tool in sorted(budgets - used)]
