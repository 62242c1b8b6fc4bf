"""A run with an approved refund, killed at every point, and then taken up by two workers at once."""

import itertools
import os
import signal

import pytest

from tests.execution.transactions.shop import HOSTS, Shop, refund
from tests.journal.desk import PRELOADED, PROCESSES, in_processes
from tests.support import eventually
from toolrail import Agent, Reply
from toolrail.execution.transactions.receipts import Receipts
from toolrail.journal.database import Database

DRIVERS = ["aiosqlite", "asyncpg", "django.db.models", "django.db.backends.sqlite3.base"]
PROCESSES.set_forkserver_preload([*PRELOADED, __name__, "toolrail.execution.transactions.runner", *DRIVERS])


class Model:
    async def respond(self, request):
        last = request.messages[-1]
        return Reply("done") if last["role"] == "tool" else Reply(calls=[refund(int(last["content"]))])


def agent_of(shop):
    return Agent(Model(), shop.executor({"approve": True}))


def die_at(place, run_id, wanted):
    """Resume a run, with SIGKILL at the nth point: round each commit, and after each statement of the transaction."""
    shop, points = Shop(*place), itertools.count()

    def point(value=None):
        if next(points) == wanted:
            os.kill(os.getpid(), signal.SIGKILL)
        return value

    agent, transact, execute = agent_of(shop), Database.transact, Receipts._execute
    Database.transact = lambda self, work, **how: point(transact(self, lambda database: point(work(database)), **how))
    Receipts._execute = lambda *arguments, **values: point(execute(*arguments, **values))
    shop.after_insert = shop.after_commit = point
    agent.resume(run_id)


def finish(place, run_id, both):
    agent = agent_of(Shop(*place))
    both.wait()
    run = agent.resume(run_id)
    assert (run.output, run.results[0].output) == ("done", {"paid": int(run_id)})


@pytest.mark.parametrize("host", HOSTS)
def test_killed_anywhere_each_refund_is_made_exactly_once_and_nobody_is_asked(host, url, tmp_path):
    shares_database = host != "async" and url.startswith("postgresql")
    place = host, url, url if shares_database else str(tmp_path / "journal.db")
    shop = Shop(*place).create()
    agent = agent_of(shop)
    for point in itertools.count():
        run = agent.run(str(point), run_id=str(point))
        agent.executor.approve(run.pending[0], by="bob")
        (code,) = in_processes(1, die_at, place, run.id, point)
        assert agent.executor.pending() == []
        assert in_processes(2, finish, place, run.id, PROCESSES.Barrier(2)) == [0, 0]
        assert shop.refunds == list(range(point + 1))
        if code == 0:
            break
        assert code == -signal.SIGKILL
    settled = {event.details["happened"] for event in agent.executor.journal.events() if event.type == "settled"}
    assert settled == {True, False}  # Some kills came before the commit, and some after it.


def die_in(place, hook):
    shop = Shop(*place)
    setattr(shop, hook, lambda: os.kill(os.getpid(), signal.SIGKILL))
    agent_of(shop).resume("5")


def work(place):
    told = []
    agent = Agent(Model(), Shop(*place).executor({"approve": True}, on_pending=told.append))
    with agent.worker():
        eventually(lambda: agent.runs(status="completed"), 60)
    assert [call for call in told if not call.needs_approval] == []


@pytest.mark.parametrize("hook", ["after_insert", "after_commit"])
def test_two_background_workers_finish_a_killed_run_and_on_pending_hears_nothing_of_it(url, tmp_path, hook):
    place = "async", url, str(tmp_path / "journal.db")
    shop = Shop(*place).create()
    agent = agent_of(shop)
    agent.executor.approve(agent.run("5", run_id="5").pending[0], by="bob")
    assert in_processes(1, die_in, place, hook) == [-signal.SIGKILL]
    assert in_processes(2, work, place) == [0, 0]
    assert shop.refunds == [5]
