"""Receipts: one row for each call, in the application's database, which commits with the call's effects or not at all.

Finding no receipt does not show that a try has failed, since it may only be slow. So the row is also a lock and a
fence. Everybody starts by raising its `version`, which waits for a transaction that holds the row. A try may go on only
if the version is then its own and there is no result. Whoever wants to know how a try ended raises the version above
that try's, and commits. If there was no result by then, that try can never commit.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from toolrail.execution.transactions.databases import Database, NotAtomic
from toolrail.journal.namespace import CREATE_SCHEMA, LOCK_DEFINITIONS, MAY_USE_SCHEMA, SCHEMA
from toolrail.journal.receipts import FIND_TABLE, TABLE, ReceiptMark
from toolrail.spec import JsonObject

PAGE = 500

_UNFINISHED = ""
"""The result while the tool runs. Others see it only if the tool has got round the guards, and committed."""

_COLUMNS = """(
    id TEXT PRIMARY KEY,
    journal TEXT NOT NULL,
    call_key TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    version INTEGER NOT NULL,
    result TEXT
)"""

_RAISE_VERSION = """
    INSERT INTO {table} AS receipt (id, journal, call_key, created, version)
    VALUES (:id, :journal, :key, :created, :version)
    ON CONFLICT (id) DO UPDATE SET version = excluded.version WHERE receipt.version < excluded.version
"""

_LIMIT_IDLE_TIME = """
    SELECT set_config('idle_in_transaction_session_timeout', :milliseconds, true)
    WHERE current_setting('idle_in_transaction_session_timeout') = '0'
"""


class Superseded(Exception):
    """Somebody has given this try up, so it must not commit."""


class PartlyCommitted(Exception):
    """A tool has committed by itself, with SQL of its own, and did not get to its end."""


class Receipt(NamedTuple):
    """A call's row, as one try knows it."""

    id: str
    journal: str
    key: str
    created: float
    version: int
    """The version of the call's record, which is higher for each try."""


class Receipts:
    """The table of receipts, as one open transaction sees it. The first to need the table creates it."""

    def __init__(self, database: Database) -> None:
        if database.dialect not in ("sqlite", "postgresql"):
            raise NotAtomic(f"needs SQLite or PostgreSQL, and this database is {database.dialect}")
        self._database = database
        self._table = TABLE if database.dialect == "sqlite" else _table_in_postgresql(database)

    def begin(self, receipt: Receipt, idle_seconds: float | None) -> JsonObject | None:
        """Lock the row for a try. If an earlier try has committed, give its result instead."""
        if idle_seconds and self._database.dialect == "postgresql":  # Or a frozen process would hold it for ever.
            self._database.execute(_LIMIT_IDLE_TIME, milliseconds=str(min(int(idle_seconds * 1000), 2**31 - 1)))
        version, result = self._raise_version(receipt)
        self._database.require_transaction()
        if result is None:
            if version != receipt.version:
                raise Superseded
            self._set_result(receipt, _UNFINISHED)
        return result

    def complete(self, receipt: Receipt, result: JsonObject) -> None:
        """Write a try's result, as the last statement before its commit."""
        if not self._set_result(receipt, json.dumps(result)):
            raise NotAtomic("must not roll back its transaction: raise an exception instead")

    def fence(self, receipt: Receipt) -> JsonObject | None:
        """Give the result that a try has committed. If there is none, then once this commits there never will be."""
        return self._raise_version(receipt._replace(version=receipt.version + 1))[1]

    def list_old(self, mark: ReceiptMark, after: str) -> dict[str, str]:
        """Give the keys, by id, of one page of the receipts that are old enough to have been pruned."""
        where = "journal = :journal AND created < :cutoff AND id > :after"
        query = f"SELECT id, call_key FROM {self._table} WHERE {where} ORDER BY id LIMIT {PAGE}"
        return dict(self._execute(query, journal=mark.journal, cutoff=mark.pruned_before, after=after))

    def prune(self, gone: Collection[str], ended: Collection[str]) -> None:
        """Delete the receipts whose keys are gone. Those of calls that have succeeded stay, but only as fences."""
        delete = f"DELETE FROM {self._table} WHERE"
        empty = f"UPDATE {self._table} SET result = NULL, version = version + 1 WHERE result IS NOT NULL AND"
        for statement, ids in (delete, gone), (empty, ended):
            values = {f"id{number}": each for number, each in enumerate(ids)}
            if values:
                self._execute(f"{statement} id IN ({', '.join(':' + name for name in values)})", **values)

    def _raise_version(self, receipt: Receipt) -> tuple[int, JsonObject | None]:
        self._execute(_RAISE_VERSION.format(table=self._table), **receipt._asdict())
        ((version, result),) = self._execute(f"SELECT version, result FROM {self._table} WHERE id = :id", id=receipt.id)
        if result == _UNFINISHED:
            raise PartlyCommitted
        return version, result and json.loads(result)

    def _set_result(self, receipt: Receipt, text: str) -> bool:
        update = f"UPDATE {self._table} SET result = :result WHERE id = :id AND version = :version RETURNING id"
        return bool(self._execute(update, result=text, id=receipt.id, version=receipt.version))

    def _execute(self, statement: str, **values: object) -> list[tuple[Any, ...]]:
        """SQLite is not asked first whether it has the table: a transaction that has read does not wait to write."""
        try:
            return self._database.execute(statement, **values)
        except Exception as error:  # Each library has classes of its own.
            if f"no such table: {TABLE}" not in str(error):
                raise
        self._database.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} {_COLUMNS}")
        return self._database.execute(statement, **values)


def _table_in_postgresql(database: Database) -> str:
    """Name the table. A new one is in toolrail's own schema, if this role can have that."""
    name: str | None = database.execute(FIND_TABLE)[0][0]
    if name:
        return name
    database.execute(LOCK_DEFINITIONS)
    name = TABLE
    if database.execute(MAY_USE_SCHEMA)[0][0]:
        database.execute(CREATE_SCHEMA)
        name = f"{SCHEMA}.{TABLE}"
    database.execute(f"CREATE TABLE IF NOT EXISTS {name} {_COLUMNS}")
    return name
