"""What an executor with no journal remembers of its runs."""

from __future__ import annotations

import threading
import time
from secrets import token_hex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

KEEP_SECONDS = 3600
"""How long a run that paused is remembered after it has ended."""
_PRUNE_SECONDS = 60


class Memory:
    def __init__(self) -> None:
        self.journal: Journal | None = None
        """Holds the runs that have paused. Most programs never need it."""
        self._prefix = f"run_{token_hex(4)}"  # Marks the ids made here as used, without a list that grows.
        self._given: set[str] = set()
        self._lock = threading.Lock()
        self._prune_at = 0.0

    def new_run_id(self) -> str:
        return self._prefix + token_hex(10)

    def reserve(self, run_id: str) -> bool:
        """Take an id for a run. False if it has been used."""
        with self._lock:
            is_new = run_id not in self._given and not run_id.startswith(self._prefix)
            self._given.add(run_id)
        return is_new

    def open(self) -> Journal:
        from toolrail.journal.store import Journal

        with self._lock:
            journal = self.journal = self.journal or Journal(None)
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_SECONDS
            journal.prune(KEEP_SECONDS)
            journal.prune_events(KEEP_SECONDS)
        return journal
