"""An operator stops a tool without a deploy."""

import pytest

from tests.support import call
from toolrail import Agent, Journal, JournalError, ToolCall, ToolError, ToolExecutor, UsageError, tool
from toolrail.journal.database import Database
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

WHY = {"by": "olga", "reason": "The bank is down."}


@pytest.fixture
def tools(done):
    def pay(cents: int):
        done.append(cents)

    def look():
        done.append("look")

    return [
        tool(pay, effect="write"),
        tool(pay, name="wire", effect="write", approve=True),
        tool(pay, name="plain"),
        tool(look, effect="read", cache=60),
        run_script,
    ]


def send(executor, name, key=None, tenant=None, **arguments):
    return executor.execute(ToolCall("1", name, arguments), key=key, tenant=tenant)


@pytest.mark.parametrize("name", ["pay", "wire", "plain"])
@pytest.mark.parametrize("switch", ["*", "its own"])
def test_a_write_is_refused_and_nobody_is_asked(tools, done, maybe_journal, name, switch):
    executor = ToolExecutor(tools, journal=maybe_journal)
    assert executor.disable("*" if switch == "*" else name, **WHY)
    run = Agent(ScriptedModel([[call(name, cents=1), call("look")], "Sorry."]), executor).run("Pay.")
    assert "The bank is down." in run.messages[2]["content"]
    assert "switched off" in send(executor, name, cents=1).content
    assert (run.status, executor.pending(), 1 in done) == ("completed", [], False)


def test_a_read_is_stopped_only_by_name_and_then_even_from_its_cache(tools, done, maybe_journal):
    executor = ToolExecutor(tools, journal=maybe_journal)
    executor.disable(**WHY)
    assert not send(executor, "look").error
    executor.disable("look", **WHY)
    assert send(executor, "look").error
    assert done == ["look"]


def test_a_switch_for_a_tenant_stops_no_other(tools, done, maybe_journal):
    executor = ToolExecutor(tools, journal=maybe_journal)
    executor.disable("pay", tenant="acme", **WHY)
    for cents, tenant in enumerate(["acme", "other", None]):
        send(executor, "pay", tenant=tenant, cents=cents)
    assert not executor.enable("pay", by="olga")
    assert [(each.tool, each.tenant, each.by) for each in executor.disabled()] == [("pay", "acme", "olga")]
    assert done == [1, 2]


def test_a_refused_key_runs_once_the_tool_is_on_and_a_used_one_still_gives_its_result(tools, done, tmp_path):
    executor = ToolExecutor(tools, journal=tmp_path / "journal.db")
    send(executor, "pay", "first", cents=1)
    executor.disable(**WHY)
    assert not send(executor, "pay", "first", cents=1).error
    assert send(executor, "pay", "second", cents=2).error
    assert executor.enable(by="olga")
    assert not send(executor, "pay", "second", cents=2).error
    assert done == [1, 2]


@pytest.mark.parametrize(
    "turn", [call("wire", cents=5), call("run_script", code="wire(cents=5)")], ids=["call", "plan"]
)
def test_an_approved_call_stays_approved_and_waits(tools, done, maybe_journal, turn):
    executor = ToolExecutor(tools, journal=maybe_journal)
    agent = Agent(ScriptedModel([[turn], "Paid."]), executor)
    run = agent.run("Pay.")
    executor.disable("wire", **WHY)
    executor.approve(run.pending[0], by="ann")
    run = agent.resume(run.id)
    assert (run.status, [each.waits_for for each in run.pending], done) == ("paused", ["switch"], [])
    assert agent.get(run.id).pending[0].note == "The bank is down."
    executor.enable("wire", by="olga")
    assert (agent.resume(run.id).status, done) == ("completed", [5])


def test_switching_on_makes_a_held_run_due_and_both_are_in_the_audit(tools, tmp_path):
    executor = ToolExecutor(tools, journal=tmp_path / "journal.db")
    agent = Agent(ScriptedModel([[call("wire", cents=5)], "Paid."]), executor)
    run = agent.run("Pay.")
    executor.approve(run.pending[0])
    assert [executor.disable(**WHY), executor.disable(by="oscar", reason="Again.")] == [True, False]
    agent.resume(run.id)
    assert executor.journal.resumable() == []
    executor.enable(by="oscar")
    assert [each.id for each in executor.journal.resumable()] == [run.id]
    orders = [(event.type, event.by) for event in executor.journal.events(name="*")]
    assert orders == [("disabled", "olga"), ("enabled", "oscar")]


def test_another_replica_is_stopped_by_its_claim_whatever_it_has_last_seen(tools, done, tmp_path):
    replica, operator = (ToolExecutor(tools, journal=Journal(tmp_path / "j.db", clock=lambda: 1.0)) for _ in range(2))
    send(replica, "pay", cents=1)
    operator.disable(**WHY)
    assert not replica.store.switches.may_be_off()
    assert "switched off" in send(replica, "pay", cents=2).content
    assert done == [1]


def test_reads_go_by_the_last_look_while_the_journal_is_away(tools, done, tmp_path, monkeypatch):
    executor = ToolExecutor([*tools, tool(lambda: 1, name="peek", effect="read")], journal=tmp_path / "journal.db")
    executor.disable("look", **WHY)
    executor.disabled()

    def fail(*_):
        raise JournalError("It is away.")

    monkeypatch.setattr(Database, "read", fail)
    assert [bool(send(executor, name).error) for name in ("look", "peek")] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tool": "pya"}, "no tool 'pya'"), ({"reason": " "}, "Give a reason"), ({"by": ""}, "by must be")],
)
def test_a_mistake_is_not_taken_for_a_switch(tools, options, message):
    with pytest.raises(UsageError, match=message):
        ToolExecutor(tools).disable(**WHY | options)


@pytest.mark.parametrize("off", ["*", "look", "run_script"])
def test_an_approved_plan_waits_whole_whatever_it_needs_that_is_off(tools, done, maybe_journal, off):
    executor = ToolExecutor(tools, journal=maybe_journal)
    script = call("run_script", code="look()\nwire(cents=1)\nwire(cents=2)")
    agent = Agent(ScriptedModel([[script], "Paid."]), executor)
    run = agent.run("Pay.")
    executor.disable(off, **WHY)
    run = agent.resume(run.id, approve=run.pending)
    held = [each.arguments["cents"] for each in agent.get(run.id).pending if each.name == "wire"]
    assert (run.status, held, 1 in done) == ("paused", [1, 2], False)
    executor.enable(off, by="olga")
    assert (agent.resume(run.id).status, done[-2:]) == ("completed", [1, 2])


def test_a_rollback_waits_and_is_finished_by_a_worker(tools, done, tmp_path):
    undoable = [each.replace(undo=lambda arguments, output: done.append("undone")) for each in tools[:2]]
    executor = ToolExecutor([*undoable, run_script], journal=tmp_path / "journal.db")
    script = call("run_script", code="pay(cents=1)\nwire(cents=2)", atomic=True)
    agent = Agent(ScriptedModel([[script], "Nothing was paid."]), executor)
    run = agent.run("Pay.")
    executor.disable(**WHY)
    assert (agent.resume(run.id, deny={run.pending[0].key: "No."}).status, done) == ("paused", [1])
    executor.enable(by="olga")
    assert ([each.status for each in agent.recover()], done) == (["completed"], [1, "undone"])


def test_a_held_run_can_be_cancelled(tools, done, maybe_journal):
    executor = ToolExecutor(tools, journal=maybe_journal)
    agent = Agent(ScriptedModel([[call("run_script", code="plain(cents=1)\npay(cents=2)")]]), executor)
    executor.disable("pay", **WHY)
    run = agent.run("Pay.")
    executor.disable("run_script", **WHY)
    assert (run.status, agent.cancel(run.id).status, done) == ("paused", "cancelled", [1])


def test_an_inner_agents_own_switch_holds(tools, done, maybe_journal):
    inner = Agent(ScriptedModel([[call("pay", cents=1)], "No."]), tools[:1])
    inner.executor.disable("pay", **WHY)
    executor = ToolExecutor([inner.as_tool("clerk", "A clerk.")], journal=maybe_journal)
    run = Agent(ScriptedModel([[call("clerk", request="Pay.")], "No."]), executor).run("Pay.")
    assert (run.status, done) == ("completed", [])


def test_a_call_that_nobody_approved_is_refused_if_it_meets_the_switch_as_it_starts(done, maybe_journal):
    def switch_off(arguments):  # Approval is asked about after the switch has been looked at.
        executor.disable(**WHY)
        return False

    executor = ToolExecutor([tool("pay", approve=switch_off)(lambda: done.append(1))], journal=maybe_journal)
    run = Agent(ScriptedModel([[call("pay")], "Sorry."]), executor).run("Pay.")
    assert (run.status, "switched off" in run.results[0].content, done) == ("completed", True, [])


@pytest.mark.parametrize("name", ["pay", "wire"])
def test_an_earlier_write_of_the_run_does_not_make_a_new_one_wait(tools, done, maybe_journal, name):
    def turns():
        yield [call("pay", cents=1)]
        executor.disable(**WHY)
        yield [call(name, cents=2)]
        yield "Sorry."

    executor = ToolExecutor(tools, journal=maybe_journal)
    run = Agent(ScriptedModel(turns()), executor).run("Pay.")
    assert (run.status, "switched off" in run.results[1].content, done) == ("completed", True, [1])


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("pay(cents=1)\nplain(cents=2)", "paused"),
        ("pay(cents=1)\nlook()", "completed"),
        ("plain(cents=2)", "completed"),
    ],
)
def test_a_script_waits_only_for_a_write_that_follows_another(tools, done, maybe_journal, code, status):
    executor = ToolExecutor(tools, journal=maybe_journal)
    for name in "plain", "look":
        executor.disable(name, **WHY)
    run = Agent(ScriptedModel([[call("run_script", code=code)], "Sorry."]), executor).run("Pay.")
    assert (run.status, done) == (status, [1] * code.count("pay"))


@pytest.mark.parametrize("off", ["wire", "run_script"])
def test_outside_a_run_too_all_of_an_approved_plan_is_said_to_wait(tools, done, journal, off):
    def send_script():
        return send(executor, "run_script", "k", code="wire(cents=1)\nwire(cents=2)")

    executor = ToolExecutor(tools, journal=journal)
    for pending in send_script().pending:
        executor.approve(pending)
    executor.disable(off, **WHY)
    held = [(each.arguments["cents"], each.waits_for) for each in send_script().pending if each.name == "wire"]
    assert (held, done) == ([(1, "switch"), (2, "switch")], [])


@pytest.mark.parametrize(("switch", "words"), [("*", "switched off writes"), ("pay", "switched off pay")])
def test_the_model_is_told_what_is_off(tools, switch, words):
    executor = ToolExecutor(tools)
    executor.disable(switch, **WHY)
    assert words in send(executor, "pay", cents=1).content


def test_only_its_own_runs_approved_calls_are_said_to_wait_with_a_call(tools, journal):
    executor = ToolExecutor(tools, journal=journal)
    agent = Agent(ScriptedModel([[call("wire", cents=1), call("wire", cents=2)]]), executor)
    run = agent.run("Pay.")
    for pending in *run.pending, *send(executor, "wire", "k", cents=3).pending:
        executor.approve(pending)
    executor.disable(**WHY)
    assert [(each.arguments["cents"], each.waits_for) for each in agent.resume(run.id).pending] == [
        (1, "switch"),
        (2, "switch"),
    ]
    assert [each.arguments["cents"] for each in send(executor, "wire", "k", cents=3).pending] == [3]


@pytest.mark.parametrize(
    "code",
    ["pay(cents=1)\nclerk(request='Pay.')", "try:\n    decline()\nexcept Exception:\n    pass\nplain(cents=2)"],
    ids=["agent", "write"],
)
def test_a_script_waits_neither_for_an_agent_nor_after_a_write_that_took_no_effect(tools, code):
    def decline():
        raise ToolError("No.")

    clerk = Agent(ScriptedModel([]), []).as_tool("clerk", "A clerk.")
    executor = ToolExecutor([*tools, decline, clerk])
    for name in "plain", "clerk":
        executor.disable(name, **WHY)
    run = Agent(ScriptedModel([[call("run_script", code=code)], "Sorry."]), executor).run("Pay.")
    assert (run.status, "switched off" in run.results[0].content) == ("completed", True)


def test_a_cancellation_ends_a_script_that_is_switched_off_and_takes_back_its_requests(tools, journal):
    executor = ToolExecutor(tools, journal=journal)
    agent = Agent(ScriptedModel([[call("run_script", code="wire(cents=1)")]]), executor)
    run = agent.run("Pay.")
    executor.disable("run_script", **WHY)
    assert ("run was cancelled" in agent.cancel(run.id).results[0].content, executor.pending()) == (True, [])
