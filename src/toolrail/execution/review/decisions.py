"""People's answers to pending calls.

Answers arrive twice, late, and from two people at once. Each is used at most once, and `decide` alone says whether it
was applied, repeats what stands, or is in conflict with it. Python, the command, HTTP and MCP only pass that on.

An answer names a *ticket*: the call's key and the round of its request. The key alone would not do, because a delayed
"yes" could then approve a request that has since been edited or made anew. Each kind of answer has two methods.
`events` gives what it changes. If that is nothing, `stands` tells whether the record holds the same answer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeAlias

from toolrail.calls import Decision, Happened, NotHappened, PendingCall, Settlement
from toolrail.errors import NotFoundError, ToolError, UsageError
from toolrail.execution.durability import resends
from toolrail.execution.policies.budget import as_of
from toolrail.execution.review import edits
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.execution.stored_form import given_error, given_output, settlement
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.lifecycle import Event
from toolrail.journal.records import CallRecord, Charge, Terms, Verdict
from toolrail.journal.serialization import load_result
from toolrail.spec import JsonObject
from toolrail.utils.checks import require, require_name

Key: TypeAlias = str | PendingCall

MAX_REASON = 2000
_WAITS_FOR = {
    "waiting": "approval: approve or deny it",
    "deferred": "a result: answer it",
    "delegated": "calls of its own: decide on those, such as a plan's `pending`",
    "unknown": "a person to say whether it took effect: settle it",
}


class CannotRunAgain(UsageError):
    """A call that did not happen was settled to run again, and it cannot."""


@dataclass(frozen=True, slots=True)
class _Case:
    """A record, and what an answer to it is judged by."""

    record: CallRecord
    ticket: str
    by: str | None
    tool: BoundTool | None
    """None in a process that does not have it."""
    now: float
    store: Store

    @property
    def is_current(self) -> bool:
        return self.ticket == self.record.ticket

    def is_named_by(self, verdict: Verdict) -> bool:
        """Tell whether an earlier answer was given to the same request as this one."""
        return self.record.key.ticket(verdict.round) == self.ticket

    @property
    def waits_for_no_approval(self) -> bool:
        """Whether this request is open, and is for something other than approval."""
        is_open = self.record.state in ("deferred", "delegated") or self.record.is_in_doubt(self.now)
        return self.is_current and is_open

    def require_room(self, charges: Sequence[Charge]) -> None:
        """Refuse an edit that its budget would refuse, since that would end the request for good."""
        for charge in charges:
            left = self.store.budget_left(as_of(charge, self.now))
            if charge.amount > left:
                budget = f"the budget of {charge.limit:f} {charge.label}"
                raise edits.InvalidValue(f"That takes {charge.amount:f}, and only {left:f} is left of {budget}.")

    def wrong_kind(self) -> UsageError:
        what = _WAITS_FOR["unknown" if self.record.state == "running" else self.record.state]
        return UsageError(f"The call {self.ticket!r} waits for {what}.")


@dataclass(frozen=True, slots=True)
class Approve:
    key: str
    arguments: Mapping[str, Any] | None = None
    standing: bool = False

    def __post_init__(self) -> None:
        require(isinstance(self.standing, bool), "standing must be True or False")
        require(isinstance(self.arguments, Mapping | None), "arguments takes a mapping of parameters to new values")

    def events(self, case: _Case) -> Sequence[Event]:
        record, terms = case.record, case.record.terms or Terms()
        if case.waits_for_no_approval and not record.approved:
            raise case.wrong_kind()
        if record.state != "waiting" or not case.is_current:
            return []
        needs = "Approval(standing=True) on the tool, and a call that is part of a conversation"
        require(terms.standing or not self.standing, f"A standing approval of {record.name} needs {needs}")
        if terms.people > 1 or terms.not_caller:
            require(case.by, f"An approval of {record.name} needs a name: pass by=")
            is_own = terms.not_caller and _is_same_person(case.by, record.caller)
            require(not is_own, f"{case.by} asked for this call, so somebody else must approve it")
        edit = edits.edit(record, self.arguments, case.tool, case.by) if self.arguments else None
        if edit:
            case.require_room(edit.charges)
        votes = [] if edit else record.votes
        if any(_is_same_person(vote.by, case.by) for vote in votes):
            return []
        is_last = len(votes) + 1 >= terms.people
        vote = lifecycle.Approved(case.by, self.standing) if is_last else lifecycle.Voted(case.by)
        return [edit, vote] if edit else [vote]

    def stands(self, case: _Case) -> bool:
        record = case.record
        if record.state == "expired" or not (record.approved or record.state == "waiting"):
            return False
        if not edits.has_values(record, self.arguments or {}) or (self.standing and record.standing != "given"):
            return False
        if case.is_current:
            return True
        # An edit replaces the request that it answers, so its retry names the round before the current one.
        return bool(self.arguments) and any(
            verdict.type == "edited"
            and verdict.round == record.round - 1
            and case.is_named_by(verdict)
            and _is_same_person(verdict.by or "", case.by or "")
            for verdict in record.verdicts
        )


@dataclass(frozen=True, slots=True)
class Deny:
    key: str
    reason: str | None = None

    def __post_init__(self) -> None:
        is_text = self.reason is None or (isinstance(self.reason, str) and len(self.reason) <= MAX_REASON)
        require(is_text, f"A reason is a string of at most {MAX_REASON} characters")

    def events(self, case: _Case) -> Sequence[Event]:
        record = case.record
        if case.waits_for_no_approval and not record.terms:
            raise case.wrong_kind()
        return [lifecycle.Denied(case.by, self.reason or "")] if lifecycle.allows(record, lifecycle.Denied) else []

    def stands(self, case: _Case) -> bool:
        return case.record.state == "denied"


@dataclass(frozen=True, slots=True)
class Settle:
    key: str
    outcome: Settlement

    def __post_init__(self) -> None:
        if not isinstance(self.outcome, Happened | NotHappened):
            raise UsageError(f"A call is settled with Happened(output) or NotHappened(), not {self.outcome!r}.")

    def events(self, case: _Case) -> Sequence[Event]:
        record = case.record
        if case.is_current and record.state in ("waiting", "deferred"):
            raise case.wrong_kind()
        if record.state != "running" and not record.can_be_settled(case.now):
            return []
        if isinstance(self.outcome, Happened):
            return [settlement(record, self.outcome, case.by)]
        if not case.is_current:  # It speaks of an earlier try.
            return []
        reason = reason_not_to_run_again(case.store, record, case.tool) if self.outcome.run else None
        if reason:
            raise CannotRunAgain(
                f"The call {case.ticket!r} cannot run again, because {reason}. "
                "Settle it as not having happened and not to run: NotHappened(run=False), or --do-not-run."
            )
        return [settlement(record, self.outcome, case.by)]

    def stands(self, case: _Case) -> bool:
        record = case.record
        if not record.verdicts or record.verdicts[-1].type != "settled":
            return False
        verdict = record.verdicts[-1]
        was_let_run_again = verdict.round < record.round
        if was_let_run_again:
            # If the next try is in doubt too, the sender must not think that they have settled that one.
            return self.outcome == NotHappened() and case.is_named_by(verdict) and not record.is_in_doubt(case.now)
        if isinstance(self.outcome, Happened):
            return _has_result(record, given_output(record, self.outcome.output))
        return not self.outcome.run and bool(record.result and record.result["error"])


def reason_not_to_run_again(store: Store, record: CallRecord, tool: BoundTool | None) -> str | None:
    """Say why a call in doubt could not run again, even if it did not happen."""
    if record.run_id and not record.is_undo:
        run = store.run(record.run_id)
        if record.doubted or run is None or run.status not in ("running", "paused", "failed"):
            return "its run has moved on"
    if record.state == "expired":
        return "its time has run out"
    if tool and tool.capacity.is_hung(record.tool_key):
        return "the try that timed out is still running in this process, and may yet take effect"
    return None


@dataclass(frozen=True, slots=True)
class GiveResult:
    key: str
    value: Any

    def events(self, case: _Case) -> Sequence[Event]:
        record = case.record
        if record.state in ("waiting", "unknown"):
            raise case.wrong_kind()
        was_never_started = record.state == "expired" and not record.has_lapsed
        if record.answer or was_never_started or not lifecycle.allows(record, lifecycle.Answered):
            return []
        if isinstance(self.value, ToolError):
            require(not self.value.outcome_unknown, "An error that is given as a result must say that nothing happened")
        return [lifecycle.Answered(case.by, self._as_result(case))]

    def stands(self, case: _Case) -> bool:
        if not any(verdict.type == "answered" for verdict in case.record.verdicts):
            return False
        try:
            return _has_result(case.record, self._as_result(case))
        except UsageError:  # A value that does not fit the tool is not the one that was accepted.
            return False

    def _as_result(self, case: _Case) -> JsonObject:
        if isinstance(self.value, ToolError):
            return given_error(case.record, self.value)
        return given_output(case.record, edits.checked(self.value, case.record, case.tool))


Answer: TypeAlias = Approve | Deny | Settle | GiveResult


def key_of(key: object) -> str:
    if isinstance(key, PendingCall):
        return key.key
    if not isinstance(key, str):
        raise UsageError(f"A pending call is named by its key or its PendingCall, not by a {type(key).__name__}.")
    return key


def find(store: Store, ticket: str, tenant: str | None = None) -> CallRecord:
    """Read the record behind a `PendingCall.key`."""
    return _find_all(store, [Deny(ticket)], tenant)[0]


def decide(
    store: Store,
    replies: Sequence[Answer],
    *,
    by: str | None = None,
    settings: ExecutorSettings | None = None,
    run_id: str | None = None,
    tenant: str | None = None,
) -> list[Decision]:
    """Record answers in one commit: all of them, or none if one is forbidden.

    With `run_id` or `tenant`, each must be to a call of that run or tenant.
    """
    if tenant is not None:
        require_name("tenant", tenant)
    if by is not None:
        require_name("by", by)
        require(by.strip(), "by must be a name")
    while True:
        records, now = _find_all(store, replies, tenant), store.now()
        changes: dict[str, tuple[CallRecord, Sequence[Event]]] = {}
        judged = []
        for reply, record in zip(replies, records, strict=True):
            if run_id is not None and record.run_id != run_id:
                raise NotFoundError(f"Call {reply.key!r} does not belong to run {run_id!r}.")
            overriding = _overriding(reply, record, by, now)
            current = lifecycle.advance(record, overriding, now) if overriding else record
            tool = settings.find_anywhere(record.name, record.subject.definition) if settings else None
            case = _Case(current, reply.key, by, tool, now, store)
            own = reply.events(case)
            applied = bool(own) and record.key not in changes
            repeated = not applied and (bool(own) or reply.stands(case))
            judged.append((record, applied, repeated))
            events = [overriding, *own] if overriding else list(own)
            if events:
                _, first = changes.setdefault(record.key, (record, events))
                require(not own or events == first, "A call cannot get two answers at once")
        stored = store.apply_all([changes[key] for key in sorted(changes)]) if changes else []
        if stored is None:  # Somebody else changed a record first, so the answers are judged again.
            continue
        for record in stored:
            resends.carry_over(store, record)
        if stored and settings and settings.notifier:  # An edit makes a new request.
            settings.notifier.wake(store)
        latest = {record.key: record for record in stored}
        return [
            replace(standing(latest.get(record.key, record)), applied=applied, repeated=repeated)
            for record, applied, repeated in judged
        ]


def still_pending(store: Store, calls: Sequence[PendingCall]) -> list[PendingCall]:
    """Give the requests that stand now for these calls, and leave out the calls that wait no more."""
    keys = [call.key if call.waits_for == "result" else CallKey.of_ticket(call.key) for call in calls]
    records = store.calls_by_key(keys)
    pending = []
    for call, record in zip(calls, map(records.get, keys), strict=True):
        if call.waits_for == "switch" and (record is None or record.state in ("ready", "failed", "delegated")):
            pending.append(call)
        elif record and (record.state == "waiting" or record.is_unsettled):
            pending.append(record.pending)
    return pending


def budgets_left(store: Store, record: CallRecord) -> list[tuple[Charge, Decimal]]:
    """Give what a waiting call would spend of each budget, and what is left of that now."""
    charges = (as_of(charge, store.now()) for charge in record.charges)
    return [(charge, store.budget_left(charge)) for charge in charges]


def standing(record: CallRecord) -> Decision:
    """Say which decision stands on a record."""
    last = record.verdicts[-1] if record.verdicts else None
    if record.state == "expired":
        return Decision(False, record.ticket, "expired", at=record.expires_at)
    if record.state in ("waiting", "deferred", "unknown"):
        if record.state == "waiting" and record.votes:
            return Decision(False, record.ticket, "waiting", record.votes[-1].by, record.votes[-1].at)
        return Decision(False, record.ticket, "waiting")
    if last is None or last.type == "edited" or (last.type == "approved" and not record.approved):
        return Decision(False, record.ticket, "ended", at=record.updated)
    return Decision(False, record.ticket, last.type, last.by, last.at, last.reason)


def _overriding(reply: Answer, record: CallRecord, by: str | None, now: float) -> Event | None:
    """Give what is applied ahead of a reply, and whatever comes of that: such as the call's expiry."""
    if record.is_overdue(now):
        return lifecycle.Expired()
    if isinstance(reply, Settle) and record.state == "running" and record.answer:
        return lifecycle.ending_by(record.answer)
    if isinstance(reply, Deny) and record.standing == "given":  # Even if it is too late for the call itself.
        return lifecycle.Revoked(by)
    return None


def _find_all(store: Store, replies: Sequence[Answer], tenant: str | None = None) -> list[CallRecord]:
    # A result is sent to the tool's own key, which may look like a ticket.
    literal = [reply.key for reply in replies if isinstance(reply, GiveResult)]
    found = store.calls_by_key({*literal, *(CallKey.of_ticket(reply.key) for reply in replies)})
    records = []
    for reply in replies:
        record = (found.get(reply.key) if isinstance(reply, GiveResult) else None) or found.get(
            CallKey.of_ticket(reply.key)
        )
        if record is None or tenant not in (None, record.tenant):  # Another tenant's call looks like none.
            hint = "" if store.is_journal else " Without journal=, an executor knows only its own calls."
            raise NotFoundError(f"No call has the key {reply.key!r}.{hint}")
        if isinstance(reply, GiveResult):
            record = resends.awaiting_result(store, record, is_failure=isinstance(reply.value, ToolError))
        records.append(record)
    return records


def _is_same_person(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one.strip().casefold() == other.strip().casefold()


def _has_result(record: CallRecord, result: JsonObject) -> bool:
    """Tell whether the record holds the same output, or an error with the same message."""
    body = record.result or record.answer
    if body is None:
        return False
    stored, given = load_result(body), load_result(result)
    if stored.error and given.error:
        return stored.error.message == given.error.message
    return not (stored.error or given.error) and stored.output == given.output
