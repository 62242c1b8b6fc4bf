"""How a call's record may change: the events, one table of transitions, and `advance`. Nothing else sets a state."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from toolrail.journal.content import blank_result
from toolrail.journal.records import CallRecord, CallState, Charge, Claim, Switch, SwitchedOff, Terms, Verdict
from toolrail.journal.subjects import Subject
from toolrail.spec import JsonObject

Changes = dict[str, Any]

_TICK = 1e-6
"""Records are listed by age, and those of one commit keep their order."""


class IllegalTransition(Exception):
    """An event that the table does not allow in the record's state. It is always a bug."""


class Event:
    """Something that happens to a call."""

    type: ClassVar[str]
    """Its name in the audit. One that has none is left out."""

    def changes(self, record: CallRecord, now: float) -> Changes:
        """Give the fields that change, besides the state."""
        return {}

    def details(self, before: CallRecord) -> JsonObject:
        """Give what the audit holds of it, besides the call."""
        return {}

    def actor(self, record: CallRecord) -> str | None:
        """Give the name that the audit has for whoever made it happen."""
        return record.caller


@dataclass(frozen=True)
class Requested(Event):
    """Approval is asked for. Answers to an earlier request lapse."""

    type = "requested"
    subject: Subject
    terms: Terms
    expires_at: float | None = None
    charges: Sequence[Charge] = ()
    """What it would spend, to show to the approver."""
    by: str | None = None
    """Who asks, if that is not the caller."""

    def actor(self, record: CallRecord) -> str | None:
        return self.by or record.caller

    def changes(self, record: CallRecord, now: float) -> Changes:
        asked = {"subject": self.subject, "terms": self.terms, "expires_at": self.expires_at, "charges": self.charges}
        return asked | {"round": record.round + bool(record.terms), "approved": False, "result": None}

    def details(self, before: CallRecord) -> JsonObject:
        return {"summary": self.terms.summary, "note": self.terms.note, "expires_at": self.expires_at}


@dataclass(frozen=True)
class Decided(Event):
    """A person's answer. None overwrites another."""

    by: str | None
    verdict: ClassVar[Any]

    def changes(self, record: CallRecord, now: float) -> Changes:
        verdict = Verdict(self.verdict, self.by, now, record.round, getattr(self, "reason", ""))
        return {"verdicts": (*record.verdicts, verdict)}

    def actor(self, record: CallRecord) -> str | None:
        return self.by


class Voted(Decided):
    """One person approves, and more must."""

    type, verdict = "voted", "approved"


@dataclass(frozen=True)
class Approved(Decided):
    """The last approval that is needed."""

    type = verdict = "approved"
    standing: bool = False
    """It is for the tool's later calls too."""
    under: str | None = None
    """The key of the standing approval by which it was given in advance."""

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"approved": True, "standing": "given" if self.standing else None}

    def details(self, before: CallRecord) -> JsonObject:
        return {name: value for name, value in (("standing", self.standing), ("under", self.under)) if value}


@dataclass(frozen=True)
class Revoked(Event):
    """A standing approval is taken back. What it has approved so far stays approved."""

    type = "revoked"
    by: str | None

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"standing": "revoked"}

    def actor(self, record: CallRecord) -> str | None:
        return self.by


@dataclass(frozen=True)
class Edited(Decided):
    """An approver changes the arguments. That makes a new request, so earlier approvals lapse."""

    type = verdict = "edited"
    subject: Subject
    terms: Terms
    charges: Sequence[Charge] = ()

    def changes(self, record: CallRecord, now: float) -> Changes:
        edited = {"subject": self.subject, "terms": self.terms, "charges": self.charges, "round": record.round + 1}
        return super().changes(record, now) | edited

    def details(self, before: CallRecord) -> JsonObject:
        return {"before": before.subject.shown}


@dataclass(frozen=True)
class Denied(Decided):
    """A person refuses the call. Until it starts, this also takes back an approval."""

    type = verdict = "denied"
    reason: str = ""

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"approved": False, "result": None}

    def details(self, before: CallRecord) -> JsonObject:
        return {"reason": self.reason}


class Expired(Event):
    """Nobody answered in time."""

    type = "expired"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"result": None, "doubted": record.state == "deferred"}

    def actor(self, record: CallRecord) -> str | None:
        return None


class Withdrawn(Event):
    """A call that a script's rehearsal asked about has not been reached. If it ever is, it asks again."""

    type = "withdrawn"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"approved": False, "expires_at": None}


@dataclass(frozen=True)
class Claimed(Event):
    """A try is about to start. Its budgets are charged in the same commit."""

    type = "started"
    subject: Subject
    claim: Claim
    charges: Sequence[Charge] = ()
    ordinal: int | None = None
    is_late: bool = False
    """The try has been made already, with no record, so there is nothing left for a switch to stop."""
    ends_doubt: bool = False
    """The try before it was lost, but no caller has been told so."""

    def changes(self, record: CallRecord, now: float) -> Changes:
        charges = record.charges if record.is_charged else self.charges  # A try after one in doubt counts once.
        # What people say of an earlier try that is in doubt must not count for this one.
        fresh = {"round": record.round + (record.state in ("running", "unknown")), "result": None}
        reserved = {"charges": charges, "is_charged": True, "ordinal": self.ordinal}
        doubted = record.doubted and not self.ends_doubt
        return fresh | reserved | {"subject": self.subject, "claim": self.claim, "doubted": doubted}


@dataclass(frozen=True)
class Delegated(Event):
    """A call starts that only makes calls of its own. Those are claimed, so any process may resume it."""

    type = "started"
    subject: Subject

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"subject": self.subject}


@dataclass(frozen=True)
class Progressed(Event):
    """A call that makes calls of its own notes what it must know when it resumes."""

    type = ""
    progress: JsonObject

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"progress": (record.progress or {}) | self.progress}


@dataclass(frozen=True)
class Deferred(Event):
    """The tool has returned `Later`."""

    type = "deferred"
    expires_at: float | None = None

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"expires_at": self.expires_at}


@dataclass(frozen=True)
class Ended(Event):
    """A call gets a result."""

    result: JsonObject

    def changes(self, record: CallRecord, now: float) -> Changes:
        error = self.result["error"]
        return {"result": self.result, "doubted": record.doubted or bool(error and error["outcome_unknown"])}

    def details(self, before: CallRecord) -> JsonObject:
        error = self.result["error"]
        return {"error": error["type"], "message": error["message"][:500]} if error else {}


class Finished(Ended):
    """A try has succeeded. That is a fact, whatever anybody has decided meanwhile."""

    type = "succeeded"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"is_charged": True}


class Rejected(Ended):
    """The tool has said no, for good. Nothing took effect."""

    type = "failed"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"is_charged": False}


class Failed(Rejected):
    """A try has failed without effect, and there may be another."""

    def changes(self, record: CallRecord, now: float) -> Changes:
        # If people were asked what came of this try, their answer must not count for the next.
        was_in_doubt = record.state == "unknown" or record.is_past_deadline(now)
        return super().changes(record, now) | {"round": record.round + was_in_doubt}


class Lost(Ended):
    """A try has ended, or was given up, and may have taken effect."""

    type = "unknown"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"result": self.result, "doubted": True}


@dataclass(frozen=True)
class Skipped(Ended):
    """A call is answered without running, so that no other process ever runs it."""

    type = "refused"
    repeats: str | None = None
    """The identical call whose result it gets."""
    by: str | None = None
    """Who has cancelled its run."""

    def changes(self, record: CallRecord, now: float) -> Changes:
        # If it was held back because an identical call is in doubt, it is not in doubt itself.
        return {"result": self.result, "repeats": self.repeats, "doubted": False}

    def actor(self, record: CallRecord) -> str | None:
        return self.by or record.caller


class Read(Ended):
    """A script's read has been answered. It needs no claim, and is kept so that a replay sees the same."""

    type = "read"


class Outdated(Event):
    """A script's read is to be made again, since the script waits for approval and nothing was done on its answer."""

    type = ""

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"result": None}


class Doubted(Event):
    """Its caller is told that the outcome is unknown, though the record knows more, or soon will."""

    type = "withheld"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"doubted": True}


class Undone(Event):
    """Its undo has succeeded, so nothing needs its secret arguments any more. The undo's own record is the proof."""

    type = ""

    def changes(self, record: CallRecord, now: float) -> Changes:
        return {"subject": record.subject.without_secrets()}


@dataclass(frozen=True)
class Answered(Decided):
    """The result of a deferred call arrives, perhaps before the tool has returned."""

    type = verdict = "answered"
    result: JsonObject

    def changes(self, record: CallRecord, now: float) -> Changes:
        if record.state == "running":
            return super().changes(record, now) | {"answer": self.result}
        return super().changes(record, now) | {"result": self.result, "is_charged": not self.result["error"]}

    def details(self, before: CallRecord) -> JsonObject:
        return Ended(self.result).details(before)


@dataclass(frozen=True)
class Confirmed(Decided):
    """A call in doubt is settled: it happened."""

    type = verdict = "settled"
    result: JsonObject

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"result": self.result}

    def details(self, before: CallRecord) -> JsonObject:
        return {"happened": True}


class Corrected(Confirmed):
    """A call was closed on a person's word that it did not happen, and its receipt or its late result shows it did."""

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"is_charged": True, "doubted": True}


class Released(Decided):
    """A call in doubt is settled: it did not happen, and may run."""

    type = verdict = "settled"

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"result": None, "round": record.round + 1, "is_charged": False}

    def details(self, before: CallRecord) -> JsonObject:
        return {"happened": False, "run": True}


@dataclass(frozen=True)
class Dropped(Decided):
    """A call in doubt is settled: it did not happen, and is not to run."""

    type = verdict = "settled"
    result: JsonObject

    def changes(self, record: CallRecord, now: float) -> Changes:
        return super().changes(record, now) | {"result": self.result, "is_charged": False}

    def details(self, before: CallRecord) -> JsonObject:
        return {"happened": False, "run": False}


@dataclass(frozen=True)
class Ordered(Event):
    """Somebody orders something of a whole run or a tool. It changes no call's record, and is only for the audit."""

    by: str | None

    def actor(self, record: CallRecord) -> str | None:
        return self.by


class RunCancelled(Ordered):
    type = "run_cancelled"


class RunResumed(Ordered):
    type = "run_resumed"


@dataclass(frozen=True)
class Disabled(Ordered):
    """An operator switches a tool off."""

    type = "disabled"
    reason: str

    def details(self, before: CallRecord) -> JsonObject:
        return {"reason": self.reason}


class Enabled(Disabled):
    type = "enabled"


Change = tuple[CallRecord, Sequence[Event]]
"""A record as it was read, or a new one, and what is to happen to it."""

Row = Mapping[type[Event], CallState]

_MAY_START: Row = {Requested: "waiting", Claimed: "running", Delegated: "delegated", Skipped: "done"}
_UNSTARTED: Row = {Denied: "denied", Expired: "expired", Finished: "done"}  # Finished: an earlier try landed late.
_IN_DOUBT: Row = {
    Claimed: "running",  # Only a read or an idempotent call.
    Finished: "done",
    Rejected: "done",
    Failed: "failed",
    Deferred: "deferred",
    Confirmed: "done",
    Released: "ready",
    Dropped: "done",
}

_MOVES: Mapping[CallState, Row] = {
    "new": {**_MAY_START, Read: "done", Finished: "done"},  # Finished: it was withdrawn, and a try landed late.
    "waiting": {
        Requested: "waiting",
        Voted: "waiting",
        Edited: "waiting",
        Approved: "ready",
        Skipped: "done",
        Withdrawn: "new",
        **_UNSTARTED,
    },
    "ready": {**_MAY_START, **_UNSTARTED, Withdrawn: "new"},
    "failed": {**_MAY_START, **_UNSTARTED},
    "running": {**_IN_DOUBT, Lost: "unknown", Answered: "running", Doubted: "running"},
    "unknown": _IN_DOUBT,
    "delegated": {Progressed: "delegated", Finished: "done", Rejected: "done"},
    "deferred": {Answered: "done", Expired: "expired", Doubted: "deferred"},
    "denied": {Finished: "done", Corrected: "done"},
    # Its result may come late.
    "expired": {Finished: "done", Answered: "done", Confirmed: "done", Dropped: "done", Corrected: "done"},
    "done": {Doubted: "done", Undone: "done", Outdated: "new", Corrected: "done"},
}
TRANSITIONS: Mapping[CallState, Row] = {state: {**row, Revoked: state} for state, row in _MOVES.items()}


def ending_by(answer: JsonObject) -> Ended:
    """Choose the event that ends a try whose result came from outside while it ran."""
    return Rejected(answer) if answer["error"] else Finished(answer)


def allows(record: CallRecord, event: type[Event]) -> bool:
    return event in TRANSITIONS[record.state]


def advance(record: CallRecord, event: Event, now: float) -> CallRecord:
    """Give the record as it is after `event`. Raises `IllegalTransition` for anything that the table lacks."""
    state = TRANSITIONS[record.state].get(type(event))
    if state is None:
        raise IllegalTransition(f"{type(event).__name__} cannot happen to a call that is {record.state}.")
    changes = event.changes(record, now)
    after = record._replace(state=state, created=record.created or now, updated=now, **changes)
    if after.subject.is_erased and after.result:  # A try may end long after its call was closed and erased.
        after = after._replace(result=blank_result(after.result))
    if after.ordinal and not after.is_charged:
        after = after._replace(ordinal=None)
    may_be_undone = after.subject.can_undo and after.is_charged
    if state in ("done", "denied", "expired") and not may_be_undone:
        return after._replace(subject=after.subject.without_secrets())
    return after


class Revision(NamedTuple):
    """What one commit makes of one record."""

    before: CallRecord
    after: CallRecord
    steps: Sequence[tuple[Event, CallRecord, CallRecord]]
    """Each event, with the record before and after it."""

    @property
    def starts_try(self) -> bool:
        return any(isinstance(event, Claimed) and not event.is_late for event, _, _ in self.steps)

    def require_switched_on(self, switches: Iterable[Switch]) -> None:
        """Raise `SwitchedOff` if one of these stops the try that it starts."""
        record = self.after
        for switch in switches:
            if switch.stops(record.name, record.tenant, is_write=record.sequence > 0):
                raise SwitchedOff(switch)

    @property
    def starts_to_wait(self) -> bool:
        """Whether it makes a new request, of which `on_pending` is to be told."""
        before, after = self.before, self.after
        if not (before.waits_until and after.waits_until):
            return bool(after.waits_until)
        return (before.ticket, before.waits_for) != (after.ticket, after.waits_for)

    @property
    def wakes_run(self) -> bool:
        """Whether a paused run must look again: somebody has answered, or the call no longer waits as it did."""
        before, after = self.before, self.after
        has_stopped_waiting = before.waits_until and after.state != before.state
        has_answer = before.answer or any(isinstance(event, Decided) for event, _, _ in self.steps)
        return bool(has_stopped_waiting or (before.version and has_answer) or before.is_past_deadline(after.updated))


def revise(changes: Sequence[Change], now: float) -> list[Revision]:
    """Work out the records that one commit is to store."""
    revisions = []
    for position, (before, events) in enumerate(changes):
        record = before._replace(version=before.version + 1, created=before.created or now + position * _TICK)
        steps = []
        for event in events:
            previous, record = record, advance(record, event, now)
            steps.append((event, previous, record))
        revisions.append(Revision(before, record, steps))
    return revisions
