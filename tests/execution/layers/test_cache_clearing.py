"""A write clears the caches of all the reads that could meet it, however its effect comes about."""

import pytest

from tests.support import call
from toolrail import Agent, Later, ToolExecutor, tool
from toolrail.testing import ScriptedModel


@pytest.fixture
def count(done):
    return tool("count", effect="read", cache=3600)(lambda: len(done))


@pytest.fixture
def pay(done):
    return tool("pay", undo=lambda arguments, output: done.pop())(lambda: done.append(1))


def test_an_inner_agent_reads_anew_after_a_write_of_the_outer_one(count, pay):
    model = ScriptedModel([[call("count")], "None.", [call("count")], "One."])
    clerk = Agent(model, [count]).as_tool("clerk", "Counts.", effect="read")
    turns = [[call("clerk", request="Count.")], [call("pay")], [call("clerk", request="Again.")], "Done."]
    Agent(ScriptedModel(turns), [pay, clerk]).run("Go.")
    assert model.requests[-1].messages[-1]["content"] == "1"


def test_the_undo_of_an_inner_agents_write(count, pay, journal):
    clerk = Agent(ScriptedModel([[call("pay")], "Paid."]), [pay]).as_tool("clerk", "Pays.")
    model = ScriptedModel([[call("clerk", request="Pay.")], [call("count")], "Done."])
    agent = Agent(model, ToolExecutor([count, clerk], journal=journal))
    agent.undo(agent.run("Go."))
    assert agent.executor.execute(call("count")).output == 0


def test_a_write_whose_result_comes_from_outside(count, done, journal):
    @tool(effect="write")
    def wire() -> str | Later:
        return Later()

    model = ScriptedModel([[call("wire")], [call("count")], "Done."])
    agent = Agent(model, ToolExecutor([count, wire], journal=journal))
    run = agent.run("Go.")
    agent.executor.execute(call("count"))
    done.append(1)
    assert agent.resume(run, results={run.pending[0].key: "Sent."}).results[1].output == 1
