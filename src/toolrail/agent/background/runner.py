"""Working on stored runs in this process, each in a task of its own and under a lease.

A decision may come just as a pass over its run is ending, when the run has read its calls but has not yet paused again.
Dropping that wake-up would strand the run, and starting a second task would ask the model twice. So each run has one
*drive*, a wake-up only sets its flag, and the drive makes passes until the flag stays clear.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import dataclass
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple, TypeAlias, TypeVar

from toolrail.agent.background.attendance import LEASE_SECONDS, show_life
from toolrail.agent.background.tasks import Background
from toolrail.agent.run import Run
from toolrail.agent.session import Driver, RunSession, Stopped
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state.run_state import RunState
from toolrail.errors import ForeignRunError, JournalError, ToolrailError, UsageError
from toolrail.events import CallEvent, TextDelta
from toolrail.execution.dependencies import DepsSource
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP, Backend, call_on, run_sync
from toolrail.runtime.workers import in_thread, start_thread

T = TypeVar("T")

log = logging.getLogger("toolrail")


class Access(NamedTuple):
    """What a run resumes with."""

    deps: DepsSource | None = None
    tools: Collection[str] | None = None
    """What its caller may use now. None leaves it what it began with."""


class Rested(NamedTuple):
    """A run has paused or ended."""

    run: Run[Any]
    state: RunState


FindAccess: TypeAlias = Callable[[RunRecord], Awaitable[Access | None]]
"""It gives None for a run that this process must leave to others."""
Reports: TypeAlias = asyncio.Queue[TextDelta | CallEvent | Rested | Exception | None]
"""A run's events, and last a `Rested` or a failure. None comes last if only the journal can tell the rest."""


@dataclass
class _Drive:
    """This process's work on one run."""

    run: RunRecord
    access: Access | None = None
    """For the first pass, if whoever started it knew. Otherwise it is looked up."""
    reports: Reports | None = None
    known_steps: int = 0
    """How many of the run's steps the reader of `reports` has."""
    is_for_request: bool = False
    """Whether that reader is a request of the run's own caller. It lasts as long as the reports."""
    attempt: asyncio.Task[None] | None = None
    session: RunSession | None = None
    is_woken: bool = True

    @property
    def may_be_retried(self) -> bool:
        """Whether a plain retry could be waiting to see that its request is still alive."""
        return self.is_for_request and bool(self.session and self.session.state.start.message_name)

    def interrupt(self) -> None:
        """Stop waiting for the model. Calls are left to finish."""
        if self.attempt and not (self.session and self.session.is_in_calls):
            self.attempt.cancel()

    def report(self, loop: asyncio.AbstractEventLoop, event: TextDelta | CallEvent) -> None:
        """Pass an event on, from any thread."""
        reports = self.reports
        if reports:
            call_on(loop, reports.put_nowait, event)

    def end_reports(self, last: Rested | Exception | None) -> None:
        if self.reports:  # It goes behind the events that are on their way.
            asyncio.get_running_loop().call_soon(self.reports.put_nowait, last)
        self.reports, self.is_for_request = None, False


class Runner:
    """Works on runs until they pause or end. Use it on one event loop."""

    def __init__(self, settings: AgentSettings, find_access: FindAccess, background: Background) -> None:
        assert settings.executor.journal
        self._settings, self._journal = settings, settings.executor.journal
        self._leases = self._journal.leases
        self._find_access, self._background = find_access, background
        self.backend: Backend = LOOP
        """With `THREAD`, each run has a thread, where a sync program's code finds no event loop in its way."""
        self._holder = token_hex(8)
        self._drives: dict[str, _Drive] = {}

    def wake(self, run: RunRecord) -> None:
        """See to it that a run resumes, if it can. It is harmless to repeat."""
        if run.id in self._drives:
            self._drives[run.id].is_woken = True
        else:
            self._start(_Drive(run))

    def follow(
        self, run: RunRecord, access: Access | None = None, known_steps: int = 0, *, is_for_request: bool = False
    ) -> Reports:
        """Wake a run, and report what happens after its first `known_steps`. The reader may leave at any time."""
        reports: Reports = asyncio.Queue()
        if run.id in self._drives:
            self.wake(run)
            reports.put_nowait(None)
        else:
            self._start(_Drive(run, access, reports, known_steps, is_for_request))
        return reports

    def halted(self, run: RunRecord) -> None:
        """Spend no more on a run that the journal now has as cancelled or stopped."""
        drive = self._drives.get(run.id)
        if drive:
            drive.is_woken = True  # The next pass reads how the run stands, and reports that.
            drive.interrupt()

    async def report_in(self) -> None:
        """Extend the leases. Call it every third of `LEASE_SECONDS`."""
        if self._drives:
            await in_thread(partial(self._leases.extend, list(self._drives), self._holder, LEASE_SECONDS))
        for run_id in [run_id for run_id, drive in self._drives.items() if drive.may_be_retried]:
            await in_thread(partial(show_life, self._journal, run_id))

    def stop(self) -> None:
        """Leave each run where it can be resumed. Call it once `background` is stopping."""
        for drive in self._drives.values():
            drive.interrupt()

    def _start(self, drive: _Drive) -> None:
        self._drives[drive.run.id] = drive
        task = self._background.persist(partial(self._drive, drive))
        task.add_done_callback(lambda _: self._forget(drive))

    def _forget(self, drive: _Drive) -> None:
        if self._drives.get(drive.run.id) is drive:
            del self._drives[drive.run.id]
        drive.end_reports(None)

    async def _drive(self, drive: _Drive) -> None:
        try:
            while drive.is_woken and not self._background.stopping:
                drive.is_woken = False
                await self._make_pass(drive)
        except JournalError as error:
            drive.is_woken = True
            drive.end_reports(error)
            raise
        self._forget(drive)  # At once: a wake-up must not find a drive that has stopped looking.

    async def _make_pass(self, drive: _Drive) -> None:
        """Work on the run once. If another process has it, a later sweep finds what that one has missed."""
        run = drive.run
        access = drive.access or await self._find_access(run)
        drive.access = None
        if access is None or not await in_thread(partial(self._leases.take, run.id, self._holder, LEASE_SECONDS)):
            return
        drive.attempt = attempt = asyncio.create_task(self._advance(drive, access))
        try:
            await asyncio.wait([attempt])
        finally:
            attempt.cancel()
        if not attempt.cancelled():
            attempt.result()
        if self._background.stopping:  # A lease that has ended tells the next process that it need not wait.
            await in_thread(partial(self._leases.extend, [run.id], self._holder, 0))
        else:
            await in_thread(partial(self._leases.release, run.id, self._holder))

    async def _advance(self, drive: _Drive, access: Access) -> None:
        driver = Driver(
            partial(drive.report, asyncio.get_running_loop()),
            should_stop=lambda: self._background.stopping,
            allowed_tools=access.tools,
            has_lease=True,
            is_for_request=drive.is_for_request,
        )
        try:
            session = drive.session = await self._on_backend(
                RunSession.open(self._settings, drive.run.id, self.backend, driver, access.deps)
            )
            if drive.known_steps and len(session.state.steps) > drive.known_steps:  # Somebody else came first.
                drive.end_reports(None)
            drive.known_steps = 0
            await self._on_backend(_require_dependencies(session))
            run = await self._on_backend(session.advance())
        except Stopped:
            pass
        except JournalError:
            raise
        except Exception as error:
            level = logging.WARNING if isinstance(error, ForeignRunError) else logging.ERROR
            is_unexpected = not isinstance(error, ToolrailError)
            log.log(level, "Run %s did not go on: %s", drive.run.id, error, exc_info=is_unexpected)
            drive.end_reports(error)
        else:
            drive.end_reports(Rested(run, session.state))

    def _on_backend(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """If a thread's wait is cancelled, the thread goes on until the run next asks whether it should stop."""
        return work if self.backend is LOOP else asyncio.wrap_future(start_thread(partial(run_sync, work)))


async def _require_dependencies(session: RunSession) -> None:
    """Fail a service's run whose caller's dependencies have changed. No other replica would do better."""
    try:
        session.require_dependencies()
    except UsageError:
        if session.state.start.origin == "service":
            await session.give_up()
        raise
