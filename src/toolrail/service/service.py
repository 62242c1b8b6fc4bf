"""What the routes share. All that matters is in the journal, so any replica can answer any request."""

import logging
from contextvars import Context
from functools import partial

from toolrail.agent.agent import Agent
from toolrail.errors import JournalError
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.rates import Rates
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.background import Background
from toolrail.service.calls import Calls
from toolrail.service.drivers import Driver, LocalDriver, WorkerDriver, Workers
from toolrail.service.keys import Keyring
from toolrail.service.problems import Problem
from toolrail.service.timeline import Timeline

log = logging.getLogger("toolrail.service")

SHUTDOWN_SECONDS = 60
"""How long running calls get to finish when the service stops."""


class Service:
    def __init__(
        self,
        executor: ToolExecutor,
        agent: Agent[object] | None,
        keys: Keyring,
        workers: Workers | None,
        max_in_flight: int,
    ) -> None:
        assert executor.journal
        self.executor, self.journal, self.agent, self.keys = executor, executor.journal, agent, keys
        self.rates = executor.settings.rates or Rates()
        self.workers = workers
        self.background = Background()
        self.calls = Calls(executor, keys, self.background)
        self.driver: Driver | None = None
        if workers:
            self.driver = WorkerDriver(workers, self.background, self.timeline)
        elif agent:
            self.driver = LocalDriver(agent, keys, self.background)
        self._max_in_flight = max_in_flight
        self._is_started = False

    def start(self) -> None:
        """Go on with what was under way or decided. Only the first call does anything."""
        if not self._is_started:
            self._is_started, self.background.stopping = True, False
            Context().run(self.background.start, self.background.persist(self._recover))

    def stop(self) -> None:
        """Take no more work, end the streams, and leave each run once its running calls have finished."""
        self.background.stopping = True
        if self.driver:
            self.driver.stop()

    async def close(self) -> None:
        self.stop()
        await self.background.finish(SHUTDOWN_SECONDS)
        self._is_started = False

    def require_room(self, in_flight: int) -> None:
        if self.background.stopping:
            raise Problem(503, "unavailable", "The service is stopping.")
        if in_flight >= self._max_in_flight:
            raise Problem(429, "busy", "The service has all the work that it can take. Try again soon.")

    def require_agent(self) -> Agent[object]:
        if self.agent is None:
            how = "Start the service with --model PROVIDER:NAME, set TOOLRAIL_MODEL, or serve an Agent."
            raise Problem(409, "no_model", f"Chat needs a model. {how}")
        return self.agent

    def timeline(self, run_id: str) -> Timeline:
        return Timeline(self.journal, run_id, self.is_typed)

    @property
    def is_typed(self) -> bool:
        return bool(self.agent and self.agent.settings.typed)

    def resume(self, record: CallRecord) -> None:
        """After a decision: go on with the call, or with the run that it is part of."""
        if record.run_id:
            self.background.start(self.background.persist(partial(self._wake, record.run_id)))
        else:
            self.calls.resume(record)

    async def checks(self) -> dict[str, bool]:
        """Whether each thing that the service depends on answers."""
        checks = {"journal": await in_thread(self._journal_is_up)}
        if self.rates.is_shared:
            checks["limits"] = await in_thread(self.rates.is_up)
        if self.workers:
            checks["temporal"] = await self.workers.is_up()
        return checks

    def _journal_is_up(self) -> bool:
        try:
            self.journal.check()
        except JournalError as error:
            log.warning("%s", error)
            return False
        return True

    async def _wake(self, run_id: str) -> None:
        run = await in_thread(partial(self.journal.run, run_id))
        if run and run.root:  # An agent as a tool goes on with the call that started it, and never on its own.
            if record := await in_thread(partial(self.journal.call, CallKey.of_sub_run(run_id))):
                self.calls.resume(record)
        elif run and self.driver and run.status in ("running", "paused"):
            self.driver.wake(run)

    async def _recover(self) -> None:
        """Runs that other programs keep in the same journal are theirs to resume."""
        runs = await in_thread(self.journal.resumable)
        records = await in_thread(partial(self.journal.calls, states=("ready", "running", "delegated")))
        for run in runs:
            if self.driver and run.caller in self.keys.by_name:
                self.driver.wake(run)
        for record in records:
            is_due = record.state != "running" or record.is_in_doubt(self.journal.now())
            if record.caller in self.keys.by_name and is_due:
                self.resume(record)
