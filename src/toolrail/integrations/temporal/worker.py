"""A worker: it resumes the runs that Temporal hands it.

Temporal may give one run to two workers, as when one freezes and thaws. The journal is what makes that safe.
Runs use the caller's event loop, and Temporal's side has its own, so that a tool that blocks stops no heartbeat.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeAlias

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from toolrail.agent import RESUMABLE, Agent, Driver, RunSession, Stopped
from toolrail.errors import DefinitionError, NotFoundError, ProviderError, ToolrailError, UsageError
from toolrail.execution import Deps, resolve_deps
from toolrail.integrations.temporal.runs import TemporalRuns, journal_of, stored_run
from toolrail.integrations.temporal.workflow import ADVANCE, FIRST_LOOK, LAST_LOOK, WATCH, RunWorkflow
from toolrail.journal.records import RunRecord
from toolrail.journal.rights import Holder, KeyRemovedError, for_worker
from toolrail.runtime.backends import LOOP
from toolrail.runtime.background import RemoteTask
from toolrail.runtime.workers import start_thread
from toolrail.utils.backoff import backoff
from toolrail.utils.checks import require

log = logging.getLogger("toolrail")

DepsFor: TypeAlias = Callable[[str | None], Deps | Awaitable[Deps]]
_DepsByCaller: TypeAlias = Mapping[tuple[str | None, str | None], Deps]

HEARTBEAT_SECONDS = 5
STUCK_SECONDS = 300
"""If the runs' event loop is blocked for this long, heartbeats stop, and other workers take its runs."""
TRIES = 20
"""One worker with the wrong journal or code must not end a run, and one that none can resume is not tried for ever."""


async def work(
    agent: Agent[Any],
    runs: TemporalRuns,
    *,
    deps: DepsFor | None = None,
    keys: Iterable[Holder] = (),
    max_runs: int = 50,
) -> None:
    """Work on runs until cancelled. Then let the calls under way finish, and leave their runs to other workers.

    A worker that is silent for 10 seconds loses its runs to the others. If a tool blocks its event loop, it goes on
    sending heartbeats for five minutes. In case a decision's signal is lost, a paused run also looks at the journal,
    less and less often, but at least every 10 minutes.

    A run whose provider fails ends as `failed`, until you resume it. So does one that lacks a tool or a dependency on
    20 tries, which take about four minutes. Any other failure of a worker is logged and tried again.

    Each replica of the service tells the workers, through the journal, which keys there are and what tools each has. A
    run whose key was removed fails. Of a key's `deps` only `tenant` goes that way, as the others may be secrets.

    Args:
        deps: Makes a run's dependencies from its caller, each time that it is resumed. Sync or async.
        keys: The service's keys. Each one's own `deps` override the others, for the runs of its name and tenant.
        max_runs: How many runs to work on at once. Paused ones do not count.
    """
    require(max_runs >= 1, "max_runs must be 1 or more")
    of_keys: _DepsByCaller = {(key.name, key.tenant): key.dependencies or {} for key in keys}
    if deps is None and not of_keys:  # Else every run would be taken, and fail, until somebody read the log.
        agent.executor.require_dependencies({"tenant": None})
    activities, stop = _Activities(agent, deps, of_keys, runs.task_queue), Future[None]()
    await runs.check()
    polling = start_thread(lambda: asyncio.run(_poll(runs, activities, max_runs, stop)))
    try:
        await LOOP.wait(polling, None)
    finally:
        stop.set_result(None)
        await LOOP.wait(polling, None)
    polling.result()


async def _poll(runs: TemporalRuns, activities: "_Activities", max_runs: int, stop: Future[None]) -> None:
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
    async with worker:
        await LOOP.wait(stop, None)


class _Activities:
    def __init__(self, agent: Agent[Any], deps: DepsFor | None, of_keys: _DepsByCaller, task_queue: str) -> None:
        self._agent, self._deps, self._of_keys, self._task_queue = agent, deps, of_keys, task_queue
        self._journal, self._loop = journal_of(agent), asyncio.get_running_loop()
        self._note_loop_is_alive()

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> str:
        task = RemoteTask[str](self._loop).start(self._resume(run_id))
        while not task.done():
            # Temporal's cancellation would leave a running write in doubt, so the run looks for it between steps.
            with suppress(asyncio.CancelledError):
                self._loop.call_soon_threadsafe(self._note_loop_is_alive)
                if not await LOOP.wait(task, HEARTBEAT_SECONDS / 5) and not self._is_stuck():
                    activity.heartbeat()
        with _reported(run_id):
            return task.result()

    @activity.defn(name=WATCH)
    async def watch(self, run_id: str) -> None:
        with _reported(run_id):
            run, now = await LOOP.blocking(partial(stored_run, self._journal, run_id)), self._journal.now()
        if run.status == "paused" and not run.is_due(now):
            usual = backoff(
                activity.info().attempt - 1, first=FIRST_LOOK.total_seconds(), longest=LAST_LOOK.total_seconds()
            )
            expires_sooner = run.wake_at is not None and run.wake_at - now < usual
            delay = timedelta(seconds=run.wake_at - now + 0.01) if run.wake_at and expires_sooner else None
            raise _try_again("The run waits for a person.", delay)

    def _note_loop_is_alive(self) -> None:
        self._loop_was_alive = time.monotonic()

    def _is_stuck(self) -> bool:
        return time.monotonic() - self._loop_was_alive > STUCK_SECONDS

    async def _resume(self, run_id: str) -> str:
        record = await LOOP.blocking(partial(stored_run, self._journal, run_id))
        if record.status not in RESUMABLE:
            return record.status
        try:
            session = await self._open(record)
            return (await session.advance()).status
        except Stopped:
            raise _try_again("The worker has left the run to another.", timedelta(milliseconds=1)) from None
        except ProviderError as error:  # The SDK has made its retries, and whoever follows the run sees it fail.
            log.warning("Run %s failed. %s", run_id, error)
            return "failed"
        except (UsageError, DefinitionError) as error:  # Another worker may have the tool or the dependency.
            if activity.info().attempt < TRIES and not isinstance(error, KeyRemovedError):
                raise
            log.error("Run %s failed, since no worker can resume it. %s", run_id, error)
            session = await RunSession.open(self._agent.settings, run_id, LOOP)
            return (await session.give_up()).status

    async def _open(self, run: RunRecord) -> RunSession:
        read_rights = partial(for_worker, self._journal.marks, self._task_queue, run.caller, run.tenant)
        tools, stored_deps = await LOOP.blocking(read_rights)
        made = await resolve_deps(self._deps, run.caller, run.tenant, LOOP)
        deps = {**made, **self._of_keys.get((run.caller, run.tenant), {}), **stored_deps}
        driver = Driver(should_stop=_should_stop, allowed_tools=tools)
        return await RunSession.open(self._agent.settings, run.id, LOOP, driver, deps)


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
        log.error("Run %s cannot resume here: %s", run_id, error, exc_info=not isinstance(error, ToolrailError))
        give_up = isinstance(error, NotFoundError) and activity.info().attempt >= TRIES
        raise ApplicationError("See the worker's log.", type=type(error).__name__, non_retryable=give_up) from None
