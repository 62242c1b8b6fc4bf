"""What a store holds of a call and of a run. `lifecycle` says how a call's record may change.

Records are named tuples, so they never change in place and are cheap to copy. Those inside a `CallRecord` are stored by
position: add a field only at the end, and with a default.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from math import inf
from typing import Any, Literal, NamedTuple

from toolrail.calls import PendingCall, WaitsFor
from toolrail.journal import owner
from toolrail.journal.keys import CallKey
from toolrail.journal.subjects import Subject
from toolrail.spec import JsonObject

CallState = Literal[
    "new", "waiting", "ready", "running", "delegated", "deferred", "unknown", "failed", "done", "denied", "expired"
]
UNSTARTED: tuple[CallState, ...] = ("new", "waiting", "ready", "failed")
"""Nothing has taken effect, and the call may yet run."""
UNFINISHED: tuple[CallState, ...] = ("running", "delegated", "deferred", "unknown")
"""The call has started, and nobody knows yet how it ended."""
_EXPIRING: tuple[CallState, ...] = ("waiting", "ready", "failed", "deferred")
_CONTAINERS = (dict, list)


class Terms(NamedTuple):
    """What a request for approval asks. It is stored, so that a process without the tool can take an answer."""

    people: int = 1
    not_caller: bool = False
    editable: Sequence[str] = ()
    summary: str = ""
    note: str = ""
    outline: Mapping[str, str] = {}
    """A hash of each part of the tool's definition, to say later what has changed."""
    deps: Sequence[str] = ()
    """The dependencies that were given for this call alone. It never runs on the executor's in their place."""
    unknown: Sequence[str] = ()
    """The arguments that no trusted source had supplied, in a conversation that has read untrusted text."""
    standing: bool = False
    """Whether an approval may be given for the tool's later calls too."""
    nth: int = 0
    """Its place among identical writes, as its approvers were told: 1 if they were warned of none, 0 if not counted."""
    resends: str | None = None
    """The earlier call's key under which it is to run. Its approval is then no decision to make the write twice."""
    counted_at: float | None = None
    """When `nth` was worked out, if there were too many identical writes to count them all."""


class Verdict(NamedTuple):
    """One person's answer."""

    type: Literal["approved", "edited", "denied", "settled", "answered"]
    by: str | None
    at: float
    round: int
    reason: str = ""


class Claim(NamedTuple):
    """One try's exclusive right to run a call."""

    id: str
    owner: str
    """The process that runs the try."""
    deadline: float | None
    sequence: int = 0
    """It puts the writes of a conversation in order: a later write has a higher one. It is 0 for a read."""
    resends: str | None = None
    """The key that the tool is given, where that is an earlier call's."""
    receipt: str | None = None
    """For a transaction, the id of its row in the application's database. All tries of a call have the same."""
    given: str = ""
    """For a transaction, the names of the `PerCall` dependencies of this call alone. They choose its database."""
    safeguard: str | None = None
    """The tool's `Options.safeguard` when the try was made. A claim of format 2 has none."""

    def was_made_with(self, safeguard: str) -> bool:
        """A deploy may add a safeguard, but an earlier try has left nothing for it to go by, such as a key."""
        return self.safeguard in (safeguard, None)


class Charge(NamedTuple):
    """A call's share of one budget. `budgets` says how the shares add up."""

    account: str
    """It names the unit, the period and whose budget it is."""
    amount: Decimal
    limit: Decimal
    tools: Sequence[str]
    """The tools that are known here to share the budget."""
    ends: float | None = None
    """When the period is over, or None if the budget is for a run."""
    label: str = ""
    """The budget in words, such as `cents per day`."""
    budget: str = ""
    """It tells this budget from others on the same account."""
    others: Sequence[str] = ()
    """The tools that are known here to have another budget."""


class Switch(NamedTuple):
    """An operator's order that a tool is not to run."""

    tool: str
    """Its name, or `"*"` for every write."""
    tenant: str | None
    """None if it is off for everybody."""
    by: str
    reason: str
    at: float
    is_tenants_own: bool = False
    """Whether one of the tenant's own admins has ordered it. Such an admin can take back only these switches."""

    def stops(self, name: str, tenant: str | None, is_write: bool) -> bool:
        return self.tenant in (None, tenant) and (self.tool == name or (self.tool == "*" and is_write))


def flipped(switches: Sequence[Sequence[Any]], switch: Switch, is_off: bool) -> Sequence[Sequence[Any]]:
    """Give the switches that are off once this one is set. An operator's takes the place of a tenant's own."""
    others = [each for each in switches if tuple(each[:2]) != switch[:2]]
    if not is_off:
        return others
    stays = any(Switch(*each).is_tenants_own <= switch.is_tenants_own for each in switches if each not in others)
    return switches if stays else [*others, switch]


class SwitchedOff(Exception):
    """A claim has met a switch, which is the exception's one argument."""


class ParentChanged(Exception):
    """Another process has changed the record of the call on whose behalf this one acts: it may have ended."""


class KeyTaken(Exception):
    """A new call's key stands for a batch."""


class CallRecord(NamedTuple):
    """All that is known of one call: where it came from, what it asks, who has answered, and how it ended."""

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
    subject: Subject = Subject()
    scope: str | None = None
    """The conversation, or else the batch, whose calls take account of one another."""
    exchange: str | None = None
    """The part of that conversation which lasts from a user's request until the user has had an answer."""
    request_digest: str | None = None
    """It finds this record from the model's call as a history has it. See `keys.request_digest`."""
    state: CallState = "new"
    round: int = 1
    """It goes up when an answer has been used and another may be needed."""
    terms: Terms | None = None
    """They are set once approval has been asked for."""
    approved: bool = False
    standing: Literal["given", "revoked"] | None = None
    """Whether its approval was also given for the tool's later calls in its scope."""
    verdicts: Sequence[Verdict] = ()
    """Every answer so far, oldest first."""
    expires_at: float | None = None
    claim: Claim | None = None
    """The claim of the latest try."""
    charges: Sequence[Charge] = ()
    is_charged: bool = False
    """Whether a try has taken effect or may have. For as long as that is so, `charges` count against their budgets."""
    ordinal: int | None = None
    """Which of its exchange's calls with this `Identity.action` it is, counting those that may have taken effect.

    The store lets only one record have each number. So of two identical calls that are claimed at once, each in the
    belief that it is the first, one loses. Like its charges, a record gives it up when a try takes no effect.
    Over MCP, where a caller's exchanges overlap, the count is of the whole scope.
    """
    doubted: bool = False
    """Whether its caller was told that the outcome is unknown."""
    repeats: str | None = None
    """The key of the identical call whose result it was given in place of running."""
    result: JsonObject | None = None
    answer: JsonObject | None = None
    """A result from outside that came while the tool was still running."""
    progress: JsonObject | None = None
    """What a call that makes calls of its own must know when it resumes."""
    version: int = 0
    """It is 0 until the record is stored. Every change is conditional on it."""
    created: float = 0.0
    updated: float = 0.0

    @property
    def has_succeeded(self) -> bool:
        """Whether it ran and succeeded, even if middleware then kept the result from its caller."""
        return self.state == "done" and self.is_charged

    @property
    def is_unsettled(self) -> bool:
        """Whether it has started, and nobody knows yet if it took effect."""
        if self.state == "done":  # Only a call that makes calls of its own can end this way.
            return self.doubted and not (self.is_charged or self.claim)
        return self.state in UNFINISHED or self.has_lapsed

    @property
    def has_lapsed(self) -> bool:
        """Whether it has waited in vain for a result from outside."""
        return self.state == "expired" and self.doubted

    @property
    def may_have_taken_effect(self) -> bool:
        return self.has_succeeded or self.is_unsettled

    @property
    def sequence(self) -> int:
        """Its place among the writes of its conversation. It is 0 unless it is a write that was claimed."""
        return self.claim.sequence if self.claim else 0

    @property
    def may_be_made_write(self) -> bool:
        """Whether it is a write that has taken effect, or may have."""
        return self.may_have_taken_effect and self.sequence > 0

    @property
    def is_made_write(self) -> bool:
        """Whether it is a write that ran and is known to have succeeded."""
        return self.has_succeeded and self.sequence > 0

    @property
    def is_edited(self) -> bool:
        """Whether a person has changed its arguments. Once the changes are erased, its verdicts still tell."""
        if self.subject.is_erased:
            return any(verdict.type == "edited" for verdict in self.verdicts)
        return bool(self.subject.edits)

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
    def ticket(self) -> str:
        """The key under which an answer is asked for. Each round has its own, so that an answer is used only once."""
        return str(self.key) if self.state == "deferred" else self.key.ticket(self.round)

    @property
    def votes(self) -> list[Verdict]:
        """The approvals of the current request."""
        return [verdict for verdict in self.verdicts if verdict.type == "approved" and verdict.round == self.round]

    @property
    def waits_for(self) -> WaitsFor:
        return "approval" if self.state == "waiting" else "result" if self.state == "deferred" else "outcome"

    @property
    def waits_until(self) -> float:
        """The time until which it is on the list of pending calls, or 0 if it is not on it."""
        if self.state in ("waiting", "deferred"):
            return self.expires_at or inf
        is_lapsed_write = self.has_lapsed and self.sequence > 0
        return inf if (self.state == "unknown" and not self.awaits_receipt) or is_lapsed_write else 0

    @property
    def awaits_receipt(self) -> bool:
        """Whether it is a transaction with no known end, which its receipt can settle once its database answers."""
        if not (self.claim and self.claim.receipt):
            return False
        error = self.result and self.result["error"]
        return self.state == "running" or bool(self.state == "unknown" and error and error["type"] == "unavailable")

    @property
    def pending(self) -> PendingCall:
        terms = self.terms or Terms()
        is_asking = self.state == "waiting"
        # Records are shared in a process, and an approver may well change these in place to make an edit.
        arguments = {
            name: deepcopy(value) if isinstance(value, _CONTAINERS) else value
            for name, value in self.subject.shown.items()
        }
        return PendingCall(
            self.ticket,
            self.name,
            arguments,
            self.caller,
            self.waits_for,
            call_key=self.tool_key,
            run_id=self.run_id,
            summary=terms.summary,
            note=terms.note if is_asking else "",
            editable=tuple(terms.editable) if is_asking else (),
            people=terms.people if is_asking else 1,
            approved_by=tuple(vote.by for vote in self.votes if vote.by) if is_asking and self.verdicts else (),
            expires_at=self.expires_at if self.state in _EXPIRING else None,
            tenant=self.tenant,
            allows_standing=terms.standing and is_asking,
        )

    def is_in_doubt(self, now: float) -> bool:
        """Tell whether it was started, and nobody can be expected to report how it ended."""
        if self.state == "running" and self.claim:
            return self.is_past_deadline(now) or owner.is_dead(self.claim.owner)
        return self.state == "unknown"

    def can_be_settled(self, now: float) -> bool:
        """Tell whether it is in doubt, or has waited in vain for a result from outside."""
        return self.has_lapsed or (self.state == "deferred" and self.is_overdue(now)) or self.is_in_doubt(now)

    def is_past_deadline(self, now: float) -> bool:
        """Tell whether it is running, and its owner should have reported by now."""
        deadline = self.claim.deadline if self.claim and self.state == "running" else None
        return deadline is not None and now > deadline

    def is_overdue(self, now: float) -> bool:
        """Tell whether its request, its approval or its wait for a result has run out."""
        return self.expires_at is not None and now >= self.expires_at and self.state in _EXPIRING


class Notice(NamedTuple):
    """A wait that `on_pending` has yet to be told of."""

    key: str
    ticket: str
    waits_for: WaitsFor
    name: str
    due: float
    tries: int

    @classmethod
    def of(cls, record: CallRecord, now: float) -> "Notice":
        return cls(record.key, record.ticket, record.waits_for, record.name, now, 0)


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
    """One line of the record of who asked, decided and ran what.

    Secret arguments are masked. The `type` says what happened:

    - `requested`, `edited`, `approved`, `denied` and `expired` tell of a request for approval. `voted` is an approval
      that was not yet enough.
    - `started`, `succeeded`, `failed` and `unknown` tell of a try and its outcome. One that `failed` took no effect.
    - `refused` means that validation, middleware, a limit or its batch said no. `skipped` means that it was a repeat.
    - `deferred` means that the tool returned `Later`, and `answered` that its result came.
    - `settled` means that a person, `reconcile` or a receipt said what came of a call of unknown outcome.
    - `read` is a script's read. `withdrawn` is a request of a script's plan that the script never reached.
    - `withheld` means that the call had succeeded, but its caller was refused the result.
    - `run_resumed` and `run_cancelled` name whoever was passed as `by=`. Their `key` is the run's id.
    - `disabled` and `enabled` tell of a switch, and `revoked` of a standing approval that was taken back.
    - `erased` and `pruned` tell that content or old events were removed. Their `key` is empty.
    """

    id: int
    type: str
    at: float
    """In seconds since the epoch."""
    key: str
    """The call's `ToolContext.key`."""
    name: str
    by: str | None
    """For a decision, who made it. For an expiry, None. For any other event, the caller."""
    arguments: JsonObject
    caller: str | None
    tenant: str | None
    run_id: str | None
    details: JsonObject
