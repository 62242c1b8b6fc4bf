"""The application's open transaction, whether SQLAlchemy or Django holds it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from toolrail.context import PerCall
from toolrail.errors import UsageError
from toolrail.execution.runners.per_call import sessions_in, sync_side
from toolrail.runtime import django_connections

_PARAMETER = re.compile(r":(\w+)")
_SELECT = re.compile(r"[\s(]*SELECT\b", re.IGNORECASE)


class NotAtomic(UsageError):
    """The tool's effects and its receipt would not be one transaction."""

    def __init__(self, why: str) -> None:
        super().__init__(f'A tool with effect="transaction" {why}.')


class Database(ABC):
    """One open transaction. For an async session, call these methods inside its `run_sync`."""

    dialect: str

    @abstractmethod
    def execute(self, statement: str, **values: Any) -> list[Any]:
        """Run a statement whose parameters are written `:name`, and give its rows."""

    def require_transaction(self) -> None:  # noqa: B027
        """Raise if the statement that was just run has been committed by itself."""

    def flush(self) -> None:  # noqa: B027
        """Send the changes that an ORM has held back, so that they fail before the commit and not in it."""


class SqlAlchemyDatabase(Database):
    """The transaction of a session or a connection. Until `release`, the tool cannot end it or begin another."""

    def __init__(self, session: Session | sa.Connection) -> None:
        self._session = session
        self._connection = session.connection() if isinstance(session, Session) else session
        self.dialect = self._connection.dialect.name
        self._guards: list[tuple[Any, str, Any]] = [(self._connection, "commit", self._refuse_commit)]
        if isinstance(session, Session):
            self._guards.append((session, "after_begin", self._refuse_another))
        for guard in self._guards:
            sa.event.listen(*guard)

    def execute(self, statement: str, **values: Any) -> list[Any]:
        result = self._connection.execute(sa.text(statement), values)
        return list(result) if result.returns_rows else []

    def require_transaction(self) -> None:
        pooled: Any = self._connection.connection
        if self.dialect == "sqlite":  # Its driver's setting says nothing, since many programs send their own BEGIN.
            is_autocommit = not pooled.driver_connection.in_transaction
        else:
            is_autocommit = pooled.dbapi_connection.autocommit
        if is_autocommit:
            raise NotAtomic("cannot use a connection that is in autocommit mode")

    def flush(self) -> None:
        if isinstance(self._session, Session):
            self._session.flush()
        if self._connection.closed:
            raise NotAtomic("must not roll back or close its session: raise an exception instead")

    def release(self, *, roll_back: bool) -> None:
        """Hand the transaction back to its context manager, which may commit whatever has happened."""
        for guard in self._guards:
            sa.event.remove(*guard)
        if roll_back:
            self._session.rollback()

    def _refuse_commit(self, connection: sa.Connection) -> None:
        connection.connection.rollback()  # SQLAlchemy takes a commit that fails to have ended the transaction.
        raise NotAtomic("must not commit, since toolrail commits when it returns: use flush() instead")

    def _refuse_another(self, session: Session, transaction: object, connection: sa.Connection) -> None:
        if connection is not self._connection:
            raise NotAtomic("must not begin a second transaction, after a rollback or on another database")


class DjangoDatabase(Database):
    """An `atomic` block on Django's default database. Django itself refuses a commit inside one."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.dialect = connection.vendor

    def execute(self, statement: str, **values: Any) -> list[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(_PARAMETER.sub(r"%(\1)s", statement), values or None)
            return list(cursor.fetchall()) if cursor.description else []


def find_session(deps: Mapping[str, Any], opened: Mapping[str, Any]) -> Any:
    """Find the one SQLAlchemy session or connection among a try's dependencies. None if it has none."""
    found = {}
    for name, value in opened.items():
        for session in sessions_in(value):
            if not (isinstance(deps[name], PerCall) and isinstance(sync_side(session), Session | sa.Connection)):
                raise NotAtomic(f"needs {name!r} to be a SQLAlchemy session of its own, as in PerCall(Sessions.begin)")
            found[id(session)] = session
    if len(found) > 1:
        raise NotAtomic("can have only one session, since two would not commit together")
    return next(iter(found.values()), None)


@contextmanager
def open_database(session: Session | sa.Connection | None) -> Iterator[Database]:
    """Give a sync session's transaction, or else one of Django's. An exception rolls it back."""
    if session is None:
        with _in_django() as django:
            yield django
        return
    database = SqlAlchemyDatabase(session)
    try:
        yield database
    except BaseException:
        database.release(roll_back=True)
        raise
    database.release(roll_back=False)


@contextmanager
def _in_django() -> Iterator[Database]:
    if not django_connections.is_configured():
        raise NotAtomic("needs an Injected SQLAlchemy session, as in PerCall(Sessions.begin), or Django's database")
    from django.db import connection, connections, transaction

    with ExitStack() as stack:
        try:
            stack.enter_context(transaction.atomic(durable=True))
        except RuntimeError as error:  # It would be a mere savepoint, and the view could roll it back afterwards.
            raise NotAtomic("must not run inside another atomic block: give it a timeout, and so a thread") from error
        for other in connections.all():
            if other.alias != connection.alias:
                stack.enter_context(other.execute_wrapper(_only_reading))
        yield DjangoDatabase(connection)


def _only_reading(execute: Callable[..., Any], statement: str, *rest: Any) -> Any:
    """Guard one of Django's other databases, such as a replica, which a rollback would not reach."""
    if not _SELECT.match(statement):
        raise NotAtomic("can write only to Django's default database")
    return execute(statement, *rest)
