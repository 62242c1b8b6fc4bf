"""`GET /v1/pending` with 100,000 calls waiting: python -m benchmarks.service_inbox [--journal URL]

The app is called in this process, so the times hold the gate, the queries and the JSON, and no network.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from statistics import median

import httpx2

from toolrail import Journal, ToolCall, ToolExecutor, tool
from toolrail.journal.keys import CallKey
from toolrail.journal.lifecycle import Requested
from toolrail.service import ApiKey, create_app

CALLS = 100_000
TENANTS = 10
MAX_MILLISECONDS = 20
KEYS = [
    ApiKey("operator", "operator", admin=True),
    ApiKey("approver", "approver", tenant="tenant-0", approve=["refund"]),
    ApiKey("caller-0", "caller-0", tenant="tenant-0"),
]


@tool(approve=True, describe=lambda arguments: f"Refund order {arguments['order_id']}")
def refund(order_id: int, cents: int) -> str:
    """Pay money back."""
    return "refunded"


def fill(executor):
    """One call waits for real, and the rest are its copies, spread over tenants and callers."""
    journal = executor.journal
    executor.execute(ToolCall("1", "refund", {"order_id": 1042, "cents": 500}), key="first")
    first = journal.call("first")
    new, request = first._replace(state="new", version=0, terms=None, created=0), Requested(first.subject, first.terms)
    for start in range(1, CALLS, 1000):
        records = (
            new._replace(key=CallKey(f"call-{n}"), caller=f"caller-{n % 100}", tenant=f"tenant-{n % TENANTS}")
            for n in range(start, min(start + 1000, CALLS))
        )
        journal.apply_all([(record, [request]) for record in records])


async def measure(app, rounds):
    medians = []
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client:
        await client.get("/health")  # The first request builds the OpenAPI document.
        for key in KEYS:
            times, cpu = [], time.process_time()
            for _ in range(rounds):
                start = time.perf_counter()
                response = await client.get("/v1/pending", headers={"Authorization": f"Bearer {key.secret}"})
                times.append((time.perf_counter() - start) * 1000)
            cpu, page = (time.process_time() - cpu) / rounds * 1000, response.json()
            medians.append(median(times))
            seen = f"{len(page['pending'])} of {page['total']:>7,}"
            print(f"  {key.name:<9} {seen}  median {medians[-1]:5.1f} ms, best {min(times):5.1f} ms, CPU {cpu:5.1f} ms")
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journal", help="an empty database; by default a new SQLite file")
    parser.add_argument("--rounds", type=int, default=51)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        executor = ToolExecutor([refund], journal=Journal(options.journal or f"{folder}/journal.db"))
        fill(executor)
        print(f"The first page of the inbox, with its count. Wanted: under {MAX_MILLISECONDS} ms.")
        medians = asyncio.run(measure(create_app(executor, keys=KEYS), options.rounds))
    sys.exit(0 if max(medians) < MAX_MILLISECONDS else "\nA target was missed.")


if __name__ == "__main__":
    main()
