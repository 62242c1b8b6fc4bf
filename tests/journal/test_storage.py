"""What is stored, how often, and for how long."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.clocks import Clock
from tests.support import call
from toolrail import Agent, Approval, Image, Journal, ProviderError, ToolError, ToolExecutor, tool
from toolrail.agent.background import attendance
from toolrail.journal import serialization
from toolrail.journal.sql import load_json
from toolrail.testing import ScriptedModel


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return "".join(repr(row) for table in tables for row in connection.execute(f"SELECT * FROM {table}"))


def test_a_result_is_stored_once_and_comes_back_whole(tmp_path):
    rows = [{"marker": "needle"}, *({"n": n, "text": "\0é"} for n in range(300))]
    executor = ToolExecutor({"export": lambda: rows}, journal=tmp_path / "j.db")
    agent = Agent(ScriptedModel([[call("export")], "ok"]), executor)
    assert agent.resume(agent.run("go").id).results[0].output == rows
    assert dump(tmp_path / "j.db").count("needle") == 1


def test_long_texts_and_files_survive_either_database(journal_url):
    executor = ToolExecutor({"export": lambda: ["\0" * 60_000, Image(b"\x89" * 9000)]}, journal=journal_url)
    first, again = (executor.execute(call("export"), key="k") for _ in range(2))
    assert (again.content, again.output[0], again.media[0].data) == (first.content, "\0" * 60_000, b"\x89" * 9000)
    assert executor.journal.prune(0) == (0, 1)


def test_a_run_loads_a_capped_result_capped_and_nothing_is_stored_past_the_cap(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_STORED", 100_000)
    executor = ToolExecutor({"export": lambda: "x" * 1_000_000}, journal=tmp_path / "j.db", max_content=1000)
    agent = Agent(ScriptedModel([[call("export")], "ok"]), executor)
    (loaded,) = agent.resume(agent.run("go").id).results
    assert len(loaded.content) < 1300
    assert 100_000 <= len(loaded.output) < 100_300
    assert len(dump(tmp_path / "j.db")) < 110_000


def test_answering_calls_one_at_a_time_stores_in_proportion_to_their_number(tmp_path):
    def stored(count):
        refund = tool(lambda n=0: n, name="refund", approve=True)
        model = ScriptedModel([[call("refund", n=n) for n in range(count)], "ok"])
        agent = Agent(model, ToolExecutor([refund], journal=tmp_path / f"{count}.db"))
        run = agent.run("go")
        for n in range(count):
            assert [pending.arguments["n"] for pending in agent.resume(run.id).pending] == list(range(n, count))
            run = agent.resume(run.id, approve=run.pending[:1])
        return len(dump(tmp_path / f"{count}.db"))

    assert stored(30) < 2.2 * stored(15)


def test_pending_calls_are_paged_and_counted(journal_url):
    clock = Clock()
    tools = [tool(lambda: 1, name=name, approve=Approval(expires=life)) for name, life in (("a", None), ("b", 60))]
    executor = ToolExecutor(tools, journal=Journal(journal_url, clock=clock))
    for n in range(6):
        clock.now += 1
        executor.execute(call("ab"[n % 2]), key=str(n), caller=("ann", "bob")[n // 3])
    journal = executor.journal
    assert [pending.key for pending in executor.pending(limit=2, offset=2)] == ["ann@2", "bob@3"]
    assert journal.count_pending() == 6
    clock.now += 60
    assert [pending.key for pending in executor.pending()] == ["ann@0", "ann@2", "bob@4"]
    clock.now += 60
    assert journal.prune(30) == (0, 3)


def test_pruning_spares_a_failed_run_and_removes_failed_keys(journal_url):
    def closed():
        raise ToolError("Closed.", recoverable=True)

    executor = ToolExecutor({"closed": closed, "debit": lambda: 1}, journal=journal_url, max_retries=0)
    executor.execute(call("closed"), key="k")
    agent = Agent(ScriptedModel([[call("debit")], ProviderError("529"), "ok"]), executor)
    with pytest.raises(ProviderError):
        agent.run("go", run_id="run")
    assert executor.journal.prune(0) == (0, 1)
    assert agent.resume("run").output == "ok"


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT revision FROM toolrail_calls",
        "SELECT body FROM toolrail_steps ORDER BY position",
        "UPDATE toolrail_runs SET pending = '[]'",
    ],
)
def test_a_process_of_format_1_that_is_still_running_can_neither_read_nor_write(journal_url, statement):
    Journal(journal_url).close()
    engine = sa.create_engine(journal_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        if connection.dialect.name == "postgresql":  # A journal that was migrated is on its search path.
            connection.exec_driver_sql("SET search_path = toolrail")
        with pytest.raises(sa.exc.DBAPIError, match="column"):
            connection.exec_driver_sql(statement)
    engine.dispose()


def test_listing_what_waits_in_one_run_does_not_read_what_waits_in_others():
    journal = Journal(None)
    executor = ToolExecutor([tool("pay", approve=True)(lambda order=0: "paid")], journal=journal)

    def pause(count):
        return Agent(ScriptedModel([[call("pay", order=order) for order in range(count)]]), executor).run("go")

    def instructions_to_list(run):
        counted = []
        driver = journal._database.read(lambda connection: connection.connection.driver_connection)
        driver.set_progress_handler(lambda: counted.append(1), 1)
        assert len(journal.calls(run_id=run.id, states=["waiting"])) == 1
        return len(counted)

    run = pause(1)
    alone = instructions_to_list(run)
    pause(100)
    assert instructions_to_list(run) < 2 * alone


@pytest.mark.parametrize("text", ['"\\ud800"', "[" * 300 + "]" * 300, '{"a": [1e400, 12345678901234567890123, 0.1]}'])
def test_a_stored_body_is_read_as_the_standard_library_reads_it(text):
    assert load_json(text) == json.loads(text)


@pytest.mark.parametrize("count", [0, 1, 3, 513, 1100])
def test_any_number_of_keys_is_looked_up_at_once(journal_url, count):
    marks = Journal(journal_url).marks
    marks.add_all(map(str, range(0, 1200, 2)), scope=None)
    assert marks.find_all(map(str, range(count))) == set(map(str, range(0, count, 2)))


def test_a_phones_photo_is_stored_with_its_result(tmp_path):
    photo = Image(b"\xff" * 7_000_000, "image/jpeg")
    executor = ToolExecutor({"photo": lambda: photo}, journal=tmp_path / "j.db")
    executor.execute(call("photo"), key="k")
    assert executor.execute(call("photo"), key="k").media[0].data == photo.data


def test_only_a_turn_and_its_results_are_committed_without_waiting_for_the_disk(tmp_path, monkeypatch):
    def noted(work, **options):
        def look(connection):
            is_full = connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
            commits.append("synced" if is_full else "lagging")
            return work(connection)

        return transact(look, **options)

    pay = tool(lambda: commits.append("paid"), name="pay", approve=True)
    agent = Agent(ScriptedModel([[call("pay")], "ok"]), ToolExecutor([pay], journal=tmp_path / "j.db"))
    database = agent.executor.journal._database
    commits, transact = [], database.transact
    monkeypatch.setattr(database, "transact", noted)
    monkeypatch.setattr(attendance._keeper, "add", lambda _: None)  # A slow run would commit a lease too.
    run = agent.run("go")
    assert commits == ["synced", "lagging", "synced", "synced"]  # The start, the turn, the request and the pause.
    commits.clear()
    agent.resume(run, approve=run.pending)
    assert commits == ["synced", "synced", "paid", "synced", "lagging", "synced"]
