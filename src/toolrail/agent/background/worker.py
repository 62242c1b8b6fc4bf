"""Resuming a program's own runs: once, with `recover`, or for as long as a `Worker` lasts."""

import asyncio
from functools import lru_cache, partial
from typing import Any, Self, cast

from toolrail.agent.background import attendance, sweeper
from toolrail.agent.background.receipts import ReceiptSweeper
from toolrail.agent.background.runner import Access, Rested, Runner
from toolrail.agent.background.sweeper import RunSweeper, unattended_runs
from toolrail.agent.background.tasks import Background, every
from toolrail.agent.run import Run
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state.storage import origin_of
from toolrail.errors import JournalError, ProviderError
from toolrail.execution.dependencies import DepsSource, require_source
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP, THREAD, Backend
from toolrail.runtime.background import RemoteTask, start_in_background
from toolrail.runtime.workers import in_thread
from toolrail.utils.checks import require


class Worker:
    """What `Agent.worker` gives. Enter it with `with` or `async with`."""

    def __init__(self, settings: AgentSettings, deps: DepsSource | None, max_runs: int) -> None:
        journal = settings.executor.journal
        require(journal, "A worker finds its runs in a journal: pass journal= to the ToolExecutor")
        require(type(max_runs) is int and max_runs >= 1, "max_runs must be a whole number, 1 or more")
        require_source(deps)
        assert journal
        self._journal, self._notifier = journal, settings.executor.settings.notifier
        self._deps, self._max_runs = deps, max_runs
        self._origin_of = lru_cache(maxsize=10_000)(partial(origin_of, journal))
        self._background = Background()
        self._runner = Runner(settings, self._find_access, self._background)
        self._sweeper = RunSweeper(journal, self._find_access, self._runner.wake, self._has_room)
        self._receipts = ReceiptSweeper(settings.executor, self._find_deps)

    async def __aenter__(self) -> Self:
        return await self._begin(LOOP)

    async def _begin(self, backend: Backend) -> Self:
        self._runner.backend = backend
        self._background.begin(
            every(sweeper.SWEEP_SECONDS, self._sweeper.sweep),
            every(sweeper.SWEEP_SECONDS, self._sweep_calls),
            every(attendance.LEASE_SECONDS / 3, self._runner.report_in),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._background.stopping = True
        self._runner.stop()
        await self._background.finish()

    def __enter__(self) -> Self:
        entering = start_in_background(self._begin(THREAD))
        self._loop = entering.loop
        return entering.result()

    def __exit__(self, *_: object) -> None:
        RemoteTask[None](self._loop).start(self.__aexit__()).result()

    async def recover(self, backend: Backend) -> list[Run[Any]]:
        """Make one pass, and give the runs that it worked on."""
        self._runner.backend = backend
        await self._sweep_calls()
        runs = await in_thread(partial(unattended_runs, self._journal, 0))
        sure = await in_thread(partial(unattended_runs, self._journal, attendance.GRACE_SECONDS))
        if len(sure) < len(runs):  # Some have only just changed. If a program is at work on one, it soon says so.
            await asyncio.sleep(attendance.GRACE_SECONDS)
            still = await in_thread(partial(unattended_runs, self._journal, 0))
            runs = [run for run in runs if run in still]
        room = asyncio.Semaphore(self._max_runs)
        self._background.begin(every(attendance.LEASE_SECONDS / 3, self._runner.report_in))
        try:
            ends = await asyncio.gather(*(self._finish(run, room) for run in runs))
            for end in ends:  # Only now, so that one tenant's database being away holds up no other's runs.
                if isinstance(end, JournalError):
                    raise end
            await self._background.wait()  # For the leases to be released.
        finally:
            await self.__aexit__()
        return [run for run in ends if isinstance(run, Run)]

    async def _finish(self, run: RunRecord, room: asyncio.Semaphore) -> Run[Any] | JournalError | None:
        async with room:
            reports = self._runner.follow(run)
            while True:
                match await reports.get():
                    case Rested(run=rested):
                        return rested
                    case JournalError() as error:
                        return error
                    case ProviderError() as error:
                        return cast("Run[Any]", error.run)
                    case Exception() | None:  # It is another's, or it has been logged.
                        return None

    async def _sweep_calls(self) -> None:
        """Settle what receipts can. Then have `on_pending` told of the waits that nobody has told it of."""
        await self._receipts.sweep()
        if self._notifier:
            self._notifier.wake(self._journal)

    def _has_room(self) -> bool:
        return len(self._background) < self._max_runs

    async def _find_deps(self, caller: str | None, tenant: str | None) -> DepsSource | None:
        return self._deps

    async def _find_access(self, run: RunRecord) -> Access | None:
        """Leave a service's runs to it, since only it knows what their callers may do now."""
        origin = await in_thread(partial(self._origin_of, run.id))
        return None if origin == "service" else Access(self._deps)
