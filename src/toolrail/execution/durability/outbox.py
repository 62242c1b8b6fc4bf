"""Recording how a try ended. That news is never dropped: it is kept in this process until the journal takes it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolrail.errors import JournalError
from toolrail.execution.call import Call
from toolrail.journal import lifecycle
from toolrail.journal.lifecycle import Event
from toolrail.journal.records import CallRecord, Claim
from toolrail.runtime.backends import Backend

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

log = logging.getLogger("toolrail")

RECORD_DELAYS = (0.1, 0.5, 1.0, 2.0, 4.0)
"""A caller waits this long for the journal to take a result. After that, the tries continue behind them."""

_owed: dict[_Report, None] = {}
"""The reports that are not known to be stored, oldest first."""


async def report(call: Call, claim: Claim | None, event: Event) -> None:
    """Record how a try ended. It never raises for want of the database, and an interruption only ends the waiting."""
    news = _Report(call, claim, event)
    try:
        _owed[news] = None
        for delay in RECORD_DELAYS:
            with suppress(JournalError):
                return await call.backend.blocking(news.store)
            await call.backend.sleep(delay)
        log.error("The result of %s is not recorded yet. It is kept until the journal is back.", call.identity)
    finally:
        if news in _owed:
            call.backend.detach(news.keep_trying)


def report_later(call: Call, claim: Claim | None, event: Event) -> None:
    """`report`, behind a caller who cannot wait for it."""
    _owed[news := _Report(call, claim, event)] = None
    call.backend.detach(news.keep_trying)


def flush(journal: Journal, key: str) -> None:
    """Store what this process owes the journal of one call, so that it does not read a record that it knows better."""
    for news in list(_owed):
        if news.call.identity == key and news.call.journal is journal:
            news.store()


@dataclass(eq=False)
class _Report:
    call: Call
    claim: Claim | None
    event: Event

    async def keep_trying(self, backend: Backend) -> None:
        while self in _owed:
            try:
                await backend.blocking(self.store)
            except JournalError:
                await backend.sleep(1)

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

    def _store(self) -> None:
        call, journal, known = self.call, self.call.journal, self.call.attempt.record
        stored = journal.apply(known, *events) if known and (events := self._events_for(known)) else None
        stored = stored or journal.update(call.identity, self._events_for)
        # With another's claim in hand, a retry would claim over it. With the old record, it finds a conflict.
        if stored and (stored.claim == self.claim or stored.state == "done") and stored.version >= _version_of(call):
            call.attempt.record = stored
        if stored and isinstance(self.event, lifecycle.Finished) and self._was_overruled(stored, self.event):
            log.error("%s was settled as not having happened, and has now succeeded.", call.identity)
            journal.log(stored, self.event)

    def _events_for(self, record: CallRecord) -> Sequence[Event]:
        """A success is a fact, whatever was decided since. Any other news counts only while the claim is this try's."""
        event = self.event
        is_ours = record.claim == self.claim and record.state in ("running", "unknown", "delegated")
        if is_ours and record.answer and isinstance(event, lifecycle.Deferred | lifecycle.Lost):
            return [lifecycle.ending_by(record.answer)]
        applies = (is_ours or isinstance(event, lifecycle.Finished)) and lifecycle.allows(record, type(event))
        return [event] if applies else []

    def _was_overruled(self, record: CallRecord, success: lifecycle.Finished) -> bool:
        """Tell whether the call has ended otherwise, or run again, since somebody said that it had not happened."""
        error = record.result and record.result["error"]
        has_run_again = record.claim != self.claim and self.call.tool.options.effect == "write"
        return bool(record.verdicts and (error != success.result["error"] if error else has_run_again))


def _version_of(call: Call) -> int:
    return call.attempt.record.version if call.attempt.record else 0
