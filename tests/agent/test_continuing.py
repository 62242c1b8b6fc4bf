"""Whose run it is when it resumes, and what becomes of it when its conversation moves on."""

import asyncio
import json

import pytest

from tests.support import assert_valid_history, call
from toolrail import Agent, Approval, Injected, ProviderError, ToolCall, ToolExecutor, UsageError, tool
from toolrail.testing import ScriptedModel


@pytest.fixture
def done():
    return []


@pytest.fixture(params=["memory", "journal"])
def journal(request, tmp_path):
    return tmp_path / "journal.db" if request.param == "journal" else None


@pytest.fixture
def refund(done):
    @tool(approve=True)
    def refund(tenant: Injected[str] = "main"):
        done.append(tenant)
        return "paid"

    return refund


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_run_does_not_resume_without_the_dependencies_that_it_was_given(refund, done, journal, is_inner):
    clerk = Agent(ScriptedModel([[call("refund")], "ok"]), [refund]).as_tool("clerk", "Ask.")
    turn = [call("clerk", request="go") if is_inner else call("refund")]
    agent = Agent(ScriptedModel([turn, "ok"]), ToolExecutor([clerk if is_inner else refund], journal=journal))
    run = agent.run("go", deps={"tenant": "acme", "unused": 1})
    with pytest.raises(UsageError, match="its own dependency 'tenant'"):
        agent.resume(run.id, approve=run.pending)
    assert len(agent.executor.pending()) == 1
    agent.resume(run.id, approve=run.pending, deps={"tenant": "acme"})
    assert done == ["acme"]


def test_a_function_of_the_caller_is_asked_again(refund, done, journal):
    tenants = {"ann": "acme"}
    executor = ToolExecutor([refund], journal=journal, deps=lambda caller: {"tenant": tenants[caller]})
    agent = Agent(ScriptedModel([[call("refund")], "ok"]), executor)
    run = agent.run("go", caller="ann")
    tenants["ann"] = "acme-2"
    agent.resume(run.id, approve=run.pending)
    assert done == ["acme-2"]


@pytest.mark.parametrize("as_sent", [False, True])
def test_moving_on_from_a_pause_leaves_one_live_approval(refund, done, journal, as_sent):
    agent = Agent(ScriptedModel([[call("refund")], [call("refund")], "ok"]), ToolExecutor([refund], journal=journal))
    first = agent.run("Refund me.")
    second = agent.run("Any news?", history=first.to_messages() if as_sent else first.messages)
    assert [pending.run_id for pending in agent.executor.pending()] == [second.id]
    assert [agent.resume(run.id, approve=run.pending).status for run in (first, second)] == ["cancelled", "completed"]
    assert done == ["main"]


def test_a_stale_history_learns_what_has_happened_since(refund, journal):
    agent = Agent(ScriptedModel([[call("refund")], "Paid.", "Yes."]), ToolExecutor([refund], journal=journal))
    stale = agent.run("Refund me.")
    agent.resume(stale.id, approve=stale.pending)
    run = agent.run("Any news?", history=stale.messages)
    assert run.messages[2]["content"] == "paid"
    assert_valid_history(run.messages)


def test_a_history_does_not_cancel_another_callers_run(refund, journal):
    agent = Agent(ScriptedModel([[call("refund")], "Hello."]), ToolExecutor([refund], journal=journal))
    paused = agent.run("Refund me.", caller="ann")
    for caller in "bob", None:
        with pytest.raises(UsageError, match="another caller"):
            agent.run("Hi.", history=paused.messages, caller=caller)
    assert agent.resume(paused.id).status == "paused"
    assert agent.run("Hi.", history=agent.cancel(paused.id).messages, caller="bob").output == "Hello."


def test_history_never_says_not_run_of_an_inner_agent_that_has_written(refund, journal):
    inner = Agent(ScriptedModel([[call("mail"), call("refund")]]), {"mail": lambda: 1, "refund": refund})
    model = ScriptedModel([[call("clerk", request="go"), call("refund")], "ok"])
    agent = Agent(model, ToolExecutor([inner.as_tool("clerk", "Ask."), refund], journal=journal))
    paused = agent.run("go")
    for run in paused, agent.run("Never mind.", history=paused.messages):
        assert ["Not run" in message["content"] for message in run.messages[2:4]] == [False, True]
    assert agent.executor.pending() == []


def test_the_model_may_poll_a_read_for_as_long_as_it_is_allowed():
    status = tool(lambda: "pending", name="status", effect="read")
    turns = [*([call("status")] for _ in range(6)), "Still pending."]
    assert [Agent(ScriptedModel(turns), [status], stall_after=n).run("go").status for n in (5, 6)] == [
        "stalled",
        "completed",
    ]


def test_cancelling_a_resume_that_only_waits_leaves_the_run_alone(tmp_path):
    async def main():
        started, release = asyncio.Event(), asyncio.Event()

        @tool(approve=True)
        async def pay():
            started.set()
            await release.wait()

        agent = Agent(ScriptedModel([[call("pay")], "ok"]), ToolExecutor([pay], journal=tmp_path / "j.db"))
        run = await agent.arun("go")
        first = asyncio.create_task(agent.aresume(run.id, approve=run.pending))
        await started.wait()
        second = agent.astream_resume(run.id, approve=run.pending)
        assert (await anext(second)).type == "call_started"
        await second.aclose()
        release.set()
        return (await first).status

    assert asyncio.run(main()) == "completed"


PAY = [ToolCall("call_0", "refund")]
"""Some servers number their calls, so two conversations can have the very same one."""


def stored(run):
    return json.loads(json.dumps(run.to_messages()))


def test_a_history_has_no_use_of_a_standing_approval_in_a_conversation_with_the_same_call(refund, done, journal):
    model = ScriptedModel([PAY, "Paid.", PAY, "Paid.", [call("refund")]])
    executor = ToolExecutor([refund.replace(approve=Approval(standing=True))], journal=journal)
    agent, runs = Agent(model, executor), []
    for standing in False, True:
        run = agent.run("Refund.")
        executor.approve(run.pending[0], standing=standing)
        runs.append(agent.resume(run.id))
    assert (agent.run("Again.", history=stored(runs[0])).status, len(done)) == ("paused", 2)


def test_a_history_does_not_cancel_a_conversation_with_the_same_call(refund, journal):
    agent = Agent(ScriptedModel([PAY, PAY, "Bye.", "Paid."]), ToolExecutor([refund], journal=journal))
    ours, theirs = agent.run("Refund."), agent.run("Refund.")
    agent.run("Never mind.", history=stored(ours))
    assert [agent.resume(ours.id).status, agent.resume(theirs.id).status] == ["cancelled", "paused"]


def test_a_conversation_with_the_same_call_does_not_make_a_history_repeat_its_write(done, journal):
    pay = tool(lambda: done.append("paid"), name="refund", effect="write")
    model = ScriptedModel([PAY, ProviderError("Down.", kind="request"), PAY, "Paid.", [call("refund")], "Paid."])
    agent = Agent(model, ToolExecutor([pay], journal=journal))
    with pytest.raises(ProviderError) as raised:
        agent.run("Refund.")
    assert_valid_history(agent.run("Refund.").messages)
    agent.run("Try again.", history=stored(raised.value.run))
    assert len(done) == 2
