"""Who works on a stored run: this process, or Temporal's workers."""

from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

from toolrail.agent import Access, Agent, Background, Reports, Rested, Runner, TryLater
from toolrail.errors import ToolrailError
from toolrail.events import CallFinished
from toolrail.journal.records import RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import as_problem
from toolrail.service.timeline import Events, Timeline, dump_event, halt_event

if TYPE_CHECKING:
    from toolrail.integrations.temporal import TemporalRuns


class Driver(Protocol):
    """What the routes ask of whoever works on runs."""

    def wake(self, run: RunRecord) -> None:
        """See to it that the run resumes, if it can. Harmless to repeat."""

    def watch(self, run: RunRecord, caller: Caller | None = None, after: int = 0) -> Events:
        """Wake `caller`'s own run, and report what follows the step `after` until it halts. The reader may leave."""

    def cancelled(self, run: RunRecord) -> None:
        """The journal now has the run as cancelled or stopped: spend no more on it."""

    async def report_in(self) -> None:
        """Tell other processes what they need to know of this one. It is called at the start, and then regularly."""

    def stop(self) -> None:
        """The service is stopping: leave each run where it can be resumed."""


@dataclass
class WorkerDriver:
    """Hands runs to workers, and follows them in the journal."""

    workers: "TemporalRuns"
    agent: Agent[object] | None
    keys: Collection[Caller]
    background: Background
    timeline: Callable[[str], Timeline]
    _has_published: bool = False

    def wake(self, run: RunRecord) -> None:
        self.background.persist(partial(self._hand_over, run))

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


@dataclass
class LocalDriver:
    """Works on runs in this process, and gives their events as they happen."""

    runner: Runner
    background: Background
    timeline: Callable[[str], Timeline]
    is_typed: bool

    def wake(self, run: RunRecord) -> None:
        self.runner.wake(run)

    def watch(self, run: RunRecord, caller: Caller | None = None, after: int = 0) -> Events:
        access = Access(caller.dependencies, caller.tools) if caller else None
        reports = self.runner.follow(run, access, after + 1, is_for_request=caller is not None)
        return self._read(reports, run, after)

    def cancelled(self, run: RunRecord) -> None:
        self.runner.halted(run)

    async def report_in(self) -> None:
        await self.runner.report_in()

    def stop(self) -> None:
        self.runner.stop()

    async def _read(self, reports: Reports, run: RunRecord, after: int) -> Events:
        while True:
            match await reports.get():
                case None:
                    break
                case Exception() as error:
                    raise as_problem(error, is_logged=True)
                case Rested(state=state):
                    yield await in_thread(halt_event, state, self.is_typed)
                    return
                case CallFinished(result) if result.pending:
                    pass
                case event:
                    yield dump_event(event)
        async with aclosing(self.timeline(run.id).until_halt(self.background, after)) as events:
            async for stored in events:
                yield stored
