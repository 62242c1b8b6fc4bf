"""What has been spent of each budget. It changes in the same commit as the record of the call that spends it."""

from collections.abc import Iterable
from decimal import Decimal, localcontext

import sqlalchemy as sa

from toolrail.journal.records import EXACT, BudgetExceeded, CallRecord, Charge
from toolrail.journal.sql import insert_if_absent
from toolrail.journal.tables import spending


def left(connection: sa.Connection, charge: Charge) -> Decimal:
    """Read what is left of the charge's budget."""
    return _left(charge, connection.execute(_rows_of(charge)).all())


def update(connection: sa.Connection, before: CallRecord, after: CallRecord) -> None:
    """Charge or free a call's budgets. Raises `BudgetExceeded` for a claim that does not fit."""
    if before.is_charged == after.is_charged:
        return
    amounts: dict[str, Decimal] = {}
    with localcontext(EXACT):
        for charge in sorted(after.charges, key=lambda each: each.account):  # One order of locks, so no deadlock.
            rows = _lock(connection, charge, after)
            if after.state == "running" and charge.amount > (remaining := _left(charge, rows)):
                raise BudgetExceeded(charge, remaining)
            spent = next(Decimal(row.spent) for row in rows if row.tool == after.name)
            amounts[charge.account] = (
                spent + charge.amount if after.is_charged else max(spent - charge.amount, 0 * spent)
            )
    for account, amount in amounts.items():
        row = spending.c.account == account, spending.c.tool == after.name
        connection.execute(spending.update().where(*row).values(spent=str(amount)))


def _lock(connection: sa.Connection, charge: Charge, record: CallRecord) -> list[sa.Row[str, str]]:
    shared = {"account": charge.account, "spent": "0", "run_id": None if charge.ends else record.run_id}
    rows = [shared | {"tool": tool, "ends": charge.ends or record.updated} for tool in sorted(charge.tools)]
    connection.execute(insert_if_absent(spending, connection.dialect.name), rows)
    return list(connection.execute(_rows_of(charge).order_by(spending.c.tool).with_for_update()))


def _rows_of(charge: Charge) -> sa.Select[str, str]:
    query = sa.select(spending.c.tool, spending.c.spent)
    return query.where(spending.c.account == charge.account, spending.c.tool.in_(charge.tools))


def _left(charge: Charge, rows: Iterable[sa.Row[str, str]]) -> Decimal:
    with localcontext(EXACT):
        return max(charge.limit - sum(Decimal(row.spent) for row in rows), Decimal(0))
