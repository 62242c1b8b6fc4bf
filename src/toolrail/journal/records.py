"""What the journal holds of a call and of a run. `lifecycle` says how a call's record may change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Literal

from toolrail.calls import PendingCall, WaitsFor
from toolrail.journal import owner
from toolrail.journal.keys import CallKey
from toolrail.spec import JsonObject

State = Literal[
    "new", "waiting", "ready", "running", "delegated", "deferred", "unknown", "failed", "done", "denied", "expired"
]
UNSTARTED: tuple[State, ...] = ("new", "waiting", "ready", "failed")
"""Nothing has taken effect, and the call may yet run."""
_EXPIRING: tuple[State, ...] = ("waiting", "ready", "failed", "deferred")


@dataclass(frozen=True, slots=True)
class Subject:
    """What is to run. An approval is bound to `arguments` and `definition`."""

    sent: JsonObject = field(default_factory=dict)
    """The arguments as they came, after repairs. They say which call this is."""
    generated: Sequence[Any] = ()
    """The defaults that factories made, such as ids, each with its place."""
    edits: JsonObject = field(default_factory=dict)
    """What approvers have changed."""
    arguments: JsonObject = field(default_factory=dict)
    """`sent`, with `generated`, `edits` and the changes of middleware."""
    shown: JsonObject = field(default_factory=dict)
    """`arguments` for people: with their defaults, and with secrets masked."""
    definition: str = ""
    """A hash of the tool's definition."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What a request for approval asks. It is stored, so that a process without the tool can take an answer."""

    people: int = 1
    not_caller: bool = False
    editable: Sequence[str] = ()
    summary: str = ""
    note: str = ""
    outline: Mapping[str, str] = field(default_factory=dict)
    """A hash of each part of the tool's definition, to say later what has changed."""
    deps: Sequence[str] = ()
    """The dependencies that were given for this call alone. It never runs on the executor's in their place."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """One person's answer."""

    type: Literal["approved", "edited", "denied", "settled", "answered"]
    by: str | None
    at: float
    round: int
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Claim:
    """One try's exclusive right to run a call."""

    id: str
    owner: str
    """The process."""
    deadline: float | None
    sequence: int = 0
    """Counts the writes of a run from 1. It is 0 for a read."""
    resends: str | None = None
    """The key that the tool is given, where that is an earlier call's."""


@dataclass(frozen=True, slots=True)
class Charge:
    """A call's share of one budget."""

    account: str
    """Names the unit, the period and whose budget it is."""
    amount: Decimal
    limit: Decimal
    tools: Sequence[str]
    """The tools that share the budget."""
    ends: float | None = None
    """When the period is over. None for a run."""
    label: str = ""
    """The budget in words, such as `cents per day`."""


EXACT = Context(MAX_PREC)
"""Sums of amounts never round, whatever the program's own context is."""


class BudgetExceeded(Exception):
    """A charge does not fit into what is left of its budget."""

    def __init__(self, charge: Charge, left: Decimal) -> None:
        self.charge, self.left = charge, left


class ParentChanged(Exception):
    """Another process has changed the record of the call on whose behalf this one acts: it may have ended."""


class KeyTaken(Exception):
    """A new call's key stands for a batch."""


@dataclass(frozen=True, slots=True)
class CallRecord:
    key: CallKey
    name: str
    run_id: str | None = None
    """The outermost run."""
    caller: str | None = None
    tenant: str | None = None
    batch: str | None = None
    """Outside a run, the key of the batch or the call that it is part of."""
    parent: str | None = None
    """The call that made this one."""
    subject: Subject = field(default_factory=Subject)
    state: State = "new"
    round: int = 1
    """Goes up when an answer has been used and another may be needed."""
    terms: Terms | None = None
    """Set once approval has been asked for."""
    approved: bool = False
    verdicts: Sequence[Verdict] = ()
    """Every answer so far, oldest first."""
    expires_at: float | None = None
    claim: Claim | None = None
    """Of the latest try."""
    charges: Sequence[Charge] = ()
    is_charged: bool = False
    """Whether `charges` count against their budgets now."""
    doubted: bool = False
    """Its caller was told that the outcome is unknown."""
    result: JsonObject | None = None
    answer: JsonObject | None = None
    """A result from outside that came while the tool was still running."""
    progress: JsonObject | None = None
    """What a call that makes calls of its own must know when it resumes."""
    version: int = 0
    """0 until stored. Every change is conditional on it."""
    created: float = 0.0
    updated: float = 0.0

    @property
    def ticket(self) -> str:
        """The key under which an answer is asked for. Each round has its own, so that an answer is used only once."""
        return str(self.key) if self.state == "deferred" else self.key.ticket(self.round)

    @property
    def is_undo(self) -> bool:
        """Whether it takes back its parent."""
        return self.parent is not None and self.key.is_undo_of(self.parent)

    @property
    def resends(self) -> str | None:
        return self.claim.resends if self.claim else None

    @property
    def tool_key(self) -> str:
        """The `ToolContext.key` that its tool sees."""
        return str(self.resends or self.key)

    @property
    def votes(self) -> list[Verdict]:
        """The approvals of the current request."""
        return [verdict for verdict in self.verdicts if verdict.type == "approved" and verdict.round == self.round]

    @property
    def waits_for(self) -> WaitsFor:
        return "approval" if self.state == "waiting" else "result" if self.state == "deferred" else "outcome"

    @property
    def pending(self) -> PendingCall:
        terms, is_asking = self.terms or Terms(), self.state == "waiting"
        return PendingCall(
            self.ticket,
            self.name,
            self.subject.shown,
            self.caller,
            self.waits_for,
            call_key=self.tool_key,
            run_id=self.run_id,
            summary=terms.summary,
            note=terms.note if is_asking else "",
            editable=tuple(terms.editable) if is_asking else (),
            people=terms.people if is_asking else 1,
            approved_by=tuple(vote.by for vote in self.votes if vote.by and is_asking),
            expires_at=self.expires_at if self.state in _EXPIRING else None,
            tenant=self.tenant,
        )

    def is_in_doubt(self, now: float) -> bool:
        """Tell whether it was started, and nobody can be expected to report how it ended."""
        if self.state == "running" and self.claim:
            return self.is_past_deadline(now) or owner.is_dead(self.claim.owner)
        return self.state == "unknown"

    def can_be_settled(self, now: float) -> bool:
        """Tell whether it is in doubt, or has waited in vain for a result from outside."""
        has_lapsed = (self.state == "expired" and self.doubted) or (self.state == "deferred" and self.is_overdue(now))
        return has_lapsed or self.is_in_doubt(now)

    def is_past_deadline(self, now: float) -> bool:
        """Tell whether it is running, and its owner should have reported by now."""
        deadline = self.claim.deadline if self.claim and self.state == "running" else None
        return deadline is not None and now > deadline

    def is_overdue(self, now: float) -> bool:
        """Tell whether its request, its approval or its wait for a result has run out."""
        return self.expires_at is not None and now >= self.expires_at and self.state in _EXPIRING


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A run's line in a list. Its steps hold the rest."""

    id: str
    status: str
    caller: str | None
    root: str | None
    """For an agent's run as a tool, the outermost run; its own id, if it was called from outside any run."""
    title: str
    created: float
    updated: float
    tenant: str | None = None
    answers: int = 0
    """How many answers its pending calls have had."""
    answers_seen: int = 0
    """How many of those it knew of when it last paused."""
    wake_at: float | None = None
    """When the first of its pending calls expires."""

    def is_due(self, now: float) -> bool:
        """Tell whether a paused run has anything new to act on."""
        return self.answers > self.answers_seen or (self.wake_at is not None and self.wake_at <= now)


@dataclass(frozen=True, slots=True)
class AuditEvent:
    """One line of the record of who asked, decided and ran what."""

    id: int
    type: str
    at: float
    """In seconds since the epoch."""
    key: str
    """The call's `ToolContext.key`."""
    name: str
    by: str | None
    """Who decided; nobody for an expiry; else the caller."""
    arguments: JsonObject
    caller: str | None
    tenant: str | None
    run_id: str | None
    details: JsonObject
