import asyncio

import pytest

from tests.support import assert_valid_history, call, chat_response
from toolrail import Agent, NotFoundError, Reply, ToolExecutor, Usage, process_response, tool
from toolrail.testing import ScriptedModel


@pytest.fixture
def done():
    return []


@pytest.fixture
def tools(done):
    @tool(effect="read")
    def look():
        done.append("look")

    @tool(approve=lambda arguments: arguments["cents"] > 10)
    def pay(cents: int = 100):
        done.append(cents)

    def mail():
        done.append("mail")

    return [look, pay, mail]


@pytest.fixture(params=["memory", "journal"])
def executor(request, tools, tmp_path):
    return ToolExecutor(tools, journal=tmp_path / "journal.db" if request.param == "journal" else None)


def keys(run):
    return [pending.key for pending in run.pending]


def test_with_nobody_to_ask_it_is_refused(tools, done):
    results = process_response(chat_response(("pay", '{"cents": 5}'), ("pay", ""), ("mail", ""), ("look", "")), tools)
    assert [result.error and result.error.type for result in results] == [None, "permission", "cancelled", None]
    assert done == [5, "look"]


@pytest.mark.parametrize("answer", [True, False, "yes", 1, None, KeyError()])
def test_only_true_approves(tools, done, answer):
    def approver(pending):
        assert (pending.name, pending.arguments, pending.caller) == ("pay", {"cents": 100}, "ann")
        pending.arguments["cents"] = 999
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def aapprover(pending):
        return approver(pending)

    for hook in approver, aapprover:
        ToolExecutor(tools, approver=hook).execute(call("pay"), caller="ann")
        asyncio.run(ToolExecutor(tools, approver=hook).aexecute(call("pay"), caller="ann"))
    assert done == [100] * 4 * (answer is True)


def test_a_predicate_that_fails_runs_nothing(done):
    pay = tool("pay", approve=lambda arguments: arguments["missing"])(lambda: done.append(1))
    error = ToolExecutor([pay]).execute(call("pay")).error
    assert (error.outcome_unknown, done) == (False, [])


def test_a_run_pauses_and_goes_on_once(executor, done):
    agent = Agent(ScriptedModel([[call("look"), call("pay"), call("mail"), call("pay", cents=200)], "ok"]), executor)
    paused = agent.run("go")
    assert (paused.status, done) == ("paused", ["look"])
    assert [pending.arguments for pending in paused.pending] == [{"cents": 100}, {"cents": 200}]
    assert_valid_history(paused.messages)
    assert keys(agent.resume(paused.id)) == keys(paused)
    half = agent.resume(paused.id, approve=keys(paused)[:1])
    assert (keys(half), done) == (keys(paused)[1:], ["look", 100, "mail"])
    for _ in range(2):
        ended = agent.resume(paused.id, approve=keys(paused))
        assert (ended.output, len(ended.results), done) == ("ok", 4, ["look", 100, "mail", 200])
        assert_valid_history(ended.messages)


def test_a_denial_cancels_the_later_writes_that_nobody_approved(executor, done):
    batch = [call("pay"), call("mail"), call("pay", cents=200), call("pay", cents=300), call("look")]
    agent = Agent(ScriptedModel([batch, "ok"]), executor)
    paused = agent.run("go")
    first, second, third = keys(paused)
    ended = agent.resume(paused, deny={first: "Too much."}, approve=[second])
    assert [r.error and r.error.type for r in ended.results] == ["permission", "cancelled", None, "cancelled", None]
    assert "Too much." in ended.results[0].content
    agent.resume(paused, approve=[first, third])
    assert done == [200, "look"]


def test_an_approval_covers_one_call_of_one_run(executor, done):
    agent = Agent(ScriptedModel([[call("pay")]] * 3), executor)
    one, other = agent.run("go"), agent.run("go")
    with pytest.raises(NotFoundError):
        agent.resume(other, approve=keys(one))
    again = agent.resume(one, approve=keys(one))
    assert agent.resume(again, approve=keys(one)).status == "paused"
    assert done == [100]


def test_an_approval_does_not_outlive_the_tools_definition(executor, done):
    agent = Agent(ScriptedModel([[call("pay")], "ok"]), executor)
    paused = agent.run("go")
    executor.registry.apply({"pay": {"effect": "idempotent"}})
    for _ in range(2):
        again = agent.resume(paused, approve=keys(paused))
        assert (again.status, done) == ("paused", [])
    assert agent.resume(paused, approve=keys(again)).output == "ok"


def test_a_doubt_survives_a_pause(executor, done):
    def charge():
        done.append("charge")
        raise ConnectionError

    executor.registry.register(charge)
    agent = Agent(ScriptedModel([[call("charge")], [call("pay")], [call("charge")], "ok"]), executor)
    paused = agent.run("go")
    assert agent.resume(paused, approve=keys(paused)).results[2].error.outcome_unknown
    assert done == ["charge", 100]


def test_a_cancelled_run_cannot_be_approved(executor, done):
    agent = Agent(ScriptedModel([[call("pay"), call("mail")]]), executor)
    paused = agent.run("go")
    assert_valid_history(agent.cancel(paused).messages)
    assert (agent.resume(paused, approve=keys(paused)).status, done) == ("cancelled", [])


def delegating(executor, tools, inner_turns):
    inner = Agent(ScriptedModel(inner_turns), tools)
    executor.registry.register(inner.as_tool("billing", "Handle billing."))
    return Agent(ScriptedModel([Reply(calls=[call("billing", request="Pay.")], usage=Usage(1, 0)), "ok"]), executor)


def test_an_inner_agents_approval_and_usage_pass_through(executor, tools, done):
    turns = [Reply(calls=[call("mail"), call("pay")], usage=Usage(10, 0)), Reply("paid", usage=Usage(100, 0))]
    agent = delegating(executor, tools, turns)
    paused = agent.run("go")
    assert ([pending.name for pending in paused.pending], done) == (["pay"], ["mail"])
    ended = agent.resume(paused, approve=keys(paused))
    assert (ended.results[0].output, ended.usage, done) == ("paid", Usage(111, 0), ["mail", 100])


def test_cancelling_reaches_an_inner_agent(executor, tools, done):
    agent = delegating(executor, tools, [[call("pay")]])
    paused = agent.run("go")
    assert agent.cancel(paused).status == "cancelled"
    assert executor.pending() == []

    started, stopped = asyncio.Event(), []

    async def slow():
        try:
            started.set()
            await asyncio.sleep(60)
        finally:
            stopped.append(True)

    async def main():
        task = asyncio.create_task(delegating(ToolExecutor([]), [slow], [[call("slow")]]).arun("go"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        assert stopped and caught.value.run.results[0].error.outcome_unknown

    asyncio.run(main())
