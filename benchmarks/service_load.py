"""`toolrail serve` under load, and beside a bare FastAPI route: python -m benchmarks.service_load

Each server is a process of its own on loopback, on the same uvicorn. toolrail has its default settings, so it checks
the host and the key, validates, applies a timeout and logs each request. The bare route only validates and answers.
Memory and CPU time are read from /proc, so this needs Linux.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import uvloop
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.service_tools import fetch_order, get_order
from tests.engines import HOST, free_port, is_listening
from tests.support import ROOT, eventually
from toolrail.service.server import calm_collector

CLIENTS = 200
ANSWERS = 20_000
MIN_RATIO = 0.7
MAX_GROWTH_MB = 2
KEY = "load-key"
PATH = "/v1/tools/execute"
BARE_PATHS = {"get_order": "/sync", "fetch_order": "/async"}
_LENGTH = re.compile(rb"content-length: (\d+)")


class Arguments(BaseModel):
    order_id: int


class Execution(BaseModel):
    name: str
    arguments: Arguments


def bare_app():
    app = FastAPI()

    @app.post("/sync")
    def sync_route(body: Execution) -> dict:
        return {"result": get_order(body.arguments.order_id)}

    @app.post("/async")
    async def async_route(body: Execution) -> dict:
        return {"result": await fetch_order(body.arguments.order_id)}

    calm_collector()  # As `toolrail serve` does.
    return app


@dataclass
class Server:
    pid: int
    port: int

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@dataclass
class Burst:
    rate: float
    cpu_microseconds: float
    errors: int


@contextmanager
def serving(*command):
    port = free_port()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOOLRAIL_")}
    environment = inherited | {"TOOLRAIL_API_KEY": KEY, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", *command, "--host", HOST, "--port", str(port)]
    with (
        tempfile.TemporaryDirectory() as folder,
        (log := Path(folder, "log")).open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or is_listening(port))
            if process.returncode is not None:
                raise RuntimeError(log.read_text())
            yield Server(process.pid, port)
        finally:
            process.kill()


async def client(port, path, tool, orders):
    """How many answers were wrong. It speaks HTTP itself: a client library would be slower than the servers."""
    reader, writer = await asyncio.open_connection(HOST, port)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\nAuthorization: Bearer {KEY}\r\n"
        "Content-Type: application/json\r\n"
    )
    errors = 0
    for order in orders:
        body = f'{{"name": "{tool}", "arguments": {{"order_id": {order}}}}}'
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        headers = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(_LENGTH.search(headers)[1]))
        errors += not (headers.startswith(b"HTTP/1.1 200") and json.loads(answer)["result"]["id"] == order)
    writer.close()
    return errors


def burst(server, path, tool, answers):
    """`CLIENTS` connections at once, each asking again as soon as it has its answer."""

    async def ask():
        orders = iter(range(answers))
        return sum(await asyncio.gather(*(client(server.port, path, tool, orders) for _ in range(CLIENTS))))

    cpu, start = server.cpu_seconds(), time.perf_counter()
    errors = uvloop.run(ask())
    return Burst(answers / (time.perf_counter() - start), (server.cpu_seconds() - cpu) / answers * 1e6, errors)


def endure(ours):
    """Whether every answer was right and memory stayed flat, once the threads and the allocator were warm."""
    bursts, sizes = [], []
    for _ in range(3):
        bursts.append(burst(ours, PATH, "get_order", ANSWERS))
        sizes.append(ours.megabytes())
    errors = sum(each.errors for each in bursts)
    memory = ", ".join(f"{size:.1f}" for size in sizes)
    print(f"{CLIENTS} clients, {len(bursts)} x {ANSWERS:,} answers: {errors} errors; MB resident after each: {memory}")
    return not errors and sizes[-1] - sizes[0] <= MAX_GROWTH_MB


def compare(ours, theirs, tool, rounds):
    """Whether toolrail kept up. The sides take turns, so that a noisy moment favours neither."""
    sides = (ours, PATH), (theirs, BARE_PATHS[tool])
    _warm_up, *pairs = [[burst(*side, tool, ANSWERS // 4) for side in sides] for _ in range(rounds + 1)]
    ratios = [our.rate / their.rate for our, their in pairs]
    errors = sum(each.errors for pair in pairs for each in pair)
    print(f"\nA read, {BARE_PATHS[tool].strip('/')}: medians of {rounds} rounds, {errors} errors")
    for name, bursts in zip(("toolrail", "bare FastAPI"), zip(*pairs, strict=True), strict=True):
        rate, cpu = median(each.rate for each in bursts), median(each.cpu_microseconds for each in bursts)
        print(f"  {name:<13}{rate:>8,.0f} requests/s {cpu:>6.0f} µs of server CPU each")
    print(f"  ratio {median(ratios):.0%} (from {min(ratios):.0%} to {max(ratios):.0%}); wanted: {MIN_RATIO:.0%}")
    return not errors and median(ratios) >= MIN_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with (
        serving("toolrail", "serve", "benchmarks.service_tools") as ours,
        serving("uvicorn", "benchmarks.service_load:bare_app", "--factory", "--no-access-log") as theirs,
    ):
        verdicts = [endure(ours), *(compare(ours, theirs, tool, rounds) for tool in BARE_PATHS)]
    sys.exit(0 if all(verdicts) else "\nA target was missed.")


if __name__ == "__main__":
    main()
