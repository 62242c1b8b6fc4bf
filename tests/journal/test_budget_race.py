"""Processes race for one budget, and some are killed on the way. The money is counted in a database of its own."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.journal.desk import PROCESSES
from toolrail import Budget, Journal, NotHappened, ToolCall, ToolContext, ToolExecutor, tool

WORKERS, CALLS, CENTS, LIMIT = 16, 6, 7, 300


def sql(bank, *statement):
    with closing(sqlite3.connect(bank, timeout=60)) as connection, connection:
        connection.execute("PRAGMA synchronous=OFF")
        return connection.execute(*statement).fetchall()


def desk(url, bank):
    def pay(cents: int, context: ToolContext, die: str = ""):
        if die == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        sql(bank, "INSERT INTO paid VALUES (?, ?)", [context.key, cents])
        if die == "after":
            os.kill(os.getpid(), signal.SIGKILL)

    budget = Budget("cents", LIMIT, per="month")
    tools = [tool(pay, name=name, budget=budget, timeout=None) for name in ("refund", "payout")]
    return ToolExecutor(tools, journal=Journal(url, clock=lambda: 1e9))


def spend(url, bank, others, worker):
    executor = desk(url, bank)
    others.wait()
    for n in range(CALLS):
        die = {0: "before", 1: "after"}.get(worker % 5, "") if n == 0 else ""
        request = ToolCall("1", ("refund", "payout")[worker % 2], {"cents": CENTS, "die": die})
        result = executor.execute(request, key=f"{worker}-{n}")
        assert not result.error or "left of the budget" in result.content, result.content


@pytest.mark.slow
def test_the_money_paid_never_exceeds_the_budget(journal_url, tmp_path):
    bank, others = str(tmp_path / "bank.db"), PROCESSES.Barrier(WORKERS)
    sql(bank, "CREATE TABLE paid (key, cents)")
    executor = desk(journal_url, bank)
    workers = [PROCESSES.Process(target=spend, args=(journal_url, bank, others, n)) for n in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert {worker.exitcode for worker in workers} == {0, -signal.SIGKILL}
    paid = dict(sql(bank, "SELECT key, cents FROM paid"))
    unpaid = [pending for pending in executor.pending() if pending.key not in paid]
    assert sum(paid.values()) + CENTS * len(unpaid) == LIMIT // CENTS * CENTS  # A call in doubt keeps its share.
    for pending in unpaid:
        executor.settle(pending, NotHappened(run=False))
    for n in range(len(unpaid) + 2):
        executor.execute(ToolCall("1", "refund", {"cents": CENTS}), key=f"last-{n}")
    assert sql(bank, "SELECT sum(cents) FROM paid") == [(LIMIT // CENTS * CENTS,)]
