"""What an interruption, a stop, a switch or a late refusal does to work that has begun."""

import asyncio
import threading

import pytest

from tests.support import call
from toolrail import Agent, Approval, ToolError, ToolExecutor, tool
from toolrail.agent import RunSession
from toolrail.agent.background import attendance
from toolrail.runtime.backends import LOOP
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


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
