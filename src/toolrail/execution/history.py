"""What a run remembers of its earlier writes, so that it neither repeats nor overtakes them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from toolrail.errors import ToolError
from toolrail.schema.validation.parse import canonical
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.execution.call import Call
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
    _values: dict[str, Any] | None = None

    @classmethod
    def of(cls, call: Call, reason: str = "") -> EarlierCall:
        return cls(call.identity, call.name, call.sent, call, reason)

    @classmethod
    def of_record(cls, record: CallRecord) -> EarlierCall:
        reason = record.verdicts[-1].reason if record.verdicts else ""
        return cls(record.key, record.name, record.subject.sent, reason=reason)

    @cached_property
    def _text(self) -> str:
        return canonical(self.sent)

    def find_in(self, others: Iterable[EarlierCall]) -> list[EarlierCall]:
        """List the others that have this call's tool and equal validated arguments."""
        return [other for other in others if other.name == self.name and other.key != self.key and self._equals(other)]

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
        self.latest: EarlierCall | None = None
        """The last write that took effect, or may have."""
        self.writes = 0
        self.abandoned: list[Job[Any]] = []
        """The jobs of writes that were given up."""
        self.requests: dict[tuple[str, str], str] = {}
        """By tool and arguments, the first call that approval was asked for."""
        self.recorded: set[str] = set()
        """The keys that the journal had when it was last read."""
        self.was_following = False
        """The work was interrupted while it only waited for another process's call."""

    def load(self, records: Iterable[CallRecord]) -> None:
        """Add what the journal has of the run."""
        newest = None
        for record in records:
            self.recorded.add(record.key)
            if record.doubted:
                self.in_doubt.setdefault(record.key, EarlierCall.of_record(record))
            if record.state == "denied":
                self.denied.setdefault(record.key, EarlierCall.of_record(record))
            if record.claim and record.claim.sequence:
                self.writes = max(self.writes, record.claim.sequence)
                if may_have_taken_effect(record) and (newest is None or record.claim.sequence >= newest[0]):
                    newest = record.claim.sequence, record
        if newest:
            self.latest = EarlierCall.of_record(newest[1])

    def still_running(self) -> list[Job[Any]]:
        self.abandoned = [job for job in self.abandoned if not job.done()]
        return self.abandoned


def may_have_taken_effect(record: CallRecord) -> bool:
    if record.state == "done" and record.result:
        return not record.result["error"] or bool(record.result["error"]["outcome_unknown"])
    return record.state in ("running", "delegated", "deferred", "unknown") or (
        record.state == "expired" and record.doubted
    )
