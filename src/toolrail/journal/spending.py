"""What has been spent of each budget. It changes in the same commit as the record of the call that spends it."""

from decimal import Decimal, localcontext
from functools import cache

import sqlalchemy as sa

from toolrail.journal.records import EXACT, BudgetExceeded, CallRecord, Charge
from toolrail.journal.sql import Prepared, insert_if_absent
from toolrail.journal.tables import spending

_IN_ACCOUNT = spending.c.account == sa.bindparam("wanted")
_UPDATE = Prepared(spending.update().where(_IN_ACCOUNT, spending.c.tool == sa.bindparam("spender")))


def left(connection: sa.Connection, charge: Charge) -> Decimal:
    """Read what is left of the charge's budget."""
    return _left(charge, _by_tool(connection, charge, lock=False))


def update(connection: sa.Connection, before: CallRecord, after: CallRecord) -> None:
    """Charge or free a call's budgets. Raises `BudgetExceeded` for a claim that does not fit."""
    if before.is_charged == after.is_charged:
        return
    amounts: dict[str, Decimal] = {}
    with localcontext(EXACT):
        for charge in sorted(after.charges, key=lambda each: each.account):  # One order of locks, so no deadlock.
            by_tool = _lock(connection, charge, after)
            if after.state == "running" and charge.amount > (remaining := _left(charge, by_tool)):
                raise BudgetExceeded(charge, remaining)
            spent = by_tool[after.name]
            amounts[charge.account] = (
                spent + charge.amount if after.is_charged else max(spent - charge.amount, 0 * spent)
            )
    for account, amount in amounts.items():
        _UPDATE.execute(connection, {"wanted": account, "spender": after.name, "spent": str(amount)})


def _lock(connection: sa.Connection, charge: Charge, record: CallRecord) -> dict[str, Decimal]:
    shared = {"account": charge.account, "spent": "0", "run_id": None if charge.ends else record.run_id}
    rows = [shared | {"tool": tool, "ends": charge.ends or record.updated} for tool in sorted(charge.tools)]
    _insert(connection.dialect.name).execute(connection, *rows)
    return _by_tool(connection, charge, lock=True)


@cache
def _insert(dialect: str) -> Prepared:
    return Prepared(insert_if_absent(spending, dialect))


def _by_tool(connection: sa.Connection, charge: Charge, *, lock: bool) -> dict[str, Decimal]:
    tools = {f"tool_{number}": tool for number, tool in enumerate(charge.tools)}
    rows = _select(tuple(tools), lock).execute(connection, {"wanted": charge.account, **tools})
    return {tool: Decimal(spent) for tool, spent in rows}


@cache
def _select(tools: tuple[str, ...], lock: bool) -> Prepared:
    """Other budgets may share the account, so only these tools' rows are read and locked."""
    query = sa.select(spending.c.tool, spending.c.spent)
    query = query.where(_IN_ACCOUNT, spending.c.tool.in_(list(map(sa.bindparam, tools))))
    return Prepared(query.order_by(spending.c.tool).with_for_update() if lock else query)


def _left(charge: Charge, by_tool: dict[str, Decimal]) -> Decimal:
    with localcontext(EXACT):
        return max(charge.limit - sum(by_tool.values()), Decimal(0))
