"""Which run follows which. A conversation is a chain of runs, so each message is stored once, in its own run."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.journal import run_rows
from toolrail.journal.database import Database
from toolrail.journal.sql import Prepared, printable
from toolrail.journal.tables import links, runs, steps
from toolrail.spec import JsonObject

# A prepared statement has no parameters but those that it is run with.
_ZERO, _ONE = sa.literal_column("0", sa.Integer), sa.literal_column("1", sa.Integer)


class Link(NamedTuple):
    """A run's place in a chain."""

    previous: str | None
    conversation: str | None = None
    """The caller's name for the chain. Without one, several runs may follow the same run."""
    number: int = 0


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation's line in a list."""

    id: str
    title: str
    """The start of its first message."""
    run_id: str
    """Its latest run, which the other fields tell of."""
    number: int
    """How many runs came before."""
    status: str
    updated: float


class Conversations:
    """Conversations belong to a caller and a tenant: the same id names another conversation for anybody else."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id: str, caller: str | None = None, tenant: str | None = None) -> Conversation | None:
        values = {"owner": _owner(caller, tenant), "wanted": printable(id)}
        rows = self._database.read(lambda connection: _LATEST.execute(connection, values).fetchall())
        return Conversation(*rows[0]) if rows else None

    def recent(
        self, caller: str | None = None, tenant: str | None = None, *, limit: int = 50, offset: int = 0
    ) -> list[Conversation]:
        """List a caller's conversations, the one with the latest message first."""
        later = links.alias()
        goes_on = sa.exists().where(*_same_conversation(later), later.c.number > links.c.number)
        query = _lines(_owner(caller, tenant)).where(~goes_on).order_by(runs.c.created.desc(), runs.c.id.desc())
        page = query.limit(limit).offset(offset)
        return self._database.read(lambda connection: [Conversation(*row) for row in connection.execute(page)])

    def steps_up_to(self, run_id: str) -> list[tuple[str, list[JsonObject]]]:
        """Give the id and the steps of each run of the chain that ends in this one, oldest first."""

        def read(connection: sa.Connection) -> list[tuple[str, list[JsonObject]]]:
            rows = _CHAIN.execute(connection, {"wanted": printable(run_id)}).fetchall()
            chain = defaultdict(list)
            for (id, _), body in zip(rows, run_rows.load_bodies(connection, (body for _, body in rows)), strict=True):
                chain[id].append(body)
            return list(chain.items())

        return self._database.read(read)


def write(connection: sa.Connection, run_id: str, link: Link, caller: str | None, tenant: str | None) -> None:
    """Each number of a conversation is written once, so of two messages sent at once only one is taken."""
    _INSERT.execute(connection, {"run_id": run_id, "owner": _owner(caller, tenant), **link._asdict()})


def linked_to(kept: sa.ColumnElement[bool]) -> sa.Select[str]:
    """Select every run of the conversations that have one which is `kept`, a condition on the table of runs."""
    # Back to the first run, and then forward. One join for both would need `OR`, which is slow in PostgreSQL.
    earlier = sa.select(runs.c.id).where(kept).correlate(None).cte(recursive=True, nesting=True)
    earlier = earlier.union(sa.select(links.c.previous).where(links.c.run_id == earlier.c.id))
    found = sa.select(earlier.c.id).where(earlier.c.id.is_not(None)).cte(recursive=True, nesting=True)
    found = found.union(sa.select(links.c.run_id).where(links.c.previous == found.c.id))
    return sa.select(found.c.id)


def _lines(owner: str | sa.BindParameter[str]) -> sa.Select[*tuple[Any, ...]]:
    first, first_run = links.alias(), runs.alias()
    return (
        sa.select(links.c.conversation, first_run.c.title, runs.c.id, links.c.number, runs.c.status, runs.c.updated)
        .select_from(links)
        .join(runs, runs.c.id == links.c.run_id)
        .join(first, sa.and_(*_same_conversation(first), first.c.number == _ZERO))
        .join(first_run, first_run.c.id == first.c.run_id)
        .where(links.c.owner == owner)
    )


def _same_conversation(other: sa.FromClause) -> list[sa.ColumnElement[bool]]:
    return [other.c.owner == links.c.owner, other.c.conversation == links.c.conversation]


def _owner(caller: str | None, tenant: str | None) -> str:
    """One text for both, since a unique index takes no two nulls for the same."""
    return json.dumps([tenant, caller])


def _latest() -> sa.Select[*tuple[Any, ...]]:
    named = _lines(sa.bindparam("owner")).where(links.c.conversation == sa.bindparam("wanted"))
    return named.order_by(links.c.number.desc()).suffix_with("LIMIT 1")


def _chain() -> sa.Select[str, str]:
    last = sa.select(runs.c.id, _ZERO.label("age")).where(runs.c.id == sa.bindparam("wanted")).cte(recursive=True)
    chain = last.union_all(sa.select(links.c.previous, last.c.age + _ONE).where(links.c.run_id == last.c.id))
    query = sa.select(steps.c.run_id, steps.c.body).join(chain, chain.c.id == steps.c.run_id)
    return query.order_by(chain.c.age.desc(), steps.c.number)


_INSERT = Prepared(links.insert())
_LATEST = Prepared(_latest())
_CHAIN = Prepared(_chain())
