"""No run is stranded, and none is worked on twice."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.desk import Clerk
from tests.support import call, eventually
from toolrail import Agent, Approval, Injected, Journal, NotFoundError, Reply, ToolExecutor, UsageError, tool
from toolrail.agent.background import attendance, sweeper
from toolrail.agent.background.runner import Access

KILLED = """
import os, sys
from tests.service.desk import Clerk
from toolrail import Agent, ToolExecutor, tool

@tool(effect="read")
def look():
    os._exit(9)

Agent(Clerk(), ToolExecutor([look], journal=sys.argv[1])).run("look {}", run_id="killed")
"""


class Shop:
    def __init__(self, path):
        self.path, self.paid, self.skipped = path, [], 0
        self.journal = Journal(path, clock=lambda: time.time() + self.skipped)

        @tool(approve=Approval(expires=3600))
        def refund(cents: int, bank: Injected[str]) -> str:
            self.paid.append((cents, bank))
            return "refunded"

        self.tools = [refund, tool(lambda: "seen", name="look", effect="read")]
        self.agent = self.agent_with(Clerk())
        self.executor = self.agent.executor

    def agent_with(self, model, *more):
        return Agent(model, ToolExecutor([*self.tools, *more], journal=self.journal, deps={"bank": "house"}))

    def ask(self, cents, **options):
        return self.agent.run(f'refund {{"cents": {cents}}}', **options)

    def approved(self, cents, **options):
        run = self.ask(cents, **options)
        self.executor.approve(run.pending[0], by="bob")
        return run

    def has_completed(self, run):
        return self.agent.get(run).status == "completed"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(attendance, "GRACE_SECONDS", 0.05)
    shop = Shop(tmp_path / "journal.db")
    yield shop
    shop.journal.close()


def test_recover_finishes_what_has_expired_was_decided_or_was_never_begun(shop):
    expired = shop.ask(1)
    shop.skipped = 3601
    approved, waiting, stored = shop.approved(2), shop.ask(3), shop.agent.create("look {}")
    outputs = {run.id: run.output for run in shop.agent.recover()}
    assert outputs.keys() == {expired.id, approved.id, stored.id}
    assert "Nobody answered in time" in outputs[expired.id]
    assert (shop.paid, shop.agent.get(waiting).status, shop.agent.recover()) == ([(2, "house")], "paused", [])


def test_recover_finishes_the_run_of_a_process_that_has_just_died(shop):
    assert subprocess.run([sys.executable, "-c", KILLED, shop.path]).returncode == 9
    assert [(run.id, run.output) for run in shop.agent.recover()] == [("killed", "Done: seen")]


def test_a_run_resumes_only_with_the_dependencies_that_it_began_with(shop, caplog):
    own = shop.approved(1, caller="ann", tenant="acme", deps={"bank": "ann of acme"})
    plain = shop.approved(2)
    assert [run.id for run in shop.agent.recover()] == [plain.id]
    assert f"Run {own.id} was given its own dependency 'bank'" in caplog.text
    shop.agent.recover(deps=lambda caller, tenant: {"bank": f"{caller} of {tenant}"})
    assert shop.paid == [(2, "house"), (1, "ann of acme")]


def test_a_stored_run_takes_its_workers_dependencies_and_an_approval_is_for_those(shop):
    shop.agent.create('refund {"cents": 1}')
    (paused,) = shop.agent.recover(deps={"bank": "north"})
    shop.executor.approve(paused.pending[0], by="bob")
    shop.agent.recover(deps={"bank": "south"})
    assert shop.paid == []


def test_two_workers_pay_each_approved_run_once(shop):
    with shop.agent.worker(max_runs=2), shop.agent_with(Clerk()).worker(max_runs=2):
        runs = [shop.approved(cents) for cents in range(6)]
        eventually(lambda: all(map(shop.has_completed, runs)))
    assert sorted(shop.paid) == [(cents, "house") for cents in range(6)]


def test_an_async_worker_uses_its_loop_and_lets_a_write_finish_at_its_end(shop):
    async def main():
        began, may_end = asyncio.Event(), asyncio.Event()

        async def wire():
            began.set()
            await may_end.wait()
            shop.paid.append("wired")

        agent = shop.agent_with(Clerk(), wire)
        run = await agent.acreate("wire {}")
        async with agent.worker():
            await began.wait()
            asyncio.get_running_loop().call_soon(may_end.set)
        assert (shop.paid, (await agent.aget(run)).status) == (["wired"], "running")
        assert [run.status for run in await agent.arecover()] == ["completed"]

    asyncio.run(main())
    assert shop.paid == ["wired"]


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_run_whose_model_is_thinking_is_left_to_its_program(shop, monkeypatch, is_elsewhere):
    asked, may_answer = [], threading.Event()

    class Slow:
        async def respond(self, request):
            asked.append(request)
            await asyncio.to_thread(may_answer.wait, 30)
            return Reply("Done.")

    agent = shop.agent_with(Slow())
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Think.")
        eventually(lambda: asked)
        if is_elsewhere:  # Another process sees only the lease.
            monkeypatch.setattr(attendance, "attended_here", set)
            eventually(shop.journal.leases.by_run)
        shop.skipped = attendance.LEASE_SECONDS / 2
        assert agent.recover() == []
        may_answer.set()
    assert (running.result().output, len(asked), shop.journal.leases.by_run()) == ("Done.", 1, {})


def test_runs_and_waiting_calls_are_listed_and_decided_within_a_tenant(shop):
    first, other = shop.ask(1, caller="ann", tenant="acme"), shop.ask(2, caller="ann", tenant="umbrella")
    second, done = shop.ask(3, caller="bob", tenant="acme"), shop.agent.run("look {}", tenant="acme")

    def waiting(**filters):
        return [call.arguments["cents"] for call in shop.executor.pending(**filters)]

    assert (waiting(tenant="acme"), waiting(caller="ann"), waiting(tool="look")) == ([1, 3], [1, 2], [])
    assert waiting(tenant="acme", tool="refund", limit=1, offset=1) == [3]
    assert [run.id for run in shop.agent.runs(tenant="acme")] == [done.id, second.id, first.id]
    (listed,) = shop.agent.runs(status="paused", caller="ann", limit=1)
    assert (listed.id, listed.tenant, listed.pending[0].key) == (other.id, "umbrella", other.pending[0].key)

    for answer in shop.executor.approve, shop.executor.deny:
        with pytest.raises(NotFoundError, match="No call has the key"):
            answer(other.pending[0], tenant="acme")
    assert asyncio.run(shop.executor.aapprove(other.pending[0], tenant="umbrella")).applied
    assert waiting() == [1, 3]


def test_a_mistake_is_named(shop):
    for mistake in Agent(Clerk()).worker, Agent(Clerk()).recover, Agent(Clerk()).runs:
        with pytest.raises(UsageError, match="journal="):
            mistake()
    with pytest.raises(UsageError, match="status is one of"):
        shop.agent.runs(status="pending")


def test_a_run_that_was_lost_to_a_worker_who_died_is_woken_as_soon_as_that_lease_ends(shop):
    run, woken = shop.approved(1), []

    async def find_access(run):
        return Access()

    sweep = sweeper.RunSweeper(shop.journal, find_access, woken.append, lambda: True).sweep
    asyncio.run(sweep())
    asyncio.run(sweep())
    assert len(woken) == 1
    assert shop.journal.leases.take(run.id, "the other", attendance.LEASE_SECONDS)
    shop.skipped = attendance.LEASE_SECONDS + 1
    asyncio.run(sweep())
    assert len(woken) == 2


def test_a_sync_worker_does_not_wait_for_the_model_at_its_end_and_starts_no_call_afterwards(shop):
    asked, may_answer = threading.Event(), threading.Event()

    class Slow:
        async def respond(self, request):
            asked.set()
            await asyncio.to_thread(may_answer.wait, 30)
            return Reply(calls=[call("wire")])

    agent = shop.agent_with(Slow(), tool("wire")(lambda: shop.paid.append("wired")))
    run = agent.create("Wire it.")
    with agent.worker():
        asked.wait()
    may_answer.set()
    eventually(lambda: agent.get(run).messages[1:])
    assert (shop.paid, agent.get(run).status) == ([], "running")
