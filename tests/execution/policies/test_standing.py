"""A person approves a tool for the rest of a conversation."""

import asyncio

import pytest

from tests.support import call
from toolrail import Agent, Approval, Budget, DefinitionError, Happened, ToolCall, ToolExecutor, UsageError, tool
from toolrail.execution import KeylessCaller
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


@pytest.fixture
def writer(done):
    def write(size: int):
        done.append(size)

    return tool(write, effect="write", approve=Approval(standing=True), budget=Budget("size", 100, per="run"))


@pytest.fixture
def executor(writer, maybe_journal):
    tools = [
        writer,
        tool(writer.func, name="wire", effect="write", approve=True),
        tool(lambda: "Hello.", name="read_mail", effect="read", untrusted=True),
        run_script,
    ]
    return ToolExecutor(tools, journal=maybe_journal)


def write(size):
    return call("write", size=size)


def granted(executor, *turns, first=None):
    """Approve a run's first write for good, and resume the run."""
    agent = Agent(ScriptedModel([first or [write(1)], *turns]), executor)
    run = agent.run("Write.")
    assert run.pending[0].allows_standing
    assert executor.approve(run.pending[0], by="ann", standing=True).applied
    return agent, agent.resume(run.id)


def test_one_answer_covers_the_rest_of_the_turn_later_turns_scripts_and_messages(executor, done):
    script = call("run_script", code="write(size=4)")
    agent, run = granted(executor, [write(3)], [script], "Done.", [write(5)], "Done.", first=[write(1), write(2)])
    assert agent.run("More.", history=run.messages).status == "completed"
    assert done == [1, 2, 3, 4, 5]
    if executor.journal:
        approvals = [event for event in executor.journal.events() if event.type == "approved"]
        key = executor.standing()[0].key
        assert [(each.by, each.details) for each in approvals] == [("ann", {"standing": True})] + [
            ("ann", {"under": key})
        ] * 4


def test_it_covers_no_other_tool_and_no_other_conversation(executor, done):
    agent, run = granted(executor, [call("wire", size=2)], [write(3)])
    assert (run.status, agent.run("Write.").status, done) == ("paused", "paused", [1])


@pytest.mark.parametrize("turns", [[[write(1)]], [[call("read_mail")], [write(2)]]], ids=["repeat", "exposure"])
def test_it_lifts_no_other_question(executor, done, turns):
    _, run = granted(executor, *turns, "Done.")
    assert (run.status, done) == ("paused", [1])


def test_it_lifts_no_budget(executor, done):
    _, run = granted(executor, [write(100)], "Done.")
    assert (run.status, done) == ("completed", [1])


@pytest.mark.parametrize("take_back", ["revoke", "deny"])
def test_it_can_be_taken_back_and_a_late_double_click_does_not_give_it_again(executor, done, take_back):
    agent, run = granted(executor, "Done.", [write(2)])
    (standing,) = executor.standing()
    getattr(executor, take_back)(standing.key, by="bob")
    assert executor.approve(standing.key, by="ann", standing=True).in_conflict
    assert (agent.run("More.", history=run.messages).status, executor.standing(), done) == ("paused", [], [1])


def test_it_is_refused_where_it_would_not_hold(executor, done):
    run = Agent(ScriptedModel([[call("wire", size=1)]]), executor).run("Pay.")
    with pytest.raises(UsageError, match=r"Approval\(standing=True\)"):
        executor.approve(run.pending[0], standing=True)
    if executor.journal:
        alone = executor.execute(ToolCall("1", "write", {"size": 1}), key="k")
        with pytest.raises(UsageError, match="part of a conversation"):
            executor.approve(alone.pending[0], standing=True)
    with pytest.raises((UsageError, DefinitionError), match="one person"):
        Approval(people=2, standing=True)


def test_one_whose_call_was_never_reached_lapses_and_hides_no_later_one(executor, done):
    script = call("run_script", code="wire(size=9)\nwrite(size=1)")
    agent = Agent(ScriptedModel([[script], [write(2)], [write(3)], "Done."]), executor)
    run = agent.run("Write.")
    executor.approve(run.pending[1], by="ann", standing=True)
    run = agent.resume(run.id, deny={run.pending[0]: "No."})
    assert (run.status, executor.standing()) == ("paused", [])
    executor.approve(run.pending[0], by="cem", standing=True)
    assert (agent.resume(run.id).status, done) == ("completed", [2, 3])


@pytest.mark.parametrize(
    ("options", "status", "writes"),
    [({"effect": "write"}, "paused", [1]), ({}, "paused", [1]), ({"repeatable": True}, "completed", [1, 1])],
    ids=["declared", "undeclared", "repeatable"],
)
def test_it_does_not_answer_a_warning_of_a_repeat_in_a_later_message(done, maybe_journal, options, status, writes):
    def store(size: int):
        done.append(size)

    executor = ToolExecutor(
        [tool(store, name="write", approve=Approval(standing=True), **options)], journal=maybe_journal
    )
    agent, run = granted(executor, "Done.", [write(1)], "Done.")
    again = agent.run("Did that go through?", history=run.messages)
    assert (again.status, done) == (status, writes)
    assert all("This is a repeat" in pending.note for pending in again.pending)


@pytest.mark.parametrize("change", [{"approve": Approval(people=2)}, {"description": "It now pays."}])
def test_it_is_not_listed_once_a_change_to_its_tool_has_made_it_void(executor, tmp_path, change):
    original, journal = executor.registry["write"], tmp_path / "shared.db"
    granted(ToolExecutor([original], journal=journal), "Done.")
    assert ToolExecutor([original.replace(**change)], journal=journal).standing() == []
    assert len(ToolExecutor([run_script], journal=journal).standing()) == 1


def test_it_covers_no_other_definition_of_its_tool(writer, journal):
    tools = [writer, writer.replace(description="It now pays.")]
    for number, (before, after) in enumerate([tools, tools[::-1]]):
        _, run = granted(ToolExecutor([before], journal=journal), "Done.", first=[write(number)])
        deployed = ToolExecutor([after], journal=journal)
        later = Agent(ScriptedModel([[write(9 + number)]]), deployed).run("More.", history=run.messages)
        assert (later.status, run.id in [each.run_id for each in deployed.standing()]) == ("paused", False)


def test_in_a_conversation_it_does_not_run_out(writer, done, journal, clock):
    agent, run = granted(ToolExecutor([writer], journal=journal), "Done.", [write(2)], "Done.")
    clock.now += 86_400
    assert (agent.run("More.", history=run.messages).status, done) == ("completed", [1, 2])


@pytest.mark.parametrize(("seconds", "listed"), [(3599, 1), (3600, 0), (3601, 0)])
def test_over_mcp_it_lasts_for_an_hour(writer, journal, clock, seconds, listed):
    executor = ToolExecutor([writer], journal=journal)
    asyncio.run(KeylessCaller(executor, "ann", None, None, None).run(write(1), None, can_wait=True))
    executor.approve(*executor.pending(), by="ann", standing=True)
    clock.now += seconds
    assert len(executor.standing()) == listed


def test_it_ends_when_its_tool_no_longer_allows_one(writer, journal):
    _, run = granted(ToolExecutor([writer], journal=journal), "Done.")
    deployed = ToolExecutor([writer.replace(approve=True)], journal=journal)
    assert Agent(ScriptedModel([[write(2)]]), deployed).run("More.", history=run.messages).status == "paused"


def test_one_whose_own_call_has_expired_covers_nothing(done, journal, clock):
    @tool(approve=Approval(standing=True, expires=60))
    def refund():
        done.append("refund")

    agent = Agent(ScriptedModel([[call("refund")], [call("refund")]]), ToolExecutor([refund], journal=journal))
    run = agent.run("Refund it.")
    agent.executor.approve(run.pending[0], by="bob", standing=True)
    clock.now += 61
    assert (agent.resume(run.id).status, done) == ("paused", [])


def test_it_stays_the_approvers_word_when_somebody_else_settles_its_call(journal):
    def write(size: int):
        raise ConnectionError

    executor = ToolExecutor([tool(write, approve=Approval(standing=True))], journal=journal)
    granted(executor, "Done.")
    executor.settle(*executor.pending(), Happened(), by="bob")
    assert [standing.by for standing in executor.standing()] == ["ann"]
