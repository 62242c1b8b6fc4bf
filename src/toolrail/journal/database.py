"""The database under a journal. Every operation goes through `Database.transact` or `Database.read`."""

import os
import weakref
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal.engines import open_engine

T = TypeVar("T")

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
    """Runs transactions on a SQLite file, a database at a URL or, with None, in memory. Safe from any thread."""

    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        try:
            self._engine = open_engine(location)
        except (sa.exc.SQLAlchemyError, OSError, ValueError) as error:
            raise JournalError(f"The journal cannot be opened: {_cause(error)}") from error
        self.dialect: str = self._engine.dialect.name
        self._pid = os.getpid()
        self._location = location
        weakref.finalize(self, self._engine.dispose).atexit = False

    def transact(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` in one transaction, and commit it.

        Raises `Conflict` if a key says no, and `JournalError` for any other failure of the database. Any other
        exception from `work` rolls the transaction back and passes through.
        """
        return self._run(work)

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work`, which only reads. Raises as `transact` does."""
        return self._run(work)

    def close(self) -> None:
        """Close the connections. A later use opens new ones."""
        self._engine.dispose()

    def _run(self, work: Callable[[sa.Connection], T]) -> T:
        if self._pid != os.getpid() and self._location is not None:  # Connections must not cross a fork.
            self._pid = os.getpid()
            self._engine.dispose(close=False)
        try:
            with self._engine.begin() as connection:
                return work(connection)
        except sa.exc.SQLAlchemyError as error:
            if _is_conflict(error):
                raise Conflict(_cause(error)) from error
            raise JournalError(f"The journal is unavailable: {_cause(error)}") from error


def _is_conflict(error: sa.exc.SQLAlchemyError) -> bool:
    """Tell whether a key said no. Anything else, such as a trigger, is a failure and not a lost race."""
    cause = getattr(error, "orig", None)
    return (getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)) in _KEY_VIOLATIONS


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0]
