"""Results that come from outside."""

import pytest
from pydantic import BaseModel

from tests.support import assert_valid_history, call
from toolrail import Agent, Budget, Happened, Later, NotHappened, ToolContext, ToolError, ToolExecutor, UsageError, tool
from toolrail.testing import ScriptedModel


class Report(BaseModel):
    pages: int


def agent_for(function, journal, **options):
    return Agent(ScriptedModel([[call("start")], "ok"]), ToolExecutor({"start": function}, journal=journal, **options))


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize("returns", [Report | Later, Report])
def test_the_tool_runs_once_and_its_answer_is_checked_and_counts_once(done, maybe_journal, effect, returns):
    @tool(effect=effect)
    def start(context: ToolContext) -> returns:
        done.append(context.key)
        return Later()

    agent = agent_for(start, maybe_journal)
    run = agent.resume(agent.run("go").id)
    assert [(pending.waits_for, pending.key) for pending in run.pending] == [("result", *done)]
    assert "Not run" not in run.messages[-1]["content"]
    executor = agent.executor
    for wrong in {"pages": "3"}, {"pages": True}, None, "done":
        with pytest.raises(UsageError, match="not what start returns"):
            agent.resume(run.id, results={done[0]: wrong})
    for mistake in executor.approve, executor.deny, lambda key: executor.settle(key, Happened()):
        with pytest.raises(UsageError, match="answer it"):
            mistake(done[0])
    assert [executor.answer(done[0], Report(pages=n), by="job").applied for n in (3, 4)] == [True, False]
    assert (agent.resume(run.id).results[0].content, len(done)) == ('{"pages":3}', 1)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_an_answer_that_comes_before_the_pause_is_not_lost(maybe_journal, effect):
    @tool(effect=effect)
    def start(context: ToolContext) -> int | Later:
        assert agent.executor.answer(context.key, 7).applied
        return Later()

    agent = agent_for(start, maybe_journal)
    run = agent.run("go")
    assert (run.status, run.results[0].output) == ("completed", 7)


def test_an_answer_passes_middleware_and_the_tools_own_key_will_do_after_a_second_round(done, journal):
    def redact(call, context, proceed):
        result = proceed()
        result.content = result.content.replace("4242", "****")
        return result

    def release(text):
        start = tool(lambda: Later(), name="start", description=text, approve=True)
        return ToolExecutor([start], journal=journal, middleware=[redact])

    release("old").execute(call("start"), key="k")
    executor = release("new")
    executor.approve(*executor.execute(call("start"), key="k").pending)
    assert executor.execute(call("start"), key="k").pending[0].waits_for == "result"
    executor.answer("k", "card 4242")
    assert executor.execute(call("start"), key="k").content == "card ****"


def test_a_result_that_does_not_come_in_time_leaves_the_outcome_unknown(journal, clock):
    agent = agent_for(lambda: Later(expires=60), journal)
    run = agent.run("go")
    clock.now += 60
    run = agent.resume(run.id)
    assert (run.results[0].error.outcome_unknown, "in time" in run.results[0].content) == (True, True)
    assert_valid_history(run.messages)


def test_a_write_whose_result_is_overdue_is_listed_outlasts_pruning_and_takes_a_late_result(journal, clock):
    started = []
    executor = ToolExecutor({"wire": lambda: started.append(1) or Later(expires=60)}, journal=journal)
    executor.execute(call("wire"), key="k")
    clock.now += 8 * 86_400
    journal.prune()
    assert [(pending.call_key, pending.waits_for) for pending in executor.pending()] == [("k", "outcome")]
    clock.now += 8 * 86_400
    journal.prune()
    assert executor.answer("k", "sent").status == "answered"
    assert (executor.execute(call("wire"), key="k").output, executor.pending(), started) == ("sent", [], [1])


def test_with_nowhere_to_wait_the_caller_is_told_so():
    result = ToolExecutor({"start": lambda: Later()}).execute(call("start"))
    assert (result.error.outcome_unknown, "needs a run or a journal" in result.content) == (True, True)


def paying_later(journal, answer_early=None):
    @tool(budget=Budget("cents", 100))
    def pay(cents: int, context: ToolContext) -> str | Later:
        if answer_early:
            executor.answer(context.key, answer_early)
        return Later(expires=60)

    executor = ToolExecutor([pay], journal=journal)
    return executor, lambda key: executor.execute(call("pay", cents=90), key=key)


@pytest.mark.parametrize("is_early", [False, True])
def test_a_job_that_failed_frees_its_budget(journal, is_early):
    error = ToolError("The bank said no.")
    executor, pay = paying_later(journal, error if is_early else None)
    pay("a")
    assert bool(executor.answer("a", error)) is not is_early
    assert (pay("a").error.message, pay("a").error.outcome_unknown) == ("The bank said no.", False)
    assert "budget" not in pay("b").content


@pytest.mark.parametrize(("outcome", "is_freed"), [(NotHappened(run=False), True), (Happened("paid"), False)])
def test_a_result_that_never_came_can_be_settled(journal, clock, outcome, is_freed):
    executor, pay = paying_later(journal)
    pay("a")
    clock.now += 61
    with pytest.raises(UsageError, match="time has run out"):
        executor.settle("a", NotHappened())
    assert executor.settle("a", outcome).applied
    assert (pay("a").content == "paid", "budget" in pay("b").content) == (not is_freed, not is_freed)


def test_a_wait_expires_though_its_arguments_no_longer_fit(journal, clock):
    run = agent_for(lambda: Later(expires=60), journal).run("go")
    clock.now += 61

    def start(site: str): ...

    changed = Agent(ScriptedModel(["ok"]), ToolExecutor([start], journal=journal))
    assert changed.resume(run.id).results[0].error.outcome_unknown


def test_an_answer_is_checked_by_the_inner_agents_tool_and_not_by_its_namesake(journal):
    def outer(job: int) -> str: ...

    def inner() -> int | Later:
        return Later()

    tools = {"start": outer, "ask": agent_for(inner, None).as_tool("ask", "Ask.")}
    agent = Agent(ScriptedModel([[call("ask", request="go")]]), ToolExecutor(tools, journal=journal))
    (pending,) = agent.run("go").pending
    with pytest.raises(UsageError, match="not what start returns"):
        agent.executor.answer(pending, "twelve")
    assert agent.executor.answer(pending, 12).applied


@pytest.mark.parametrize(("effect", "count"), [("write", 1), ("read", 0)])
def test_a_cancellation_notes_that_a_result_is_withheld_only_for_a_write(journal, effect, count):
    agent = agent_for(tool(lambda: Later(), name="start", effect=effect), journal)
    agent.cancel(agent.run("go").id)
    assert [event.type for event in journal.events()].count("withheld") == count


def test_the_history_names_a_write_whose_result_never_came(journal, clock):
    agent = agent_for(lambda: Later(expires=60), journal)
    paused = agent.run("go")
    clock.now += 60
    assert agent.resume(paused.id).messages[2]["in_doubt"] == [paused.pending[0].call_key]


@pytest.mark.parametrize(("effect", "starts"), [({}, 1), ({"effect": "read"}, 2)], ids=["write", "read"])
def test_in_a_batch_with_nowhere_to_wait_a_write_is_in_doubt_and_not_started_again(done, effect, starts):
    executor = ToolExecutor([tool("start", **effect)(lambda: done.append(1) or Later())])
    results = executor.execute_all([call("start"), call("start")])
    assert ("needs a run or a journal" in results[0].content, len(done)) == (True, starts)
