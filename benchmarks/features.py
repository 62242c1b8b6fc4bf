"""Each feature at two sizes: python -m benchmarks.features [python] [safeguards] [records] [http] [cli] [gateway]

Each row is the wall time of one unit of work, at a small and a large size, with a SQLite journal. A ratio near 1 means
growth in step with the work. A row in brackets is the same path without the feature.
"""

import asyncio
import json
import logging
import os
import re
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import httpx2
from mcp import Client, StdioServerParameters
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from benchmarks.feature_tools import book, desk, read_mail, send_mail
from benchmarks.service_load import KEY, serving
from tests.engines import HOST
from tests.support import ROOT
from toolrail import Agent, PerCall, ToolCall, ToolExecutor
from toolrail.testing import ScriptedModel

TARGET = str(ROOT / "benchmarks/feature_tools.py")
SIZES = 100, 2000
TENFOLD = 200, 2000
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


def write(name, count, executor=None):
    executor = executor or new_desk().executor
    return latest(lambda n: executor.execute(ToolCall("c", name, {"order": n}), key=str(n), caller=str(n // 10)), count)


def python():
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


def safeguards():
    def transaction(count):
        deps = {"db": PerCall(sessionmaker(create_engine(f"sqlite:///{uuid4()}.db")).begin)}
        return write("book", count, ToolExecutor([book], deps=deps, journal=f"{uuid4()}.db"))

    def beside_switches(count):
        executor = new_desk().executor
        for tenant in range(count):
            executor.disable("pay", tenant=str(tenant), by="bob", reason="A drill.")
        return write("pay", 2 * SAMPLES, executor)

    def under_standing_approval(count):
        agent = new_desk()
        run = agent.run("calls 1", conversation="c")
        agent.executor.approve(run.pending[0], by="bob", standing=True)
        agent.resume(run.id)
        return seconds(lambda: agent.run(f"calls {count}", conversation="c").output) / count

    def answer_mail(count, replies):
        writes = [ToolCall(str(n), "send_mail", {"to": f"{n}@example.com"}) for n in range(replies or count)]
        model = ScriptedModel([[ToolCall("c", "read_mail", {"count": count})], writes, "Done."])
        agent = Agent(model, ToolExecutor([read_mail, send_mail], journal=f"{uuid4()}.db"))
        return seconds(lambda: agent.run("Answer my mail.").output) / count

    def recover(count):
        agent = new_desk()
        for _ in range(count):
            agent.executor.approve(agent.run("calls 1").pending[0], by="bob")
        return seconds(lambda: agent.recover()[count - 1].output) / count

    row("a transaction, after {}", transaction, TENFOLD)
    row("a write, with the tool off for {} other tenants", beside_switches, (20, 200))
    row("a write under a standing approval, of {}", under_standing_approval, TENFOLD)
    row("an untrusted row, in a result of {}", partial(answer_mail, replies=1), (1000, 10_000))
    row("a write to a known address, of {}", partial(answer_mail, replies=None), TENFOLD)
    row("a decided run that a worker takes up, of {}", recover, (20, 200))


def records():
    @cache
    def filled(count):
        write("pay", count, executor := new_desk().executor)
        return executor.journal

    def erase(count, **selection):
        return seconds(partial(filled(count).erase, by="bob", **selection))

    row("a checkpoint of {} calls", lambda count: seconds(partial(filled(count).checkpoint, f"{count}.txt")), TENFOLD)
    row("verifying it", lambda count: seconds(partial(filled(count).verify, f"{count}.txt")), TENFOLD)
    row("erasing one caller's 10 calls, among {}", partial(erase, caller="1"), TENFOLD)
    row("erasing by text, among {}", partial(erase, containing="Paid."), TENFOLD)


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

    def overview(count):
        write("spend", count)
        return each(lambda _: client.get("/v1/overview").raise_for_status(), range(9))

    with serving("toolrail", "serve", TARGET) as server:
        headers = {"Authorization": f"Bearer {KEY}"}
        client = httpx2.Client(base_url=f"http://{HOST}:{server.port}", headers=headers, timeout=None)
        row("the Overview, after {} more writes", overview, TENFOLD)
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

    def command(*words):
        def measure(count):
            paused("calls", count)
            return each(lambda _: toolrail(*words), range(3))

        return measure

    def decide(count):
        return each(lambda call: toolrail("runs", "approve", call.key), paused("calls", count).pending[:3])

    def plan(count):
        name = re.search(r"runs approve (\S+)", toolrail("runs", "show", paused("plan", count).id).stdout)[1]
        return seconds(partial(toolrail, "runs", "approve", name))

    Path("approve.toml").write_text("[tools.refund]\napprove = true")
    row("(a command that only opens a journal of {} calls)", command("runs", "prune"))
    row("runs approve, one of {} that wait", decide)
    row("runs approve, a whole plan of {}", plan)
    row("audit, of {} events", command("audit", "--format", "csv"))
    row("audit --checkpoint, of {} events", command("audit", "--checkpoint"))
    row("policy test, of {} calls", command("policy", "test", TARGET, "--policy", "approve.toml"))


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
    logging.disable(logging.WARNING)  # The switches are for tenants that have made no call.
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        for interface in python, safeguards, records, http, cli, gateway:
            if interface.__name__ in sys.argv or not sys.argv[1:]:
                print(interface.__name__, flush=True)
                interface()


if __name__ == "__main__":
    main()
