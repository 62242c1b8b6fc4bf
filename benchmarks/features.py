"""Budgets, decisions, plans, compaction, conversations and the gateway: python -m benchmarks.features [INTERFACE ...]

Each row is the wall time of one unit of work, at a small and a large size, with a SQLite journal. A ratio near 1 means
growth in step with the work. A row in brackets is the same path without the feature.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import httpx2
from mcp import Client, StdioServerParameters

from benchmarks.feature_tools import desk
from benchmarks.service_load import KEY, serving
from tests.engines import HOST
from tests.support import ROOT
from toolrail import ToolCall

TARGET = str(ROOT / "benchmarks/feature_tools.py")
SIZES = 100, 2000
SAMPLES = 50


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def each(work, items):
    return median(seconds(partial(work, item)) for item in items)


def latest(work, count):
    """Do `count` units, and time the last few."""
    return median([seconds(partial(work, n)) for n in range(count)][-min(SAMPLES, count // 2) :])


def row(label, measure, sizes=SIZES):
    small, large = (measure(size) * 1e3 for size in sizes)
    print(f"  {label.format('{:,} and {:,}'.format(*sizes)):<62}{small:9.2f}{large:9.2f} ms{large / small:6.1f} x")


def new_desk(**options):
    return desk(f"{uuid4()}.db", **options)


def python():
    def write(name, count):
        executor = new_desk().executor
        return latest(lambda n: executor.execute(ToolCall("c", name, {"order": n}), key=str(n)), count)

    def decide(count):
        agent = new_desk()
        return each(partial(agent.executor.approve, by="bob"), agent.run(f"calls {count}").pending[:SAMPLES])

    def decide_and_resume(count):
        run = (agent := new_desk()).run(f"calls {count}")
        return each(lambda call: agent.resume(run.id, approve=[call], by="bob"), run.pending[:5])

    def approve_all(kind, count):
        agent = new_desk()
        return seconds(lambda: agent.resume(run := agent.run(f"{kind} {count}"), approve=run.pending).output) / count

    def step(count, **options):
        return seconds(partial(new_desk(**options).run, f"steps {count}")) / count

    def message(count):
        agent = new_desk()
        return latest(lambda n: agent.run(f"Message {n}", conversation="c"), count)

    row("(a write, after {})", partial(write, "pay"))
    row("a write under a budget, after {}", partial(write, "spend"))
    row("a decision, of {} that wait", decide)
    row("a decision and a resume, of {} that wait", decide_and_resume)
    row("asked, approved and run, in a turn of {}", partial(approve_all, "calls"))
    row("asked, approved and run, in a plan of {}", partial(approve_all, "plan"))
    row("(a step, of {})", step)
    row("a step with compaction at 8,000 tokens, of {}", partial(step, context_tokens=8000))
    row("a message, in a conversation of {}", message, (20, 400))


def http():
    def post(path, body=None, **headers):
        return client.post(f"/v1/{path}", json=body, headers=headers).raise_for_status().json()

    def write(name, count):
        return latest(lambda n: post("tools/execute", {"name": name, "arguments": {"order": n}}), count)

    def decide(count):
        waiting = post("chat", {"message": f"calls {count}"})["pending"]
        return each(lambda call: post(f"calls/{call['key']}/approve"), waiting[:SAMPLES])

    def plan(count):
        def work():
            path = f"/v1/runs/{post('chat', {'message': f'plan {count}'})['run_id']}"
            plan = client.get(f"{path}/plan").json()
            post(f"plans/{plan['key']}/decide", {"approve": [call["key"] for call in plan["pending"]]})
            assert "completed" in client.get(f"{path}/events").text

        return seconds(work) / count

    def message(count):
        return latest(lambda n: post("chat", {"message": f"Message {n}", "conversation": f"c{count}"}), count)

    with serving("toolrail", "serve", TARGET) as server:
        headers = {"Authorization": f"Bearer {KEY}"}
        client = httpx2.Client(base_url=f"http://{HOST}:{server.port}", headers=headers, timeout=None)
        row("(a write, after {})", partial(write, "pay"))
        row("a write under a budget, after {}", partial(write, "spend"))
        row("asked, approved and run, in a plan of {}", plan)
        row("a message, in a conversation of {}", message, (20, 400))
        row("a decision, of {} that wait", decide)


def cli():
    def toolrail(*words):
        return subprocess.run([sys.executable, "-m", "toolrail", *words], capture_output=True, check=True, text=True)

    def paused(kind, count):
        os.environ["TOOLRAIL_JOURNAL"] = journal = f"{uuid4()}.db"
        return desk(journal).run(f"{kind} {count}")

    def start(count):
        paused("calls", count)
        return each(lambda _: toolrail("runs", "prune"), range(3))

    def decide(count):
        return each(lambda call: toolrail("runs", "approve", call.key), paused("calls", count).pending[:3])

    def plan(count):
        name = re.search(r"runs approve (\S+)", toolrail("runs", "show", paused("plan", count).id).stdout)[1]
        return seconds(partial(toolrail, "runs", "approve", name))

    def audit(count):
        paused("calls", count)
        return each(lambda _: toolrail("audit", "--format", "csv"), range(3))

    row("(a command that only opens a journal of {} calls)", start)
    row("runs approve, one of {} that wait", decide)
    row("runs approve, a whole plan of {}", plan)
    row("audit, of {} events", audit)


def gateway():
    async def read(words, name, size):
        async with Client(StdioServerParameters(command=sys.executable, args=["-m", "toolrail", "mcp", *words])) as mcp:
            times = []
            for _ in range(SAMPLES):
                start = time.perf_counter()
                result = await mcp.call_tool(name, {"size": size})
                times.append(time.perf_counter() - start)
                assert len(result.content[0].text) == size
        return median(times)

    server = {"command": sys.executable, "args": ["-m", "toolrail", "mcp", TARGET]}
    Path("servers.json").write_text(json.dumps({"mcpServers": {"desk": server}}))
    Path("policy.toml").write_text('max_content = 10_000_000\n[tools.desk__text]\neffect = "read"')
    behind, sizes = ["servers.json", "--policy", "policy.toml"], (100, 1_000_000)
    row("(a read of {} characters, direct)", lambda size: asyncio.run(read([TARGET], "text", size)), sizes)
    row("the same through the gateway", lambda size: asyncio.run(read(behind, "desk__text", size)), sizes)


def main():
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        for interface in python, http, cli, gateway:
            if interface.__name__ in sys.argv or not sys.argv[1:]:
                print(interface.__name__, flush=True)
                interface()


if __name__ == "__main__":
    main()
