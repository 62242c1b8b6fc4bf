"""How past writes are said to stand, once they have been sent again, undone or left."""

import pytest

from tests.support import call, raising
from toolrail import Agent, ToolError, ToolExecutor, tool
from toolrail.testing import ScriptedModel


def sent_twice(journal, **options):
    """Make a write whose reply is lost in one run, and which the next run sends again under the same key."""
    pay = tool(raising(RuntimeError()), name="pay", effect="idempotent", **options)
    executor = ToolExecutor([pay], journal=journal, approver=lambda pending: True)
    agent = Agent(ScriptedModel([[call("pay")], "ok"] * 2), executor)
    return pay, [agent.run(text, conversation="chat") for text in ("Pay.", "Try again.")]


@pytest.mark.parametrize("undone", [0, 1], ids=["first", "second"])
def test_nobody_is_warned_of_a_write_that_either_of_its_runs_has_undone(journal, undone):
    pay, runs = sent_twice(journal, approve=True, undo=lambda arguments, output: None)
    executor = ToolExecutor([pay], journal=journal)
    Agent(ScriptedModel([]), executor).undo(runs[undone].id)
    assert executor.execute(call("pay"), key="k").pending[0].note == ""


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_undo_that_a_deploy_has_added_takes_one_effect_back_once(done, journal, order):
    pay, runs = sent_twice(journal)
    deployed = pay.replace(undo=lambda arguments, output: done.append("undone"))
    agent = Agent(ScriptedModel([]), ToolExecutor([deployed], journal=journal))
    reports = [agent.undo(runs[number].id) for number in order]
    assert ([len(report.undone) for report in reports], done) == ([1, 1], ["undone"])


@pytest.mark.parametrize(("by", "words"), [("bob", "bob has decided"), (None, "A person has decided")])
def test_a_write_that_is_to_stay_says_whose_decision_that_was(journal, by, words):
    def undo(arguments, output):
        raise ToolError("Too late.")

    executor = ToolExecutor([tool("pay", undo=undo)(lambda: 1)], journal=journal)
    agent = Agent(ScriptedModel([[call("pay")], "ok"]), executor)
    run = agent.run("Pay.")
    executor.deny(*agent.undo(run.id).pending, by=by)
    assert words in agent.undo(run.id).standing[0].note
