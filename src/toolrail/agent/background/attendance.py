"""Telling workers that a program is at work on a run, so that they leave it alone.

A run whose model is thinking looks just like one whose process has died, unless it has a lease. But a lease for every
run would double the commits of a short one. So a run gets its lease only once it has lasted a second, from a thread
that keeps it up, and workers wait `GRACE_SECONDS` before they take a run that has none.
"""

import os
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import TYPE_CHECKING

from toolrail.errors import JournalError
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import Backend

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

LEASE_SECONDS = 30.0
"""If a process on another machine dies, its runs are taken up this much later at most."""
TICK_SECONDS = 1.0
GRACE_SECONDS = 3.0
"""By this long after its last change, a run that is being worked on has its lease."""


@dataclass(eq=False)
class _Attended:
    journal: "Journal"
    run_id: str
    due: float
    """When its lease is next to be taken or extended."""
    holder: str | None = None
    """It is set once a lease has been asked for."""
    is_over: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def keep(self) -> None:
        with self.lock, suppress(JournalError):  # The run itself reports a journal that is away.
            self.holder = self.holder or token_hex(8)  # First: `attending` sets `is_over`, and then reads this.
            if not self.is_over and self.journal.leases.take(self.run_id, self.holder, LEASE_SECONDS):
                self.journal.leases.extend([self.run_id], self.holder, LEASE_SECONDS)
                show_life(self.journal, self.run_id)
                self.due = time.monotonic() + LEASE_SECONDS / 3

    def release(self) -> None:
        with self.lock, suppress(JournalError):  # The lease then ends by itself.
            self.journal.leases.release(self.run_id, self.holder or "")


class _Keeper:
    """A thread that lives for as long as this process works on runs."""

    def __init__(self) -> None:
        self.runs: set[_Attended] = set()
        self._lock = threading.Lock()
        self._is_running = False

    def add(self, run: _Attended) -> None:
        with self._lock:
            self.runs.add(run)
            if not self._is_running:
                threading.Thread(target=self._run, name="toolrail-leases", daemon=True).start()
                self._is_running = True

    def _run(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            for run in self.runs.copy():
                if run.due <= time.monotonic():
                    run.keep()
            with self._lock:
                if not self.runs:
                    self._is_running = False
                    return


_keeper = _Keeper()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Keeper.__init__(_keeper))


@asynccontextmanager
async def attending(journal: "Journal", run_id: str, backend: Backend) -> AsyncIterator[None]:
    """Keep workers off a run while the block lasts."""
    run = _Attended(journal, run_id, time.monotonic() + TICK_SECONDS)
    _keeper.add(run)
    try:
        yield
    finally:
        run.is_over = True
        _keeper.runs.discard(run)
        if run.holder:
            await backend.blocking(run.release)


def show_life(journal: "Journal", run_id: str) -> None:
    """Mark a run as changed, so that a retry can tell that somebody still waits for it, or when they last did."""
    journal.append(run_id, run_id, 0, (), may_lag=True)


def attended_here() -> set[str]:
    """Give the ids of the runs that this process works on outside any worker, with or without a lease."""
    return {run.run_id for run in _keeper.runs.copy()}


def unattended_among(runs: Sequence[RunRecord], journal: "Journal", grace: float) -> list[RunRecord]:
    """Pick the runs that have no live lease. One under way must not have changed for `grace` seconds. It blocks."""
    if not runs:
        return []
    is_held, here = journal.leases.by_run(), attended_here()
    idle_since = journal.now() - grace

    def is_unattended(run: RunRecord) -> bool:
        if run.id in is_held:
            return not is_held[run.id]
        return run.status == "paused" or run.updated <= idle_since

    return [run for run in runs if run.id not in here and is_unattended(run)]
