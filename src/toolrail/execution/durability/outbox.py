"""Telling the store how a try ended. That news is never dropped: this process keeps it until the store takes it.

By then other things may have happened to the record. A person may have settled the call, or another worker may have
tried it again. So a report names the claim that it is about, and works out what it still has to say.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from toolrail.errors import JournalError
from toolrail.execution.call import Call
from toolrail.execution.durability import resends
from toolrail.journal import lifecycle
from toolrail.journal.lifecycle import Event
from toolrail.journal.records import CallRecord, Claim
from toolrail.runtime.backends import Backend

log = logging.getLogger("toolrail")

LATE_RESULT = "its late result"
"""Who the audit says settled a call, when its try has succeeded after somebody had closed it."""

RECORD_DELAYS = (0.1, 0.5, 1.0, 2.0, 4.0)
"""A caller waits this long for the journal to take a result. After that, the tries continue behind them."""

_owed: dict["Report", None] = {}
"""The reports that are not known to be stored, oldest first."""


def flush(call: Call) -> None:
    """Store what this process owes of one call, so that it does not read a record that it knows better. It blocks."""
    for report in list(_owed):
        if report.call.key == call.key and report.call.context.store is call.context.store:
            report.store()


@dataclass(eq=False)
class Report:
    """How one try ended."""

    call: Call
    claim: Claim | None
    event: Event
    known: CallRecord | None
    """The record as this process last saw it. Most often it is still so, which saves reading it."""
    on_stored: Callable[[CallRecord], None]

    async def send(self) -> None:
        """Store it. This never raises for want of the database, and an interruption only ends the waiting."""
        try:
            _owed[self] = None
            for delay in RECORD_DELAYS:
                with suppress(JournalError):
                    await self.call.in_store(self.store)
                    return
                await self.call.backend.sleep(delay)
            log.error("The result of %s is not recorded yet. It is kept until the journal is back.", self.call.key)
        finally:
            if self in _owed:
                self.call.backend.detach(self._keep_trying)

    def send_later(self) -> None:
        """Store it behind a caller who cannot wait for that."""
        _owed[self] = None
        self.call.backend.detach(self._keep_trying)

    def store(self) -> None:
        """Write it. Any number of threads may, since it applies at most once."""
        try:
            self._store()
        except JournalError:
            raise
        except Exception:  # Another try would fail the same way.
            _owed.pop(self, None)
            raise
        _owed.pop(self, None)

    async def _keep_trying(self, backend: Backend) -> None:
        while self in _owed:
            try:
                await backend.blocking(self.store)
            except JournalError:
                await backend.sleep(1)

    def _store(self) -> None:
        store = self.call.context.store
        events = self._events_for(self.known) if self.known else ()
        stored = store.apply(self.known, *events) if self.known and events else None
        stored = stored or store.update(self.call.key, self._events_for)
        if stored is None:
            return
        # With another's claim in hand, a retry would claim over it. With the old record, it finds a conflict.
        if stored.claim == self.claim or stored.state == "done":
            self.on_stored(stored)
        resends.carry_over(store, stored)
        if isinstance(self.event, lifecycle.Finished) and self._was_overruled(stored):
            log.error("%s was settled as not having happened, and has now succeeded.", self.call.key)
            store.log(stored, self.event)

    def _events_for(self, record: CallRecord) -> Sequence[Event]:
        """A success is a fact, whatever was decided since. Any other news counts only while the claim is this try's."""
        event = self.event
        is_ours = record.claim == self.claim and record.state in ("running", "unknown", "delegated")
        if is_ours and record.answer and isinstance(event, lifecycle.Deferred | lifecycle.Lost):
            return [lifecycle.ending_by(record.answer)]
        was_closed = record.state == "done" and not record.has_succeeded
        if isinstance(event, lifecycle.Finished) and was_closed and self.claim and self.claim.sequence:
            return [lifecycle.Corrected(LATE_RESULT, event.result)]
        applies = (is_ours or isinstance(event, lifecycle.Finished)) and lifecycle.allows(record, type(event))
        return [event] if applies else []

    def _was_overruled(self, record: CallRecord) -> bool:
        """Tell whether the call was closed, or has run again, since somebody said that it had not happened."""
        if not record.verdicts:
            return False
        if record.verdicts[-1].by == LATE_RESULT:
            return True
        return record.claim != self.claim and self.call.tool.options.effect == "write"
