"""What the calls of one run share; outside a run, those of one batch."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from toolrail.errors import ForeignRunError, JournalError
from toolrail.execution.capacity import Capacity
from toolrail.execution.history import History
from toolrail.execution.settings import Approver
from toolrail.journal.records import ParentChanged
from toolrail.media import File

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


class Stopped(Exception):
    """The run's driver has asked it to stop, and it has done so where nothing is half done."""


INTERRUPTIONS = (JournalError, Stopped, ForeignRunError, ParentChanged)
"""These are no call's result. They pass through every layer, and leave the run to be resumed."""


class Storage:
    """Where calls are recorded. A run with no journal gets one in memory, but only once a call has to wait."""

    def __init__(self, journal: Journal | None = None, fallback: Callable[[], Journal] | None = None) -> None:
        self.journal = journal
        self.on_open: list[Callable[[Journal], object]] = []
        """These store what has happened so far in the fallback."""
        self._fallback = fallback

    @property
    def can_record(self) -> bool:
        return bool(self.journal or self._fallback)

    def now(self) -> float:
        return self.journal.now() if self.journal else time.time()

    def ensure_journal(self) -> Journal | None:
        """Give the journal, opening the fallback if need be. None if there is neither."""
        if self.journal is None and self._fallback:
            journal = self._fallback()
            for store in self.on_open:
                store(journal)
            self.journal = journal
        return self.journal


@dataclass(frozen=True, slots=True)
class RunContext:
    deps: Mapping[str, Any]
    caller: str | None = None
    tenant: str | None = None
    approver: Approver | None = None
    emit: Callable[[Any], None] | None = None
    storage: Storage = field(default_factory=Storage)
    history: History = field(default_factory=History)
    run_id: str | None = None
    """The outermost run."""
    can_wait: bool = False
    """Whether somebody will come back for a call that waits for approval."""
    allowed: Collection[str] | None = None
    given: Collection[str] = ()
    """The names of the dependencies that were given for this run alone."""
    exclusive: Mapping[str, Capacity] = field(default_factory=dict)
    """By name, a lock for each dependency that only one call may use at a time."""
    should_stop: Callable[[], bool] | None = None
    """Set by a driver that may leave the run to another. Cancelling its task then does not end the run."""
    find_result: Callable[[str], tuple[str, Sequence[File]]] | None = None
    """In an agent's run: blocks, and gives the whole text and the files of the result that has this handle."""

    def deps_with(self, inner: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add an inner agent's dependencies. They win over the outer executor's, but not over the run's own."""
        return {**self.deps, **inner, **{name: self.deps[name] for name in self.given}}

    def check_stop(self) -> None:
        if self.should_stop and self.should_stop():
            raise Stopped
