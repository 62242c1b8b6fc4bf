"""What a call would spend of its budgets, and on which accounts."""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from toolrail.execution.call import Call
from toolrail.journal.records import Charge
from toolrail.schema.validation.parse import invalid
from toolrail.tools.policies import Budget, Period, exact_amount


def charges_of(call: Call) -> list[Charge]:
    """Work out what a valid call would spend now. Raises `ToolError` for an amount that cannot be counted."""
    context, values, charges = call.context, call.fresh_values(), []
    for budget in call.tool.options.budget:
        run = context.run_id or call.batch or call.identity
        account = json.dumps([budget.per, run, budget.unit, context.tenant, budget.by, call.party(budget.by)])
        amount, limit = amount_of(budget, values, call.arguments), Decimal(str(budget.limit))
        charge = Charge(account, amount, limit, sorted({*budget.tools, call.name}), None, budget.label)
        charges.append(as_of(charge, context.storage.now()))
    return charges


def amount_of(budget: Budget, values: Mapping[str, Any], arguments: Mapping[str, Any]) -> Decimal:
    """Read a budget's amount from a call's validated values. Raises `ToolError`."""
    named = budget.amount
    amount = exact_amount(values.get(named, arguments.get(named)) if isinstance(named, str) else named(values))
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
    return replace(charge, account=json.dumps([per, start.isoformat(), *whose]), ends=end.timestamp())


def unit_of(charge: Charge) -> str:
    """Name what a charge counts."""
    return str(json.loads(charge.account)[2])


def _period(per: Period, now: datetime) -> tuple[datetime, datetime]:
    hour = now.replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return hour, hour + timedelta(hours=1)
    day = hour.replace(hour=0)
    if per == "day":
        return day, day + timedelta(days=1)
    return day.replace(day=1), (day.replace(day=1) + timedelta(days=31)).replace(day=1)
