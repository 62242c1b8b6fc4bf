"""The databases that a journal can live in, each set up so that what is committed stays."""

import os
from collections.abc import Callable
from typing import Protocol, TypeVar

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal.engines.sqlite import SQLite

T = TypeVar("T")


class Engine(Protocol):
    """Connections to one database. Methods are safe from any thread, and raise SQLAlchemy's errors."""

    def run(self, work: Callable[[sa.Connection], T], *, writes: bool, may_lag: bool = False) -> T:
        """Run `work`; in a transaction, if it writes. `Database.transact` explains `may_lag`."""

    def migrate(self) -> None:
        """Create the tables, or bring them up to date."""

    def close(self) -> None: ...


def make_engine(location: str | os.PathLike[str] | None) -> Engine:
    """Choose the engine for a file path, a database URL, or None for memory. It does not connect yet."""
    if location is None or not (isinstance(location, str) and "://" in location):
        return SQLite(location)
    scheme = location.partition("://")[0]
    match scheme.partition("+")[0]:
        case "sqlite":
            return SQLite(sa.make_url(location).database or "")
        case "postgresql" | "postgres":
            from toolrail.journal.engines.postgresql import PostgreSQL

            return PostgreSQL(location)
    raise JournalError(f"A journal is a file path, or a sqlite:// or postgresql:// URL; not {scheme}://.")
