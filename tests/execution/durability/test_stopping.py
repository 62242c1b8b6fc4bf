"""What an interruption, a stop, a switch or a late refusal does to work that has begun."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

from tests.support import call, raising
from toolrail import Agent, Approval, ToolError, ToolExecutor, tool
from toolrail.agent import RunSession
from toolrail.agent.background import attendance
from toolrail.runtime import workers
from toolrail.runtime.backends import LOOP, LoopBackend
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

RUN_TASK = ContextVar("run_task")


@pytest.mark.parametrize(("effect", "is_ended"), [("write", True), ("read", False)])
def test_an_interrupted_resume_ends_the_run_only_if_it_has_begun_a_write(tmp_path, effect, is_ended):
    @tool(effect=effect, approve=True)
    async def work():
        has_started.set()
        await asyncio.Event().wait()

    async def interrupt():
        task = asyncio.create_task(agent.aresume(run.id, approve=run.pending))
        await has_started.wait()
        task.cancel()
        await asyncio.wait([task])

    has_started = asyncio.Event()
    agent = Agent(ScriptedModel([[call("work")]]), ToolExecutor([work], journal=tmp_path / "journal.db"))
    run = agent.run("Go.")
    asyncio.run(interrupt())
    assert (agent.get(run.id).status == "cancelled") == is_ended


def test_a_stop_from_elsewhere_lets_a_workers_write_finish_and_starts_no_other(tmp_path, monkeypatch):
    @tool(effect="write")
    async def pay(cents: int):
        elsewhere = await RunSession.open(agent.settings, run.id, LOOP)
        await elsewhere.stop()
        paid.append(cents)

    paid, turn = [], [call("pay", cents=1), call("pay", cents=2)]
    agent = Agent(ScriptedModel([turn]), ToolExecutor([pay], journal=tmp_path / "journal.db"))
    run = agent.create("Pay.", conversation="c")
    monkeypatch.setattr(attendance, "GRACE_SECONDS", 0)
    agent.recover()
    assert (agent.get(run.id).status, paid) == ("failed", [1])


def test_a_read_that_has_a_record_is_not_stopped_with_the_writes(journal):
    look = tool("look", effect="read", approve=True)(lambda: "seen")
    executor = ToolExecutor([look], journal=journal, approver=lambda pending: True)
    executor.disable(by="olga", reason="The bank is down.")
    assert executor.execute(call("look"), key="k").output == "seen"


def test_a_paused_script_that_is_then_refused_takes_back_its_requests_and_no_others(done, journal):
    def guard(call, context, proceed):
        if call.name in forbidden:
            raise ToolError("No more scripts.")
        return proceed()

    def send_script(key):
        return executor.execute(call("run_script", code="pay()"), key=key)

    forbidden, pay = [], tool("pay", approve=True)(lambda: done.append(1))
    executor = ToolExecutor([pay, run_script], journal=journal, middleware=[guard])
    (withdrawn,), (other,) = send_script("a").pending, send_script("b").pending
    forbidden.append("run_script")
    assert send_script("a").error
    assert [pending.key for pending in executor.pending()] == [other.key]
    forbidden.clear()
    assert (executor.approve(withdrawn).applied, bool(send_script("a").error), done) == (False, True, [])


def test_ctrl_c_does_not_end_a_run_whose_write_another_worker_has_taken_over(journal, on_sleep):
    def pay():
        has_started.set()
        return may_end.wait(20) and "receipt"

    def overtaken(call, context, proceed):
        other.start()
        assert has_started.wait(20)
        return proceed()

    def press_ctrl_c(seconds):
        raise KeyboardInterrupt

    has_started, may_end = threading.Event(), threading.Event()
    ahead = Agent(ScriptedModel(["Paid."]), ToolExecutor([pay], journal=journal))
    behind = Agent(ScriptedModel([[call("pay")]]), ToolExecutor([pay], journal=journal, middleware=[overtaken]))
    other = threading.Thread(target=ahead.resume, args=["r"])
    on_sleep(press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        behind.run("Pay.", run_id="r")
    may_end.set()
    other.join()
    assert ahead.get("r").output == "Paid."


def test_a_plain_write_is_not_tried_again_once_it_has_been_switched_off(done):
    def pay():
        done.append(1)
        executor.disable(by="olga", reason="The bank is down.")
        raise ToolError("Busy.", recoverable=True, retry_after=0)

    executor = ToolExecutor([pay], max_retries=1)
    run = Agent(ScriptedModel([[call("pay")], "Sorry."]), executor).run("Pay.")
    assert ("switched off" in run.results[0].content, done) == (True, [1])


def test_a_write_is_not_tried_again_once_its_approval_has_run_out(done, journal, clock):
    @tool(approve=Approval(expires=60))
    def pay():
        done.append(1)
        clock.now += 60
        raise ToolError("Busy.", recoverable=True, retry_after=0)

    executor = ToolExecutor([pay], journal=journal, max_retries=1)
    executor.approve(*executor.execute(call("pay"), key="k").pending)
    assert ("approval expired" in executor.execute(call("pay"), key="k").content, done) == (True, [1])


def cancelled_run(tools):
    """Give the run of one call of `work`, during which the test cancels `RUN_TASK`."""

    async def run():
        RUN_TASK.set(asyncio.current_task())
        with pytest.raises(asyncio.CancelledError) as caught:
            await Agent(ScriptedModel([[call("work")]]), tools).arun("Go.", run_id="r")
        return caught.value.run

    return asyncio.run(run())


@pytest.mark.parametrize(("effect", "in_doubt"), [("write", ["r:1:0"]), ("read", None)])
def test_the_history_names_a_write_that_was_interrupted_as_in_doubt(effect, in_doubt):
    @tool(effect=effect)
    async def work():
        RUN_TASK.get().cancel()
        await asyncio.Event().wait()

    assert cancelled_run([work]).messages[2].get("in_doubt") == in_doubt


def test_a_write_that_is_cancelled_while_it_waits_for_a_thread_is_not_in_doubt(done, monkeypatch):
    async def be_cancelled(*arguments):
        RUN_TASK.get().cancel()
        return await wait_started(*arguments)

    wait_started = LoopBackend.wait_started
    monkeypatch.setattr(LoopBackend, "wait_started", be_cancelled)
    monkeypatch.setattr(workers._ToolPool, "_has_room", lambda pool, lane: False)
    (result,) = cancelled_run({"work": lambda: done.append(1)}).results
    assert (result.error.type, result.error.outcome_unknown, done) == ("cancelled", False, [])


def test_ctrl_c_between_two_tries_closes_the_record_so_that_no_worker_tries_again(journal, on_sleep):
    pay = tool("pay")(raising(ToolError("Busy.", recoverable=True, retry_after=1)))
    on_sleep(lambda seconds: raising(KeyboardInterrupt())())
    with pytest.raises(KeyboardInterrupt):
        Agent(ScriptedModel([[call("pay")]]), ToolExecutor([pay], journal=journal, max_retries=1)).run("Pay.")
    assert [(record.state, record.has_succeeded) for record in journal.calls()] == [("done", False)]
