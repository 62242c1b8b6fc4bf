"""A journal in a SQLite file, or in memory."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal import migrations

T = TypeVar("T")

LOCK_SECONDS = 15


class SQLite:
    """SQLite has one writer. With one connection, threads queue for it here and not in its sleep-and-poll loop."""

    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        self._path = None if location is None else _create(os.fspath(location))
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool, hide_parameters=True)
        self._connection: sa.Connection | None = None
        self._is_lagging = False
        self._lock = threading.RLock()
        self._file = self._path and _identity(self._path)
        self._log: tuple[str, tuple[int, int] | None] | None = None
        _forks.watch(self)

    def run(self, work: Callable[[sa.Connection], T], *, writes: bool, may_lag: bool = False) -> T:
        _forks.catch_up()
        if not self._lock.acquire(timeout=LOCK_SECONDS):
            raise JournalError(f"The journal is unavailable: it has been busy for {LOCK_SECONDS} seconds.")
        try:
            self._check_files()
            return self._run(work, writes, may_lag)
        finally:
            self._lock.release()

    def migrate(self) -> None:
        def prepare(connection: sa.Connection) -> None:
            if self._path:
                self._path.chmod(0o600)
                _use_wal(connection)
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrations.migrate(connection)

        self.run(prepare, writes=False)  # The mode of the log cannot change inside a transaction.

    def close(self) -> None:
        """Close the file. A journal in memory is its connection, so it stays."""
        with self._lock:
            if self._path and self._connection:
                self._connection.close()
                self._connection = self._log = None

    def _run(self, work: Callable[[sa.Connection], T], writes: bool, may_lag: bool) -> T:
        connection = self._connection = self._connection or self._engine.connect()
        driver = connection.connection  # SQLAlchemy's own transactions would only add to the cost of the driver's.
        try:
            if may_lag != self._is_lagging:  # The log is one file, so a sync takes the commits before it along.
                driver.cursor().execute("PRAGMA synchronous=NORMAL" if may_lag else "PRAGMA synchronous=FULL")
                self._is_lagging = may_lag
            if writes:  # The driver would begin only at the first write, after `work` has read.
                driver.cursor().execute("BEGIN IMMEDIATE")
            value = work(connection)
            driver.commit()
        except BaseException:
            connection.rollback()  # Or SQLAlchemy would never replace a connection that it has lost.
            connection.connection.rollback()
            raise
        if self._path and not self._log:
            log = f"{self._path}-wal"
            identity = _identity(log)
            self._log = (log, identity) if identity else None
        return value

    def _connect(self) -> sqlite3.Connection:
        target = f"{self._path.as_uri()}?mode=rw" if self._path else ":memory:"
        connection = sqlite3.connect(target, timeout=LOCK_SECONDS, check_same_thread=False, uri=True)
        try:
            # On macOS, only `fullfsync` makes a commit outlast a loss of power.
            connection.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON")
        except BaseException:
            connection.close()
            raise
        self._is_lagging = False
        return connection

    def _check_files(self) -> None:
        """Refuse a file that has lost its name. SQLite would keep writing to it, where no other process can see."""
        if self._path and (
            _identity(self._path) != self._file or (self._log and _identity(self._log[0]) != self._log[1])
        ):
            raise JournalError(
                f"The journal {self._path}, or its -wal file, was deleted or replaced while in use. "
                "Put it back, or restart to use what is there now."
            )


class _Forks:
    """Keeps open files from crossing a fork.

    A child would inherit SQLite's belief that it holds their locks, but not the locks. It would then wait for writers
    that do not exist, and another process could delete the log under it.
    """

    def __init__(self) -> None:
        self._engines: WeakSet[SQLite] = WeakSet()
        self._lock = threading.RLock()
        self._held: list[SQLite] = []
        self._pid = os.getpid()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._close_all, after_in_parent=self._release, after_in_child=self._release)

    def watch(self, engine: SQLite) -> None:
        with self._lock:
            self._engines.add(engine)

    def catch_up(self) -> None:
        """Close what a server written in C, such as uWSGI, has forked without telling Python."""
        if self._pid != os.getpid():
            with self._lock:
                if self._pid != os.getpid():
                    self._close_all()
                    self._release()

    def _close_all(self) -> None:
        self._lock.acquire()
        for engine in list(self._engines):
            engine._lock.acquire()
            self._held.append(engine)
            engine.close()

    def _release(self) -> None:
        self._pid = os.getpid()
        while self._held:
            self._held.pop()._lock.release()
        self._lock.release()


_forks = _Forks()


def _create(name: str) -> Path:
    if name in ("", ":memory:"):
        raise JournalError("A journal must outlive its process: give it a file path.")
    path = Path(name).expanduser().resolve()
    if not path.exists():  # Closing a descriptor of an open database would drop this process's locks on it.
        path.touch(0o600)
    return path


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _use_wal(connection: sa.Connection) -> None:
    """Switch to write-ahead logging. This one statement does not wait for a lock by itself."""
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
