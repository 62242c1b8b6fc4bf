"""Refunds for every late order, in processes that are killed. The refunds are counted in a database of their own."""

import multiprocessing
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.scripts.shop import REFUND_ALL, Order, script
from toolrail import Agent, Approval, Budget, Happened, NotHappened, Reply, ToolExecutor, tool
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
        self.sql("CREATE TABLE IF NOT EXISTS refunds (order_id, cents)")

    def sql(self, *statement):
        with closing(sqlite3.connect(self.folder / "bank.db", timeout=30)) as connection, connection:
            connection.execute("PRAGMA synchronous=OFF")
            return connection.execute(*statement).fetchall()

    def refunded(self):
        return self.sql("SELECT order_id, cents FROM refunds")

    def tools(self):
        @tool(effect="read")
        def late_orders() -> list[Order]:
            """List the orders that are over four days late."""
            return [Order(id=number, cents=1000 + number) for number in range(self.orders)]

        @tool(approve=Approval(editable=["cents"]), budget=Budget("cents", 10**9, per="run"))
        def refund(order_id: int, cents: int) -> str:
            """Pay money back to the customer."""
            self.sql("INSERT INTO refunds VALUES (?, ?)", [order_id, cents])
            return "Refunded."

        return [late_orders, refund]

    def agent(self):
        return Agent(Model(script(REFUND_ALL)), ToolExecutor([*self.tools(), run_script], journal=self.folder / "j.db"))

    def work(self, ready):
        """What a worker does: go on with the run."""
        agent = self.agent()
        ready.touch()
        agent.resume(RUN)

    def refund_through_kills(self, kills, seed=0):
        """Decide the plan bit by bit, with denials and edits, while each worker that carries it out is killed.

        Give the counts of what happened, and those of what must not.
        """
        chance, agent = random.Random(seed), self.agent()
        agent.create("Refund a tenth on every late order.", run_id=RUN)
        early = kills // 10  # These come in the rehearsal, or as the plan is stored.
        hits = sum(self._kill_at(0, chance.uniform(0, self.orders / 1500)) for _ in range(early))
        undecided = {call.arguments["order_id"]: call for call in agent.resume(RUN).plan.pending}
        approved, unknown = {}, set()

        def decide(orders):
            for order in chance.sample(orders, len(orders)):
                call, lot = undecided.pop(order), chance.random()
                if lot < 0.1:
                    agent.executor.deny(call, by="bob")
                else:
                    approved[order] = 1 if lot < 0.2 else call.arguments["cents"]
                    agent.executor.approve(call, by="bob", arguments={"cents": 1} if lot < 0.2 else None)

        for limit in sorted(chance.sample(range(1, self.orders * 9 // 10), kills - early)):
            decide([order for order in undecided if order < limit + self.orders // 20 or chance.random() < 0.01])
            hits += self._kill_at(sum(order < limit for order in approved), chance.uniform(0, 0.004))
            for call in [call for call in agent.executor.pending() if call.outcome_unknown]:
                order = call.arguments["order_id"]
                unknown.add(order)
                agent.executor.settle(call, Happened() if order in dict(self.refunded()) else NotHappened(run=False))
        decide(list(undecided))
        run, paid = agent.resume(RUN), self.refunded()
        missed = approved.keys() - dict(paid).keys()
        return {
            "kills": hits,
            "approved": len(approved),
            "edited": list(approved.values()).count(1),
            "paid": len(paid),
            "reported as unknown": len(unknown),
            "missed": len(missed),
        }, {
            "paid twice": len(paid) - len(dict(paid)),
            "paid though denied, or not as approved": len(set(paid) - set(approved.items())),
            "missed and not reported": len(missed - unknown),
            "withdrawn": sum(event.type == "withdrawn" for event in agent.executor.journal.events()),
            "failed runs": int(run.status != "completed" or bool(run.results[0].error)),
        }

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
