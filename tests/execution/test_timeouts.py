import asyncio
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support import call, eventually
from toolrail import ToolContext, ToolError, ToolExecutor, tool
from toolrail.journal.owner import is_dead, this_process


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_timeout_returns_while_the_tool_is_still_busy(execute_all, release):
    contexts = []

    def hang(context: ToolContext):
        contexts.append(context)
        release.wait()

    async def stubborn():
        with pytest.raises(asyncio.CancelledError):
            await asyncio.sleep(60)
        await asyncio.sleep(60)

    for name in "hang", "stubborn":
        (result,) = execute_all(ToolExecutor([hang, stubborn], timeout=0.05), [call(name)])
        assert (result.error.type, result.error.outcome_unknown) == ("timeout", True)
        assert "may have taken effect" in result.content
    assert [context.cancelled for context in contexts] == [True]


def test_calls_after_a_timed_out_write_are_cancelled(execute_all, release):
    tools = {"hang": lambda: release.wait(), "read": tool("read", effect="read")(lambda: 1)}
    results = execute_all(ToolExecutor(tools, timeout=0.05), [call("read"), call("hang"), call("read")])
    assert [result.error and result.error.type for result in results] == [None, "timeout", "cancelled"]


def test_a_write_that_crashed_is_not_started_again(execute_all, caplog):
    charges = []

    def charge(cents: int, note: str = ""):
        charges.append(cents)
        raise ConnectionError

    calls = [call("charge", cents=1), call("charge", cents="1", note=""), call("charge", cents=2)]
    results = execute_all(ToolExecutor([charge]), calls)
    assert charges == [1, 2]
    assert all(result.error.outcome_unknown for result in results)
    assert 'effect="idempotent"' in caplog.text


def test_an_idempotent_call_is_retried_only_once_it_has_stopped(execute_all, release):
    tries = []

    def hang():
        tries.append("hang")
        release.wait()

    async def stoppable():
        tries.append("stoppable")
        await asyncio.sleep(60)

    executor = ToolExecutor([tool(f, effect="idempotent") for f in (hang, stoppable)], timeout=0.05, max_retries=1)
    for name in "hang", "stoppable":
        assert execute_all(executor, [call(name)])[0].error.outcome_unknown
    assert tries == ["hang", "stoppable", "stoppable"]


HUNG = """
import threading
from toolrail import ToolCall, ToolExecutor, tool

executor = ToolExecutor(
    {f"hang{n}": tool("hang", effect="read", timeout=0.05)(lambda: threading.Event().wait()) for n in range(2)}
    | {"quick": lambda: "quick"},
    max_retries=0,
)
kinds = {r.error.type.value for r in executor.execute_all([ToolCall(str(n), "hang0") for n in range(200)])}
print(kinds - {"unavailable"}, executor.execute(ToolCall("", "hang0")).error.type)
print(executor.execute(ToolCall("", "hang1")).error.type, executor.execute(ToolCall("", "quick")).output)
"""


def test_hung_calls_starve_nothing_and_the_process_exits():
    done = subprocess.run([sys.executable, "-c", HUNG], capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout == "{'timeout'} unavailable\ntimeout quick\n"


def test_a_process_is_killed_with_its_children(tmp_path):
    @tool(run_in="process", timeout=6)
    def spin(path: str):
        child = subprocess.Popen(["sleep", "600"])
        Path(path).write_text(f"{os.getpid()} {child.pid}")
        time.sleep(600)

    assert ToolExecutor([spin]).execute(call("spin", path=str(tmp_path / "pids"))).error.type == "timeout"
    table = this_process().partition("@")[2]
    for pid in (tmp_path / "pids").read_text().split():
        assert eventually(lambda pid=pid: is_dead(f"{pid}@{table}"))


def test_a_process_may_print_fail_and_crash():
    @tool(run_in="process")
    def act(how: str, context: ToolContext):
        os.write(1, b"noise")
        context.progress("half")
        if how == "crash":
            os.abort()
        if how == "refuse":
            raise ToolError("No.", type="permission")
        return os.getpid(), context.caller

    executor, events = ToolExecutor([act]), []
    assert executor.execute(call("act", how="crash")).error.outcome_unknown
    assert executor.execute(call("act", how="refuse")).error.type == "permission"
    pid, caller = executor.execute(call("act", how="work"), caller="ann", on_event=events.append).output
    assert (pid != os.getpid(), caller) == (True, "ann")
    assert [event.type for event in events] == ["call_started", "progress", "result"]
