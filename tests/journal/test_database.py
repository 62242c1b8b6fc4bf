"""What holds of a transaction on every engine, and what SQLite needs to keep it so."""

import random
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

from tests.runtime.programs import run_program
from tests.support import call
from toolrail import JournalError, ToolExecutor
from toolrail.journal.database import Conflict, Database


def sql(*statements):
    """Make work that runs the statements, and returns the last one's first column."""

    def work(connection):
        *_, last = [connection.exec_driver_sql(statement) for statement in statements]
        return last.scalars().all() if last.returns_rows else None

    return work


@pytest.fixture
def database(journal_url):
    with closing(Database(journal_url)) as database:
        database.transact(
            sql("CREATE TABLE t (n INTEGER PRIMARY KEY, m INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
        )
        yield database


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (sql("INSERT INTO t VALUES (1, NULL)"), Conflict),
        (sql("INSERT INTO t VALUES (2, 99)"), Conflict),
        (sql("NOT SQL"), JournalError),
        (lambda _: 1 / 0, ZeroDivisionError),
    ],
    ids=["unique", "at commit", "database", "other"],
)
def test_a_transaction_that_fails_stores_nothing(database, last, error):
    with pytest.raises(error):
        database.transact(lambda connection: (sql("INSERT INTO t VALUES (1, NULL)")(connection), last(connection)))
    database.transact(sql("INSERT INTO t VALUES (3, NULL)"))
    assert database.read(sql("SELECT n FROM t")) == [3]


def test_on_sqlite_nobody_writes_between_a_transactions_read_and_its_write(tmp_path):
    def work(connection):
        with closing(sqlite3.connect(tmp_path / "journal.db", timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")

    with pytest.raises(JournalError, match="locked"):
        Database(tmp_path / "journal.db").transact(work)


@pytest.mark.parametrize("in_memory", [False, True])
def test_ctrl_c_at_any_moment_tears_and_jams_nothing(tmp_path, in_memory):
    def interrupt(*_):
        if armed and armed.pop():
            raise KeyboardInterrupt

    def press():
        while not stop.wait(chance.uniform(0, 0.001)):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    database, armed = Database(None if in_memory else tmp_path / "journal.db"), []
    stop, chance = threading.Event(), random.Random(0)
    database.transact(sql("CREATE TABLE t (n INTEGER)"))
    before = signal.signal(signal.SIGUSR1, interrupt)
    with ThreadPoolExecutor() as threads:
        threads.submit(press)
        try:
            for _ in range(200):
                with suppress(KeyboardInterrupt):
                    armed.append(True)
                    while armed:
                        database.transact(sql("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (-1)"))
                assert database.read(sql("SELECT coalesce(sum(n), 0) FROM t")) == [0]
        finally:
            stop.set()
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("harm", ["deleted", "replaced", "log deleted", "deleted while closed"])
def test_a_file_that_was_deleted_or_replaced_is_refused(tmp_path, harm):
    path, paid = tmp_path / "journal.db", []
    executor = ToolExecutor({"pay": lambda: paid.append(1)}, journal=path)
    executor.execute(call("pay"), key="first")
    if harm == "replaced":
        shutil.copy(path, tmp_path / "copy").replace(path)
    else:
        if harm == "deleted while closed":
            executor.journal.close()
        (tmp_path / "journal.db-wal" if harm == "log deleted" else path).unlink()
    error = executor.execute(call("pay"), key="second").error
    assert (error.type, paid) == ("unavailable", [1])
    assert "deleted or replaced" in str(error.__cause__)


def test_a_path_may_hold_what_a_uri_would_escape(tmp_path):
    path = tmp_path / "a b?mode=ro#100%é.db"
    Database(path).transact(sql("CREATE TABLE t (n INTEGER)"))
    assert Database(path).read(lambda connection: sa.inspect(connection).has_table("t"))
    assert all(file.name.startswith(path.name) for file in tmp_path.iterdir())


PAYER = """
    import os, subprocess, sys, threading
    from toolrail import ToolCall, ToolExecutor
    from toolrail.runtime import threads

    executor = ToolExecutor({"pay": lambda: "paid by " + str(os.getpid())}, journal=sys.argv[1])

    def pay(key):
        return executor.execute(ToolCall("1", "pay"), key=key).output
"""


def test_setting_up_starts_no_thread_that_a_servers_fork_would_leave_behind(journal_url):
    program = f"""{PAYER}
    from toolrail import Agent
    from toolrail.testing import ScriptedModel

    Agent(ScriptedModel([]), executor)
    print(threading.active_count())
    """
    assert run_program(program, journal_url) == ["1"]


@pytest.mark.parametrize("fork", ["os.fork", "__import__('ctypes').PyDLL(None).fork"], ids=["python", "c"])
def test_a_childs_claims_are_seen_by_others_once_its_parent_has_let_go(journal_url, fork):
    program = f"""{PAYER}
    def elsewhere(key):
        source = {PAYER + "    print(pay(sys.argv[2]))"!r}
        command = [sys.executable, "-c", "if True:" + source, sys.argv[1], key]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def main():
        threads.IDLE_SECONDS = 0.01
        before = pay("before")
        # From 3.13 on, Python itself can crash in the child of a fork from C if any thread was waiting.
        for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
            thread.join()
        (child_started, started), (parent_closed, closed) = os.pipe(), os.pipe()
        if {fork}():
            os.read(child_started, 1)
            print(pay("first") != before)
            executor.journal.close()
            os.write(closed, b".")
            os.wait()
        else:
            pay("first")
            os.write(started, b".")
            os.read(parent_closed, 1)
            print(pay("second") == elsewhere("second"))
            os._exit(0)

    main()
    """
    assert run_program(program, journal_url) == ["True", "True"]


def test_a_child_can_write_though_a_thread_was_writing_when_it_was_forked(journal_url):
    program = f"""{PAYER}
    def write(connection):
        from toolrail.journal.tables import meta

        connection.execute(meta.update().values(version=meta.c.version))
        inside.set()
        forking.wait()

    inside, forking = threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)
    threading.Thread(target=executor.journal._database.transact, args=[write]).start()
    inside.wait()
    if not os.fork():
        print(bool(pay("child")))
        os._exit(0)
    os.wait()
    print(bool(pay("parent")))
    """
    assert run_program(program, journal_url) == ["True", "True"]
