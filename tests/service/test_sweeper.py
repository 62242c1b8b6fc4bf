"""What a running service takes up by itself."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.databases import location  # noqa: F401
from tests.service.desk import Clerk
from tests.support import call, eventually
from toolrail import Agent, Reply, tool
from toolrail.agent.background import attendance
from toolrail.agent.background.sweeper import RunSweeper
from toolrail.service import ApiKey, service
from toolrail.service.direct_calls import IDLE_SECONDS

KEYS = [ApiKey("shop", "secret")]


@pytest.fixture(autouse=True)
def sweeps(monkeypatch):
    """Sweeps come quickly. The fixture waits until each replica has had time for a whole one."""
    done, sweep = {}, RunSweeper.sweep

    async def counted(self):
        await sweep(self)
        done[self] = done.get(self, 0) + 1

    def wait():
        done.clear()
        eventually(lambda: min(list(done.values()), default=0) > 2)

    monkeypatch.setattr(service, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(RunSweeper, "sweep", counted)
    return wait


def test_what_has_expired_is_woken(office):
    ann = office.serve()["ann"]
    ann.ask("refund", cents=1)
    run = ann.chat('refund {"cents": 2}')
    office.skipped = 3601
    assert "Nobody answered in time" in ann.run_when(run["run_id"], "completed")["response"]
    eventually(lambda: len(ann.read("/v1/audit", type="expired")["events"]) == 2)
    assert office.paid == []


def test_what_was_decided_elsewhere_is_completed(office):
    inner = Agent(Clerk(), [tool(lambda: "shipped", name="ship", approve=True)]).as_tool("clerk", "Ships.")
    agent = office.agent(tools=[*office.tools, inner])
    ann = office.serve(agent)["ann"]
    keys = ann.ask("refund", cents=1), ann.ask("clerk", request="ship {}")
    run = ann.chat('refund {"cents": 2}')
    for pending in agent.executor.pending():
        agent.executor.approve(pending, by="a script")
    office.skipped = IDLE_SECONDS
    assert [ann.call_when(key, "succeeded")["result"] for key in keys] == ["refunded 1", "Done: shipped"]
    assert ann.run_when(run["run_id"], "completed")["response"] == "Done: refunded 2"


def test_one_replica_takes_up_an_idle_run_and_keeps_it_while_the_model_thinks(office, sweeps):
    asked, may_answer = [], threading.Event()

    class Slow:
        async def respond(self, request):
            asked.append(request.messages[-1]["content"])
            await asyncio.to_thread(may_answer.wait, 30)
            return Reply("Done.")

    agent = office.agent(Slow())
    desk = [office.serve(agent, keys=KEYS) for _ in range(2)][-1]
    sweeps()
    ours = agent.create("ours", caller="shop")
    office.skipped = IDLE_SECONDS
    eventually(lambda: asked)
    office.skipped += IDLE_SECONDS
    sweeps()
    may_answer.set()
    desk["operator"].run_when(ours.id, "completed")
    assert asked == ["ours"]


def test_an_agent_that_was_called_as_a_tool_is_left_to_think(office, sweeps):
    asked, may_answer = [], threading.Event()

    class Slow:
        async def respond(self, request):
            asked.append(1)
            await asyncio.to_thread(may_answer.wait, 30)
            return Reply("Done.")

    agent = office.agent(tools=[Agent(Slow(), []).as_tool("clerk", "Thinks.")])
    desk = [office.serve(agent) for _ in range(2)][-1]
    sweeps()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(desk["ann"].execute, "clerk", request="Think.")
        eventually(lambda: asked)
        sweeps()
        may_answer.set()
    assert (answer.result().json()["result"], asked) == ("Done.", [1])


def test_the_run_of_a_replica_that_has_gone_silent_is_taken_once_its_lease_ends(office, sweeps):
    run = office.agent().create("hello", caller="shop")
    assert office.journal.leases.take(run.id, "gone", attendance.LEASE_SECONDS)
    operator = office.serve(keys=KEYS)["operator"]
    sweeps()
    assert operator.read(f"/v1/runs/{run.id}")["status"] == "running"
    office.skipped = attendance.LEASE_SECONDS
    operator.run_when(run.id, "completed")


def test_a_run_is_left_to_the_replica_that_has_its_tool(office, sweeps):
    with office.replica() as new:
        run = new["ann"].chat('refund {"cents": 5}')
    old = office.serve(office.agent(tools=office.tools[1:]))
    old["bob"].decide(run["pending"][0]["key"])
    sweeps()
    assert old["ann"].read(f"/v1/runs/{run['run_id']}")["status"] == "paused"
    assert office.serve()["ann"].run_when(run["run_id"], "completed")["response"] == "Done: refunded 5"


def test_a_librarys_call_without_a_key_is_never_sent_again(office, sweeps):
    """Under the service's form of its key, it would be a new call."""
    executor = office.agent().executor
    executor.execute(call("lose", memo="once"), caller="shop")
    operator = office.serve(keys=KEYS)["operator"]
    assert not operator.decide(executor.pending()[0].key, "settle", happened=False).json()["resumes"]
    sweeps()
    assert (office.paid, len(operator.read("/v1/calls")["calls"])) == (["once"], 1)


def test_a_mounted_service_resumes_its_applications_runs_but_not_a_removed_keys(office, sweeps):
    with office.replica(keys=KEYS) as before:
        shop = before["-"]
        shop.headers["Authorization"] = "Bearer secret"
        of_key = shop.chat('refund {"cents": 1}')["run_id"]
    agent = office.agent()
    own = agent.run('refund {"cents": 2}', caller="cron", tenant="acme")
    operator = office.serve(agent)["operator"]
    for pending in agent.executor.pending():
        agent.executor.approve(pending, by="a script")
    operator.run_when(own.id, "completed")
    sweeps()
    assert (office.paid, agent.get(of_key).status) == ([(2, "acme", "default")], "paused")
