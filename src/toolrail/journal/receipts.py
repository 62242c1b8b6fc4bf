"""The journal's side of receipts, which are in the application's database: whose they are, and when they may go.

The journal cannot reach another database. So pruning leaves a mark, and the tools that write receipts act on it.
"""

from secrets import token_hex
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.journal.database import no_time_limit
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
    """The key of an older receipt may have been pruned."""


def mark_of(store: Store) -> ReceiptMark:
    """Read a journal's mark. It gets one with its first transaction."""
    stored = store.marks.get(_MARK) or store.marks.update(_MARK, lambda found: found or [token_hex(8)])
    return ReceiptMark(*stored)


def note_pruning(store: Store, cutoff: float) -> ReceiptMark | None:
    """Note that keys from before `cutoff` have been pruned. None if the journal has never had a receipt."""
    if not store.marks.get(_MARK):
        return None

    def moved(stored: tuple[str, float]) -> ReceiptMark:
        mark = ReceiptMark(*stored)
        return mark._replace(pruned_before=max(mark.pruned_before, cutoff))

    return ReceiptMark(*store.marks.update(_MARK, moved))


def prune_if_here(connection: sa.Connection, mark: ReceiptMark) -> None:
    """Delete the receipts whose keys are gone, if they are in the journal's own PostgreSQL database."""
    name = connection.scalar(sa.text(FIND_TABLE)) if connection.dialect.name == "postgresql" else None
    if not (name and connection.scalar(sa.select(sa.func.has_table_privilege(name, "DELETE")))):
        return
    no_time_limit(connection)
    receipts = sa.table(TABLE, sa.column("journal"), sa.column("call_key"), schema=name.rpartition(".")[0] or None)
    has_key = sa.exists().where(calls.c.key == receipts.c.call_key)
    connection.execute(receipts.delete().where(receipts.c.journal == mark.journal, ~has_key))
