"""A journal in PostgreSQL. Nothing is kept in the session, so a pooler may hand each transaction another."""

import os
import re
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal import migrations, namespace
from toolrail.utils.extras import needs_extra

with needs_extra("postgres"):
    import psycopg

T = TypeVar("T")

SILENCE_SECONDS = 15.0

# Whatever the database's defaults: a lost race is a conflict and not a serialisation failure, a commit is on disk,
# and a process that freezes inside a transaction does not hold up the others.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL lock_timeout = '12s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""
_FIND_SCHEMA = sa.text(f"""
    SELECT COALESCE(
        -- A journal that the search path leads to stays where it is.
        (SELECT nspname FROM pg_namespace JOIN pg_class ON pg_namespace.oid = relnamespace
         WHERE pg_class.oid = to_regclass('toolrail_meta')),
        -- The URL may name a schema.
        (SELECT COALESCE(current_schema(), btrim(split_part(setting, ',', 1), ' "')) FROM pg_settings
         WHERE name = 'search_path' AND source = 'client'),
        (SELECT schemaname FROM pg_tables WHERE schemaname = '{namespace.SCHEMA}' AND tablename = 'toolrail_meta'),
        CASE WHEN ({namespace.MAY_USE_SCHEMA}) THEN '{namespace.SCHEMA}' ELSE current_schema() END
    )
""")
_ENTER_SCHEMA = sa.text("SELECT set_config('search_path', quote_ident(:schema), true)")
_SEVERAL_HOSTS = re.compile(r"(?P<start>[^/]+//(?:[^/]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<rest>[/?].*)?")
_HOST = re.compile(r"\[?(.*?)\]?(?::(\d+))?")


class PostgreSQL:
    def __init__(self, location: str) -> None:
        self._engine = sa.create_engine(
            _parse(location), isolation_level="AUTOCOMMIT", pool_timeout=SILENCE_SECONDS, hide_parameters=True
        )
        sa.event.listen(self._engine, "do_connect", _connect)
        self._pid = os.getpid()
        self._schema: str | None = None

    def run(self, work: Callable[[sa.Connection], T], *, writes: bool, may_lag: bool = False) -> T:
        """No commit lags here. A process can outlive the server's crash, and would build on what that has lost."""
        self._leave_inherited_connections()
        if self._schema is None:
            self._choose_schema()
        with self._engine.connect() as connection:
            if not writes:
                return _reconnecting(connection, work)
            _reconnecting(connection, lambda connection: connection.exec_driver_sql(_BEGIN))
            value = work(connection)
            connection.commit()
            return value

    def migrate(self) -> None:
        def prepare(connection: sa.Connection) -> None:
            allow_silence(connection)
            connection.execute(sa.text(namespace.LOCK_DEFINITIONS))
            if self._schema == namespace.SCHEMA:
                connection.execute(sa.text(namespace.CREATE_SCHEMA))
            connection.execute(_ENTER_SCHEMA, {"schema": self._schema})  # Migrations name their tables in plain SQL.
            migrations.migrate(connection)

        self.run(prepare, writes=True)

    def close(self) -> None:
        self._leave_inherited_connections()
        self._engine.dispose()

    def _choose_schema(self) -> None:
        """Every statement names the schema, since a pooler would not keep a session's search path."""
        with self._engine.connect() as connection:
            schema: str = connection.scalar(_FIND_SCHEMA) or "public"
        self._engine.update_execution_options(schema_translate_map={None: schema})
        self._schema = schema

    def _leave_inherited_connections(self) -> None:
        """After a fork they are still the parent's, so a child neither uses nor closes them."""
        if self._pid != os.getpid():
            self._engine.dispose(close=False)
            self._pid = os.getpid()


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that accepts packets but does not answer, which no setting of libpq notices."""

    is_patient = False

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(gen if self.is_patient else self._watch(gen), *arguments, **options)

    def commit(self) -> None:
        self.is_patient = False
        super().commit()

    def rollback(self) -> None:
        self.is_patient = False
        super().rollback()

    def _watch(self, operation: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Drive `operation`. psycopg resumes it several times a second, with nothing ready while it is waiting."""
        ready, heard = None, time.monotonic()
        try:
            while True:
                ready = yield operation.send(ready)
                if ready:
                    heard = time.monotonic()
                elif time.monotonic() - heard > SILENCE_SECONDS:
                    self.close()
                    raise _Silence(f"the database has not answered for {SILENCE_SECONDS:g} seconds")
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]


class _Silence(psycopg.OperationalError):
    pass


def allow_silence(connection: sa.Connection) -> None:
    """Let the statements of this transaction take as long as they need."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, _Connection)
    driver.is_patient = True


def _connect(dialect: object, record: object, arguments: list[Any], options: dict[str, Any]) -> _Connection:
    return _Connection.connect(*arguments, **options, prepare_threshold=None)


def _reconnecting(connection: sa.Connection, step: Callable[[sa.Connection], T]) -> T:
    """Run a step that changes nothing. It is tried again if the server has dropped the connection while it was idle."""
    try:
        return step(connection)
    except sa.exc.DBAPIError as error:
        if not error.connection_invalidated or isinstance(error.orig, _Silence):
            raise
    connection.rollback()
    return step(connection)


def _parse(location: str) -> sa.URL:
    """Read a URL, which may list several hosts as libpq's do: `postgresql://user@first:5432,second:5432/name`."""
    several = _SEVERAL_HOSTS.fullmatch(location)
    try:
        url = sa.make_url(several["start"] + (several["rest"] or "") if several else location)
    except (ValueError, sa.exc.ArgumentError):  # Their text may quote the password.
        raise JournalError("A PostgreSQL URL looks like postgresql://user:password@host:5432/name.") from None
    if several:
        hosts = list(filter(None, map(_HOST.fullmatch, several["hosts"].split(","))))
        names, ports = ",".join(host[1] for host in hosts), ",".join(host[2] or "5432" for host in hosts)
        url = url.update_query_dict({"host": names, "port": ports})
    defaults = {"connect_timeout": "5", "tcp_user_timeout": "15000"}
    if "," in ",".join(url.normalized_query.get("host", ())):
        defaults["target_session_attrs"] = "read-write"  # Or libpq would settle for a standby.
    return url.set(drivername="postgresql+psycopg").update_query_dict({**defaults, **url.query})
