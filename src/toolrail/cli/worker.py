"""`toolrail worker`."""

import asyncio
import signal
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolrail.cli.options import TemporalOptions, load_deps
from toolrail.cli.target import PolicyOption, load_target, require_agent
from toolrail.cli.terminal import note
from toolrail.errors import UsageError
from toolrail.integrations.temporal import work
from toolrail.journal.rights import Holder

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def worker(
    target: str,
    /,
    *,
    temporal: TemporalOptions | None = None,
    journal: Annotated[str | None, Parameter(env_var="TOOLRAIL_JOURNAL")] = None,
    limits: Annotated[str | None, Parameter(env_var="TOOLRAIL_LIMITS")] = None,
    model: str | None = None,
    base_url: str | None = None,
    deps: str | None = None,
    keys: Path | None = None,
    max_runs: int = 50,
    policy: PolicyOption = None,
) -> None:
    """Work on runs that Temporal hands out. SIGTERM or Ctrl-C stops it once the calls under way have finished.

    Args:
        target: file.py or a module, with an optional :name.
        journal: The journal's URL or file. By default the target's own.
        limits: A redis:// URL, for rate limits that hold across processes.
        model: provider:name. By default the target's own, else TOOLRAIL_MODEL.
        base_url: The address of a compatible server.
        deps: module:function, which makes a run's dependencies from its caller.
        keys: The service's file of keys, for their deps. They override those of --deps.
        max_runs: How many runs to work on at once. Paused ones do not count.
    """
    runs = temporal.runs() if temporal else None
    if runs is None:
        raise UsageError("A worker needs Temporal. Pass --temporal HOST:PORT, or set TOOLRAIL_TEMPORAL.")
    agent = require_agent(load_target(target, bare_functions=False, policy=policy), model, base_url)
    agent = agent.replace(executor=agent.executor.replace(journal=journal or None, limits=limits))
    deps_for, holders = load_deps(deps), _read_keys(keys) if keys else ()
    asyncio.run(runs.check())
    note(f"Connected to {runs.address}, for task queue {runs.task_queue}.")
    asyncio.run(_until_stopped(work(agent, runs, deps=deps_for, keys=holders, max_runs=max_runs)))


def _read_keys(path: Path) -> Sequence[Holder]:
    from toolrail.service import read_keys

    return read_keys(path)


async def _until_stopped(working: Awaitable[None]) -> None:
    task = asyncio.ensure_future(working)
    loop = asyncio.get_running_loop()

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:  # The journal is made for sudden death, whereas KeyboardInterrupt ends runs.
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(note, "Stopping once the calls under way have finished. Signal again to stop now.")
        loop.call_soon_threadsafe(task.cancel)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    with suppress(asyncio.CancelledError):
        await task
