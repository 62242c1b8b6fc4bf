"""The measurements. Each gives {row: figure} for one library.

A figure is the least CPU time (all threads) of several rounds; for the parallel reads, the least wall time.
"""

import asyncio
import inspect
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.chat_server import STEPS
from benchmarks.drivers import Floor, Toolrail
from benchmarks.workloads import (
    ARGS,
    GAUGE,
    CheckOutArguments,
    anap,
    aweather,
    cart_of,
    check_out,
    clone,
    is_async,
    nap,
    place,
    sdk_responses,
    weather,
)


async def settle(value):
    return await value if inspect.isawaitable(value) else value


async def cpu_us(fn, *args, rounds=7, budget=0.05):
    """Minimum CPU microseconds per call, over rounds of about `budget` seconds."""
    awaitable = inspect.isawaitable(first := fn(*args))
    await settle(first)
    best, count = float("inf"), 3
    for _ in range(rounds + 1):
        start = time.process_time()
        if awaitable:
            for _ in range(count):
                await fn(*args)
        else:
            for _ in range(count):
                fn(*args)
        best = min(best, (time.process_time() - start) / count)
        count = max(3, int(budget / best))
    return round(best * 1e6, 2)


def process_ms(source, rounds=9):
    """Minimum CPU milliseconds of a fresh interpreter that runs `source`."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "cold.py")
        script.write_text(source)
        totals = []
        for index in range(rounds + 1):
            if index:
                subprocess.run([sys.executable, script], check=True)
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            totals.append(usage.ru_utime + usage.ru_stime)
    return min(b - a for a, b in itertools.pairwise(totals)) * 1e3


def cold_ms(peer, definition):
    # os._exit leaves interpreter teardown out of the figure.
    source = f"{definition}\n{peer.cold}\nimport os; os._exit(0)"
    return round(process_ms(source) - process_ms("import os; os._exit(0)"), 1)


async def cold(peer):
    scalars = inspect.getsource(weather)
    row = {"import and first schema, ms": cold_ms(peer, scalars)}
    if not hasattr(peer, "scalars_only"):
        row["the same with a list parameter, ms"] = cold_ms(peer, scalars.replace("city: str", "city: list[str]"))
    return row


async def schema(peer):
    names = (f"t{i}" for i in itertools.count())
    try:
        keeps_nested_fields = "postcode" in str(peer.schema(place))
    except ValueError:
        keeps_nested_fields = False
    if not keeps_nested_fields:
        return {}
    return {
        "schema of a 3-parameter tool, µs": await cpu_us(lambda: peer.schema(clone(weather, next(names)))),
        "schema of a tool with nested models, µs": await cpu_us(lambda: peer.schema(clone(place, next(names)))),
    }


def variants(peer, sync_fn, async_fn):
    return {"sync": sync_fn} if hasattr(peer, "sync_only") else {"sync": sync_fn, "async": async_fn}


async def call(peer):
    row = {}
    for label, fn in variants(peer, weather, aweather).items() if hasattr(peer, "caller") else ():
        caller = peer.caller(fn)
        assert "21.5" in await settle(caller(ARGS))
        row[f"call of a{'n' * (label == 'async')} {label} tool, µs"] = await cpu_us(caller, ARGS)
    return row


async def nested(peer):
    callers = {}
    if hasattr(peer, "caller") and not hasattr(peer, "takes_no_models"):
        callers["call with {:,} nested models, µs"] = peer.caller(check_out)
    if hasattr(peer, "schema_caller"):
        schema = CheckOutArguments.model_json_schema()
        callers["call of a JSON Schema tool with {:,} nested objects, µs"] = peer.schema_caller(schema)
    row = {}
    for (label, caller), size in itertools.product(callers.items(), (3, 2000)):
        assert await settle(caller(cart_of(size))) in (str(size), "1")
        row[label.format(size)] = await cpu_us(caller, cart_of(size))
    return row


async def response(peer):
    """A turn of a hand-written loop: the definitions go out, and an SDK's response comes back."""
    if not hasattr(peer, "responder"):
        return {}
    fns = [weather, *(clone(weather, f"t{i}") for i in range(999))]
    row = {"definitions again, 100 functions, µs": await cpu_us(peer.definitions(fns[:100]))}
    for format, answer in sdk_responses().items():
        for count in (1, 100, 1000) if format == "openai-chat" else (1,):
            if respond := peer.responder(fns[:count], format, answer):
                assert "21.5" in str(respond())
                row[f"response to messages, {format}, {count:,} functions, µs"] = await cpu_us(respond)
    return row


async def thread(peer):
    """toolrail has its timeout on. The floor, and the peers that move a sync tool off the loop, have none."""
    if isinstance(peer, Floor):
        pool, plain = ThreadPoolExecutor(), peer.caller(weather)

        def caller(raw):
            return asyncio.get_running_loop().run_in_executor(pool, plain, raw)
    elif isinstance(peer, Toolrail):
        caller = peer.caller(weather, timeout=30, awaited=True)
    elif not (hasattr(peer, "caller") and is_async(caller := peer.caller(weather))):
        return {}
    assert "21.5" in await caller(ARGS)
    return {"sync tool in a thread, from async, µs": await cpu_us(caller, ARGS)}


async def step_us(peer, steps, tools):
    """CPU microseconds per model turn, for a run of `steps` one-call turns and an answer."""
    script = []
    fn = weather if hasattr(peer, "sync_only") else aweather
    run = peer.agent([clone(fn, f"t{i}") for i in range(tools)], script.pop)
    times = []
    for count in [2] + [steps] * (15 if steps <= 10 else 3):  # The first run warms up.
        script[:] = [[]] + [[(f"c{i}", f"t{i % 5}", ARGS)] for i in range(count)]
        start = time.process_time()
        await run()
        times.append(time.process_time() - start)
        assert not script
    return round(min(times[1:]) / (steps + 1) * 1e6, 1)


async def loop(peer):
    sizes = itertools.product((10, 200), (5, 200)) if hasattr(peer, "agent") else ()
    return {f"loop step, {steps} steps, {tools} tools, µs": await step_us(peer, steps, tools) for steps, tools in sizes}


async def sdk(peer):
    """The server is another process, so its time is not counted."""
    if not hasattr(peer, "sdk_agent"):
        return {}
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.chat_server"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            run = peer.sdk_agent([clone(aweather, f"t{i}") for i in range(5)], server.stdout.readline().strip())
            times = []
            while len(times) < 2 or (len(times) < 6 and sum(times) < 5):
                start = time.process_time()
                await run()
                times.append(time.process_time() - start)
        finally:
            server.kill()
    return {f"step through the openai SDK, {STEPS} steps, ms": min(times) / (STEPS + 1) * 1e3}


async def fanout(peer):
    if not hasattr(peer, "agent") and not hasattr(peer, "batch"):
        return {}
    row = {}
    for label, fn in variants(peer, nap, anap).items():
        calls = [(f"c{i}", fn.__name__, f'{{"n": {i}}}') for i in range(1000)]
        turn = itertools.cycle([calls, []]).__next__
        run = peer.agent([fn], turn) if hasattr(peer, "agent") else peer.batch(fn, calls)
        walls = []
        while len(walls) < 9 and sum(walls) < 6:
            GAUGE.peak = GAUGE.done = 0
            wall = time.perf_counter()
            await run()
            walls.append(time.perf_counter() - wall)
            assert GAUGE.done == 1000, GAUGE.done
        row[f"1,000 parallel 50 ms reads, {label}, ms"] = min(walls) * 1e3
    return row


SECTIONS = {section.__name__: section for section in (cold, schema, call, nested, response, thread, loop, sdk, fanout)}
