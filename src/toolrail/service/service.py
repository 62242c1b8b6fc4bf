"""What the routes share. All that matters is in the journal, so any replica can answer any request."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import lru_cache, partial
from itertools import starmap
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from toolrail.agent import (
    LEASE_SECONDS,
    SWEEP_SECONDS,
    Access,
    Agent,
    Background,
    ReceiptSweeper,
    Runner,
    RunSweeper,
    every,
    origin_of,
)
from toolrail.errors import JournalError
from toolrail.execution import Deps, Rates, ToolExecutor
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller, may_see
from toolrail.service.auth.directory import Directory
from toolrail.service.auth.keys import Keyring
from toolrail.service.bodies import BodyLimits
from toolrail.service.direct_calls import Calls, CallSweeper
from toolrail.service.drivers import Driver, LocalDriver, WorkerDriver
from toolrail.service.errors import Problem
from toolrail.service.metrics import Metrics
from toolrail.service.schemas.views import CallViews
from toolrail.service.timeline import Timeline

if TYPE_CHECKING:
    from toolrail.integrations.temporal import TemporalRuns

log = logging.getLogger("toolrail.service")


class Service:
    """The state of one replica. With `is_mounted` it also resumes the runs that its application began."""

    def __init__(
        self,
        executor: ToolExecutor,
        agent: Agent[object] | None,
        keys: Keyring,
        has_login: bool,
        workers: "TemporalRuns | None",
        max_in_flight: int,
        body_limits: BodyLimits,
    ) -> None:
        assert executor.journal
        self.executor, self.journal, self.agent = executor, executor.journal, agent
        self.rates = executor.settings.rates or Rates()
        self.workers, self.max_in_flight, self.body_limits = workers, max_in_flight, body_limits
        self.background = Background()
        self.callers = Directory(keys, self.journal, self.background, has_login)
        self.calls = Calls(executor, self.callers, self.background)
        self.views = CallViews(executor)
        self._metrics = Metrics(executor)
        self.driver: Driver | None = None
        if workers:
            self.driver = WorkerDriver(workers, agent, keys.by_name.values(), self.background, self.timeline)
        elif agent:
            runner = Runner(agent.settings, self._access_to, self.background)
            self.driver = LocalDriver(runner, self.background, self.timeline, self.is_typed)
        self.is_mounted = workers is None
        self._origin_of = lru_cache(maxsize=10_000)(partial(origin_of, self.journal))
        self.stops = WeakValueDictionary[object, asyncio.Task[None]]()
        """By conversation, the stop of a run that is still on its way to the journal."""
        self.chores: list[tuple[float, Callable[[], Awaitable[object]]]] = []
        """What else is to be done regularly, and every how many seconds."""
        self._checking: asyncio.Task[dict[str, bool]] | None = None

    def start(self) -> None:
        """Start to take up what is under way or decided. Only the first call does anything."""
        if self.background.chores:
            return
        self._metrics.publish()
        sweepers = ReceiptSweeper(self.executor, self.deps_of), CallSweeper(self.executor, self.calls)
        chores = [*(every(SWEEP_SECONDS, each.sweep) for each in sweepers), *starmap(every, self.chores)]
        if self.driver:
            sweeper = RunSweeper(self.journal, self._access_to_own, self.driver.wake, self._has_room)
            chores += [every(SWEEP_SECONDS, sweeper.sweep), every(LEASE_SECONDS / 3, self.driver.report_in)]
        self.background.begin(*chores, context=Context())  # They are no part of the request that happens to be first.

    def stop(self) -> None:
        """Take no more work, end the streams, and leave each run once its running calls have finished."""
        self.background.stopping = True
        if self.driver:
            self.driver.stop()

    async def close(self) -> None:
        self.stop()
        self._metrics.withdraw()
        await self.background.finish()

    def require_room(self, in_flight: int) -> None:
        if self.background.stopping:
            raise Problem(503, "unavailable", "The service is stopping.")
        if in_flight >= self.max_in_flight:
            raise Problem(429, "busy", "The service has all the work that it can take. Try again soon.")

    def require_agent(self) -> Agent[object]:
        if self.agent is None:
            how = "Start the service with --model PROVIDER:NAME, set TOOLRAIL_MODEL, or serve an Agent."
            raise Problem(409, "no_model", f"Chat needs a model. {how}")
        return self.agent

    async def find_run(self, caller: Caller, run_id: str) -> RunRecord:
        """Read a run. Another caller's looks the same as none."""
        run = await in_thread(self.journal.run, run_id)
        if run and not run.root and caller.may_manage(run):
            return run
        raise Problem(404, "not_found", "There is no run with this id.")

    async def find_call(
        self, caller: Caller, key: str, *, to_decide: bool = False, to_answer: bool = False
    ) -> CallRecord:
        """Read the record behind a key. One that the caller may not see looks the same as none."""
        own_key = CallKey.of_ticket(key)
        found = await in_thread(self.journal.calls_by_key, {key, own_key})
        record = found.get(own_key)
        if to_answer:  # A result is sent to the tool's own key, which may look like another call's later request.
            record = found.get(key, record)
        if record and (to_decide or to_answer) and caller.may_decide_call(record):
            return record
        if not (record and may_see(caller, record, self.journal.now())):
            raise Problem(404, "not_found", "There is no call with this key.")
        if to_decide:
            raise Problem(403, "permission", f"You may not decide on calls of {record.name}.")
        return record

    def timeline(self, run_id: str) -> Timeline:
        return Timeline(self.journal, run_id, self.is_typed)

    @property
    def is_typed(self) -> bool:
        return bool(self.agent and self.agent.settings.typed)

    def resume(self, record: CallRecord) -> None:
        """After a decision: resume the call, or the run or call that it is part of."""
        self.background.persist(partial(self._resume, record))

    async def can_resume(self, record: CallRecord) -> bool:
        """Tell whether this service can work on what a call is part of."""
        match await in_thread(self._outermost, record):
            case RunRecord() as run:
                return run.status != "failed" and await self.can_resume_run(run)
            case call:
                return bool(call and await self.calls.maker_of(call))

    async def can_resume_run(self, run: RunRecord) -> bool:
        if self.workers:  # They find the run's caller themselves.
            return True
        return self.agent is not None and await self._access_to(run) is not None

    async def checks(self) -> dict[str, bool]:
        """Tell whether each thing that the service depends on answers. Those who ask at once share one check."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check())
        return await asyncio.shield(self._checking)

    async def _access_to(self, run: RunRecord) -> Access | None:
        """Give what a run resumes with when somebody asks for that. One with no caller needs nobody's rights."""
        return Access() if run.caller is None else await self._access_to_own(run)

    async def _access_to_own(self, run: RunRecord) -> Access | None:
        """Give what a run resumes with, if it is this service's to look after."""
        caller = await self.callers.find(run.caller, run.tenant)
        if caller:
            return Access(caller.dependencies, caller.tools)
        # An unknown caller may also be a key that has been removed, so the run must say that no service began it.
        if self.is_mounted and await in_thread(self._origin_of, run.id) == "program":
            return Access()
        return None

    async def deps_of(self, name: str | None, tenant: str | None) -> Deps | None:
        """Give a caller's own dependencies, if this process knows them."""
        caller = await self.callers.find(name, tenant)
        return caller.dependencies if caller else None

    def _has_room(self) -> bool:
        return len(self.background) < self.max_in_flight

    async def _check(self) -> dict[str, bool]:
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

    async def _resume(self, record: CallRecord) -> None:
        match await in_thread(self._outermost, record):
            case RunRecord(status="running" | "paused") as run if self.driver:
                self.driver.wake(run)
            case RunRecord() as run if record.is_undo and self.agent:
                await self._resume_undo(self.agent, run, record)
            case CallRecord(state="ready" | "delegated") as call:
                self.calls.resume(call)

    async def _resume_undo(self, agent: Agent[object], run: RunRecord, undo: CallRecord) -> None:
        """Resume the undo of a whole run, in the name of whoever ordered it."""
        first = await in_thread(self.journal.call, CallKey(undo.parent or "").undo(1))
        order = first.verdicts[0] if first and first.terms and first.verdicts else None
        owner = await self.callers.find(run.caller, run.tenant)
        if order and (owner or run.caller is None):
            await agent.aundo(run.id, by=order.by, deps=owner.dependencies if owner else None)

    def _outermost(self, record: CallRecord) -> RunRecord | CallRecord | None:
        """An agent as a tool resumes with the call that started it, and never on its own."""
        above = record.parent
        if record.run_id:
            run = self.journal.run(record.run_id)
            if not (run and run.root):
                return run
            above = CallKey.of_sub_run(run.id)
        if above is None:
            return record
        parent = self.journal.call(above)
        return parent and self._outermost(parent)
