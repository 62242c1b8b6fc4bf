"""Runs on a real Temporal server, with the worker in this process."""

import asyncio
import threading
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowHistory
from temporalio.common import RetryPolicy
from temporalio.worker import Replayer

from benchmarks.cluster import wait_for
from benchmarks.payments import PromptedModel, script
from toolrail import (
    Agent,
    Approval,
    IncompleteRunError,
    Injected,
    NotFoundError,
    ToolCall,
    ToolExecutor,
    UsageError,
    tool,
)
from toolrail.agent import RunSession
from toolrail.integrations.temporal import TemporalRuns, TemporalUnavailableError, work, worker, workflow
from toolrail.integrations.temporal.workflow import RunWorkflow
from toolrail.runtime.backends import LOOP
from toolrail.testing import ScriptedModel


@pytest.fixture
def paid():
    return []


@pytest.fixture
def agent_with(postgres, paid):
    @tool(approve=True)
    def pay(cents: int) -> str:
        paid.append(cents)
        return f"paid {cents}"

    def agent_with(*tools, model=None, **options):
        executor = ToolExecutor([pay, *tools], journal=postgres.new_database())
        return Agent(model or PromptedModel(), executor, **options)

    return agent_with


PAY = [("pay", {"cents": 5})]


def ask_workflow(runs, run, method):
    async def ask():
        async with runs.connection() as client:
            return await getattr(client.get_workflow_handle(runs.workflow_id(run.id)), method)()

    return asyncio.run(ask())


def test_a_run_is_queued_paused_approved_and_finished(agent_with, runs, working, paid):
    agent = agent_with()
    run = runs.start(agent, script(PAY))
    with pytest.raises(TimeoutError):
        runs.join(agent, run, timeout=0.3)  # There is no worker yet.
    with working(agent):
        run = runs.join(agent, run, timeout=30)
        assert (run.status, paid) == ("paused", [])
        for _ in range(3):
            runs.resume(agent, run, approve=[run.pending[0].key])
        assert runs.join(agent, run, timeout=30).output == "paid 5"
        assert ask_workflow(runs, run, "result") == "completed"
        runs.resume(agent, run)
        assert ask_workflow(runs, run, "result") == "completed"
    assert paid == [5]


def test_paused_runs_hold_no_worker(agent_with, runs, working):
    agent = agent_with()

    async def start_and_join():
        return await runs.ajoin(agent, await runs.astart(agent, script(PAY)), timeout=30)

    async def several():
        return await asyncio.gather(*(start_and_join() for _ in range(4)))

    with working(agent, max_runs=1):
        assert [run.status for run in asyncio.run(several())] == ["paused"] * 4


def test_a_decision_whose_wake_was_lost_is_picked_up(agent_with, runs, working, paid):
    agent = agent_with()
    with working(agent):
        run = runs.join(agent, runs.start(agent, script(PAY)), timeout=30)

        def has_looked_in_vain():
            waiting = ask_workflow(runs, run, "describe").raw_description.pending_activities
            return any(activity.last_failure.message == "The run waits for a person." for activity in waiting)

        wait_for(has_looked_in_vain)
        agent.executor.approve(run.pending[0].key)
        assert runs.join(agent, run, timeout=30).output == "paid 5"
    assert paid == [5]


def test_temporal_holds_nothing_of_the_transcript_however_long(agent_with, runs, working):
    @tool(effect="read")
    def page(number: int) -> str:
        return f"confidential {number} " * 3000

    agent = agent_with(page, max_iterations=100)
    with working(agent):
        run = runs.start(agent, script(*([("page", {"number": number})] for number in range(60))))
        run = runs.join(agent, run, timeout=60)
        ask_workflow(runs, run, "result")
    assert sum(len(result.content) for result in run.results) > 2 * 2**20  # Temporal's limit for a payload
    history = ask_workflow(runs, run, "fetch_history")
    assert len(history.events) < 15
    assert not any(b"confidential" in event.SerializeToString() for event in history.events)


def test_a_run_outlasts_temporals_limit_on_history(agent_with, runs, working, paid):
    """The test server ends a workflow at 100 events, and a pause takes about 20."""
    agent = agent_with()
    with working(agent):
        run = runs.start(agent, script(*([("pay", {"cents": cents})] for cents in range(8))))
        while (run := runs.join(agent, run, timeout=30)).pending:
            runs.resume(agent, run, approve=[run.pending[0].key])
        assert ask_workflow(runs, run, "result") == "completed"
    first_event = ask_workflow(runs, run, "fetch_history").events[0]
    assert first_event.workflow_execution_started_event_attributes.continued_execution_run_id
    assert paid == list(range(8))


def test_an_inner_agents_approval_pauses_the_outer_run(agent_with, runs, working, paid):
    clerk = Agent(PromptedModel(), list(agent_with().executor))
    agent = agent_with(clerk.as_tool("clerk", "Pays."))
    with working(agent):
        run = runs.join(agent, runs.start(agent, script([("clerk", {"request": script(PAY)})])), timeout=30)
        assert ([call.name for call in run.pending], paid) == (["pay"], [])
        runs.resume(agent, run, approve=[run.pending[0].key])
        assert runs.join(agent, run, timeout=30).output == "paid 5"


def test_each_caller_gets_its_own_dependencies(agent_with, runs, working):
    @tool(effect="read")
    def balance(account: Injected[str]) -> str:
        return account

    agent = agent_with(balance)
    prompt = script([("balance", {})])
    with working(agent, deps=lambda caller: {"account": f"account of {caller}"}):
        started = [runs.start(agent, prompt, caller=caller) for caller in ("north", "south")]
        assert [runs.join(agent, run, timeout=30).output for run in started] == ["account of north", "account of south"]
    with pytest.raises(UsageError, match="cannot travel"):
        runs.start(agent, prompt, deps={"account": "mine"})
    with pytest.raises(UsageError, match="needs the dependency 'account'"):
        asyncio.run(work(agent, runs))


def test_a_workers_failure_is_retried_and_its_text_stays_out_of_temporal(agent_with, runs, working, caplog):
    mended = threading.Event()

    async def deps(caller):
        if not mended.is_set():
            raise ConnectionError("password=hunter2")
        return {}

    def failure():
        waiting = ask_workflow(runs, run, "describe").raw_description.pending_activities
        return "".join(str(activity.last_failure) for activity in waiting)

    agent = agent_with()
    with working(agent, deps=deps):
        run = runs.start(agent, script())
        told = wait_for(failure)
        mended.set()
        assert runs.join(agent, run, timeout=30).status == "completed"
    assert "ConnectionError" in told
    assert "hunter2" not in told
    assert "hunter2" in caplog.text


def test_a_run_whose_provider_failed_goes_on_only_when_resumed(agent_with, runs, working):
    agent = agent_with(model=ScriptedModel([ConnectionError("down"), "Back."]))
    with working(agent):
        run = runs.join(agent, runs.start(agent, "Hello"), timeout=30)
        assert (run.status, ask_workflow(runs, run, "result")) == ("failed", "failed")
        assert runs.join(agent, runs.resume(agent, run), timeout=30).output == "Back."


def test_a_cancelled_run_ends_its_workflow(agent_with, runs, working, paid):
    agent = agent_with()
    with working(agent):
        run = runs.join(agent, runs.start(agent, script(PAY)), timeout=30)
        agent.cancel(run)
        runs.resume(agent, run, approve=[run.pending[0].key])
        assert ask_workflow(runs, run, "result") == "cancelled"
    assert paid == []


def test_a_wake_during_the_last_step_is_not_lost(agent_with, runs, working):
    class FailsWhileBeingResumed(ScriptedModel):
        async def respond(self, request):
            if not self.requests:
                await runs.wake("the-run")
            return await super().respond(request)

    agent = agent_with(model=FailsWhileBeingResumed([ConnectionError("down"), "Back."]))
    with working(agent):
        run = runs.start(agent, "Hello", run_id="the-run")
        assert ask_workflow(runs, run, "result") == "completed"


def test_cancelling_the_workflow_leaves_the_run_resumable(agent_with, runs, working):
    began, release, done = threading.Event(), threading.Event(), []

    def slow() -> None:
        began.set()
        release.wait(30)
        done.append("slow")

    agent = agent_with(slow, model=ScriptedModel([[ToolCall("1", "slow", {})], "Done."]))
    with working(agent):
        run = runs.start(agent, "Go")
        assert began.wait(30)
        ask_workflow(runs, run, "cancel")
        wait_for(lambda: ask_workflow(runs, run, "describe").status is WorkflowExecutionStatus.CANCELED)
        release.set()
        run = runs.join(agent, runs.resume(agent, run), timeout=30)
    assert (run.status, done, [result.error for result in run.results]) == ("completed", ["slow"], [None])


def test_service_comes_back_after_an_outage_of_temporal(agent_with, runs, working, temporal, monkeypatch):
    agent = agent_with()
    unconnected = TemporalRuns(temporal.address, namespace=runs.namespace, task_queue=runs.task_queue)
    with working(agent):
        paused = runs.join(agent, runs.start(agent, script(PAY)), timeout=30)
        temporal.stop()
        monkeypatch.setattr("toolrail.integrations.temporal.runs.MAX_WAIT_SECONDS", 1)
        try:
            assert not asyncio.run(runs.is_up())
            with pytest.raises(TemporalUnavailableError, match=temporal.address) as refusal:
                unconnected.start(agent, script())
        finally:
            temporal.start()
        monkeypatch.undo()
        stored = unconnected.resume(agent, refusal.value.run)
        runs.resume(agent, paused, deny={paused.pending[0].key: "No."})
        assert [runs.join(agent, run, timeout=60).status for run in (stored, paused)] == ["completed"] * 2


def test_mistakes_are_named(agent_with, runs, temporal):
    with pytest.raises(UsageError, match="HOST:PORT"):
        TemporalRuns(f"http://{temporal.address}")
    with pytest.raises(UsageError, match="journal"):
        runs.start(Agent(PromptedModel()), script())
    with pytest.raises(NotFoundError):
        runs.join(agent_with(), "no-such-run")
    with pytest.raises(TemporalUnavailableError, match="misspelt"):
        asyncio.run(TemporalRuns(temporal.address, namespace="misspelt").check())


def pending_activity(runs, run):
    return next(iter(ask_workflow(runs, run, "describe").raw_description.pending_activities), None)


def test_heartbeats_go_on_while_a_tool_blocks_the_event_loop(agent_with, runs, working, monkeypatch):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0.2)
    began, release, beats = threading.Event(), threading.Event(), set()

    async def blocks() -> None:
        began.set()
        release.wait(30)

    def has_beaten_often():
        beats.add(pending_activity(runs, run).last_heartbeat_time.ToNanoseconds())
        return len(beats) > 3

    agent = agent_with(blocks)
    with working(agent):
        run = asyncio.run(runs.astart(agent, script([("blocks", {})])))
        assert began.wait(30)
        wait_for(has_beaten_often)
        assert agent.get(run.id).status == "running"
        release.set()
        assert runs.join(agent, run, timeout=30).status == "completed"


def test_a_run_wakes_when_its_request_expires(agent_with, runs, working, monkeypatch):
    @tool(approve=Approval(expires=2))
    def refund() -> None: ...

    hour = timedelta(hours=1)  # So that no look in the usual course finds it.
    monkeypatch.setattr(worker, "FIRST_LOOK", hour)
    monkeypatch.setattr(workflow, "_EVER_LESS_OFTEN", RetryPolicy(initial_interval=hour))
    agent = agent_with(refund)
    with working(agent):
        run = runs.start(agent, script([("refund", {})]))
        wait_for(lambda: agent.get(run.id).status == "completed")
    assert "in time" in agent.get(run.id).results[0].content


def test_workers_honour_what_a_key_may_do_now(agent_with, runs, working, paid):
    def wipe(tenant: Injected[str] = "main") -> None:
        wiped.append(tenant)

    def publish(*keys):
        holders = [
            SimpleNamespace(name=name, tenant=None, tools=tools, dependencies={"tenant": "acme", "token": "hunter2"})
            for name, tools in keys
        ]
        asyncio.run(runs.publish_keys(agent, holders))

    agent, wiped, names = agent_with(wipe), [], ["kept", "narrowed", "removed"]
    publish(*((name, None) for name in names))
    with working(agent):
        # Identical payments that begin at once may warn of no repeat, and one of them would be asked about again.
        prompts = [script([("pay", {"cents": cents})], [("wipe", {})]) for cents in (5, 6, 7)]
        started = [runs.start(agent, prompt, caller=name) for prompt, name in zip(prompts, names, strict=True)]
        paused = [runs.join(agent, run, timeout=30) for run in started]
        publish(("kept", None), ("narrowed", ["pay"]))
        agent.executor.journal.prune(0)
        ended = [runs.join(agent, runs.resume(agent, run, approve=run.pending), timeout=30) for run in paused]
        assert ([run.status for run in ended], paid, wiped) == (["completed", "completed", "failed"], [5, 6], ["acme"])
        publish(("removed", None))
        assert runs.join(agent, runs.resume(agent, ended[-1]), timeout=30).status == "completed"
    assert "hunter2" not in str(agent.executor.journal.marks.get(f"lasting/keys/{runs.task_queue}"))


def test_a_run_that_no_worker_can_resume_fails_until_one_can(agent_with, runs, working, monkeypatch):
    def balance(account: Injected[str] = "main") -> str:
        return account

    monkeypatch.setattr(worker, "TRIES", 2)
    agent = agent_with(balance)
    run = agent.create(script([("balance", {})]), deps={"account": "mine"})
    with working(agent):
        assert runs.join(agent, runs.resume(agent, run), timeout=30).status == "failed"
    with working(agent, deps=lambda caller: {"account": "mine"}):
        assert runs.join(agent, runs.resume(agent, run), timeout=30).output == "mine"


def test_nobody_waits_for_ever_on_a_workflow_that_was_terminated(agent_with, runs, monkeypatch):
    monkeypatch.setattr("toolrail.integrations.temporal.runs.POLL_SECONDS", 0.01)
    agent = agent_with()
    run = runs.start(agent, script())
    ask_workflow(runs, run, "terminate")
    with pytest.raises(IncompleteRunError, match="stopped in Temporal") as caught:
        runs.join(agent, run, timeout=30)
    assert caught.value.run.status == "running"


def test_a_workflow_of_the_first_release_replays():
    """That release wrote the history, of a run that paused twice. It is never to be regenerated."""
    history = Path(__file__).with_name("first_release_workflow.json").read_text()
    asyncio.run(Replayer(workflows=[RunWorkflow]).replay_workflow(WorkflowHistory.from_json("toolrail/r", history)))


def test_a_stop_from_another_process_holds_back_the_next_write_until_the_run_is_resumed(postgres, runs, working, paid):
    began, may_end = threading.Event(), threading.Event()

    def pay(cents: int) -> str:
        began.set()
        may_end.wait(30)
        paid.append(cents)
        return "paid"

    turn = [ToolCall(str(cents), "pay", {"cents": cents}) for cents in (1, 2)]
    agent = Agent(ScriptedModel([turn, "Done."]), ToolExecutor([pay], journal=postgres.new_database()))

    async def stop(run):
        await (await RunSession.open(agent.settings, run.id, LOOP)).stop()

    with working(agent):
        run = runs.start(agent, "Pay twice.", conversation="chat")
        assert began.wait(30)
        asyncio.run(stop(run))
        may_end.set()
        assert (runs.join(agent, run, timeout=30).status, paid) == ("failed", [1])
        runs.resume(agent, run)
        assert (runs.join(agent, run, timeout=30).output, paid) == ("Done.", [1, 2])
