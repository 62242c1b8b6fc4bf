"""PostgreSQL as people really run it: behind a pooler, with other defaults, with a standby, and in trouble."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.engines import HOST, PgBouncer, free_port
from tests.journal.test_database import sql
from tests.support import call
from toolrail import Journal, JournalError, ToolExecutor
from toolrail.journal.database import Database, no_time_limit

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def test_behind_a_pooler_no_write_is_refused_and_no_setting_leaks(postgres, url):
    paid = []
    with PgBouncer(postgres) as pooler, closing(Journal(pooler.in_front_of(url))) as journal:
        executor = ToolExecutor({"pay": lambda n=0: paid.append(n)}, journal=journal)
        with ThreadPoolExecutor(6) as threads:
            results = list(threads.map(lambda n: executor.execute(call("pay", n=n), key=str(n)), range(100)))
        assert ([result.error for result in results], sorted(paid)) == ([None] * 100, list(range(100)))
        for _ in range(2):  # One look at each of the pooler's connections.
            assert query(pooler.in_front_of(url), "SHOW lock_timeout") == [("0",)]


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_durable_and_isolation_is_ours_whatever_the_defaults(url, default, used):
    name = url.rpartition("/")[2]
    query(url, f"ALTER DATABASE {name} SET synchronous_commit = {default}")
    query(url, f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    with closing(Database(url)) as database:
        assert database.transact(sql("SHOW synchronous_commit")) == [used]
        assert database.transact(sql("SHOW transaction_isolation")) == ["read committed"]


def test_of_several_hosts_one_that_answers_is_used(postgres, url):
    several = url.replace(f"@{postgres.address}", f":p%2Cw@{HOST}:{free_port()},{postgres.address}")
    with closing(Database(f"{several}?application_name=desk")) as database:
        assert database.read(sql("SHOW application_name")) == ["desk"]
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    with pytest.raises(JournalError, match="read-only"):
        Database(several)


def test_a_broken_url_does_not_show_its_password(postgres):
    with pytest.raises(JournalError, match="looks like") as caught:
        Database("postgresql://user:hunter2")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("operation", [Database.read, Database.transact])
def test_a_connection_that_was_dropped_while_idle_is_replaced(url, operation):
    with closing(Database(url)) as database:
        (pid,) = database.read(sql("SELECT pg_backend_pid()"))
        query(url, f"SELECT pg_terminate_backend({pid}, 10000)")
        assert operation(database, sql("SELECT 1")) == [1]


def impatience():
    """Only what is meant to be given up on may run under this, since any statement can take so long."""
    return patch("toolrail.journal.engines.postgresql.SILENCE_SECONDS", 0.3)


@pytest.mark.parametrize("operation", [Database.read, Database.transact])
def test_a_frozen_server_is_given_up_on(url, operation):
    with closing(Database(url)) as database:
        (pid,) = database.read(sql("SELECT pg_backend_pid()"))
        os.kill(pid, signal.SIGSTOP)
        try:
            with impatience(), pytest.raises(JournalError, match="has not answered"):
                operation(database, sql("SELECT 1"))
            assert operation(database, sql("SELECT 1")) == [1]
        finally:
            os.kill(pid, signal.SIGCONT)


def test_only_a_transaction_that_says_so_may_be_slow(url):
    def says_so(connection):
        no_time_limit(connection)
        with impatience():
            connection.exec_driver_sql("SELECT pg_sleep(0.8)")

    with closing(Database(url)) as database:
        database.transact(says_so)
        with impatience(), pytest.raises(JournalError, match="has not answered"):
            database.transact(sql("SELECT pg_sleep(60)"))
