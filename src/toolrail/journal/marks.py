"""Small facts that the journal keeps and that are not calls. They are pruned by age, like keys."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from toolrail.journal.database import Conflict, Database
from toolrail.journal.sql import Prepared, insert_if_absent, rows_among
from toolrail.journal.tables import calls, marks

T = TypeVar("T")

LASTING = "lasting/"

_IS_WANTED = marks.c.key == sa.bindparam("wanted")
_READ = Prepared(sa.select(marks.c.version, marks.c.body).where(_IS_WANTED))
_INSERT = Prepared(marks.insert())
_UPDATE = Prepared(marks.update().where(_IS_WANTED, marks.c.version == sa.bindparam("seen")))
_KEYS = sa.select(marks.c.key)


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
        self._database.transact(lambda connection: insert_if_absent(connection, marks, *rows))

    def find_all(self, keys: Iterable[str]) -> set[str]:
        wanted = list(keys)  # A read may be tried twice.
        rows = self._database.read(lambda connection: rows_among(connection, _KEYS, marks.c.key, wanted))
        return {key for (key,) in rows}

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
    rows = _READ.execute(connection, {"wanted": key}).fetchall()
    version, body = rows[0] if rows else (0, "null")
    value = change(json.loads(body))
    fields = {"body": json.dumps(value), "updated": now, "version": version + 1}
    if not rows:
        _INSERT.execute(connection, fields | {"key": key, "scope": scope, "batch": batch})
        return Written(value, bool(value))
    if fields["body"] == body:
        return Written(value, False)
    if not _UPDATE.execute(connection, fields | {"wanted": key, "seen": version}).rowcount:
        raise Conflict
    return Written(value, True)


def lasting(key: str) -> str:
    """Name a mark that pruning spares."""
    return LASTING + key


def is_batch(connection: sa.Connection, key: str) -> bool:
    return bool(_READ.execute(connection, {"wanted": _of_batch(key)}).fetchall())


def _of_batch(key: str) -> str:
    return f"batch/{key}"
