"""Keeps calls within their budgets.

This policy works out a call's charges and refuses one that cannot fit. Others may spend the rest before the call
starts, so the store checks again when it reserves the charges, in the same commit as the claim.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from toolrail.errors import ToolError, ToolErrorType, UsageError
from toolrail.execution.call import Call
from toolrail.execution.failures import unavailable
from toolrail.execution.policies.contract import Allow, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.journal.budgets import BudgetExceeded, Spent, charges_held, require_room, used
from toolrail.journal.records import Charge
from toolrail.schema.validation.aliases import by_schema_name
from toolrail.schema.validation.parse import invalid
from toolrail.tools.policies import Budget, Period, exact_amount

log = logging.getLogger("toolrail")


class Budgets(Policy):
    def applies_to(self, tool: BoundTool) -> bool:
        return bool(tool.options.budget)

    async def check(self, call: Call, state: State) -> Ruling:
        budgets = call.tool.options.budget
        lasting = next((budget for budget in budgets if budget.per != "run"), None)
        if lasting and not call.context.store.is_journal:  # It would start anew with each executor and each process.
            message = f"{call.name} has a budget of {lasting.label}, which needs a journal."
            log.error('%s Pass journal= to the ToolExecutor, or use per="run".', message)
            return Refuse(call.failed(ToolError(f"Not run: {message}", type=ToolErrorType.PERMISSION)))
        muddled = call.context.root.derive(_muddled_names).intersection(each.name for each in budgets)
        if muddled:  # Each kind has an account of its own, and would get the whole limit.
            message = f"The budgets named {min(muddled)!r} count in different ways, so they cannot be added up."
            log.error("%s Give them the same amount, per and by.", message)
            return Refuse(call.failed(ToolError(f"Not run: {message}", type=ToolErrorType.PERMISSION)))
        if call.resends:
            records = await call.in_store(call.context.store.calls, scope=call.context.scope, name=call.name)
            held = charges_held(call.resends, records)
            if held:  # It takes no second share, but keeps the first one's if that call turns out not to have happened.
                return Allow(held)
        charges = await charges_of(call)
        is_waiting = state.record is not None and state.record.state == "waiting"
        if is_waiting and call.tool.approval.editable:  # An approver may yet lower it until it fits.
            return Allow(charges)
        try:
            for charge in charges:
                require_room(charge, await call.in_store(call.context.store.budget_left, charge))
        except BudgetExceeded as exceeded:
            return Refuse(call.failed(exceeded))
        return Allow(charges)


async def charges_of(call: Call) -> list[Charge]:
    """Work out what a valid call would spend now. Raises `ToolError` for an amount that cannot be counted."""
    context, values = call.context, call.fresh_values()
    charges = []
    for budget in call.tool.options.budget:
        whose = context.tenant, budget.by, call.counted_for(budget.by)
        account = json.dumps([budget.per, call.spends_as, budget.unit, *whose, *_name_of(budget)])
        counting = partial(amount_of, budget, values)
        amount = counting() if isinstance(budget.amount, str) else await call.backend.hook(counting)
        limit = await _limit_of(budget, call)
        charges.append(as_of(_charge(budget, account, amount, limit, call.name, context.root), context.store.now()))
    return charges


async def _limit_of(budget: Budget, call: Call) -> Decimal:
    """A function that fails, or gives anything but an amount, lets nothing through."""
    if not callable(budget.limit):
        return Decimal(str(budget.limit))
    owner = call.value_of(str(budget.by))
    try:
        given = await call.backend.hook(budget.limit, owner)
        limit = exact_amount(given)
        if limit is None:
            raise UsageError(f"A limit must be a number, 0 or more, and not {given!r}.")
    except Exception as error:
        log.exception("The limit of %s could not be read for %s.", budget.label, call.name)
        raise unavailable(f"Not run: the limit of its budget of {budget.label} could not be read.") from error
    return limit


class BudgetUse(NamedTuple):
    """What has been spent of a budget in its current period, by one owner."""

    label: str
    tools: Sequence[str]
    tenant: str | None
    owner: str | None
    """The value of the budget's `by`."""
    spent: Decimal
    limit: Decimal
    ends: float | None

    @property
    def share(self) -> Decimal:
        return self.spent / self.limit if self.limit else Decimal(1)


def budget_uses(settings: ExecutorSettings, accounts: Mapping[str, Mapping[str, Spent]], now: float) -> list[BudgetUse]:
    """Say how far the tools' budgets are used, from the sums of the accounts whose periods have not ended."""
    budgets = {
        budget.name or id(budget): (budget, tool.name)
        for tool in settings.all_tools()
        for budget in tool.options.budget
    }
    uses = []
    for account, sums in accounts.items():
        per, _, unit, tenant, by, owner, *name = json.loads(account)
        for budget, tool in budgets.values():
            is_its_account = (budget.per, budget.unit, budget.by, _name_of(budget)) == (per, unit, by, name)
            limit = _last_limit(budget, sums) if is_its_account else None
            if limit is not None:
                charge = as_of(_charge(budget, account, Decimal(0), limit, tool, settings), now)
                spent = used(charge, sums)
                uses.append(BudgetUse(charge.label, charge.tools, tenant, owner, spent, charge.limit, charge.ends))
    return [use for use in uses if use.spent]


def _last_limit(budget: Budget, sums: Mapping[str, Spent]) -> Decimal | None:
    """Give a budget's limit with no call at hand. For a function, that is what it gave when something was spent."""
    if not callable(budget.limit):
        return Decimal(str(budget.limit))
    limits = (spent.budgets.get(_mark_of(budget)) for spent in sums.values())
    return max((Decimal(limit) for limit in limits if limit), default=None)


def _name_of(budget: Budget) -> list[str]:
    """Give the end of a budget's account."""
    return [budget.name] if budget.name else []


def _mark_of(budget: Budget) -> str:
    """Give what tells a budget from others on its account. It is the same in every program."""
    if budget.name:
        return budget.name
    if callable(budget.limit):
        return getattr(budget.limit, "__name__", "function")
    return f"{Decimal(str(budget.limit)).normalize():f}"


def _charge(budget: Budget, account: str, amount: Decimal, limit: Decimal, tool: str, root: ExecutorSettings) -> Charge:
    if budget.name:
        sharing = root.derive(_tools_by_budget_name).get(budget.name) or [tool]
        return Charge(account, amount, limit, sharing, None, budget.label, budget.name)
    tools = sorted({*budget.tools, tool})
    # Two budgets that look alike cannot be told apart in a journal, except by a program that has both.
    others = [name for name in root.derive(_budgeted_tools) if name not in tools]
    return Charge(account, amount, limit, tools, None, budget.label, _mark_of(budget), others)


def amount_of(budget: Budget, values: Mapping[str, Any]) -> Decimal:
    """Read a budget's amount from a call's validated values. Raises `ToolError`."""
    named = budget.amount
    amount = exact_amount(by_schema_name(values).get(named) if isinstance(named, str) else named(values))
    if amount is None:
        what = f"its {named}" if isinstance(named, str) else "its amount"
        raise invalid(f"This call counts against a budget, so {what} must be a number, 0 or more.")
    return amount


def as_of(charge: Charge, now: float) -> Charge:
    """Move a charge to the account of the period that `now` is in."""
    per, _, *whose = json.loads(charge.account)
    if per == "run":
        return charge
    start, end = _period(per, datetime.fromtimestamp(now, UTC))
    return charge._replace(account=json.dumps([per, start.isoformat(), *whose]), ends=end.timestamp())


def unit_of(charge: Charge) -> str:
    """Name what a charge counts."""
    return str(json.loads(charge.account)[2])


def _budgeted_tools(settings: ExecutorSettings) -> list[str]:
    return sorted({tool.name for tool in settings.all_tools() if tool.options.budget})


def _tools_by_budget_name(settings: ExecutorSettings) -> dict[str | None, list[str]]:
    tools: dict[str | None, list[str]] = {}
    for tool in settings.all_tools():
        for budget in tool.options.budget:
            tools.setdefault(budget.name, []).append(tool.name)
    return tools


def _muddled_names(settings: ExecutorSettings) -> set[str]:
    """Find the names that stand for no account which all of their tools share."""
    shared: dict[str, set[object]] = {}
    for tool in settings.all_tools():
        budgets = tool.options.budget
        for name in filter(None, (budget.name for budget in budgets)):
            own: set[object] = {(budget.unit, budget.per, budget.by) for budget in budgets if budget.name == name}
            shared[name] = shared.get(name, own) & own
    return {name for name, accounts in shared.items() if not accounts}


def _period(per: Period, now: datetime) -> tuple[datetime, datetime]:
    hour = now.replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return hour, hour + timedelta(hours=1)
    day = hour.replace(hour=0)
    if per == "day":
        return day, day + timedelta(days=1)
    month = day.replace(day=1)
    return month, (month + timedelta(days=31)).replace(day=1)
