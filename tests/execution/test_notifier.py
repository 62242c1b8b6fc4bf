import asyncio
import subprocess
import sys
import threading
from queue import SimpleQueue

import pytest

from tests.support import call, eventually
from toolrail import Agent, Approval, Later, ToolExecutor, tool
from toolrail.execution import notifier
from toolrail.testing import ScriptedModel

ask = tool(lambda cents=0: 1, name="ask", approve=Approval(people=2, editable=["cents"]), describe=lambda _: "Pay.")


def test_each_kind_of_wait_is_told_once_and_so_is_an_edit(tmp_path):
    def crash():
        raise ConnectionError

    async def tell(pending):
        await asyncio.sleep(0)
        told.put((pending.key, pending.waits_for, pending.summary))

    told = SimpleQueue()
    executor = ToolExecutor(
        {"ask": ask, "crash": crash, "job": lambda: Later()}, journal=tmp_path / "j.db", on_pending=tell
    )
    for name, expected in ("ask", ("approval", "Pay.")), ("crash", ("outcome", "")), ("job", ("result", "")):
        for _ in range(2):
            executor.execute(call(name), key=name)
        assert told.get(timeout=20) == (name, *expected)
    executor.approve("ask", by="bob", arguments={"cents": 1})
    assert told.get(timeout=20) == ("ask~2", "approval", "Pay.")
    eventually(lambda: not executor.journal.notices.upcoming(["ask", "crash", "job"], 1))
    assert told.empty()


def test_it_neither_blocks_nor_fails_the_run_and_is_tried_again(monkeypatch):
    monkeypatch.setattr(notifier, "FIRST_DELAY", 0.01)
    has_paused, told = threading.Event(), []

    def flaky(pending):
        has_paused.wait()
        told.append(pending.name)
        if len(told) < 3:
            raise ConnectionError

    inner = Agent(ScriptedModel([[call("ask")]]), [ask]).as_tool("clerk", "Ask.")
    agent = Agent(ScriptedModel([[call("clerk", request="go")]]), ToolExecutor([inner], on_pending=flaky))
    assert agent.run("go").status == "paused"
    has_paused.set()
    eventually(lambda: told == ["ask"] * 3)


PROGRAM = """
import os, sys, time
from toolrail import Journal, ToolCall, ToolExecutor, tool

def tell(pending):
    if sys.argv[2] == "die":
        os._exit(9)
    time.sleep(0.1)
    print(pending.key)

journal = Journal(sys.argv[1], clock=lambda: time.time() + 60 * (sys.argv[2] == "later"))
executor = ToolExecutor([tool(lambda: 1, name="ask", approve=True)], journal=journal, on_pending=tell)
if sys.argv[2] != "later":
    executor.execute(ToolCall("1", "ask"), key=sys.argv[2])
"""


@pytest.mark.slow
def test_a_notice_survives_a_crash_and_a_programs_end(tmp_path):
    def run(how):
        command = [sys.executable, "-c", PROGRAM, tmp_path / "j.db", how]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    assert [run(how) for how in ("end", "die", "later", "later")] == [["end"], [], ["die"], []]


def test_an_async_hook_runs_on_the_applications_loop_even_for_an_earlier_processs_notice(tmp_path):
    loops = SimpleQueue()

    async def tell(pending):
        loops.put((pending.key, asyncio.get_running_loop()))

    ToolExecutor([ask], journal=tmp_path / "j.db").execute(call("ask"), key="earlier")
    executor = ToolExecutor({"ask": ask, "look": lambda: 1}, journal=tmp_path / "j.db", on_pending=tell)

    async def application():
        for name, key in ("look", "earlier"), ("ask", "now"):
            await executor.aexecute(call(name), key=name if name == "look" else key)
            assert await asyncio.to_thread(loops.get, timeout=20) == (key, asyncio.get_running_loop())

    asyncio.run(application())


def test_an_async_hook_is_still_told_when_that_loop_ends_first(tmp_path):
    told = SimpleQueue()

    async def tell(pending):
        if threading.current_thread() is threading.main_thread():
            await asyncio.Future()
        told.put(pending.key)

    executor = ToolExecutor([ask], journal=tmp_path / "j.db", on_pending=tell)
    asyncio.run(executor.aexecute(call("ask"), key="k"))
    assert told.get(timeout=20) == "k"
