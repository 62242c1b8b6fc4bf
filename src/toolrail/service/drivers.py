"""Who works on a stored run: this process, or Temporal's workers."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from toolrail.agent import sessions
from toolrail.agent.agent import Agent
from toolrail.errors import JournalError, ToolrailError
from toolrail.events import CallEvent, CallFinished, CallStarted, TextDelta
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP, call_on
from toolrail.runtime.streams import Channel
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
    calls_running: int = 0
    woken: bool = True
    """A decision may have come too late for the pass that is under way."""


class _Stopping(Exception):
    """Raised between a run's steps and before its calls: where it can be left with nothing in doubt."""


@dataclass(frozen=True, slots=True)
class _Channel(Channel):
    background: Background

    async def drained(self) -> None:
        if self.background.stopping:
            raise _Stopping


class LocalDriver:
    """Works on runs here. Should another replica take up the same run, the journal lets only one advance it."""

    def __init__(self, agent: Agent[object], keys: Keyring, background: Background) -> None:
        self._config, self._keys, self._background = agent.config, keys, background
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
        if (old := self._drives.get(run.id)) and not old.calls_running:
            del self._drives[run.id]
            old.task.cancel()
            self.wake(run)
            self._drives[run.id].reader, old.reader = old.reader, None

    def stop(self) -> None:
        for drive in self._drives.values():
            if not drive.calls_running:
                drive.task.cancel()

    async def _drive(self, run: RunRecord, drive: _Drive) -> None:
        key = self._keys.by_name[run.caller] if run.caller else None
        channel = _Channel(partial(self._report, drive, asyncio.get_running_loop()), self._background)
        while drive.woken:
            drive.woken, drive.calls_running = False, 0
            try:
                loop = await sessions.reopen(self._config, run.id, LOOP, channel, key.deps if key else None)
                loop.scope.outlives_task = True
                if key and key.tools is not None:  # The key may have lost tools since the run began.
                    loop.scope.allowed = {tool.name for tool in loop.offer.tools if key.may_call(tool.name)}
                await sessions.decide(loop)
                await loop.run()
            except _Stopping:
                break
            except Exception as error:
                _tell(drive, as_problem(error))
                if isinstance(error, JournalError):
                    drive.woken = True
                    raise
                break
            _tell(drive, halt_event(loop.state, bool(self._config.typed)))
        del self._drives[run.id]  # At once: a wake-up must not find a drive that has stopped looking.

    def _forget(self, run_id: str, drive: _Drive, _: object) -> None:
        if self._drives.get(run_id) is drive:
            del self._drives[run_id]
        _tell(drive, None)

    def _report(self, drive: _Drive, loop: asyncio.AbstractEventLoop, event: TextDelta | CallEvent) -> None:
        """Called from any thread, though calls start and finish only on the loop."""
        if isinstance(event, CallStarted):
            if self._background.stopping:
                raise _Stopping
            drive.calls_running += 1
        elif isinstance(event, CallFinished):
            drive.calls_running -= 1
            if event.result.pending:
                return
        if drive.reader:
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
