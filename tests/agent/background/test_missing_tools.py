"""A process that lacks a tool leaves what was approved to one that has it."""

import pytest

from tests.support import call
from toolrail import Agent, ToolExecutor, UsageError, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


@pytest.mark.parametrize("through", ["run_script", "clerk"])
def test_a_script_or_an_agent_that_is_not_here_keeps_its_approved_calls(tmp_path, through):
    done, journal = [], tmp_path / "journal.db"
    refund = tool("refund", approve=True)(lambda: done.append(1))
    clerk = Agent(ScriptedModel([[call("refund")], "Paid."]), [refund]).as_tool("clerk", "Pays.")
    first = call("clerk", request="Refund.") if through == "clerk" else call("run_script", code="refund()")
    model = ScriptedModel([[first], "Done."])
    agent = Agent(model, ToolExecutor([refund, clerk, run_script], journal=journal))
    run = agent.run("Refund.")
    agent.executor.approve(run.pending[0])
    with pytest.raises(UsageError, match=f"waits on {through}, which is not a tool here"):
        Agent(model, ToolExecutor([refund], journal=journal)).resume(run.id)
    assert (agent.resume(run.id).status, done) == ("completed", [1])
