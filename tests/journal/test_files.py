import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support import call
from toolrail import Agent, Journal, JournalError, ToolExecutor
from toolrail.journal import migrations
from toolrail.testing import ScriptedModel


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_only_its_owner_can_read_it(tmp_path):
    executor = ToolExecutor({"f": lambda: 1}, journal=tmp_path / "journal.db")
    executor.execute(call("f"), key="k")
    assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {
        f"journal.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")
    }


@pytest.mark.parametrize("kind", ["newer", "foreign", "text"])
def test_a_newer_or_foreign_file_is_refused_untouched(tmp_path, kind):
    path = tmp_path / "file.db"
    if kind == "newer":
        Journal(path).close()
        sql(path, "UPDATE toolrail_meta SET version = 99")
    elif kind == "foreign":
        sql(path, "CREATE TABLE orders (id)")
    else:
        path.write_text("Dear diary, " * 100)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(
        JournalError, match={"newer": "newer", "foreign": "something else", "text": "not a database"}[kind]
    ):
        Journal(path)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_migration_runs_once_and_a_failed_one_changes_nothing(journal_url, monkeypatch):
    Journal(journal_url).close()

    released = migrations.MIGRATIONS

    def add_table(connection):
        connection.execute(sa.text("CREATE TABLE later (id INTEGER)"))

    def fail(connection):
        connection.execute(sa.text("NOT SQL"))

    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, add_table, fail])
    with pytest.raises(JournalError):
        Journal(journal_url)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, add_table])
    Journal(journal_url).close()
    Journal(journal_url).close()
    monkeypatch.undo()
    with pytest.raises(JournalError, match=f"format {len(released) + 2}"):
        Journal(journal_url)


def test_if_the_journal_cannot_be_written_a_write_does_not_start(tmp_path):
    paid = []
    executor = ToolExecutor({"pay": lambda: paid.append(1)}, journal=tmp_path / "journal.db")
    sql(
        tmp_path / "journal.db",
        "CREATE TRIGGER full BEFORE INSERT ON toolrail_calls BEGIN SELECT RAISE(FAIL, 'full'); END",
    )
    assert executor.execute(call("pay"), key="k").error.type == "unavailable"
    agent = Agent(ScriptedModel([[call("pay")], "ok"]), executor)
    with pytest.raises(JournalError) as caught:
        agent.run("go")
    assert not paid
    sql(tmp_path / "journal.db", "DROP TRIGGER full")
    assert (agent.resume(caught.value.run).output, paid) == ("ok", [1])
