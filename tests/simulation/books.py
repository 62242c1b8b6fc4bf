"""The application's own database, for the tool that has `effect="transaction"`.

It is real SQLite, in memory. SQLite would wait for its write lock in real time, so a transaction first takes a lock of
ours, in virtual time. A row counts as an effect once another connection can read it.
"""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, contextmanager
from functools import cache

import sqlalchemy as sa

from tests.simulation.facts import TIMEOUT, Simulated
from tests.simulation.scheduler import CURRENT

_BUSY_SECONDS = 5

# How a tool's commit goes: the seconds before it, whether it takes effect, and whether the database confirms that.
_FINE = (0.01, True, True)
_TROUBLES = [(0.01, False, False), (0.01, True, False), (TIMEOUT, True, True), (TIMEOUT * 2, False, False)]


def _connect():
    return sqlite3.connect("file:books?mode=memory&cache=shared", uri=True, check_same_thread=False)


@cache
def _database():
    """Give an engine, and the connection that keeps the database alive and reads it from outside."""
    reader = _connect()
    reader.execute("CREATE TABLE transfers (receipt TEXT)")
    return sa.create_engine("sqlite://", creator=_connect, poolclass=sa.NullPool), reader


class Books:
    def __init__(self, world):
        self._world = world
        self._engine, self._reader = _database()
        self._reader.executescript("DELETE FROM transfers; DROP TABLE IF EXISTS toolrail_receipts")
        self._holder = None  # The process and the connection that have the lock.

    @contextmanager
    def transaction(self):
        with self._engine.begin() as db:
            try:
                self._block(self._begin(db))
                yield db
                self._block(self._commit(db))
            finally:
                self._end(db)

    @asynccontextmanager
    async def async_transaction(self):
        with self._engine.begin() as db:
            try:
                for seconds in self._begin(db):
                    await asyncio.sleep(seconds)
                yield db
                for seconds in self._commit(db):
                    await asyncio.sleep(seconds)
            finally:
                self._end(db)

    def _block(self, waits):
        for seconds in waits:
            self._world.scheduler.block(seconds)

    def _begin(self, db):
        scheduler = self._world.scheduler
        self._world.observer.note("opens the books")
        give_up = scheduler.time() + _BUSY_SECONDS
        while self._holder and not self._holder[0].is_dead:
            self._world.observer.note("waits for the books")
            if scheduler.time() > give_up:
                raise Simulated("The database is locked.")
            yield 0.25
        if self._holder:  # The connection of a dead process is dropped.
            self._holder[1].connection.rollback()
        self._holder = CURRENT.get(), db

    def _commit(self, db):
        world, attempt = self._world, db.info.get("attempt")
        seconds, is_made, is_confirmed = world.chance.choice(_TROUBLES) if attempt and world.is_troubled() else _FINE
        world.faults.strike()
        yield seconds
        if is_made:
            db.commit()
            self._holder = None
            if attempt and (attempt.promised,) in self._reader.execute("SELECT receipt FROM transfers").fetchall():
                world.observer.landed(attempt)
        world.faults.strike()
        yield 0.01
        if not is_confirmed:
            raise Simulated("The connection to the database is lost.")

    def _end(self, db):
        db.rollback()
        if self._holder and self._holder[1] is db:
            self._holder = None
        if "attempt" in db.info:
            self._world.observer.ended(db.info["attempt"])
