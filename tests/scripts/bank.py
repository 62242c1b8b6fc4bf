"""Refunds for every late order, in processes that are killed. The refunds are counted in a database of their own."""

import multiprocessing
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.scripts.shop import REFUND_ALL, Order, script
from toolrail import Agent, Budget, Happened, NotHappened, Reply, ToolExecutor, tool
from toolrail.scripts import run_script

PROCESSES = multiprocessing.get_context("forkserver")
RUN = "refunds"


class Model:
    """Has no state, so any process can take its next turn."""

    def __init__(self, call):
        self.call = call

    async def respond(self, request):
        return Reply("Done.") if request.messages[-1]["role"] == "tool" else Reply(calls=[self.call])


class Bank:
    def __init__(self, folder, orders):
        self.folder, self.orders = Path(folder), orders
        self.sql("PRAGMA journal_mode=WAL")
        self.sql("CREATE TABLE IF NOT EXISTS refunds (order_id)")

    def sql(self, *statement):
        with closing(sqlite3.connect(self.folder / "bank.db", timeout=30)) as connection, connection:
            connection.execute("PRAGMA synchronous=OFF")
            return connection.execute(*statement).fetchall()

    def refunded(self):
        return [order for (order,) in self.sql("SELECT order_id FROM refunds")]

    def tools(self):
        @tool(effect="read")
        def late_orders() -> list[Order]:
            """List the orders that are over four days late."""
            return [Order(id=number, cents=1000 + number) for number in range(self.orders)]

        @tool(approve=True, budget=Budget("cents", 10**9))
        def refund(order_id: int, cents: int) -> str:
            """Pay money back to the customer."""
            self.sql("INSERT INTO refunds VALUES (?)", [order_id])
            return "Refunded."

        return [late_orders, refund]

    def agent(self):
        return Agent(Model(script(REFUND_ALL)), ToolExecutor([*self.tools(), run_script], journal=self.folder / "j.db"))

    def work(self, ready):
        """What a worker does: go on with the run, and approve its plan."""
        agent = self.agent()
        ready.touch()
        if (run := agent.resume(RUN)).plan and not run.plan.made:
            agent.resume(RUN, approve=run.plan.pending, by="bob")

    def refund_through_kills(self, kills, seed=0):
        """Give the ended run, the orders that were reported as unknown, and how many kills found the run unfinished."""
        chance, agent, unknown, hits = random.Random(seed), self.agent(), set(), 0
        agent.create("Refund a tenth on every late order.", run_id=RUN)
        early = kills // 10  # These come before the first refund: in the rehearsal, or as it is stored or approved.
        for count in [0] * early + sorted(chance.sample(range(1, self.orders * 9 // 10), kills - early)):
            hits += self._kill_at(count, chance.uniform(0, self.orders / 1500 if count == 0 else 0.004))
            for call in (call for call in agent.executor.pending() if call.outcome_unknown):
                unknown.add(order := call.arguments["order_id"])
                agent.executor.settle(call, Happened() if order in self.refunded() else NotHappened(run=False))
        self.work(self.folder / "ready")
        return agent.get(RUN), unknown, hits

    def _kill_at(self, count, delay):
        """Kill a new worker `delay` seconds after it has started and the bank has `count` refunds."""
        (ready := self.folder / "ready").unlink(missing_ok=True)
        count = count and max(count, len(self.refunded()) + 1)
        worker = PROCESSES.Process(target=self.work, args=[ready])
        worker.start()
        while worker.is_alive() and not (ready.exists() and self.sql("SELECT count(*) FROM refunds")[0][0] >= count):
            time.sleep(0.002)
        time.sleep(delay)
        worker.kill()
        worker.join()
        return worker.exitcode < 0
