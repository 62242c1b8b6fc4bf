import asyncio
import threading
from functools import partial

import pytest

from tests.runtime.programs import run_program
from toolrail import ToolError
from toolrail.runtime import workers
from toolrail.runtime.backends import LOOP, THREAD, run_sync


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(workers, "MAX_THREADS", 4)
    monkeypatch.setattr(workers, "RESERVED_THREADS", 1)
    monkeypatch.setattr(workers, "_pools", {})


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def fill(release, lane="hangs"):
    return [THREAD.start(release.wait, lane) for _ in range(4)]


def test_jobs_past_the_bound_queue_and_start_in_order(release):
    first, *_ = fill(release)
    order = []
    queued = [THREAD.start(partial(order.append, n), "hangs") for n in range(20)]
    assert not any(job.running() for job in queued)
    THREAD.abandon(first)
    queued[-1].result(20)
    assert order == list(range(20))


def test_a_job_that_got_no_thread_in_time_never_starts(release):
    hung, started = fill(release), []
    job = THREAD.start(partial(started.append, "late"), "hangs")
    assert not run_sync(THREAD.wait_started(job, 0))
    last = THREAD.start(partial(started.append, "last"), "hangs")
    release.set()
    assert run_sync(THREAD.wait_started(last, None))
    for each in *hung, last:
        each.result(20)
    assert started == ["last"]


def test_cancelling_the_wait_for_a_thread_withdraws_the_job(release):
    async def main():
        waiting = asyncio.create_task(LOOP.wait_started(job, None))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])

    fill(release)
    job = LOOP.start(print, "hangs")
    asyncio.run(main())
    assert job.cancelled()


def test_hung_jobs_starve_neither_other_tools_nor_the_journal(release):
    fill(release)
    others = [THREAD.start(partial(int, n), "other") for n in range(10)]
    assert [job.result(20) for job in others] == list(range(10))
    assert asyncio.run(LOOP.blocking(lambda: "stored")) == "stored"


def test_jobs_that_wait_for_jobs_do_not_deadlock():
    everyone = threading.Barrier(4)

    def parent():
        everyone.wait()
        return THREAD.start(lambda: "child", "tool").result(20)

    parents = [THREAD.start(parent, "tool") for _ in range(4)]
    assert [job.result(20) for job in parents] == ["child"] * 4


def test_blocking_work_that_queues_runs_even_if_nobody_waits_any_more(release):
    async def main():
        tasks = [asyncio.create_task(workers.in_thread(partial(store, n))) for n in range(5)]
        await asyncio.sleep(0)
        tasks[-1].cancel()
        await asyncio.wait(tasks[-1:])

    def store(n):
        release.wait()
        if n == 4:
            stored.set()

    stored = threading.Event()
    asyncio.run(main())
    release.set()
    assert stored.wait(20)


def test_a_cancellation_waits_for_toolrails_own_blocking_work(release):
    async def main():
        task = asyncio.create_task(LOOP.blocking(release.wait))
        await asyncio.sleep(0)
        task.cancel()
        assert not (await asyncio.wait([task], timeout=0.02))[0]
        release.set()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())


def test_a_tool_for_which_the_system_has_no_thread_is_known_not_to_have_started(monkeypatch):
    def refuse(function):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(workers, "run_in_thread", refuse)
        errors = [THREAD.start(print).exception(20) for _ in range(10)]
    assert all(isinstance(error, ToolError) and error.recoverable for error in errors)
    assert THREAD.start(lambda: "fine").result(20) == "fine"


def test_an_exit_waits_for_a_job_that_asks_for_it_and_for_what_that_detaches():
    program = """
        import atexit, threading
        from toolrail.runtime.backends import THREAD

        async def record(backend):
            await backend.blocking(lambda: print("recorded"))

        exiting = threading.Event()
        atexit.register(exiting.set)
        job = THREAD.start(lambda: exiting.wait() and print("finished"))
        job.add_done_callback(lambda _: THREAD.detach(record))
        THREAD.abandon(job, finish_at_exit=True)
        THREAD.abandon(THREAD.start(threading.Event().wait))
        THREAD.abandon(THREAD.start(threading.Event().wait), finish_at_exit=True, until=THREAD.monotonic())
    """
    assert run_program(program) == ["finished", "recorded"]
