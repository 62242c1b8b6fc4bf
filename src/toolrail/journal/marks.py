"""Small facts that the journal keeps and that are not calls. They are pruned by age, like keys."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from toolrail.journal.database import Conflict, Database
from toolrail.journal.sql import Prepared, chunks, insert_if_absent
from toolrail.journal.tables import calls, marks

T = TypeVar("T")

LASTING = "lasting/"

_GET = sa.select(marks.c.version, marks.c.body).where(marks.c.key == sa.bindparam("wanted"))
_READ = Prepared(_GET)


class Marks:
    """The `MarkStore` of a journal."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    def get(self, key: str) -> Any:
        return self._database.read(partial(read, key=key))

    def update(
        self, key: str, change: Callable[[Any], Any], *, scope: str | None = None, batch: str | None = None
    ) -> Any:
        return self.retrying(lambda connection: write(connection, key, change, self._clock(), scope, batch)).value

    def retrying(self, work: Callable[[sa.Connection], T]) -> T:
        """Commit work that writes a mark, again if another writer came first."""
        while True:
            with suppress(Conflict):
                return self._database.transact(work)

    def add_all(self, keys: Iterable[str], *, scope: str | None) -> None:
        fields = {"body": "true", "updated": self._clock(), "version": 1, "scope": scope}
        rows = [fields | {"key": key} for key in sorted(keys)]  # One order of locks, so no deadlock.
        self._database.transact(lambda connection: _insert(connection.dialect.name).execute(connection, *rows))

    def find_all(self, keys: Iterable[str]) -> set[str]:
        queries = [sa.select(marks.c.key).where(marks.c.key.in_(chunk)) for chunk in chunks(keys)]
        return self._database.read(lambda connection: {key for query in queries for key in connection.scalars(query)})

    def bind_batch(self, key: str, fingerprint: str) -> bool:
        """Bind a batch's key to its calls. False if the key stands for another batch, or for a single call."""
        is_call = sa.select(calls.c.key).where(calls.c.key == key)
        if self._database.read(lambda connection: connection.execute(is_call).first()):
            return False
        return bool(self.update(_of_batch(key), lambda stored: stored or fingerprint, batch=key) == fingerprint)


class Written(NamedTuple):
    value: Any
    has_changed: bool


def read(connection: sa.Connection, key: str) -> Any:
    rows = _READ.execute(connection, {"wanted": key}).fetchall()
    return json.loads(rows[0][1]) if rows else None


def write(
    connection: sa.Connection,
    key: str,
    change: Callable[[Any], Any],
    now: float,
    scope: str | None = None,
    batch: str | None = None,
) -> Written:
    """Store `change(value)`. Raises `Conflict` if another writer came first."""
    row = connection.execute(_GET, {"wanted": key}).first()
    value = change(json.loads(row.body) if row else None)
    fields = {"body": json.dumps(value), "updated": now, "version": row.version + 1 if row else 1}
    if row is None:
        connection.execute(marks.insert(), fields | {"key": key, "scope": scope, "batch": batch})
        return Written(value, bool(value))
    if fields["body"] == row.body:
        return Written(value, False)
    unchanged = marks.c.key == key, marks.c.version == row.version
    if not connection.execute(marks.update().where(*unchanged).values(fields)).rowcount:
        raise Conflict
    return Written(value, True)


def lasting(key: str) -> str:
    """Name a mark that pruning spares."""
    return LASTING + key


def is_batch(connection: sa.Connection, key: str) -> bool:
    return bool(_READ.execute(connection, {"wanted": _of_batch(key)}).fetchall())


@cache
def _insert(dialect: str) -> Prepared:
    return Prepared(insert_if_absent(marks, dialect))


def _of_batch(key: str) -> str:
    return f"batch/{key}"
