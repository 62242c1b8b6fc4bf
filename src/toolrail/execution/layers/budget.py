"""Keeps calls within their budgets. With a journal, the claim reserves a call's share; without, this process does."""

import threading
import time
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.budgets import charges_of
from toolrail.execution.call import Call, Handler, Outcome, took_no_effect
from toolrail.execution.settings import BoundTool
from toolrail.journal.records import EXACT, BudgetExceeded, Charge
from toolrail.tools.policies import Budget

_RUN_SECONDS = 7 * 24 * 3600
"""How long a run's spending is remembered without a journal."""

_spent: dict[tuple[Budget, str], tuple[Decimal, float]] = {}
"""Without a journal: by budget and account, the sum and when it can be forgotten."""
_lock = threading.Lock()


def wrap_check(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.options.budget:
        return inner

    async def check(call: Call) -> Outcome:
        record = call.attempt.record
        if call.attempt.resends or (record and record.is_charged):  # An earlier try of unknown outcome holds its share.
            return await inner(call)
        charges = charges_of(call)
        try:
            for budget, charge in zip(tool.options.budget, charges, strict=True):
                if charge.amount > (remaining := await _left(call, budget, charge)):
                    raise BudgetExceeded(charge, remaining)
            return await inner(call.with_changes(charges=charges))
        except BudgetExceeded as exceeded:
            return call.failed(_refusal(exceeded))

    return check


def wrap_reserve(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.options.budget:
        return inner

    async def reserve(call: Call) -> Outcome:
        if _is_in_journal(call) or not call.charges:
            return await inner(call)
        _add(tool.options.budget, call.charges, 1)
        try:
            return await inner(call.with_changes(charges=()))
        finally:
            if not call.attempt.started or (call.attempt.result and took_no_effect(call.attempt.result)):
                _add(tool.options.budget, call.charges, -1)

    return reserve


async def _left(call: Call, budget: Budget, charge: Charge) -> Decimal:
    if _is_in_journal(call):
        return await call.backend.blocking(partial(call.journal.budget_left, charge))
    return _left_here(budget, charge)


def _is_in_journal(call: Call) -> bool:
    journal = call.context.storage.journal
    return bool(journal and journal.is_durable)


def _left_here(budget: Budget, charge: Charge) -> Decimal:
    return EXACT.subtract(charge.limit, _spent.get((budget, charge.account), (Decimal(0), 0))[0])


def _add(budgets: Sequence[Budget], charges: Sequence[Charge], sign: int) -> None:
    with _lock:
        for budget, charge in zip(budgets, charges, strict=True):
            if sign > 0 and charge.amount > (remaining := _left_here(budget, charge)):
                raise BudgetExceeded(charge, remaining)
        now = time.time()
        for budget, charge in zip(budgets, charges, strict=True):
            if (key := (budget, charge.account)) not in _spent and len(_spent) % 1024 == 1023:
                for over in [each for each, (_, ends) in _spent.items() if ends < now]:
                    del _spent[over]
            spent, ends = _spent.get(key, (Decimal(0), charge.ends or now + _RUN_SECONDS))
            _spent[key] = EXACT.fma(charge.amount, sign, spent), ends


def _refusal(exceeded: BudgetExceeded) -> ToolError:
    charge = exceeded.charge
    message = (
        f"Not run: it needs {charge.amount:f}, and only {exceeded.left:f} is left of the budget of "
        f"{charge.limit:f} {charge.label}."
    )
    return ToolError(message, type=ToolErrorType.PERMISSION)
