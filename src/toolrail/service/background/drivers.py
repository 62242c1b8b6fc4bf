"""Who works on a stored run: this process, or Temporal's workers."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from secrets import token_hex
from typing import Any, Protocol

from toolrail.agent import Agent, RunSession, Stopped
from toolrail.agent import Driver as SessionDriver
from toolrail.errors import JournalError, ToolrailError
from toolrail.events import CallEvent, CallFinished, TextDelta
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP, call_on
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.directory import Directory
from toolrail.service.background.tasks import Background, TryLater
from toolrail.service.errors import as_problem
from toolrail.service.timeline import HALTS, Events, Timeline, dump_event, halt_event
from toolrail.spec import JsonObject

LEASE_SECONDS = 30.0
"""If a replica on another machine dies, its runs are taken up this much later at most."""


class Driver(Protocol):
    def wake(self, run: RunRecord) -> None:
        """See to it that the run resumes, if it can. Harmless to repeat."""

    def watch(self, run: RunRecord, caller: Caller | None = None, after: int = 0) -> Events:
        """Wake `caller`'s own run, and report what follows the step `after` until it halts. The reader may leave."""

    def cancelled(self, run: RunRecord) -> None:
        """The journal now has the run as cancelled: spend no more on it."""

    async def report_in(self) -> None:
        """Tell other processes what they need to know of this one. It is called at the start, and then regularly."""

    def stop(self) -> None:
        """The service is stopping: leave each run where it can be resumed."""


class Workers(Protocol):
    """What the service needs of `toolrail.integrations.temporal.TemporalRuns`."""

    async def publish_keys(self, agent: Agent[Any], holders: Iterable[Caller]) -> None: ...

    async def wake(self, run_id: str) -> None: ...

    async def is_up(self) -> bool: ...


@dataclass
class WorkerDriver:
    """Hands runs to workers, and follows them in the journal."""

    workers: Workers
    agent: Agent[object] | None
    keys: Collection[Caller]
    background: Background
    timeline: Callable[[str], Timeline]
    _has_published: bool = False

    def wake(self, run: RunRecord) -> None:
        self.background.start(self.background.persist(partial(self._hand_over, run)))

    def watch(self, run: RunRecord, caller: Caller | None = None, after: int = 0) -> Events:
        self.wake(run)
        return self.timeline(run.id).until_halt(self.background, after)

    def cancelled(self, run: RunRecord) -> None:
        self.wake(run)

    async def report_in(self) -> None:
        """Publish the keys, once: a replica that started later may have newer ones."""
        if self.agent and not self._has_published:
            await self.workers.publish_keys(self.agent, self.keys)
            self._has_published = True

    def stop(self) -> None:
        """The workers keep running."""

    async def _hand_over(self, run: RunRecord) -> None:
        await self.report_in()
        try:
            await self.workers.wake(run.id)
        except ToolrailError as error:
            raise TryLater(error) from error


_Reader = asyncio.Queue[JsonObject | Exception | None]


@dataclass
class _Drive:
    """This process's work on one run."""

    run: RunRecord
    caller: Caller | None = None
    """As the request that started the work had them. Otherwise they are looked up."""
    reader: _Reader | None = None
    read_steps: int = 0
    attempt: asyncio.Task[None] | None = None
    session: RunSession | None = field(default=None, repr=False)
    woken: bool = True
    """A decision may have come too late for the pass that is under way."""

    def interrupt(self) -> None:
        """Stop waiting for the model. Calls are left to finish."""
        if self.attempt and not (self.session and self.session.is_in_calls):
            self.attempt.cancel()

    def tell(self, last: JsonObject | Exception | None) -> None:
        """End the reader's events. With None, it has to read the rest from the journal."""
        if self.reader:  # Behind the events that are on their way.
            asyncio.get_running_loop().call_soon(self.reader.put_nowait, last)
        self.reader = None

    def report(self, loop: asyncio.AbstractEventLoop, event: TextDelta | CallEvent) -> None:
        """Pass an event on to the reader, from any thread."""
        if (reader := self.reader) and not (isinstance(event, CallFinished) and event.result.pending):
            call_on(loop, reader.put_nowait, dump_event(event))


class LocalDriver:
    """Works on runs here, each under a lease, so that two replicas do not both ask the model."""

    def __init__(
        self, agent: Agent[object], callers: Directory, background: Background, timeline: Callable[[str], Timeline]
    ) -> None:
        assert agent.executor.journal
        self._settings, self._leases = agent.settings, agent.executor.journal.leases
        self._callers, self._background, self._timeline = callers, background, timeline
        self._holder = token_hex(8)
        self._drives: dict[str, _Drive] = {}

    def wake(self, run: RunRecord) -> None:
        if drive := self._drives.get(run.id):
            drive.woken = True
        else:
            self._start(_Drive(run))

    def watch(self, run: RunRecord, caller: Caller | None = None, after: int = 0) -> Events:
        if run.id in self._drives:
            self.wake(run)
            return self._timeline(run.id).until_halt(self._background, after)
        reader = _Reader()
        self._start(_Drive(run, caller, reader, after + 1))
        return self._read(reader, run, after)

    def cancelled(self, run: RunRecord) -> None:
        if drive := self._drives.get(run.id):
            drive.woken = True  # The next pass reads how the run ended, and tells the reader.
            drive.interrupt()

    async def report_in(self) -> None:
        if self._drives:
            await in_thread(partial(self._leases.extend, list(self._drives), self._holder, LEASE_SECONDS))

    def stop(self) -> None:
        for drive in self._drives.values():
            drive.interrupt()

    def _start(self, drive: _Drive) -> None:
        self._drives[drive.run.id] = drive
        task = self._background.start(self._background.persist(partial(self._drive, drive)))
        task.add_done_callback(lambda _: self._forget(drive))

    def _forget(self, drive: _Drive) -> None:
        if self._drives.get(drive.run.id) is drive:
            del self._drives[drive.run.id]
        drive.tell(None)

    async def _drive(self, drive: _Drive) -> None:
        try:
            while drive.woken and not self._background.stopping:
                drive.woken = False
                await self._take_turn(drive)
        except JournalError as error:
            drive.woken = True
            drive.tell(as_problem(error))
            raise
        self._forget(drive)  # At once: a wake-up must not find a drive that has stopped looking.

    async def _take_turn(self, drive: _Drive) -> None:
        """Work on the run once. If another replica has it, a sweep later finds what that one has missed."""
        run = drive.run
        caller, drive.caller = drive.caller or await self._callers.find(run.caller, run.tenant), None
        if caller is None and run.caller is not None:  # Their tools and dependencies are not known here.
            return
        if not await in_thread(partial(self._leases.take, run.id, self._holder, LEASE_SECONDS)):
            return
        drive.attempt = attempt = asyncio.create_task(self._advance(drive, caller))
        try:
            await asyncio.wait([attempt])
        finally:
            attempt.cancel()
        if not attempt.cancelled():
            attempt.result()
        if self._background.stopping:
            await in_thread(partial(self._leases.extend, [run.id], self._holder, 0))
        else:
            await in_thread(partial(self._leases.release, run.id, self._holder))

    async def _advance(self, drive: _Drive, caller: Caller | None) -> None:
        tools, deps = (caller.tools, caller.dependencies) if caller else (None, None)
        report = partial(drive.report, asyncio.get_running_loop())
        driver = SessionDriver(report, should_stop=lambda: self._background.stopping, allowed_tools=tools)
        try:
            session = drive.session = await RunSession.open(self._settings, drive.run.id, LOOP, driver, deps)
            if drive.read_steps and len(session.state.steps) > drive.read_steps:  # Somebody else came first.
                drive.tell(None)
            drive.read_steps = 0
            await session.advance()
        except Stopped:
            pass
        except JournalError:
            raise
        except Exception as error:
            drive.tell(as_problem(error))
        else:
            if drive.reader:
                drive.tell(await in_thread(partial(halt_event, session.state, bool(self._settings.typed))))

    async def _read(self, reader: _Reader, run: RunRecord, after: int) -> Events:
        while event := await reader.get():
            if isinstance(event, Exception):
                raise event
            yield event
            if event["type"] in HALTS:
                return
        async with aclosing(self._timeline(run.id).until_halt(self._background, after)) as events:
            async for event in events:
                yield event
