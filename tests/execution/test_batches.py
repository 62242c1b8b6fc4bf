import asyncio
import contextvars
import sqlite3
import threading

import pytest

from tests.support import call, chat_response
from toolrail import Injected, ToolContext, ToolExecutor, UsageError, aprocess_response, process_response, tool


def test_reads_run_together_and_writes_alone_in_order(execute_all):
    pair, log = threading.Barrier(2, timeout=10), []

    @tool(effect="read")
    def read():
        pair.wait()
        return list(log)

    async def write(n: int):
        await asyncio.sleep(0.02 / n)
        log.append(n)

    calls = [
        call("read"),
        call("read"),
        call("write", n=1),
        call("write", n=2),
        call("nope"),
        call("read"),
        call("read"),
    ]
    results = execute_all(ToolExecutor([read, write]), calls)
    assert [result.tool_call_id for result in results] == [item.id for item in calls]
    assert [result.output for result in results] == [[], [], None, None, None, [1, 2], [1, 2]]


def test_parallel_runs_writes_together():
    pair = threading.Barrier(2, timeout=10)
    results = process_response(chat_response(("f", ""), ("f", "")), {"f": lambda: pair.wait()}, parallel=True)
    assert sorted(result.output for result in results) == [0, 1]


def test_which_thread_runs_a_sync_tool():
    here = threading.get_ident()
    where = tool("where", effect="read")(lambda: threading.get_ident())
    response = chat_response(("where", ""), ("where", ""))
    assert [result.output for result in process_response(response, [where])] == [here] * 2
    assert [result.output for result in asyncio.run(aprocess_response(response, [where]))] == [here] * 2
    assert ToolExecutor([where], timeout=None).execute(call("where")).output == here
    assert ToolExecutor([where]).execute(call("where")).output != here
    assert process_response(response, [where.replace(timeout=5)])[0].output != here
    assert [r.output for r in process_response(response, [where.replace(run_in="inline")], parallel=True)] == [here] * 2


def test_the_sync_entry_works_inside_a_running_loop_and_inside_a_tool():
    async def inner():
        return "done"

    async def outer():
        return ToolExecutor([inner]).execute(call("inner")).output

    async def notebook():
        return ToolExecutor([outer]).execute(call("outer")).output

    assert asyncio.run(notebook()) == "done"


def test_context_variables_carry_over(execute_all):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    async def aget():
        return tenant.get()

    tools = [tool(effect="read")(aget), tool("get", effect="read")(lambda: tenant.get())]
    assert [r.output for r in execute_all(ToolExecutor(tools), [call("aget"), call("get")])] == ["acme"] * 2


def test_dependencies_and_the_context():
    ran = []

    def f(db: Injected[str], context: ToolContext, cache: Injected[str] = "none"):
        return db, cache, context.caller, 0 < context.remaining <= 30

    executor = ToolExecutor({"f": f, "first": lambda: ran.append(1)})
    assert executor.execute(call("f"), deps={"db": "x"}, caller="ann").output == ("x", "none", "ann", True)
    with pytest.raises(UsageError, match="f needs the dependency 'db'"):
        executor.execute_all([call("first"), call("f")])
    assert not ran


def test_a_thread_bound_connection_is_told_its_fix(caplog, execute_all):
    connection = sqlite3.connect(":memory:")
    query = tool("query", effect="read")(lambda: connection.execute("SELECT 1").fetchone())
    assert execute_all(ToolExecutor([query]), [call("query")])[0].error
    assert 'run_in="inline"' in caplog.text
    assert execute_all(ToolExecutor([query.replace(run_in="inline")]), [call("query")])[0].output == (1,)
    connection.close()


def test_cancelling_a_batch_stops_what_runs_and_starts_no_more():
    seen = []

    async def slow():
        try:
            seen.append("started")
            await asyncio.sleep(60)
        finally:
            seen.append("stopped")

    async def main():
        task = asyncio.create_task(ToolExecutor([slow]).aexecute_all([call("slow"), call("slow")]))
        while not seen:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert seen == ["started", "stopped"]

    asyncio.run(main())
