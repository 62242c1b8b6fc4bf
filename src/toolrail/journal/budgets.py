"""How the spending of a budget adds up. Both stores use these rules, and only keep the sums.

An *account* is one unit in one period for one owner, such as Ann's cents today. It has a sum for each tool, and with
the sum the budgets that it was spent under. A budget counts every sum that was spent under it, so it holds across
programs that each know only some of its tools. It also counts its own tools' sums, so a new limit forgets nothing.
A budget that has a name has an account to itself.

An idempotent call that is sent again under an earlier one's key has one effect, but several records. They all have the
same charges, which count once, and for as long as any of them may have taken effect.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import NamedTuple

from toolrail.errors import ToolError, ToolErrorType
from toolrail.journal.records import CallRecord, Charge

EXACT = Context(MAX_PREC)
"""Sums of amounts never round, whatever the program's own context is."""


class BudgetExceeded(ToolError):
    """A call does not fit into what is left of its budget."""


class Spent(NamedTuple):
    """What one tool has spent on one account, and under which budgets."""

    amount: Decimal = Decimal(0)
    budgets: Mapping[str, str] = {}
    """The limit that each of them had at the time."""


def left(charge: Charge, account: Mapping[str, Spent]) -> Decimal:
    """Work out what is left of a charge's budget, from its account's sums by tool."""
    return max(EXACT.subtract(charge.limit, used(charge, account)), Decimal(0))


def used(charge: Charge, account: Mapping[str, Spent]) -> Decimal:
    """Add up what has been spent of a charge's budget. It is above the limit if that has since been lowered."""
    total = Decimal(0)
    for tool, spent in account.items():
        if tool in charge.tools or (charge.budget in spent.budgets and tool not in charge.others):
            total = EXACT.add(total, spent.amount)
    return total


def require_room(charge: Charge, remaining: Decimal) -> None:
    """Raise `BudgetExceeded` unless a charge fits into what remains of its budget."""
    if charge.amount > remaining:
        budget = f"the budget of {charge.limit:f} {charge.label}"
        message = f"Not run: it needs {charge.amount:f}, and only {remaining:f} is left of {budget}."
        raise BudgetExceeded(message, type=ToolErrorType.PERMISSION)


def changed_accounts(before: CallRecord, after: CallRecord) -> Iterator[Charge]:
    """Give a charge for each account that a record's change spends on or frees, in the one order of their locks."""
    if after.charges and before.is_charged != after.is_charged:
        by_account = {charge.account: charge for charge in after.charges}
        yield from (by_account[account] for account in sorted(by_account))


def is_held_by_another(
    before: CallRecord, after: CallRecord, charge: Charge, read_scope: Callable[[], Iterable[CallRecord]]
) -> bool:
    """Tell whether another record of the same effect holds this charge, so that the sum stays as it is."""
    may_have_been_resent = before.claim and before.claim.was_made_with("rerun")
    if not (after.scope and (after.resends or may_have_been_resent)):
        return False
    others = (record for record in read_scope() if record.key != after.key)
    return any(held.account == charge.account for held in charges_held(after.tool_key, others))


def charges_held(tool_key: str, records: Iterable[CallRecord]) -> Sequence[Charge]:
    """Give the charges that one of these records holds for the effect under this key."""
    held = (record.charges for record in records if record.is_charged and record.tool_key == tool_key)
    return next(filter(None, held), ())


def span_of(account: str) -> str:
    """Name the period of an account, or the run or batch that it is for."""
    return str(json.loads(account)[1])


def spend(record: CallRecord, charge: Charge, account: Mapping[str, Spent]) -> Spent:
    """Give the new sum of a record's tool on one account. Raises `BudgetExceeded` for a claim that does not fit."""
    spent = account.get(record.name, Spent())
    if not record.is_charged:
        return spent._replace(amount=max(EXACT.subtract(spent.amount, charge.amount), Decimal(0)))
    shares = [share for share in record.charges if share.account == charge.account]
    if record.state == "running":  # A success that lands late is a fact, whether or not it fits.
        for share in shares:
            require_room(share, left(share, account))
    budgets = {**spent.budgets, **{share.budget: str(share.limit) for share in shares}}
    return Spent(EXACT.add(spent.amount, charge.amount), budgets)
