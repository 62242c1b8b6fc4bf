import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import call, chat_response, eventually
from toolrail import (
    Agent,
    Happened,
    Injected,
    NotHappened,
    ToolContext,
    ToolError,
    ToolExecutor,
    UsageError,
    process_response,
    tool,
)
from toolrail.testing import ScriptedModel


@pytest.fixture
def paid():
    return []


@pytest.fixture
def executor(journal_url, paid):
    def pay(cents: int, context: ToolContext, note: str = ""):
        time.sleep(0.02)
        paid.append(context.key)
        return {"cents": cents}

    return ToolExecutor([pay], journal=journal_url)


def test_a_known_key_returns_the_stored_result(executor, paid):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: executor.execute(call("pay", cents=5), key="k"), range(8)))
    assert [result.output for result in results] == [{"cents": 5}] * 8
    assert executor.execute(call("pay", cents="5", note=""), key="k").output == {"cents": 5}
    assert "different call" in executor.execute(call("pay", cents=6), key="k").content
    assert paid == ["k"]


def test_callers_do_not_share_keys(executor, paid):
    for caller in "ann", "bob":
        assert executor.execute(call("pay", cents=5), key="k", caller=caller).error is None
    assert executor.execute(call("pay", cents=5), key=paid[0]).error.type == "validation"
    assert len(set(paid)) == 2


def test_a_key_for_a_whole_response(executor, paid):
    one, two = ("pay", '{"cents": 1}'), ("pay", '{"cents": 2}')
    for _ in range(2):
        assert [r.output["cents"] for r in process_response(chat_response(one, two), executor, key="k")] == [1, 2]
    assert all(result.error for result in process_response(chat_response(one, two, one), executor, key="k"))
    assert len(paid) == 2


def test_a_key_needs_a_journal():
    with pytest.raises(UsageError, match="journal="):
        ToolExecutor([]).execute(call("pay"), key="k")


def test_a_call_that_took_no_effect_frees_its_key(journal_url):
    errors = [ToolError("busy", recoverable=True)]

    def pay():
        if errors:
            raise errors.pop()

    executor = ToolExecutor([pay], journal=journal_url, max_retries=0)
    assert [bool(executor.execute(call("pay"), key="k").error) for _ in range(2)] == [True, False]


def test_a_slow_call_is_not_rerun_on_the_hooks_word_and_its_late_result_is_kept(journal_url, paid, hang):
    @tool(reconcile=lambda pending: NotHappened())
    def pay():
        paid.append(1)
        hang()
        return "late"

    executor = ToolExecutor([pay], journal=journal_url)
    assert all(executor.execute(call("pay"), key="k").error.outcome_unknown for _ in range(2))
    assert [record.key for record in executor.journal.pending()] == ["k"]
    hang.release()
    eventually(lambda: not executor.journal.pending())
    assert (executor.execute(call("pay"), key="k").output, paid) == ("late", [1])


def test_a_person_settles_a_key(journal_url, paid):
    def pay():
        paid.append(1)
        raise ConnectionError

    executor = ToolExecutor([pay], journal=journal_url)
    for _ in range(3):  # The same answer again does not cover the second try.
        executor.execute(call("pay"), key="k")
        executor.settle("k", NotHappened())
    (record,) = executor.journal.pending()
    executor.settle(record.ticket, Happened("found"))
    assert (executor.execute(call("pay"), key="k").output, paid) == ("found", [1, 1])


def test_a_keyed_call_waits_for_approval(executor, paid):
    executor.registry.apply({"pay": {"approve": True}})
    (pending,) = executor.execute(call("pay", cents=5), key="k").pending
    executor.approve(pending.key)
    assert executor.execute(call("pay", cents=500), key="k").error
    assert [executor.execute(call("pay", cents=5), key="k").output for _ in range(2)] == [{"cents": 5}] * 2
    assert paid == ["k"]


def test_a_failed_run_goes_on_from_where_it_stopped(executor, paid):
    agent = Agent(ScriptedModel([[call("pay", cents=1)], ConnectionError(), "ok"]), executor)
    with pytest.raises(Exception, match="ConnectionError"):
        agent.run("go", run_id="run")
    assert (agent.resume("run").output, len(paid)) == ("ok", 1)
    with pytest.raises(UsageError, match="has been used"):
        agent.run("go", run_id="run")


def test_cancelling_from_elsewhere_stops_the_next_write(journal_url, paid):
    def first():
        agent.cancel("run")
        return "first"

    executor = ToolExecutor({"first": first, "second": lambda: paid.append(1)}, journal=journal_url)
    agent = Agent(ScriptedModel([[call("first"), call("second")]]), executor)
    run = agent.run("go", run_id="run")
    assert (run.status, paid) == ("cancelled", [])
    assert [result.error.outcome_unknown for result in run.results] == [True, False]


def test_a_decided_run_is_resumable_and_dependencies_are_not_stored(journal_url):
    @tool(approve=True)
    def pay(token: Injected[str]): ...

    executor = ToolExecutor([pay], journal=journal_url)
    agent, journal = Agent(ScriptedModel([[call("pay")]]), executor), executor.journal
    run = agent.run("go", deps={"token": "hunter2"})
    steps = journal.steps(run.id)
    agent.resume(run, deps={"token": "hunter2"})
    assert (journal.resumable(), journal.steps(run.id)) == ([], steps)
    executor.approve(run.pending[0].key)
    assert [record.id for record in journal.resumable()] == [run.id]
    assert "hunter2" not in repr((steps, journal.calls()))


def test_pruning_spares_what_is_unsettled_or_recent(executor):
    def crash():
        raise ConnectionError

    executor.registry.include({"crash": crash, "ask": tool("ask", approve=True)(lambda: None)})
    for name, arguments in ("pay", {"cents": 1}), ("crash", {}), ("ask", {}):
        Agent(ScriptedModel([[call(name, **arguments)], "ok"]), executor).run("go", run_id=f"run-{name}")
        executor.execute(call(name, **arguments), key=name)
    journal = executor.journal
    assert journal.prune() == (0, 0)
    assert journal.prune(0) == (1, 1)
    assert {record.key for record in journal.calls()} == {"crash", "ask", "run-crash:1:0", "run-ask:1:0"}
    (newest,) = journal.runs(limit=1)
    assert [newest.id, *(record.id for record in journal.runs(after=newest))] == ["run-ask", "run-crash"]
    assert journal.steps("run-pay") == []
