"""A worker: it resumes the runs that Temporal hands it.

Temporal may give one run to two workers, as when one freezes and thaws. The journal is what makes that safe.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeAlias

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from toolrail.agent.agent import Agent
from toolrail.agent.run import RESUMABLE
from toolrail.agent.session import Driver, RunSession, Stopped
from toolrail.checks import require
from toolrail.errors import NotFoundError, ProviderError, ToolrailError
from toolrail.execution.dependencies import Deps
from toolrail.integrations.temporal.runs import TemporalRuns
from toolrail.integrations.temporal.stored import is_waiting, journal_of
from toolrail.integrations.temporal.workflow import ADVANCE, WATCH, RunWorkflow
from toolrail.runtime.backends import LOOP

log = logging.getLogger("toolrail")

DepsFor: TypeAlias = Callable[[str | None], Deps | Awaitable[Deps]]

HEARTBEAT_SECONDS = 2
TRIES_TO_FIND = 20
"""One worker with the wrong journal must not drop a run, and a pruned run must not be tried for ever."""


async def work(agent: Agent[Any], runs: TemporalRuns, *, deps: DepsFor | None = None, max_runs: int = 50) -> None:
    """Work on runs until cancelled. Then let the calls under way finish, and leave their runs to other workers.

    Args:
        deps: Makes a run's dependencies from its caller, each time that it is resumed. Sync or async.
        max_runs: How many runs to work on at once. Paused ones do not count.
    """
    require(max_runs >= 1, "max_runs must be 1 or more")
    if deps is None:  # Else every run would be taken, and fail, until somebody read the log.
        agent.executor.require_dependencies()
    activities = _Activities(agent, deps)
    await runs.check()
    async with runs.connection() as client:
        worker = Worker(
            client,
            task_queue=runs.task_queue,
            workflows=[RunWorkflow],
            activities=[activities.advance, activities.watch],
            max_concurrent_activities=max_runs,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
            max_cached_workflows=0,  # Histories are short. So no run is tied to this worker, or kept in its memory.
        )
    await worker.run()


class _Activities:
    def __init__(self, agent: Agent[Any], deps: DepsFor | None) -> None:
        self._agent, self._deps, self._journal = agent, deps, journal_of(agent)

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> str:
        # Temporal's cancellation would leave a running write in doubt, so the run has a task of its own.
        task = asyncio.create_task(self._resume(run_id))
        while not task.done():
            activity.heartbeat()
            with suppress(asyncio.CancelledError):  # `_should_stop` sees it.
                await asyncio.wait([task], timeout=HEARTBEAT_SECONDS)
        with _reported(run_id):
            return task.result()

    @activity.defn(name=WATCH)
    async def watch(self, run_id: str) -> None:
        with _reported(run_id):
            if await LOOP.blocking(partial(is_waiting, self._journal, run_id)):
                raise _try_again("The run waits for a person.")

    async def _resume(self, run_id: str) -> str:
        record = await LOOP.blocking(partial(self._journal.run, run_id))
        if record is None:
            raise NotFoundError(f"This worker's journal has no run {run_id!r}.")
        if record.status not in RESUMABLE:
            return record.status
        session = await RunSession.open(
            self._agent.settings, run_id, LOOP, Driver(should_stop=_should_stop), self._deps
        )
        try:
            return (await session.advance()).status
        except Stopped:
            raise _try_again("The worker has left the run to another.", timedelta(milliseconds=1)) from None
        except ProviderError as error:  # The SDK has made its retries, and whoever follows the run sees it fail.
            log.warning("Run %s failed. %s", run_id, error)
            return "failed"


def _should_stop() -> bool:
    return activity.is_worker_shutdown() or activity.is_cancelled()


def _try_again(message: str, delay: timedelta | None = None) -> ApplicationError:
    return ApplicationError(message, category=ApplicationErrorCategory.BENIGN, next_retry_delay=delay)


@contextmanager
def _reported(run_id: str) -> Iterator[None]:
    """Log a failure here. Temporal, which retries, is told only its class: its text may hold a secret."""
    try:
        yield
    except ApplicationError:
        raise
    except Exception as error:
        log.error("Run %s cannot go on here: %s", run_id, error, exc_info=not isinstance(error, ToolrailError))
        give_up = isinstance(error, NotFoundError) and activity.info().attempt >= TRIES_TO_FIND
        raise ApplicationError("See the worker's log.", type=type(error).__name__, non_retryable=give_up) from None
