"""Opening a journal's database, set up so that what is committed stays."""

import os
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.extras import needs_extra
from toolrail.journal.tables import current_version, migrate, stored_version

LOCK_SECONDS = 15


def open_engine(location: str | os.PathLike[str] | None) -> sa.Engine:
    """A file path, a database URL, or None for memory."""
    if location is None:
        engine = _sqlite(":memory:")
    elif not (isinstance(location, str) and "://" in location):
        engine = _sqlite_file(os.fspath(location))
    elif (url := sa.make_url(location)).get_backend_name() == "sqlite":
        engine = _sqlite_file(url.database or "")
    elif url.get_backend_name() in ("postgresql", "postgres"):
        engine = _postgresql(url)
    else:
        raise JournalError(f"A journal is a file path, or a sqlite:// or postgresql:// URL; not {url.drivername}://.")
    try:
        _prepare(engine)
    except BaseException:
        engine.dispose()
        raise
    return engine


def _prepare(engine: sa.Engine) -> None:
    with engine.connect() as connection:
        version = stored_version(connection)
        connection.rollback()
        if version == current_version():
            return
        if engine.dialect.name == "sqlite" and engine.url.database not in (None, ":memory:"):
            Path(engine.url.database or "").chmod(0o600)
            _use_wal(connection)
        migrate(connection)
        connection.commit()


def _use_wal(connection: sa.Connection) -> None:
    """This one statement does not wait for a lock by itself."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _sqlite_file(name: str) -> sa.Engine:
    if name in ("", ":memory:"):
        raise JournalError("A journal must outlive its process: give it a file path.")
    path = Path(name).expanduser().absolute()
    if not path.exists():  # Closing a descriptor of an open database would drop this process's locks on it.
        path.touch(0o600)
    return _sqlite(str(path))


def _sqlite(database: str) -> sa.Engine:
    # SQLite has one writer. With one connection, threads queue for it here and not in its sleep-and-poll loop.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=database),
        poolclass=sa.QueuePool,
        pool_size=1,
        max_overflow=0,
        connect_args={"timeout": LOCK_SECONDS, "check_same_thread": False},
        hide_parameters=True,
    )
    _on_connect(engine, "PRAGMA synchronous=FULL", "PRAGMA foreign_keys=ON")
    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    url = url.set(drivername="postgresql+psycopg").update_query_dict(
        {"connect_timeout": "5", "tcp_user_timeout": f"{LOCK_SECONDS}000", **url.query}
    )
    with needs_extra("postgres"):
        engine = sa.create_engine(url, pool_pre_ping=True, pool_timeout=LOCK_SECONDS, hide_parameters=True)
    # A process that freezes inside a transaction must not hold up the others.
    _on_connect(engine, "SET idle_in_transaction_session_timeout='10s'", f"SET lock_timeout='{LOCK_SECONDS}s'")
    return engine


def _on_connect(engine: sa.Engine, *statements: str) -> None:
    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for statement in statements:
            connection.execute(statement)
        connection.commit()
