"""What a run remembers of its earlier writes, so that it neither repeats nor overtakes them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from toolrail.errors import ToolError
from toolrail.schema.validation.parse import canonical
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.execution.call import Call
    from toolrail.journal.keys import CallKey
    from toolrail.journal.records import CallRecord
    from toolrail.runtime.backends import Job


@dataclass(eq=False)
class EarlierCall:
    key: str | None
    """None if it is known only from the text of a conversation."""
    name: str
    sent: JsonObject
    live: Call | None = None
    """Set if it was made in this process."""
    reason: str = ""
    """Why it was denied."""
    resends: str | None = None
    """The key that its tool saw, where that was a still earlier call's."""
    edits: JsonObject | None = None
    """What approvers changed."""
    _values: dict[str, Any] | None = None

    @classmethod
    def of(cls, call: Call, reason: str = "") -> EarlierCall:
        edits = call.attempt.record.subject.edits if call.attempt.record else None
        return cls(call.identity, call.name, call.sent, call, reason, call.attempt.resends, edits)

    @classmethod
    def of_record(cls, record: CallRecord) -> EarlierCall:
        reason = record.verdicts[-1].reason if record.verdicts else ""
        return cls(record.key, record.name, record.subject.sent, None, reason, record.resends, record.subject.edits)

    @cached_property
    def _text(self) -> str:
        return canonical(self.sent)

    @cached_property
    def _edited(self) -> EarlierCall:
        return EarlierCall(self.key, self.name, self.sent | self.edits, self.live) if self.edits else self

    def find_in(self, others: Iterable[EarlierCall]) -> list[EarlierCall]:
        """List the others that have this call's tool and equal validated arguments, before or after their edits."""
        alike = (other for other in others if other.name == self.name and other.key != self.key)
        return [other for other in alike if self._equals(other) or (other.edits and self.runs_as(other))]

    def runs_as(self, other: EarlierCall) -> bool:
        """Tell whether the two are equal once approvers' edits are applied."""
        return self._edited._equals(other._edited)

    def _equals(self, other: EarlierCall) -> bool:
        assert self.live
        validator = self.live.tool.validator
        if self._text == other._text:
            return True
        if validator.makes_defaults:
            return validator.same(self.sent, other.sent)
        try:
            for each in self, other:  # Validated once, however many calls it is compared with.
                each._values = validator.values(each.sent) if each._values is None else each._values
        except ToolError:
            return False
        return self._values == other._values


class History:
    """Shared by a run and the agents and scripts inside it."""

    def __init__(self) -> None:
        self.in_doubt: dict[object, EarlierCall] = {}
        """By key, the writes whose outcome was reported as unknown."""
        self.denied: dict[object, EarlierCall] = {}
        self.latest: dict[str | None, EarlierCall] = {}
        """By key, the last turn's writes that took effect or may have, newest last."""
        self._before_latest: list[EarlierCall] = []
        self._turn_mate: CallKey | None = None
        self.writes = 0
        self.abandoned: list[Job[Any]] = []
        """The jobs of writes that were given up."""
        self.requests: dict[tuple[str, str], str] = {}
        """By tool and arguments, the first call that approval was asked for."""
        self.recorded: set[str] = set()
        """The keys that the journal had when it was last read."""
        self.is_following = False
        """This process has done nothing of its own since it opened the run, or last waited for another's call."""

    def load(self, records: Iterable[CallRecord]) -> None:
        """Add what the journal has of the run."""
        writes = []
        for record in records:
            self.recorded.add(record.key)
            if record.doubted:
                self.in_doubt.setdefault(record.key, EarlierCall.of_record(record))
            if record.state == "denied":
                self.denied.setdefault(record.key, EarlierCall.of_record(record))
            if record.claim and record.claim.sequence:
                self.writes = max(self.writes, record.claim.sequence)
                if may_have_taken_effect(record):
                    writes.append((record.claim.sequence, record))
        for _, record in sorted(writes, key=itemgetter(0)):
            self.add_write(record.key, EarlierCall.of_record(record))

    def add_write(self, key: CallKey, write: EarlierCall) -> None:
        """Make `write` the latest. `key` is that of the call that made it, or that was given its result."""
        if not (self._turn_mate and key.is_beside(self._turn_mate)):
            self._before_latest, self.latest = list(self.latest.values()), {}
        self.latest.pop(write.key, None)
        self.latest[write.key], self._turn_mate = write, key

    def latest_beside(self, key: CallKey) -> list[EarlierCall]:
        """List, newest first, the writes that count as the latest for a call that runs together with its turn's."""
        before = self._before_latest if self._turn_mate and key.is_beside(self._turn_mate) else ()
        return [*reversed(self.latest.values()), *reversed(before)]

    def still_running(self) -> list[Job[Any]]:
        self.abandoned = [job for job in self.abandoned if not job.done()]
        return self.abandoned


def may_have_taken_effect(record: CallRecord) -> bool:
    if record.state == "done" and record.result:
        return not record.result["error"] or bool(record.result["error"]["outcome_unknown"])
    return record.state in ("running", "delegated", "deferred", "unknown") or (
        record.state == "expired" and record.doubted
    )


def is_finished_write(record: CallRecord) -> bool:
    """Tell whether the record is of a write that ran and is known to have succeeded."""
    has_succeeded = record.state == "done" and record.result and not record.result["error"]
    return bool(has_succeeded and record.claim and record.claim.sequence)
