import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support import call, eventually
from toolrail import ToolContext, ToolError, ToolExecutor, tool
from toolrail.execution.runners import function
from toolrail.journal.owner import is_dead, this_process


def test_a_timeout_returns_while_the_tool_is_still_busy(execute_all, hang, time_out):
    contexts, cancellations = [], []

    def stuck(context: ToolContext):
        contexts.append(context)
        hang()

    async def stubborn():
        time_out()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError as cancellation:
            cancellations.append(cancellation)
            await asyncio.sleep(60)

    for name in "stuck", "stubborn":
        (result,) = execute_all(ToolExecutor([stuck, stubborn]), [call(name)])
        assert (result.error.type, result.error.outcome_unknown) == ("timeout", True)
        assert "may have taken effect" in result.content
    assert [context.cancelled for context in contexts] == [True]
    assert eventually(lambda: cancellations)


def test_calls_after_a_timed_out_write_are_cancelled(execute_all, hang):
    tools = {"hang": hang, "read": tool("read", effect="read")(lambda: 1)}
    results = execute_all(ToolExecutor(tools), [call("read"), call("hang"), call("read")])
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


def test_an_idempotent_call_is_retried_only_once_it_has_stopped(execute_all, hang, time_out, monkeypatch):
    monkeypatch.setattr(function, "GRACE_SECONDS", 9)
    tries = []

    def stuck():
        tries.append("stuck")
        hang()

    async def stoppable():
        tries.append("stoppable")
        time_out()
        await asyncio.sleep(60)

    executor = ToolExecutor([tool(f, effect="idempotent") for f in (stuck, stoppable)], max_retries=1)
    for name in "stuck", "stoppable":
        assert execute_all(executor, [call(name)])[0].error.outcome_unknown
    assert tries == ["stuck", "stoppable", "stoppable"]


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


def test_a_process_is_killed_with_its_children(tmp_path, time_out):
    @tool(run_in="process")
    def spin(path: str, context: ToolContext):
        child = subprocess.Popen(["sleep", "600"])
        Path(path).write_text(f"{os.getpid()} {child.pid}")
        context.progress("ready")
        time.sleep(600)

    def once_ready(event):
        if event.type == "progress":
            time_out()

    result = ToolExecutor([spin]).execute(call("spin", path=str(tmp_path / "pids")), on_event=once_ready)
    assert result.error.type == "timeout"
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
