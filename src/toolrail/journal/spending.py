"""The sums of budgets, in SQL. They change in the same commit as the record of the call that spends them."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal

import sqlalchemy as sa

from toolrail.journal import budgets
from toolrail.journal.budgets import Spent
from toolrail.journal.records import CallRecord, Charge
from toolrail.journal.sql import Prepared, insert_if_absent
from toolrail.journal.tables import spending

_LOCK_ROW = ""
"""No tool has this name. Its row is an account's lock, since a row for a new tool could appear beside any other."""

_IN_ACCOUNT = spending.c.account == sa.bindparam("wanted")
_OF_TOOL = _IN_ACCOUNT, spending.c.tool == sa.bindparam("spender")
_READ = Prepared(sa.select(spending.c.tool, spending.c.spent, spending.c.budgets).where(_IN_ACCOUNT))
_LOCK = Prepared(sa.select(spending.c.tool).where(*_OF_TOOL).with_for_update())
_UPDATE = Prepared(spending.update().where(*_OF_TOOL))


def left(connection: sa.Connection, charge: Charge) -> Decimal:
    """Read what is left of the charge's budget."""
    return budgets.left(charge, _read(connection, charge))


def update(
    connection: sa.Connection, before: CallRecord, after: CallRecord, read_scope: Callable[[], Iterable[CallRecord]]
) -> None:
    """Charge or free a call's budgets. Raises `BudgetExceeded` for a claim that does not fit.

    `read_scope` gives the calls of its tool in its scope. They are read under the account's lock, so of two
    records that give up one charge at the same moment, exactly one frees it.
    """
    for charge in budgets.changed_accounts(before, after):
        _lock(connection, charge, after)
        if budgets.is_held_by_another(before, after, charge, read_scope):
            continue
        spent = budgets.spend(after, charge, _read(connection, charge))
        values = {"spent": str(spent.amount), "budgets": json.dumps(spent.budgets)}
        _UPDATE.execute(connection, {"wanted": charge.account, "spender": after.name, **values})


def _lock(connection: sa.Connection, charge: Charge, record: CallRecord) -> None:
    empty = {
        "account": charge.account,
        "spent": "0",
        "run_id": None if charge.ends else record.run_id,
        "ends": charge.ends or record.updated,
    }
    insert_if_absent(connection, spending, empty | {"tool": _LOCK_ROW}, empty | {"tool": record.name})
    _LOCK.execute(connection, {"wanted": charge.account, "spender": _LOCK_ROW}).fetchall()


def _read(connection: sa.Connection, charge: Charge) -> dict[str, Spent]:
    rows = _READ.execute(connection, {"wanted": charge.account})
    return {tool: Spent(Decimal(spent), json.loads(names)) for tool, spent, names in rows}
