"""The store of an executor with no journal forgets what has ended, and nothing else."""

import subprocess
import sys

from tests.support import call
from toolrail import Agent, ToolExecutor, tool
from toolrail.journal import memory
from toolrail.testing import ScriptedModel


def test_it_stays_within_its_room_and_keeps_what_waits_or_is_in_doubt(monkeypatch):
    monkeypatch.setattr(memory, "MAX_SIZE", 50_000)
    paid = []

    def crash():
        raise ConnectionError

    tools = {"pay": tool(lambda: paid.append(1), name="pay", effect="write"), "crash": crash}
    executor = ToolExecutor(tools | {"ask": tool(lambda: 1, name="ask", approve=True), "note": lambda: "x" * 5000})
    agent = Agent(ScriptedModel([[call("pay")], [call("ask")], [call("pay")], "ok"]), executor)
    paused = agent.run("go")
    Agent(ScriptedModel([[call("crash")], "Sorry."]), executor).run("go")
    for _ in range(200):
        Agent(ScriptedModel([[call("note")], "ok"]), executor).run("go")
    assert len(executor.store.calls()) < 20
    assert [pending.name for pending in executor.pending()] == ["ask", "crash"]
    assert (agent.resume(paused.id, approve=paused.pending).status, paid) == ("completed", [1])


def test_a_run_that_pauses_and_resumes_needs_no_sql():
    program = """
import sys
from toolrail import Agent, ToolCall, tool
from toolrail.testing import ScriptedModel
agent = Agent(ScriptedModel([[ToolCall("1", "pay")], "ok"]), [tool(lambda: 1, name="pay", approve=True)])
run = agent.run("go")
print(agent.resume(run.id, approve=run.pending).output, "sqlalchemy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "ok False\n"
