"""Runs that each make one approved payment, on two replicas and three workers, while things break.

    python -m benchmarks.chaos [--runs 300] [write] [idempotent] [careless]

The runs arrive in waves, and each wave meets one fault. The exit status is 1 if a promise was broken, or if a fault
missed the payments. `careless` is the control: its payment only claims to be idempotent, so it must fail.
"""

import argparse
import itertools
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from secrets import token_hex

from benchmarks.cluster import Bank, Cluster, events_of, wait_for
from benchmarks.payments import script
from tests.engines import Postgres, Redis, Temporal

VARIANTS = "write", "idempotent", "careless"
OUTAGE_SECONDS = 3

ENDED = "completed", "timed out"
"""A thawed worker finds its write past its timeout, and may tell the model so before the result comes in."""
AT_REST = *ENDED, "unknown"


@dataclass
class Strike:
    fault: str
    stages: list[str]
    """Of the payments that it caught: `sent` before the money moved, `paid` after."""
    seconds: float = 0.0


@dataclass
class Report:
    variant: str
    strikes: list[Strike]
    outcomes: dict[int, str]
    """By order: one of `ENDED`, `unknown` (paused on an unknown outcome), or whatever else became of its run."""
    payments: dict[int, int]
    settled: dict[int, int] = field(default_factory=dict)
    """The payments once a person has settled each unknown outcome from the bank's records."""

    def broken(self):
        """The promises that were broken, each with the orders or faults that show it."""
        allowed = AT_REST if self.variant == "write" else ("completed",)
        completed = [order for order, outcome in self.outcomes.items() if outcome == "completed"]
        found = {
            "paid twice": [order for order, count in self.payments.items() if count > 1],
            "completed and not paid": [order for order in completed if order not in self.payments],
            "lost or stuck": [order for order, outcome in self.outcomes.items() if outcome not in allowed],
            "not paid once after settling": [order for order in self.outcomes if self.settled.get(order) != 1],
            "missed the payments": [strike.fault for strike in self.strikes if not strike.stages],
        }
        return {promise: cases for promise, cases in found.items() if cases}


class Customers:
    """Clients of the service. Each request goes to the next replica, and is repeated while it is refused."""

    def __init__(self, replicas, variant):
        self._replicas, self._variant = itertools.cycle(replicas), variant
        self.run_ids = {}
        self.leaving = threading.Event()

    def ask(self, method, path, body=None):
        while (response := next(self._replicas).request(method, path, json=body)).status_code == 503:
            self._pause()
        return response.raise_for_status().json()

    def order(self, order_id):
        """Start a run, and approve its payment twice over, as a nervous person would."""
        arguments = {"order_id": order_id}
        prompt = script([("get_order", arguments)], [(self._variant, arguments)])
        while not self._start(order_id, prompt):
            self._pause()
        while not (pending := self.ask("GET", f"/v1/runs/{self.run_ids[order_id]}")["pending"]):
            self._pause()
        for _ in range(2):
            self.ask("POST", f"/v1/calls/{pending[0]['key']}/approve")

    def outcome(self, order_id):
        if order_id not in self.run_ids:
            return "never started"
        run = self.ask("GET", f"/v1/runs/{self.run_ids[order_id]}")
        states = [call["waits_for"] for call in run["pending"]], [call["state"] for call in run["calls"]]
        if run["status"] == "paused" and states == (["outcome"], ["unknown"]):
            return "unknown"
        if run["status"] == "completed" and run["response"] != "paid":
            return "timed out" if "It may have taken effect" in run["response"] else "answered wrongly"
        return run["status"]

    def settle(self, order_id, happened):
        body = {"happened": True, "output": "paid"} if happened else {"happened": False}
        for call in self.ask("GET", f"/v1/runs/{self.run_ids[order_id]}")["pending"]:
            self.ask("POST", f"/v1/calls/{call['key']}/settle", body)

    def _start(self, order_id, prompt):
        """False if it was refused. Else follow the run until it pauses, or an outage ends the stream."""
        with next(self._replicas).stream("POST", "/v1/chat", json={"message": prompt, "stream": True}) as response:
            if response.status_code != 503:
                for event in events_of(response.raise_for_status()):
                    if event["type"] == "run_started":
                        self.run_ids[order_id] = event["run_id"]
        return order_id in self.run_ids

    def _pause(self):
        if self.leaving.wait(0.5):
            raise TimeoutError("The benchmark is over.")


class Faults:
    """Each waits until payments are under way, strikes, and says what it caught."""

    def __init__(self, cluster, database, bank, customers):
        self._cluster, self._database, self._bank, self._customers = cluster, database, bank, customers
        self._workers = cluster.workers(3)
        self._held = None

    def prepare(self, wave):
        """Keep the wave's last payment from ending before the strike."""
        self._held = wave[-1]
        self._bank.hold(self._held, "sent")

    def kill_before_the_money_moves(self):
        return self._kill("sent")

    def kill_after_the_money_moves(self):
        return self._kill("paid")

    def freeze(self):
        """The worker thaws only when others have taken over its runs, and then goes on with its payments."""
        worker, caught = self._catch("sent")
        start = time.monotonic()
        orders = [order for order, run_id in self._customers.run_ids.copy().items() if run_id in caught]
        wait_for(lambda: all(self._customers.outcome(order) in AT_REST for order in orders), 120)
        worker.send_signal(signal.SIGCONT)
        strike = Strike("frozen and thawed", list(caught.values()), time.monotonic() - start)
        wait_for(lambda: not caught.keys() & self._bank.under_way(worker).keys())
        return strike

    def restart_database(self):
        """With no clean shutdown, so that it recovers from its log."""
        wait_for(self._under_way)
        start = time.monotonic()
        self._database.stop(signal.SIGQUIT)
        caught = self._under_way()
        self._bank.release()
        time.sleep(OUTAGE_SECONDS)
        self._database.start()
        return Strike("PostgreSQL restarted", caught, time.monotonic() - start)

    def _kill(self, stage):
        worker, _ = self._catch(stage)
        worker.kill()
        worker.wait()
        self._workers.remove(worker)
        self._workers += self._cluster.workers(1)
        return Strike("SIGKILL", list(self._bank.under_way(worker).values()))

    def _catch(self, stage):
        """A worker that has been stopped while one of its payments is at `stage`, and all that it has under way."""

        def caught():
            for worker in self._workers:
                if stage in self._bank.under_way(worker).values():
                    worker.send_signal(signal.SIGSTOP)
                    if stage in (payments := self._bank.under_way(worker)).values():
                        return worker, payments
                    worker.send_signal(signal.SIGCONT)
            return None

        self._bank.hold(self._held, stage)
        stopped = wait_for(caught)
        self._bank.release()
        return stopped

    def _under_way(self):
        return [stage for worker in self._workers for stage in self._bank.under_way(worker).values()]


EVERY_FAULT = (
    Faults.kill_before_the_money_moves,
    Faults.kill_after_the_money_moves,
    Faults.freeze,
    Faults.kill_after_the_money_moves,
    Faults.restart_database,
    Faults.kill_before_the_money_moves,
)


def chaos(variant, count, bank, redis, temporal, plan=EVERY_FAULT):
    orders = range(count)
    with ExitStack() as stack:
        database = stack.enter_context(Postgres())  # A server of its own: the bank stays up when this one goes down.
        options = "--journal", database.url, "--limits", redis.url, "--temporal", temporal.address
        cluster = stack.enter_context(Cluster("benchmarks.payments", bank, *options, "--task-queue", token_hex(8)))
        customers = Customers(cluster.replicas(2), variant)
        faults = Faults(cluster, database, bank, customers)
        threads = stack.enter_context(ThreadPoolExecutor(count))
        stack.callback(customers.leaving.set)

        strikes, visits = [], []
        for number, fault in enumerate(plan):
            wave = orders[number :: len(plan)]
            faults.prepare(wave)
            visits += [threads.submit(customers.order, order) for order in wave]
            wait_for(lambda wave=wave: bank.begun(wave) >= len(wave) // 4, 120)  # Strike at the wave's height.
            strikes.append(fault(faults))
        report = Report(variant, strikes, outcomes_at_rest(customers, orders, AT_REST), bank.payments())
        for visit in visits:
            visit.result(timeout=60)

        for order in orders:
            if report.outcomes[order] == "unknown":
                customers.settle(order, happened=order in report.payments)
        ends = outcomes_at_rest(customers, orders, ENDED)
        report.settled = {order: times for order, times in bank.payments().items() if ends[order] in ENDED}
        return report


def outcomes_at_rest(customers, orders, final, seconds=120):
    """Once every run's outcome is final, or time is up. A late result can move a run on, so the last look is at all."""
    deadline = time.monotonic() + seconds
    outcomes = {}
    while True:
        due = [order for order in orders if outcomes.get(order) not in final] or orders
        outcomes |= {order: customers.outcome(order) for order in due}
        if time.monotonic() > deadline or (due is orders and all(outcome in final for outcome in outcomes.values())):
            return outcomes
        time.sleep(0.5)


def show(report, seconds):
    print(f"\n{report.variant}: {len(report.outcomes)} runs in {seconds:.0f} s")
    for strike in report.strikes:
        stages, length = Counter(strike.stages), f" ({strike.seconds:.0f} s)" if strike.seconds else ""
        print(
            f"  {strike.fault}{length}: inside {stages['sent']} payments before the money moved, {stages['paid']} after"
        )
    print("  runs:", dict(Counter(report.outcomes.values())))
    for label, payments in ("orders", report.payments), ("after settling", report.settled):
        times = Counter(payments.get(order, 0) for order in report.outcomes)
        print(f"  {label}, by times paid:", dict(sorted(times.items())))
    for promise, cases in report.broken().items():
        print(f"  FAILED, {promise}: {cases}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("variants", nargs="*", default=VARIANTS[:2])
    parser.add_argument("--runs", type=int, default=300)
    arguments = parser.parse_args()
    if not set(arguments.variants) <= set(VARIANTS) or arguments.runs < len(EVERY_FAULT):
        parser.error(f"the variants are {', '.join(VARIANTS)}, and each of {len(EVERY_FAULT)} faults needs a run")
    failed = False
    for variant in arguments.variants:
        start = time.monotonic()
        with Postgres() as vault, closing(Bank(vault.url)) as bank, Redis() as redis, Temporal() as temporal:
            report = chaos(variant, arguments.runs, bank, redis, temporal)
        show(report, time.monotonic() - start)
        failed |= bool(report.broken())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
