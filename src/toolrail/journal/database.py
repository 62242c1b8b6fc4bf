"""The database under a journal. Every operation goes through `Database.transact` or `Database.read`."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal import migrations
from toolrail.journal.engines import Engine, make_engine
from toolrail.runtime.signals import uninterrupted

T = TypeVar("T")

_PAGE = 500
_WIPE_SECONDS = 10

_KEY_VIOLATIONS = (
    "SQLITE_CONSTRAINT_PRIMARYKEY",
    "SQLITE_CONSTRAINT_UNIQUE",
    "SQLITE_CONSTRAINT_FOREIGNKEY",
    "23505",
    "23503",
)


class Conflict(Exception):
    """A unique or foreign key refused a write, because another writer came first. Nothing was stored."""


class Database:
    """Runs transactions on a SQLite file, a database at a URL or, with None, in memory.

    It is safe from any thread and across a fork. Ctrl-C never stops an operation half way: it is raised before the
    operation starts or after it has ended, so it does not say that nothing was stored. Nor does a `JournalError`.
    """

    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        try:
            # Opening starts no thread, since a server may fork next, and one written in C does not tell Python.
            self._engine = _open(location)
        except (sa.exc.SQLAlchemyError, OSError, ValueError) as error:
            raise JournalError(f"The journal cannot be opened: {_cause(error)}") from error
        weakref.finalize(self, self._engine.close).atexit = False

    def transact(self, work: Callable[[sa.Connection], T], *, may_lag: bool = False) -> T:
        """Run `work` in one transaction, and commit it. It may run in another thread.

        Raises `Conflict` if a key says no, and `JournalError` for any other failure of the database. Any other
        exception from `work` rolls the transaction back and passes through.

        With `may_lag`, it need not wait for the disk. Every process sees the commit at once, and it outlasts any of
        them. A loss of power may take it, but only together with this process and with every later commit.
        """
        return self._run(work, writes=True, may_lag=may_lag)

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work`, which only reads. Each statement sees what is committed by then. Raises as `transact` does."""
        return self._run(work, writes=False)

    def each_row(self, query: sa.Select[*tuple[Any, ...]], key: sa.Column[Any]) -> Iterator[Any]:
        """Give a query's rows in the order of a unique column. Each page is a read of its own, so no writer waits."""

        def read_page(connection: sa.Connection, page: sa.Select[*tuple[Any, ...]]) -> Any:
            return connection.execute(page.order_by(key).limit(_PAGE)).all()

        rows = self.read(partial(read_page, page=query))
        while rows:
            yield from rows
            rows = self.read(partial(read_page, page=query.where(key > rows[-1]._mapping[key])))

    def wipe_free_space(self) -> None:
        """Rewrite a SQLite file and empty its log, since both keep the bytes of what was changed or deleted."""

        def wipe(connection: sa.Connection) -> None:
            if connection.dialect.name != "sqlite":
                return
            connection.exec_driver_sql("VACUUM")
            give_up = time.monotonic() + _WIPE_SECONDS
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                if time.monotonic() > give_up:
                    raise JournalError("Another process keeps a transaction open on the journal.")
                time.sleep(0.05)

        self._run(wipe, writes=False)  # Neither statement may be in a transaction.

    def close(self) -> None:
        """Close the connections. A later use opens new ones."""
        uninterrupted(self._engine.close)

    def _run(self, work: Callable[[sa.Connection], T], *, writes: bool, may_lag: bool = False) -> T:
        try:
            return uninterrupted(partial(self._engine.run, work, writes=writes, may_lag=may_lag))
        except (sa.exc.SQLAlchemyError, sqlite3.Error) as error:
            if _is_conflict(error):
                raise Conflict(_cause(error)) from error
            raise JournalError(f"The journal is unavailable: {_cause(error)}") from error


def no_time_limit(connection: sa.Connection) -> None:
    """Let this transaction's statements be slow. A server that is silent for long is otherwise taken to be frozen."""
    if connection.dialect.name == "postgresql":
        from toolrail.journal.engines.postgresql import allow_silence

        allow_silence(connection)


def _open(location: str | os.PathLike[str] | None) -> Engine:
    engine = make_engine(location)
    try:
        if engine.run(migrations.stored_version, writes=False) != migrations.current_version():
            engine.migrate()
    except BaseException:
        engine.close()
        raise
    return engine


def _is_conflict(error: Exception) -> bool:
    """Tell whether a key said no. Anything else, such as a trigger, is a failure and not a lost race."""
    cause = getattr(error, "orig", error)
    return (getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)) in _KEY_VIOLATIONS


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0]
