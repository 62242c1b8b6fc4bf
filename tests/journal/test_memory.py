"""The store of an executor with no journal forgets what has ended, and nothing else."""

import asyncio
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


def test_plain_functions_leave_no_records_until_one_is_in_doubt():
    paid = []

    def pay(cents: int):
        paid.append(cents)
        if cents == 2:
            raise ConnectionError

    executor = ToolExecutor([pay])
    Agent(ScriptedModel([[call("pay", cents=1)], "ok"]), executor).run("go")
    assert executor.store.calls() == []
    Agent(ScriptedModel([[call("pay", cents=2)], [call("pay", cents=2)], "ok"]), executor).run("go")
    assert (paid, [pending.arguments for pending in executor.pending()]) == ([1, 2], [{"cents": 2}])


def test_two_resumes_at_once_make_a_plain_write_once():
    async def main():
        paid, started, release = [], asyncio.Event(), asyncio.Event()

        async def pay(cents: int):
            paid.append(cents)
            if cents == 2:
                started.set()
                await release.wait()

        agent = Agent(
            ScriptedModel([[call("pay", cents=1)], [call("pay", cents=2)], "ok", "ok"]), [pay], max_iterations=1
        )
        run = await agent.arun("go")
        first = asyncio.create_task(agent.aresume(run.id, max_iterations=5))
        await started.wait()
        second = agent.astream_resume(run.id)
        await anext(second)
        release.set()
        await first
        async for _ in second:
            pass
        return paid

    assert asyncio.run(main()) == [1, 2]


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
