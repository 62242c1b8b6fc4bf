"""What a step of a run costs the journal, and how many steps one PostgreSQL carries.

    python -m benchmarks.journal_capacity [--seconds 20] [--clients 16]

A step is a model's turn with one call, whose result is 1 kB. The statements of a real run are recorded, and pgbench
replays them: Python clients on the same machine would run out of processor long before the database did.
"""

import argparse
import re
import resource
import subprocess
from collections import Counter
from contextlib import contextmanager
from secrets import token_hex
from unittest.mock import patch

import psycopg

from benchmarks.payments import PromptedModel, script
from tests.engines import Postgres
from toolrail import Agent, ToolExecutor, tool

STEPS = 10
RUN_ID = "the-recorded-run"


def fetch(number: int) -> str:
    """Return 1 kB that does not compress."""
    return token_hex(500)


TOOLS = [tool("read", effect="read")(fetch), tool("write")(fetch), tool("approved", approve=True)(fetch)]


@contextmanager
def recording():
    """Yields the list of the journal's transactions, each a list of statements."""
    transactions = []

    def recorded(method):
        def run(cursor, statement, parameters=None, **options):
            rows = parameters if isinstance(parameters, list) else [parameters]
            if cursor.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                transactions.append([])
            with psycopg.ClientCursor(cursor.connection) as binder:
                transactions[-1] += [binder.mogrify(statement, row) for row in rows]
            return method(cursor, statement, parameters, **options)

        return run

    cursor = psycopg.Cursor
    # A run that happened to last a second would take a lease, which is no cost of a step.
    no_leases = patch("toolrail.agent.background.attendance._Attended.keep")
    with no_leases, patch.multiple(cursor, execute=recorded(cursor.execute), executemany=recorded(cursor.executemany)):
        yield transactions


def record_run(url, names):
    """The transactions of a run that calls each of these tools in a turn of its own."""
    agent = Agent(PromptedModel(), ToolExecutor(TOOLS, journal=url), max_iterations=len(names) + 1)
    with recording() as transactions:
        run = agent.run(script(*([(name, {"number": n})] for n, name in enumerate(names))), run_id=RUN_ID)
        while run.pending:
            run = agent.resume(run.id, approve=[call.key for call in run.pending])
    if run.status != "completed" or any(result.error for result in run.results):
        raise RuntimeError(f"The recorded run went wrong: {run}")
    agent.executor.journal.close()
    return transactions


def cost_of(transactions):
    rows = [sum(statement.startswith(("INSERT", "UPDATE")) for statement in statements) for statements in transactions]
    return Counter({"commits": len(rows) - rows.count(0), "rows written": sum(rows), "reads": rows.count(0)})


def costs(postgres):
    """Of a run with no calls, and of each kind of step on top of that."""
    bare = cost_of(record_run(postgres.new_database(), []))
    found = {"start and answer": {name: float(count) for name, count in bare.items()}}
    for step in TOOLS:
        total = cost_of(record_run(postgres.new_database(), [step.name] * STEPS))
        found[step.name] = {name: (total[name] - bare[name]) / STEPS for name in total}
    return found


def pgbench_script(transactions):
    """A write's statements begin its transaction, in one round trip. A read has none."""
    lines = []
    for first, *rest in transactions:
        lines += [" ".join(first.split()).replace(";", "\\;"), *rest, "COMMIT"] if "BEGIN" in first else [first, *rest]
    return f"\\set run random(1, {2**62})\n" + "".join(f"{line};\n" for line in lines).replace(RUN_ID, ":run")


def bytes_stored(url):
    with psycopg.connect(url) as database:
        return database.execute("SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'").fetchone()


def processor_seconds_of(stop):
    """What a child and its own children have used, which is known once `stop` has waited for it."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    stop()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def capacity(postgres, seconds, clients):
    """Replay runs whose steps read and write by turns. Their starts and answers are counted into the steps."""
    replay = pgbench_script(record_run(postgres.url, ["read", "write"] * (STEPS // 2)))
    before = bytes_stored(postgres.url)
    command = [postgres.program("pgbench"), "--no-vacuum", "--file=-", f"--time={seconds}", f"--client={clients}"]
    report = subprocess.run([*command, postgres.url], input=replay, stdout=subprocess.PIPE, text=True, check=True)
    steps = STEPS * int(re.search(r"actually processed: (\d+)", report.stdout)[1])
    tables, log = (float(now - then) for now, then in zip(bytes_stored(postgres.url), before, strict=True))
    return {
        "steps a second": steps / seconds,
        "ms of the server's processor a step": 1000 * processor_seconds_of(postgres.stop) / steps,
        "kB of tables and indexes a step": tables / 1000 / steps,
        "kB of write-ahead log a step": log / 1000 / steps,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    with Postgres() as postgres:
        for step, cost in costs(postgres).items():
            print(f"{step}:", ", ".join(f"{count:g} {name}" for name, count in cost.items()))
    with Postgres() as postgres:
        for name, figure in capacity(postgres, arguments.seconds, arguments.clients).items():
            print(f"{figure:.2f} {name}")


if __name__ == "__main__":
    main()
