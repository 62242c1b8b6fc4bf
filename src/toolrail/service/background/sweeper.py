"""Finding the work that no request will wake: it has expired, was decided elsewhere, or has lost its process."""

from functools import partial

from toolrail.execution import ToolExecutor
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord, RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.directory import Directory
from toolrail.service.background.calls import Calls
from toolrail.service.background.drivers import Driver

IDLE_SECONDS = 10.0
"""Work with no lease and no claim is left alone for this long after a change: its maker may still be at it."""
RETRY_SECONDS = 60.0
"""A run that was woken and has not changed, perhaps for want of a tool here, is woken again after this long."""


class Sweeper:
    """It takes up only the work of this service's callers. Other programs may keep theirs in the same journal."""

    def __init__(self, executor: ToolExecutor, callers: Directory, calls: Calls, driver: Driver | None) -> None:
        assert executor.journal
        self._journal, self._settings = executor.journal, executor.settings
        self._callers, self._calls, self._driver = callers, calls, driver
        self._is_first = True
        self._woken: dict[tuple[object, ...], float] = {}
        """When each run was woken, by how it then stood."""
        self._resumed: set[tuple[object, ...]] = set()
        """How each call stood when it was resumed."""

    async def sweep(self) -> None:
        if self._driver:
            await self._wake_runs(self._driver)
        await in_thread(self._expire_calls)
        await self._resume_calls()
        if self._settings.notifier:
            self._settings.notifier.wake(self._journal)
        self._is_first = False

    async def _wake_runs(self, driver: Driver) -> None:
        runs, now = await in_thread(self._unattended_runs), self._journal.now()
        self._woken = {state: at for state, at in self._woken.items() if now - at < RETRY_SECONDS}
        for run in runs:
            state = run.id, run.updated, run.answers
            if state not in self._woken and await self._callers.find(run.caller, run.tenant):
                self._woken[state] = now
                driver.wake(run)

    def _unattended_runs(self) -> list[RunRecord]:
        runs = self._journal.resumable()
        is_held, idle_since = self._journal.leases.by_run() if runs else {}, self._journal.now() - IDLE_SECONDS

        def is_unattended(run: RunRecord) -> bool:
            if run.id in is_held:
                return not is_held[run.id]
            return run.status == "paused" or run.updated <= idle_since or self._is_first

        return list(filter(is_unattended, runs))

    def _expire_calls(self) -> None:
        def expire(record: CallRecord) -> list[lifecycle.Event]:
            return [lifecycle.Expired()] if record.is_overdue(self._journal.now()) else []

        for record in self._journal.search.overdue_calls():
            self._journal.update(record.key, expire)

    async def _resume_calls(self) -> None:
        records = await in_thread(self._journal.search.unfinished_calls)
        resumed: set[tuple[object, ...]] = set()
        for record in records:
            if self._calls.is_working_on(record) or (changed := await self._due_since(record)) is None:
                continue
            if (state := (record.key, changed)) in self._resumed:
                resumed.add(state)
            elif await self._calls.maker_of(record):
                resumed.add(state)
                self._calls.resume(record)
        self._resumed = resumed

    async def _due_since(self, record: CallRecord) -> float | None:
        """Give the time of a call's last change; None while another process may be working on it."""
        now = self._journal.now()
        if record.state == "delegated":  # It has no claim to tell by.
            changed = await in_thread(partial(self._journal.search.last_change_under, record))
            return changed if self._is_first or changed <= now - IDLE_SECONDS else None
        return record.updated if record.state == "ready" or record.is_in_doubt(now) else None
