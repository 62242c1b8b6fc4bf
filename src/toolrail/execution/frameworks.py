"""Calls under another framework's loop. They take the one path, with the same policies as any other.

A framework hands over one call at a time, pauses in its own way, and may resume in another process. So what a run of
ours would know has to be kept in the store, as marks: what was put to a person and when, and what has gone
wrong so far in a turn.

A request for approval is not stored as a waiting call. Two of the frameworks never say that a call was denied, so it
would stay in the inbox for ever. It is stored together with its answer, which `decide` then judges like any other.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from secrets import token_hex
from typing import Any

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.errors import Denied, JournalError, UsageError
from toolrail.execution.batch import Setback, Trouble, barrier_after, troubles_of
from toolrail.execution.call import Barrier, Call, Suspended
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.durability.recovery import doubting
from toolrail.execution.exchanges import Exchange, Trails, activity_of
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.failures import journal_unavailable
from toolrail.execution.identity import identify_arguments
from toolrail.execution.pipeline import must_record, result_of, run_attempt
from toolrail.execution.policies.contract import Ask
from toolrail.execution.policies.requests import DraftRequests, new_request
from toolrail.execution.policies.twins import LATELY, with_unstored
from toolrail.execution.review.decisions import MAX_REASON, Approve, Deny, decide
from toolrail.execution.review.edits import InvalidValue
from toolrail.execution.stored_form import new_record
from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.runtime.backends import Backend

_UNDECIDED = "an earlier call of this turn waits for a person. Send this one again if it is still needed after that"


@dataclass(frozen=True, slots=True)
class Origin:
    """What a framework tells of where a call comes from. Each name must be the same after a pause."""

    caller: str | None = None
    tenant: str | None = None
    deps: DepsSource | None = None
    allowed: Collection[str] | None = None
    trails: Trails | None = None
    """They lead to the call's exchange. A call that is made by hand has none."""
    turn: str | None = None
    place: str = ""
    """It names the call within its turn."""
    earlier: Mapping[str, ToolCall | None] = field(default_factory=dict)
    """By their places, the calls that come before it in the turn, as far as they are known."""
    key: str | None = None
    """It is the same if the framework replays this call, and never for another call."""

    @property
    def who(self) -> str:
        return key_of(self.caller, self.tenant)


@dataclass(frozen=True, slots=True)
class FrameworkAnswer:
    """What a person has said of a call, through the framework."""

    is_approved: bool
    reason: str = ""
    edits: Mapping[str, Any] | None = None
    is_for_always: bool = False
    """Whether they meant the tool's later calls too. That counts only if the tool allows a standing approval."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:40]


class HostedCalls:
    """An adapter first calls `request_for`. If that gives a request, it pauses, and gives `record` the answer."""

    def __init__(self, executor: ToolExecutor) -> None:
        for tool in executor.settings.all_tools():
            if tool.approval.needs_names:
                raise UsageError(
                    f"{tool.name} has people= or not_caller=, which need to know who approves, and a framework's "
                    "answer has no name. Run it with toolrail's own Agent, or with ToolExecutor.execute."
                )
        self._executor, self._store = executor, executor.store
        self._as_sent = executor.settings.without_middleware()
        """The framework shows a person the model's own arguments, so those are what is asked about."""

    def may_ask(self, name: str) -> bool:
        return self._executor.may_ask(name) and not self._executor.approver

    async def exchange_of(self, origin: Origin, backend: Backend) -> Exchange | None:
        """Find the exchange of a call's run. None if it has no run, or the journal is away."""
        trails = origin.trails
        if trails and not trails.exchange:
            with suppress(JournalError):  # `_enter` then refuses each call that needs a record.
                await backend.blocking(partial(trails.follow, self._store.marks, origin.who))
        return trails.exchange if trails else None

    async def request_for(self, request: ToolCall, origin: Origin, backend: Backend) -> PendingCall | None:
        """Give what the framework is to ask a person, if anything. If this errs, `run` still refuses the call."""
        if not self.may_ask(request.name):
            return None
        call = await self._call(request, origin, backend)
        try:
            await self._enter(call, origin)
            setbacks, _ = await call.in_store(self._turn_so_far, call, origin)
            asked = await self._draft(call._replace(barrier=barrier_after(setbacks, call.name)), origin)
            if asked is None:
                return None
            request_shown = await call.in_store(self._remember, asked, origin)
            pending = lifecycle.advance(asked.record, request_shown, self._store.now()).pending
            await self._note(call, origin, pause=token_hex(4))
        except JournalError:  # It may have been asked about before, and then only a person can let it run.
            pending = PendingCall("", call.name, {})
        shown: Any = call.shown_request().arguments
        return replace(pending, arguments=shown)

    async def record(
        self, request: ToolCall, origin: Origin, answer: FrameworkAnswer, backend: Backend
    ) -> ToolResult | None:
        """Store a request with its answer. If the answer cannot count, give the result that says why."""
        may_ask = self.may_ask(request.name)
        if not (may_ask or answer.edits):
            return None
        call = await self._call(request, origin, backend)
        try:
            await self._enter(call, origin)
            asked = await self._draft(call, origin) if may_ask else None
            if asked:
                await call.in_store(self._decide, asked, origin, answer)
            elif answer.edits and not await call.in_store(self._store.call, call.key):
                # The framework has asked by itself. To go on would run the very arguments that its approver rejected.
                raise InvalidValue(f"{min(answer.edits)} cannot be changed, since toolrail did not ask for approval.")
        except (Denied, InvalidValue) as error:
            return call.failed(error if isinstance(error, Denied) else Denied(f"This call has not run. {error}"))
        except JournalError as error:
            return call.failed(journal_unavailable(error))
        return None if answer.is_approved else call.denied(answer.reason)

    async def run(
        self, request: ToolCall, origin: Origin, backend: Backend, refusal: ToolResult | None = None
    ) -> ToolResult:
        """Run a call, unless what came before it in its turn holds it back. `refusal` is what `record` gave."""
        call = await self._call(request, origin, backend)
        try:
            await self._enter(call, origin)
            setbacks, has_paused = await call.in_store(self._turn_so_far, call, origin)
        except JournalError as error:
            return call.failed(journal_unavailable(error))
        barrier = barrier_after(setbacks, call.name)
        if barrier is None and has_paused:
            # If this call has been approved since, the earlier one may have been denied without our being told.
            barrier = Barrier(_UNDECIDED, spares_reads=True, spares_approved=True)
        result = refusal or await result_of(call._replace(barrier=barrier))
        if result.pending:  # The framework goes on without it, so the model will not hear that it has succeeded.
            with suppress(JournalError):  # The model must still be told that it has started.
                await call.in_store(self._store.update, call.key, doubting)
        troubles = troubles_of(call.tool, result, barrier)
        if troubles or self.may_ask(request.name):
            with suppress(JournalError):  # The later calls then cannot read the turn either.
                await self._note(call, origin, troubles)
        return result

    async def not_run(self, request: ToolCall, origin: Origin, backend: Backend, why: str = _UNDECIDED) -> ToolResult:
        """Give the result of a call, approved or not, that would overtake an earlier one."""
        return (await self._call(request, origin, backend)).failed(Barrier(why).error())

    def pauses(self, origin: Origin) -> dict[str, str | None]:
        """Tell, by place, of the earlier calls that have been dealt with. One that waits has a token for each pause."""
        return {place: note["pause"] for place, note in self._notes(origin).items()}

    async def _enter(self, call: Call, origin: Origin) -> None:
        """See to it that a run which continues this one will find the call's record."""
        if not (origin.trails and call.is_recorded):
            return
        exchange = origin.trails.exchange
        if exchange is None or call.context.exchange != _owned(origin, exchange.name):
            raise JournalError("The journal could not say which earlier calls belong to this run.")
        await call.in_store(origin.trails.leave, self._store.marks, origin.who)

    async def _draft(self, call: Call, origin: Origin) -> "_Draft | None":
        """Ask the policies, and word the request if they want a person, or did when the call first came."""
        context = replace(call.context, approver=None, can_wait=True)
        drafts = DraftRequests()
        shown = call._replace(tool=self._as_sent.bind(call.request.name), context=context)
        attempt = Attempt(shown, is_preview=True, drafts=drafts)
        outcome = await run_attempt(attempt)
        valid = attempt.call
        fingerprint = key_of(context.caller, valid.identity and valid.identity.key, valid.tool.definition)
        if drafts.changes:
            drafted, (request,) = drafts.changes[0]
            assert isinstance(request, lifecycle.Requested)
            return _Draft(drafted, request, fingerprint)
        if valid.values is None or await call.in_store(self._store.marks.get, _asked(origin)) is None:
            return None
        record = await call.in_store(self._store.call, call.key)
        if record and not (record.state == "waiting" and isinstance(outcome, Suspended)):
            return None
        # What the policies say now must neither overrule a denial nor lose an approval.
        request = await call.in_store(new_request, valid, record, [Ask()], None)
        return _Draft(record or new_record(valid), request, fingerprint)

    def _remember(self, asked: "_Draft", origin: Origin) -> lifecycle.Requested:
        """Warn of an identical write that has no answer yet, and keep what is first put to a person. It blocks."""
        marks, now, terms = self._store.marks, self._store.now(), asked.request.terms

        def enter(times: dict[str, float] | None) -> dict[str, float]:
            return {key: at for key, at in (times or {}).items() if at > now - LATELY} | {asked.record.key: now}

        unanswered = marks.update(asked.twins_mark, enter).keys() - {asked.record.key}
        if unanswered:
            terms = with_unstored(terms, len(unanswered - self._store.calls_by_key(unanswered).keys()))
        told = {"nth": terms.nth, "resends": terms.resends, "counted_at": terms.counted_at}
        marks.update(_asked(origin), lambda first: first or {"call": asked.fingerprint, "at": now, "told": told})
        return replace(asked.request, terms=terms)

    def _decide(self, asked: "_Draft", origin: Origin, answer: FrameworkAnswer) -> None:
        """Store the request as of the time when it was put to the person, and then their answer. It blocks."""
        request, now = asked.request, self._store.now()
        first = self._store.marks.get(_asked(origin)) or {"call": asked.fingerprint, "at": 0}
        if first["call"] != asked.fingerprint:
            raise Denied("This is not the call that was approved, so it has not run.")
        if request.expires_at:  # A request whose time is not known may be of any age.
            request = replace(request, expires_at=request.expires_at - now + first["at"])
        request = replace(request, terms=request.terms._replace(**first.get("told", {})))
        drafted = asked.record._replace(created=asked.record.created or first["at"])
        record = self._store.apply(drafted, request) or self._store.call(drafted.key)
        assert record
        denial = Deny(record.ticket, answer.reason[:MAX_REASON])
        is_standing = answer.is_for_always and request.terms.standing
        decision = Approve(record.ticket, answer.edits, is_standing) if answer.is_approved else denial
        try:
            decide(self._store, [decision], settings=self._executor.settings)
        except InvalidValue as error:
            decide(self._store, [Deny(record.ticket, str(error)[:MAX_REASON])])
            raise

    def _turn_so_far(self, call: Call, origin: Origin) -> tuple[list[Setback], bool]:
        """List what has gone wrong before the call in its turn, and tell whether a call there waits. It blocks."""
        notes = self._notes(origin)
        setbacks = [(trouble, note["tool"]) for note in notes.values() for trouble in note["troubles"]]
        for place, other in origin.earlier.items():
            if other and place not in notes and other.name != call.request.name:
                tool = self._executor.settings.bind(other.name)
                # The framework may refuse bad arguments itself, and never hand that call over.
                if not tool.is_read and identify_arguments(tool, call.context, other.arguments) is None:
                    setbacks.append(("failed", tool.name))
        return setbacks, any(note["pause"] for note in notes.values())

    def _notes(self, origin: Origin) -> dict[str, Any]:
        notes = self._store.marks.get(_turn(origin)) if origin.turn and origin.earlier else None
        return {place: note for place, note in (notes or {}).items() if place in origin.earlier}

    async def _note(
        self, call: Call, origin: Origin, troubles: Sequence[Trouble] = (), pause: str | None = None
    ) -> None:
        note = {origin.place: {"troubles": list(troubles), "tool": call.name, "pause": pause}}
        if origin.turn:
            await call.in_store(self._store.marks.update, _turn(origin), lambda notes: (notes or {}) | note)

    async def _call(self, request: ToolCall, origin: Origin, backend: Backend) -> Call:
        executor, tool = self._executor, self._executor.settings.bind(request.name)
        found = await self.exchange_of(origin, backend) or Exchange(token_hex(16))
        exchange, scope = _owned(origin, found.name), _owned(origin, found.conversation or found.name)
        fields = {"scope": scope, "exchange": exchange, "activity": activity_of(exchange), "allowed": origin.allowed}
        context = await executor.new_context(backend, origin.deps, origin.caller, origin.tenant, **fields)
        tool.require_dependencies(context.deps)
        key = CallKey(_owned(origin, origin.key)) if origin.key else CallKey.random()
        return Call(request, tool, context, backend, key, must_record(tool, context))


@dataclass(frozen=True, slots=True)
class _Draft:
    """A request for approval that is not stored yet."""

    record: CallRecord
    request: lifecycle.Requested
    fingerprint: str
    """A digest of all that the approval is bound to."""

    @property
    def twins_mark(self) -> str:
        identity = self.request.subject.identity
        return f"asked-alike-{identity and identity.action}"


def _owned(origin: Origin, name: str) -> str:
    """Keep a framework's name apart from the same name of another caller or tenant."""
    return key_of(origin.caller, name) if origin.tenant is None else key_of(origin.caller, origin.tenant, name)


def _asked(origin: Origin) -> str:
    return f"asked-{origin.key}"


def _turn(origin: Origin) -> str:
    return f"turn-{key_of(origin.caller, origin.tenant, origin.turn)}"
