"""An inner agent that has a journal needs the outer agent to have one."""

from tests.support import call
from toolrail import Agent, ToolExecutor
from toolrail.testing import ScriptedModel


def test_the_result_and_the_log_say_why_nothing_ran(tmp_path, caplog):
    journal = tmp_path / "journal.db"
    clerk = Agent(ScriptedModel([]), ToolExecutor([], journal=journal)).as_tool("clerk", "Does the books.")
    (result,) = Agent(ScriptedModel([[call("clerk", request="Pay")], "Done."]), [clerk]).run("Pay").results
    assert not result.error.outcome_unknown
    assert "clerk was not started. It has a journal" in result.content
    assert "needs one too" in caplog.text
