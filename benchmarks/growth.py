"""Time and memory at ten times the size, and what the journal costs a write: python -m benchmarks.growth

Each figure is for one unit of work, so a ratio near 1 means growth in step with the work. Time is the least of three
rounds; memory is Python's peak allocation, in a round of its own.
"""

import itertools
import os
import time
import tracemalloc
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from benchmarks.workloads import ARGS, clone, weather
from toolrail import Agent, Journal, ToolCall, ToolExecutor, ToolRegistry, tool
from toolrail.journal.tables import metadata
from toolrail.testing import ScriptedModel

numbers = itertools.count()


def script(steps):
    return [*([ToolCall(f"c{n}", "weather", {"city": f"City {n}"})] for n in range(steps)), "done"]


def run(steps, journal=None):
    executor = ToolExecutor([weather], journal=journal)
    result = Agent(ScriptedModel(script(steps)), executor, max_iterations=steps + 1).run("go")
    assert (result.output, len(result.results)) == ("done", steps)
    return result


def offer(count):
    registry = ToolRegistry([clone(weather, f"forecast_{n}") for n in range(count)])
    assert len(registry.get_schemas()) == count
    assert registry.search("forecast 7", 1)


def new_journal(folder):
    return Path(folder, f"{next(numbers)}.db")


def filled_journal(folder, count):
    """`count` copies of the rows of one real run."""
    path = new_journal(folder)
    first = run(1, path).id
    with sa.create_engine(f"sqlite:///{path}").begin() as connection:
        for table in metadata.sorted_tables:
            columns = [column for column in table.c if column is not table.autoincrement_column]
            rows = connection.execute(sa.select(*columns)).mappings().all()
            ids = [column.name for column in columns if column.name in ("id", "run_id", "key")]
            for row in rows if ids else ():
                copies = ({name: row[name].replace(first, f"run_{n}") for name in ids} for n in range(1, count))
                connection.execute(table.insert(), [{**row, **copy} for copy in copies])
    return Journal(path)


def use(journal):
    """What a service does with a full journal: start up, run, list, read."""
    assert not journal.resumable()
    run(1, journal)
    assert len(journal.runs(after=journal.runs()[-1])) == 50
    assert journal.steps("run_77")


def seconds(work):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(label, sizes, make_work, per_unit=True):
    figures = []
    for size in sizes:
        work, units = make_work(size), size if per_unit else 1
        figures.append((seconds(work) / units * 1e6, peak_bytes(work) / units / 1e3))
    (small_us, small_kb), (large_us, large_kb) = figures
    print(f"{label}, at {sizes[0]:,} and {sizes[1]:,}")
    print(f"  time {small_us:.0f} and {large_us:.0f} µs: {large_us / small_us:.2f} x")
    print(f"  memory {small_kb:.1f} and {large_kb:.1f} kB: {large_kb / small_kb:.2f} x", flush=True)


def write_cost(folder, count=500):
    """The floor is what durability itself costs: two synced appends, for the claim and for the result."""
    bare = ToolExecutor([tool(weather, effect="write")])
    executor, call = bare.replace(journal=new_journal(folder)), ToolCall("c", "weather", ARGS)

    def sync_twice():
        with Path(folder, "floor").open("ab", buffering=0) as file:
            for _ in range(2 * count):
                file.write(b"x" * 4096)
                os.fsync(file.fileno())

    plain = seconds(lambda: [bare.execute(call) for _ in range(count)]) / count * 1e6
    keyed = seconds(lambda: [executor.execute(call, key=str(next(numbers))) for _ in range(count)]) / count * 1e6
    floor = seconds(sync_twice) / count * 1e6
    print(f"a write, SQLite journal\n  {keyed:.0f} µs; {plain:.0f} µs with no journal; two fsyncs {floor:.0f} µs")


def main():
    with TemporaryDirectory() as folder:
        write_cost(folder)
        compare("a step", (200, 2000), lambda steps: partial(run, steps))
        compare("a step, journalled", (200, 2000), lambda steps: lambda: run(steps, new_journal(folder)))
        compare("a tool: defined, listed and indexed", (1000, 10_000), lambda count: partial(offer, count))
        stored = (10_000, 100_000)
        compare("use of a journal of runs", stored, lambda count: partial(use, filled_journal(folder, count)), False)


if __name__ == "__main__":
    main()
