"""Who works on a stored run: this process, or Temporal's workers."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from toolrail.agent.agent import Agent
from toolrail.agent.session import Driver as SessionDriver
from toolrail.agent.session import RunSession, Stopped
from toolrail.errors import JournalError, ToolrailError
from toolrail.events import CallEvent, CallFinished, TextDelta
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP, call_on
from toolrail.service.background import Background, TryLater
from toolrail.service.keys import Keyring
from toolrail.service.problems import as_problem
from toolrail.service.timeline import HALTS, Events, Timeline, dump_event, halt_event
from toolrail.spec import JsonObject


class Driver(Protocol):
    def wake(self, run: RunRecord) -> None:
        """See to it that the run goes on, if it can. Harmless to repeat."""

    def watch(self, run: RunRecord) -> Events:
        """Wake a new run, and report on it until it halts. The run goes on if the reader leaves."""

    def cancelled(self, run: RunRecord) -> None:
        """The journal now has the run as cancelled: spend no more on it."""

    def stop(self) -> None:
        """The service is stopping: leave each run where it can be resumed."""


class Workers(Protocol):
    """What the service needs of `toolrail.integrations.temporal.TemporalRuns`."""

    async def wake(self, run_id: str) -> None: ...

    async def is_up(self) -> bool: ...


@dataclass
class WorkerDriver:
    """Hands runs to workers, and follows them in the journal."""

    workers: Workers
    background: Background
    timeline: Callable[[str], Timeline]

    def wake(self, run: RunRecord) -> None:
        self.background.start(self.background.persist(partial(self._hand_over, run.id)))

    def watch(self, run: RunRecord) -> Events:
        self.wake(run)
        return self._follow(run.id)

    def cancelled(self, run: RunRecord) -> None:
        self.wake(run)

    def stop(self) -> None:
        """The workers go on."""

    async def _hand_over(self, run_id: str) -> None:
        try:
            await self.workers.wake(run_id)
        except ToolrailError as error:
            raise TryLater(error) from error

    async def _follow(self, run_id: str) -> Events:
        async with aclosing(self.timeline(run_id).follow(self.background)) as events:
            async for event in events:
                if event["step"]:
                    yield event
                if event["type"] in HALTS:
                    return


@dataclass
class _Drive:
    """This process's work on one run."""

    task: asyncio.Task[None] = field(init=False)
    reader: asyncio.Queue[JsonObject | Exception | None] | None = None
    session: RunSession | None = None
    woken: bool = True
    """A decision may have come too late for the pass that is under way."""

    @property
    def is_in_calls(self) -> bool:
        return bool(self.session and self.session.is_in_calls)


class LocalDriver:
    """Works on runs here. Should another replica take up the same run, the journal lets only one advance it."""

    def __init__(self, agent: Agent[object], keys: Keyring, background: Background) -> None:
        self._settings, self._keys, self._background = agent.settings, keys, background
        self._drives: dict[str, _Drive] = {}

    def wake(self, run: RunRecord) -> None:
        if drive := self._drives.get(run.id):
            drive.woken = True
        elif run.caller is None or run.caller in self._keys.by_name:  # Anybody else's deps are not known here.
            drive = self._drives[run.id] = _Drive()
            drive.task = self._background.start(self._background.persist(partial(self._drive, run, drive)))
            drive.task.add_done_callback(partial(self._forget, run.id, drive))

    def watch(self, run: RunRecord) -> Events:
        self.wake(run)
        reader = self._drives[run.id].reader = asyncio.Queue()
        return _read(reader)

    def cancelled(self, run: RunRecord) -> None:
        """Stop waiting for the model. A fresh drive reads how the run ended, and tells the old one's reader."""
        if (old := self._drives.get(run.id)) and not old.is_in_calls:
            del self._drives[run.id]
            old.task.cancel()
            self.wake(run)
            self._drives[run.id].reader, old.reader = old.reader, None

    def stop(self) -> None:
        for drive in self._drives.values():
            if not drive.is_in_calls:
                drive.task.cancel()

    async def _drive(self, run: RunRecord, drive: _Drive) -> None:
        key = self._keys.by_name[run.caller] if run.caller else None
        tools, deps = (key.tools, key.deps) if key else (None, None)
        report = partial(self._report, drive, asyncio.get_running_loop())
        # The key may have lost tools since the run began.
        driver = SessionDriver(report, should_stop=lambda: self._background.stopping, allowed_tools=tools)
        while drive.woken:
            drive.woken = False
            try:
                session = drive.session = await RunSession.open(self._settings, run.id, LOOP, driver, deps)
                await session.advance()
            except Stopped:
                break
            except Exception as error:
                _tell(drive, as_problem(error))
                if isinstance(error, JournalError):
                    drive.woken = True
                    raise
                break
            _tell(drive, halt_event(session.state, bool(self._settings.typed)))
        del self._drives[run.id]  # At once: a wake-up must not find a drive that has stopped looking.

    def _forget(self, run_id: str, drive: _Drive, _: object) -> None:
        if self._drives.get(run_id) is drive:
            del self._drives[run_id]
        _tell(drive, None)

    def _report(self, drive: _Drive, loop: asyncio.AbstractEventLoop, event: TextDelta | CallEvent) -> None:
        """Pass an event on to the reader, from any thread."""
        if drive.reader and not (isinstance(event, CallFinished) and event.result.pending):
            call_on(loop, drive.reader.put_nowait, dump_event(event))


def _tell(drive: _Drive, last: JsonObject | Exception | None) -> None:
    if drive.reader:  # Behind the events that are on their way.
        asyncio.get_running_loop().call_soon(drive.reader.put_nowait, last)
    drive.reader = None


async def _read(reader: asyncio.Queue[JsonObject | Exception | None]) -> Events:
    while event := await reader.get():
        if isinstance(event, Exception):
            raise event
        yield event
        if event["type"] in HALTS:
            return
