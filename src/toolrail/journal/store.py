"""The journal. Every write is a unique insert or is conditional on what was read, so of two writers one wins."""

import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal.database import Conflict, Database
from toolrail.journal.records import UNSETTLED, CallRecord, RunRecord, State
from toolrail.journal.tables import calls, meta, runs, steps
from toolrail.spec import JsonObject

DEFAULT_PATH = "toolrail.db"
KEEP_SECONDS = 7 * 24 * 3600

_CALL_COLUMNS = [column.name for column in calls.c if column.name != "body"]
_CALL_BODY = [field.name for field in fields(CallRecord) if field.name not in _CALL_COLUMNS]
_RUN_COLUMNS = [runs.c[field.name] for field in fields(RunRecord)]
_GET_CALL = calls.select().where(calls.c.key == sa.bindparam("wanted"))
_UPDATE_CALL = calls.update().where(calls.c.key == sa.bindparam("wanted"), calls.c.revision == sa.bindparam("seen"))
_UPDATE_RUN = runs.update().where(runs.c.id == sa.bindparam("wanted"))


class Journal:
    """Runs, turns, calls and decisions, in a SQLite file or a database at a URL. Safe from any thread.

    Methods block, and raise `JournalError` while the database is away.
    """

    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        """None keeps it in memory, which survives nothing."""
        self._database = Database(location)

    def close(self) -> None:
        """Let go of the connections. A later use opens new ones."""
        self._database.close()

    def check(self) -> None:
        """Raise unless the database answers."""
        self._read(meta.select())

    def call(self, key: str) -> CallRecord | None:
        rows = self._read(_GET_CALL, {"wanted": key}) if key.isprintable() else []
        return _call(rows[0]) if rows else None

    def calls(
        self, *, states: Collection[State] = (), run_id: str | None = None, caller: str | None = None
    ) -> list[CallRecord]:
        """Oldest first. Each filter applies only if given."""
        query = _filtered(calls.select(), calls, run_id=run_id, caller=caller).order_by(calls.c.created)
        return [_call(row) for row in self._read(query.where(calls.c.state.in_(states)) if states else query)]

    def pending(self, *, run_id: str | None = None, caller: str | None = None) -> list[CallRecord]:
        """The calls that wait for a person."""
        unsettled = self.calls(states=UNSETTLED, run_id=run_id, caller=caller)
        return [record for record in unsettled if record.state == "waiting" or record.in_doubt]

    def save(self, record: CallRecord) -> CallRecord | None:
        """Store a new record, or a change to one that was read. None if another writer came first."""
        saved = replace(record, revision=record.revision + 1, updated=time.time())
        row = {name: getattr(saved, name) for name in _CALL_COLUMNS}
        row["body"] = json.dumps({name: getattr(saved, name) for name in _CALL_BODY})

        def write(connection: sa.Connection) -> CallRecord | None:
            if not record.revision:
                connection.execute(calls.insert(), row)
            elif not connection.execute(_UPDATE_CALL, row | {"wanted": record.key, "seen": record.revision}).rowcount:
                return None
            return saved

        try:
            return self._database.transact(write)
        except Conflict:
            if record.run_id and not self.run(record.run_id):
                raise JournalError(f"Run {record.run_id} has been pruned.") from None
            return None

    def create_run(self, run_id: str, first: JsonObject, *, caller: str | None, root: str | None, title: str) -> bool:
        """False if the id is taken."""
        now = time.time()
        title = "".join(letter if letter.isprintable() else " " for letter in title[:120])
        row = {"id": run_id, "status": "running", "caller": caller, "root": root, "title": title, "pending": "[]"}

        def write(connection: sa.Connection) -> None:
            connection.execute(runs.insert(), row | {"created": now, "updated": now})
            connection.execute(steps.insert(), {"run_id": run_id, "position": 0, "body": json.dumps(first)})

        try:
            self._database.transact(write)
        except Conflict:
            return False
        return True

    def append(
        self, run_id: str, position: int, bodies: Sequence[JsonObject], status: str, pending: Sequence[str] = ()
    ) -> bool:
        """Add steps to a run that has `position` of them. False if another writer came first."""
        rows = [{"run_id": run_id, "position": n, "body": json.dumps(body)} for n, body in enumerate(bodies, position)]

        def write(connection: sa.Connection) -> None:
            connection.execute(steps.insert(), rows)
            change = {"wanted": run_id, "status": status, "updated": time.time(), "pending": json.dumps(pending)}
            connection.execute(_UPDATE_RUN, change)

        try:
            self._database.transact(write)
        except Conflict:
            return False
        return True

    def steps(self, run_id: str, start: int = 0) -> list[JsonObject]:
        query = sa.select(steps.c.body).where(steps.c.run_id == run_id, steps.c.position >= start)
        return (
            [json.loads(row.body) for row in self._read(query.order_by(steps.c.position))]
            if run_id.isprintable()
            else []
        )

    def run(self, run_id: str) -> RunRecord | None:
        rows = self._read(sa.select(*_RUN_COLUMNS).where(runs.c.id == run_id)) if run_id.isprintable() else []
        return RunRecord(*rows[0]) if rows else None

    def runs(
        self, *, status: str | None = None, caller: str | None = None, after: RunRecord | None = None, limit: int = 50
    ) -> list[RunRecord]:
        """Newest first, without agents' runs as tools. `after` is the last item of the page before."""
        query = _filtered(sa.select(*_RUN_COLUMNS), runs, status=status, caller=caller).where(runs.c.root.is_(None))
        if after:
            query = query.where(sa.tuple_(runs.c.created, runs.c.id) < (after.created, after.id))
        query = query.order_by(runs.c.created.desc(), runs.c.id.desc()).limit(limit)
        return [RunRecord(*row) for row in self._read(query)]

    def resumable(self) -> list[RunRecord]:
        """Runs that could go on: under way (perhaps in a process that has died), or paused and since decided."""
        query = sa.select(runs.c.pending, *_RUN_COLUMNS).where(runs.c.status.in_(["running", "paused"]))
        rows = self._read(query.where(runs.c.root.is_(None)).order_by(runs.c.created))
        undecided = {record.ticket for record in self.pending()}
        return [
            RunRecord(*row[1:])
            for row in rows
            if row.status == "running" or not undecided.issuperset(json.loads(row.pending))
        ]

    def prune(self, older_than: float = KEEP_SECONDS) -> tuple[int, int]:
        """Delete the runs and keys that ended `older_than` seconds ago, and count each. What is unsettled stays."""
        cutoff = time.time() - older_than
        other_run, other_call = runs.alias(), calls.alias()
        live = other_call.c.state.in_(UNSETTLED) | (other_call.c.updated >= cutoff)
        kept = other_call.c.run_id.is_(None) & (live | (other_call.c.state == "ready"))
        # A batch stays whole: were a part forgotten, sending the batch again for the rest would repeat that part.
        kept_batches = sa.select(other_call.c.batch).where(kept, other_call.c.batch.is_not(None))
        in_kept_batch = (runs.c.root == runs.c.id) & kept_batches.where(
            runs.c.id.startswith(other_call.c.batch)
        ).exists()
        ended = runs.c.status.not_in(["running", "paused"]) & (runs.c.updated < cutoff)
        busy = sa.exists().where(other_call.c.run_id == runs.c.id, live) | in_kept_batch
        is_outermost = runs.c.root.is_(None) | (runs.c.root == runs.c.id)
        orphan = runs.c.root.is_not(None) & ~sa.exists().where(other_run.c.id == runs.c.root)
        over = calls.c.run_id.is_(None) & calls.c.state.in_(["done", "denied"]) & (calls.c.updated < cutoff)

        def delete(connection: sa.Connection) -> tuple[int, int]:
            count = connection.execute(runs.delete().where(is_outermost, ended, ~busy)).rowcount
            connection.execute(runs.delete().where(orphan))
            alone = calls.c.batch.is_(None) | calls.c.batch.not_in(kept_batches)
            return count, connection.execute(calls.delete().where(over, alone)).rowcount

        return self._database.transact(delete)

    def _read(self, query: sa.Select[*tuple[Any, ...]], values: JsonObject | None = None) -> Sequence[Any]:
        return self._database.read(lambda connection: connection.execute(query, values).all())


def _filtered(query: sa.Select[*tuple[Any, ...]], table: sa.Table, **equal: str | None) -> sa.Select[*tuple[Any, ...]]:
    return query.where(*(table.c[name] == value for name, value in equal.items() if value is not None))


def _call(row: Any) -> CallRecord:
    return CallRecord(**{name: getattr(row, name) for name in _CALL_COLUMNS}, **json.loads(row.body))
