"""What scripts save and what they cost: python -m benchmarks.scripts [--kills 100 | --differential 1000]

With --kills it refunds every order through that many SIGKILLs instead, and exits with 1 if a promise is broken.
With --differential it runs that many generated scripts under CPython too, and counts those that were refused.
"""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pydantic_monty

from tests.scripts.bank import Bank, Model
from tests.scripts.differential import compare
from tests.scripts.shop import REFUND_ALL, script
from toolrail import Agent, ToolCall, ToolExecutor, tool
from toolrail.formats import definitions
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel
from toolrail.tools.lint import BYTES_PER_TOKEN

ORDERS = 2000
READS = "for n in range({}): price(order_id=n)\n"


@tool(effect="read")
def price(order_id: int) -> int:
    return order_id


@tool(effect="write")
def begin() -> None: ...


@tool(approve=True)
def finish() -> None: ...


class CountingModel(ScriptedModel):
    """Adds up the JSON of the tools and the messages of every request."""

    size = turns = _messages = _history = 0

    async def respond(self, request):
        self._history += sum(len(json.dumps(message)) for message in request.messages[self._messages :])
        self._messages, self.turns = len(request.messages), self.turns + 1
        self.size += self._history + len(json.dumps(definitions(request.tools, "openai-chat")))
        return await super().respond(request)


def seconds(work, rounds=1):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def tokens(folder):
    refunds = [ToolCall(f"call_{n}", "refund", {"order_id": n, "cents": 100 + n // 10}) for n in range(ORDERS)]
    listing = [ToolCall("call_list", "late_orders", {})]
    ways = {"one script": [[script(REFUND_ALL)]]}
    for size in 1, 20, ORDERS:
        ways[f"call by call, {size:,} a turn"] = [listing, *(refunds[n : n + size] for n in range(0, ORDERS, size))]
    print(f"Refunding {ORDERS:,} orders: model turns, input tokens (estimated from bytes), and their ratio")
    least = None
    for name, turns in ways.items():
        bank, model = Bank(mkdtemp(dir=folder), ORDERS), CountingModel([*turns, "Done."])
        tools = bank.tools() + [run_script] * (least is None)
        executor = ToolExecutor(tools, approver=lambda call: True, max_content=10**6)
        Agent(model, executor, max_iterations=ORDERS + 2).run("Refund a tenth on every late order.")
        assert len(bank.refunded()) == ORDERS
        least = least or model.size
        print(f"  {name:<28}{model.turns:>7,}{model.size / BYTES_PER_TOKEN:>14,.0f}{model.size / least:>10,.0f}x")


def reads(folder):
    count, plain = 2000, ToolExecutor([price, run_script])
    stored, call = plain.replace(journal=Path(folder, "reads.db")), script(READS.format(count))
    with pydantic_monty.Monty() as pool:

        def bare():
            with pool.checkout(limits={"max_suspensions": 2 * count}) as session:
                session.feed_run(READS.format(count), external_lookup={"price": price.func})

        ways = {
            "the sandbox alone": bare,
            "the executor alone": lambda: [plain.execute(ToolCall("", "price", {"order_id": n})) for n in range(count)],
            "a script, no journal": lambda: plain.execute(call),
            "the same under Agent.run": lambda: Agent(Model(call), plain).run("go"),
            "the same under Agent.arun": lambda: asyncio.run(Agent(Model(call), plain).arun("go")),
            "a script, SQLite journal": lambda: stored.execute(call),
        }
        print("One read, in microseconds")
        for name, work in ways.items():
            print(f"  {name:<28}{seconds(work, 5) / count * 1e6:>7.0f}")


def resuming(folder):
    print("Resuming after n calls, in microseconds for each")
    for count in 500, 5000:
        executor = ToolExecutor([price, begin, finish, run_script], journal=Path(folder, f"{count}.db"))
        agent = Agent(Model(script(READS.format(count) + "begin()\nfinish()")), executor)
        run = agent.run("go")
        print(f"  n = {count:<24,}{seconds(partial(agent.resume, run.id)) / count * 1e6:>7.0f}")


def plan(folder):
    agent = Bank(mkdtemp(dir=folder), ORDERS).agent()
    steps = {
        "rehearse and store": lambda: agent.run("go", run_id="run"),
        "read the run and its plan": lambda: agent.get("run").plan,
        "approve, and make the calls": lambda: agent.resume("run", approve=agent.get("run").pending).output,
    }
    print(f"A plan of {ORDERS:,} refunds in a SQLite journal, in seconds")
    for name, work in steps.items():
        print(f"  {name:<28}{seconds(work):>7.2f}")


def stepwise(folder):
    print("Approving and resuming one call at a time, in seconds of this process's CPU")
    for count in 50, 100, 200, 400:
        agent = Bank(mkdtemp(dir=folder), count).agent()
        run, start = agent.run("go"), time.process_time()
        for call in run.pending:
            agent.resume(run.id, approve=[call])
        print(f"  n = {count:<24,}{time.process_time() - start:>7.2f}")


def kills(folder, count):
    counts, faults = Bank(folder, ORDERS).refund_through_kills(count)
    for name, number in (counts | faults).items():
        print(f"{name}: {number:,}")
    return any(faults.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int)
    parser.add_argument("--differential", type=int)
    options = parser.parse_args()
    if options.differential:
        print(dict(Counter(map(compare, range(options.differential)))))
        return False
    with TemporaryDirectory() as folder:
        if options.kills:
            return kills(folder, options.kills)
        for section in reads, resuming, plan, stepwise, tokens:
            section(folder)
    return False


if __name__ == "__main__":
    sys.exit(main())
