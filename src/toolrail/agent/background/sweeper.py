"""Finding the runs that nobody will wake: they were decided elsewhere, have expired, or have lost their process."""

from collections.abc import Callable

from toolrail.agent.background import attendance
from toolrail.agent.background.runner import FindAccess
from toolrail.journal.records import RunRecord
from toolrail.journal.store import Journal
from toolrail.runtime.workers import in_thread

SWEEP_SECONDS = 1.0
RETRY_SECONDS = 60.0
"""A run that was looked at and has not changed, perhaps for want of a tool here, is left alone for this long."""


def unattended_runs(journal: Journal, grace: float) -> list[RunRecord]:
    """List the runs that can go on, and that nobody works on."""
    return attendance.unattended_among(journal.resumable(), journal, grace)


class RunSweeper:
    """Wakes the unattended runs that `find_access` knows, oldest first, for as long as `has_room` says so."""

    def __init__(
        self, journal: Journal, find_access: FindAccess, wake: Callable[[RunRecord], None], has_room: Callable[[], bool]
    ) -> None:
        self._journal, self._find_access, self._wake, self._has_room = journal, find_access, wake, has_room
        self._woken: dict[tuple[object, ...], float] = {}
        """When each run was woken, by how it then stood."""

    async def sweep(self) -> None:
        runs = await in_thread(lambda: unattended_runs(self._journal, attendance.GRACE_SECONDS))
        now = self._journal.now()
        self._woken = {standing: at for standing, at in self._woken.items() if now - at < RETRY_SECONDS}
        is_held = await in_thread(self._journal.leases.by_run) if runs and self._woken else {}
        for run in runs:
            standing = run.id, run.updated, run.answers
            is_abandoned = is_held.get(run.id) is False  # Whoever had it has gone, so nobody has finished looking.
            is_due = is_abandoned or standing not in self._woken
            if is_due and self._has_room() and await self._find_access(run):
                self._woken[standing] = now
                self._wake(run)
