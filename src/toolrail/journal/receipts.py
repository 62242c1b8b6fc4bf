"""The journal's side of receipts, which are in the application's database: whose they are, and when they may go.

The journal cannot reach another database. So pruning leaves a mark, and the tools that write receipts act on it.
"""

from functools import partial
from secrets import token_hex
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.journal.database import Database, no_time_limit
from toolrail.journal.interface import Store
from toolrail.journal.marks import lasting
from toolrail.journal.namespace import SCHEMA
from toolrail.journal.tables import calls

TABLE = "toolrail_receipts"

FIND_TABLE = f"SELECT CAST(COALESCE(to_regclass('{TABLE}'), to_regclass('{SCHEMA}.{TABLE}')) AS TEXT)"
"""PostgreSQL answers this with the name under which the session reaches the table, or with NULL."""

_MARK = lasting("receipts")


class ReceiptMark(NamedTuple):
    journal: str
    """A random name, which tells this journal's receipts from those of another that shares the database."""
    pruned_before: float = 0.0
    """The key of an older receipt may have been pruned, or its result erased."""


def mark_of(store: Store) -> ReceiptMark:
    """Read a journal's mark. It gets one with its first transaction."""
    stored = store.marks.get(_MARK) or store.marks.update(_MARK, lambda found: found or [token_hex(8)])
    return ReceiptMark(*stored)


def prune(store: Store, database: Database, cutoff: float) -> None:
    """Have the receipts from before `cutoff` deleted if their keys are gone, and emptied if their calls have ended."""
    if not store.marks.get(_MARK):
        return

    def moved(stored: tuple[str, float]) -> ReceiptMark:
        mark = ReceiptMark(*stored)
        return mark._replace(pruned_before=max(mark.pruned_before, cutoff))

    database.transact(partial(_prune_if_here, mark=ReceiptMark(*store.marks.update(_MARK, moved))))


def _prune_if_here(connection: sa.Connection, mark: ReceiptMark) -> None:
    """Do that at once, if they are in the journal's own PostgreSQL database."""
    name = connection.scalar(sa.text(FIND_TABLE)) if connection.dialect.name == "postgresql" else None
    if not (name and connection.scalar(sa.select(sa.func.has_table_privilege(name, "DELETE")))):
        return
    no_time_limit(connection)
    names = "journal", "call_key", "created", "version", "result"
    receipts = sa.table(TABLE, *map(sa.column, names), schema=name.rpartition(".")[0] or None)
    is_old = receipts.c.journal == mark.journal, receipts.c.created < mark.pruned_before
    has_key = sa.exists().where(calls.c.key == receipts.c.call_key)
    connection.execute(receipts.delete().where(*is_old, ~has_key))
    has_ended = receipts.c.result.is_not(None), has_key.where(calls.c.state == "done")
    connection.execute(receipts.update().where(*is_old, *has_ended).values(result=None, version=receipts.c.version + 1))
