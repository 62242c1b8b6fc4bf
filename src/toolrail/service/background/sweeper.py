"""Finding the calls outside any run that no request will wake: expired, decided elsewhere, or cut short."""

from toolrail.execution import ToolExecutor
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.background.calls import Calls

IDLE_SECONDS = 10.0
"""A call with no claim is left alone for this long after a change: its maker may still be at it."""


class CallSweeper:
    """It takes up only the calls of this service's callers. Other programs may keep theirs in the same journal."""

    def __init__(self, executor: ToolExecutor, calls: Calls) -> None:
        assert executor.journal
        self._journal, self._settings = executor.journal, executor.settings
        self._calls = calls
        self._is_first = True
        self._resumed: set[tuple[object, ...]] = set()
        """How each call stood when it was resumed."""

    async def sweep(self) -> None:
        await in_thread(self._expire_calls)
        await self._resume_calls()
        if self._settings.notifier:
            self._settings.notifier.wake(self._journal)
        self._is_first = False

    def _expire_calls(self) -> None:
        def expire(record: CallRecord) -> list[lifecycle.Event]:
            return [lifecycle.Expired()] if record.is_overdue(self._journal.now()) else []

        for record in self._journal.search.overdue_calls():
            self._journal.update(record.key, expire)

    async def _resume_calls(self) -> None:
        records = await in_thread(self._journal.search.unfinished_calls)
        # A call that a switch has held has not changed, but it can run once that switch is gone.
        switches = tuple(await in_thread(self._journal.switches.read)) if records else ()
        resumed: set[tuple[object, ...]] = set()
        for record in records:
            changed = None if self._calls.is_working_on(record) else await self._due_since(record)
            if changed is None:
                continue
            state = record.key, changed, switches
            if state in self._resumed:
                resumed.add(state)
            elif await self._calls.maker_of(record):
                resumed.add(state)
                self._calls.resume(record)
        self._resumed = resumed

    async def _due_since(self, record: CallRecord) -> float | None:
        """Give the time of a call's last change; None while another process may be working on it."""
        now = self._journal.now()
        if record.state == "delegated":  # It has no claim to tell by.
            changed = await in_thread(self._journal.search.last_change_under, record)
            return changed if self._is_first or changed <= now - IDLE_SECONDS else None
        return record.updated if record.state == "ready" or record.is_in_doubt(now) else None
