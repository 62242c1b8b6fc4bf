import threading
import time
from contextlib import nullcontext

import httpx2
import pytest

from tests.support import call, chat_response
from toolrail import Injected, PerCall, ToolContext, ToolError, ToolExecutor, process_response, tool
from toolrail.execution.layers import cache
from toolrail.runtime.backends import ThreadBackend


@pytest.fixture
def waits(monkeypatch):
    """The seconds that retries would have slept."""
    seconds = []

    async def sleep(_, delay):
        seconds.append(delay)

    monkeypatch.setattr(ThreadBackend, "sleep", sleep)
    return seconds


@pytest.mark.parametrize(
    ("options", "error", "tries"),
    [
        ({"effect": "read"}, ConnectionError(), 3),
        ({"effect": "read"}, httpx2.ConnectError(""), 3),
        ({"effect": "idempotent"}, TimeoutError(), 3),
        ({"effect": "read"}, ValueError("connection timeout"), 1),
        ({"effect": "read", "retry_on": ValueError, "max_retries": 4}, ValueError(), 5),
        ({"effect": "read"}, ToolError("no"), 1),
        ({"retry_on": ConnectionError}, ConnectionError(), 1),
        ({}, ToolError("later", recoverable=True), 3),
        ({}, ToolError("much later", recoverable=True, retry_after=3600), 1),
    ],
)
def test_retries_follow_the_effect(waits, options, error, tries):
    seen = []

    @tool(**options)
    def f(items: list[int], context: ToolContext):
        seen.append((context.key, len(items)))
        items.append(0)
        raise error

    assert ToolExecutor([f]).execute(call("f", items=[])).error
    assert seen == [(seen[0][0], 0)] * tries
    assert len(waits) == tries - 1
    assert all(0.05 * 2**n <= wait <= 0.1 * 2**n for n, wait in enumerate(waits))


def test_retry_after_is_honoured_and_process_response_does_not_retry(waits):
    errors = [ToolError("busy", recoverable=True, retry_after=2)] * 2

    def f():
        if errors:
            raise errors.pop()

    assert process_response(chat_response(("f", "")), [f])[0].error.retry_after == 2
    assert ToolExecutor([f]).execute(call("f")).error is None
    assert waits == [2]


def test_a_rate_limit_waits_within_the_deadline_and_refuses_past_it(execute_all):
    quick = tool("quick", rate_limit="1/second")(lambda: time.time())
    start = time.time()
    results = execute_all(ToolExecutor([quick]), [call("quick"), call("quick")])
    assert max(result.output for result in results) - start >= 1
    slow = tool("slow", rate_limit="2/hour")(lambda: 1)
    results = [process_response(chat_response(("slow", "")), [slow])[0] for _ in range(3)]
    assert [result.error and result.error.type for result in results] == [None, None, "rate_limit"]
    assert 3500 < results[2].error.retry_after <= 3600


def test_max_concurrency(execute_all):
    running, peaks, pair = [], [], threading.Barrier(2, timeout=10)

    @tool(effect="read", max_concurrency=2)
    def f():
        running.append(1)
        pair.wait()
        peaks.append(len(running))
        pair.wait()
        running.pop()

    assert not any(result.error for result in execute_all(ToolExecutor([f]), [call("f") for _ in range(8)]))
    assert max(peaks) == 2


def test_a_hung_call_keeps_its_place(hang, time_out):
    executor = ToolExecutor([tool("f", max_concurrency=1)(lambda: hang())])
    assert executor.execute(call("f")).error.type == "timeout"
    time_out()
    assert executor.execute(call("f")).error.type == "unavailable"
    hang.release()
    assert ToolExecutor([executor.registry["f"].replace(timeout=9)]).execute(call("f")).output is True


def test_the_cache_holds_successes_for_one_caller_and_one_set_of_dependencies():
    runs = []

    @tool(effect="read", cache=60)
    def f(n: int, db: Injected[object]):
        runs.append(n)
        if n < 0:
            raise ToolError("no")
        return [n]

    executor = ToolExecutor([f], deps={"db": []})
    executor.execute(call("f", n=1)).output.clear()
    assert executor.execute(call("f", n="1")).output == [1]
    assert runs == [1]
    executor.execute(call("f", n=1), caller="ann")
    executor.execute(call("f", n=1), deps={"db": []})
    executor.execute_all([call("f", n=-1), call("f", n=-1)])
    assert runs == [1, 1, 1, -1, -1]
    for n in range(2, cache.MAX_ENTRIES + 2):
        executor.execute(call("f", n=n))
    executor.execute(call("f", n=1))
    assert runs[-1] == 1


def test_the_cache_expires():
    executor = ToolExecutor([tool("f", effect="read", cache=0.01)(lambda: time.monotonic())])
    first = executor.execute(call("f")).output
    time.sleep(0.02)
    assert executor.execute(call("f")).output > first


def test_a_read_that_takes_a_per_call_dependency_is_never_served_from_the_cache():
    tenants = iter(["acme", "globex"])

    @tool(effect="read", cache=60)
    def orders(db: Injected[str]):
        return db

    executor = ToolExecutor([orders], deps={"db": PerCall(lambda: nullcontext(next(tenants)))})
    assert [executor.execute(call("orders")).output for _ in range(2)] == ["acme", "globex"]
