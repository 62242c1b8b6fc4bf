"""The recording protocol: how a call is made at most once, through any crash or race.

A side effect and its record cannot be committed together, so a process may die between the two. Recording afterwards
would repeat the effect, and a lock would outlive its holder. So a try is *claimed* before it starts, and its end is
reported afterwards. A claim that is never reported is in doubt, and nothing runs again until that is settled.

The invariant is that every change to a record is conditional on the version that was read. Whoever loses a race gets
`RevisionConflict`, reads the record again, and goes by what it now says.

An `Attempt` is one process's go at one call. Validation, the user's middleware and retries come between its steps, so
the pipeline enters it four times, outermost first:

1. `conclude` makes sure that no answer contradicts the record, even one that was given before the record was read.
2. `around_middleware` applies approvers' edits before it, and keeps the result out of the store until it is filtered.
3. `admit` answers from the record if it can. Otherwise it asks the policies and, if they say so, a person.
4. `claim` claims each try before it starts, and reports how it ended.

A call that is not recorded, such as a plain read, passes through the same steps without touching the store.

Some words are used in one sense only. A record is *unsettled* from its claim until its end is known. It is *in doubt*
once nobody can be expected to report that end, and *doubted* for good once its caller was told "unknown". A call
*repeats* an identical one when it gets that one's result without running. It *resends* one when it runs under its key.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from secrets import token_hex
from typing import Any, TypeAlias

from toolrail.calls import ToolResult
from toolrail.context import ToolContext
from toolrail.errors import JournalError, ToolError, ToolErrorType
from toolrail.execution import stored_form
from toolrail.execution.call import (
    CANCELLED,
    Call,
    Outcome,
    Suspended,
    is_final,
    is_unknown,
    marked_as_edited,
    took_no_effect,
    with_details,
)
from toolrail.execution.durability import asking, recovery, resends
from toolrail.execution.durability.outbox import Report
from toolrail.execution.failures import journal_unavailable, key_conflict, unavailable
from toolrail.execution.identity import identify_arguments
from toolrail.execution.policies import switch, twins
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.policies.contract import ALLOW, Refuse
from toolrail.execution.policies.requests import DraftRequests
from toolrail.journal import lifecycle, owner
from toolrail.journal.budgets import BudgetExceeded
from toolrail.journal.lifecycle import Event
from toolrail.journal.records import UNSTARTED, CallRecord, Claim, KeyTaken, SwitchedOff
from toolrail.journal.serialization import dump_result, with_types
from toolrail.runtime.backends import Backend, Job

Handler: TypeAlias = Callable[[Call, "Attempt"], Awaitable[Outcome]]
"""The one contract of the pipeline. Each layer is a handler that wraps another."""

GRACE_SECONDS = 1.0
"""How long past its timeout a claim's owner has to report what happened."""


class RevisionConflict(Exception):
    """Somebody else has changed the call's record. The step starts again from what that is now."""


class EditConflict(Exception):
    """An approver has edited the call since its arguments were restored. `around_middleware` starts again."""


class Attempt:
    """All that changes while a call is on its way. Layers may read its fields, and only its methods set them."""

    record: CallRecord | None = None
    """The call's record, as it was last read or written."""
    result: ToolResult | None = None
    """What came of the call's own tries, in any process, before middleware. A late finish replaces it."""
    replayed: ToolResult | None = None
    """The stored result that the call was answered with, its own or an identical call's."""
    has_started = False
    tries = 0
    tool_context: ToolContext | None = None
    job: Job[Any] | None = None
    """The job of the latest try, if that was given up."""

    _filtered: ToolResult | None = None
    """`result` after middleware."""
    _claim: Claim | None = None
    """It is set while this process owes the store the outcome of a try."""
    _untold_claim: Claim | None = None
    """Its latest claim, unless the call was doubted before that. If that try is lost, only this attempt knows."""
    _follows_doubt = False
    """Whether a try before the latest, in any process, may have taken effect."""
    _is_trying = False
    _is_filtering = False
    _read_late_result: Callable[[], ToolResult | None] | None = None
    _repeats: str | None = None
    _is_over_budget = False
    _refused_at: int | None = None
    """If the policies have refused the call, the version of the record that they judged."""

    def __init__(self, call: Call, *, is_preview: bool = False, drafts: DraftRequests | None = None) -> None:
        self.call = call
        """The call, with its arguments once they have been validated."""
        self.is_preview = is_preview
        """A preview goes as far as asking for approval, and never runs."""
        self.drafts = drafts
        """If given, a request for approval goes here and not into the store."""

    # Step 1: the answer must agree with the record.

    async def conclude(self, call: Call, inner: Handler) -> Outcome:
        """Give the call's one answer. It never says "did not run" of a call that may have.

        Validation, middleware and policies can refuse a call that has run all the same: in a process that then died,
        under an older definition, or in another worker at this moment.
        """
        try:
            outcome = await inner(call, self)
            if self.is_preview:
                if self._refused_at is not None and self.call.is_recorded:
                    self._require_as_judged(await recovery.read_record(call, self._claim, wait=False))
                return outcome
            is_recorded = self.call.is_recorded
            if is_recorded and isinstance(outcome, ToolResult) and not self._record_agrees_with(outcome):
                outcome = await self._close_unrun(self.call, outcome)
            if isinstance(outcome, Suspended):
                if call.barrier is CANCELLED:
                    await call.in_store(call.context.store.update, call.key, recovery.doubting)
                return outcome
            if is_recorded and self.result and not took_no_effect(self.result):
                outcome = self._with_edits(outcome)
            if self.call.values is not None:
                await policies_of(call.tool).remember(self.call, outcome, self.record)
            return await self._name_doubts(self.call, outcome) if is_recorded and not call.tool.is_read else outcome
        except RevisionConflict:
            self._refused_at = self._repeats = self.replayed = None
            return await self.conclude(call, inner)
        except JournalError as error:
            if call.context.run_id or call.parent:
                raise  # The run stops, and can be resumed.
            refusal = journal_unavailable(error)
            is_part_done = call.tool.has_children and self.has_started
            return self.call.failed(recovery.stopped_part_way() if is_part_done else refusal)

    def _record_agrees_with(self, result: ToolResult) -> bool:
        """Tell whether the result came from the record, or has gone into it."""
        record = self.record
        if record is None or record.state in UNSTARTED:
            return False
        if record.state == "delegated":
            return self.has_started
        # If another worker has tried since, the record did not take this try's failure.
        return not (took_no_effect(result) and record.may_have_taken_effect)

    def _require_as_judged(self, record: CallRecord | None) -> None:
        """A refusal counts only for the record as it was. It may have been approved since, or run by another worker."""
        if record and self._refused_at not in (None, record.version):
            raise RevisionConflict

    async def close(self, result: ToolResult, backend: Backend) -> bool:
        """Make final an answer that has left the call's key free. False if the call may yet run."""
        self._refused_at = None
        return await self._close_unrun(self.call._replace(backend=backend), result, is_for_good=True) is result

    async def _close_unrun(self, call: Call, result: ToolResult, *, is_for_good: bool = False) -> Outcome:
        """Record that the call was answered without taking effect, unless its record says otherwise."""
        is_for_good = is_for_good or not self._may_come_again(call)
        if not (is_for_good or result.error):
            return result
        answer = dump_result(with_types(result) if call.parent else result)
        skipped = lifecycle.Skipped(answer, self._repeats, call.context.operator)
        while True:
            record = await recovery.read_record(call, self._claim)
            self._require_as_judged(record)
            if record and not stored_form.has_same_origin(call, record):
                return call.failed(key_conflict(record.key))
            if record and is_for_good:
                recovery.require_tool(call, record)
            if record and record.state not in UNSTARTED:
                return await self._prefer_record(call, record, result)
            if not is_for_good:
                if not self.has_started:
                    await call.in_store(call.context.store.log, stored_form.new_record(call), skipped)
                return result
            self.record = record
            with suppress(RevisionConflict):
                await self.advance(call, skipped)
                return result

    def _may_come_again(self, call: Call) -> bool:
        """Tell whether a call that has not run leaves its key free, as one that its caller has given usually is."""
        if call.context.run_id or call.parent or self._repeats:  # No other worker may ever run it.
            return False
        if self.record is None:
            return True
        # An approval must not lie in wait for a budget to start anew.
        return call.can_be_sent_again and not (self.record.approved and self._is_over_budget)

    async def _prefer_record(self, call: Call, record: CallRecord, result: ToolResult) -> Outcome:
        """Answer a call that was refused here, though its record says that it has started or ended."""
        is_done = record.state == "done"
        was_answered_by_middleware = is_done and not (result.error or self._repeats)
        if call.tool.is_read or was_answered_by_middleware:
            return result
        stored = stored_form.result_from(call, record) if is_done and record.result else None
        if not record.may_have_taken_effect:  # If another worker has answered it, all workers must say the same.
            return stored if stored and record.run_id and not took_no_effect(stored) else result
        # A run's key stands for one call. A user's key may have been used for another.
        if not call.context.run_id and recovery.conflict_with(call, record):
            return call.failed(key_conflict(record.key))
        self.record = record
        if record.state in ("running", "deferred"):
            return Suspended([stored_form.pending_of(call, record)])
        if stored and not call.tool.settings.middleware:
            self.result = stored
            return stored
        kind = result.error.type if result.error else ToolErrorType.EXECUTION
        message = "This call was rejected, but an earlier attempt had already started."
        self.result = call.failed(ToolError(message, type=kind, outcome_unknown=True))
        if record.state == "delegated":
            await recovery.withdraw_children(call)
            await self._report(call, None, lifecycle.Rejected(dump_result(self.result))).send()
        return self.result

    async def _name_doubts(self, call: Call, result: ToolResult) -> ToolResult:
        """Put on a write's result the keys of the writes of unknown outcome that it stands for."""
        doubts = list(result.details.in_doubt)
        own, record = self.result, self.record
        if own and not took_no_effect(own) and (own.error or result.error):
            doubts = [str(call.key)]
            if record and record.state == "done" and not record.doubted:
                with suppress(RevisionConflict):
                    await self.advance(call, lifecycle.Doubted())
        if call.tool.has_children:
            doubts += await call.in_store(recovery.doubts_under, call)
        return with_details(result, in_doubt=doubts) if doubts else result

    # Step 2: what goes into middleware, and what comes out of it.

    def accept(self, call: Call) -> None:
        """Take the call as validation has completed it."""
        self.call = call

    async def around_middleware(self, call: Call, inner: Handler) -> Outcome:
        """Give the call what its record adds to its arguments: the defaults that factories made, and approvers' edits.

        This comes before middleware, so that an edit passes every check that the model's own arguments do.
        """
        while True:
            needs_record = call.is_recorded and (call.tool.approval.editable or call.generated)
            restored = await recovery.with_stored_arguments(call) if needs_record else call
            with suppress(EditConflict):
                return await (self._filter(restored, inner) if call.tool.settings.middleware else inner(restored, self))

    async def _filter(self, call: Call, inner: Handler) -> Outcome:
        """Report a try's end only once middleware has had its result, so that what it takes out is never stored."""
        self._is_filtering = True
        try:
            outcome = await inner(call, self)
            self._filtered = outcome if isinstance(outcome, ToolResult) else None
            return outcome
        finally:
            self._is_filtering = False
            if not self._is_trying:  # A try that outlives its middleware reports its own end.
                await self._report_end(call, self._filtered)

    # Step 3: the record, the policies and people.

    async def admit(self, call: Call, inner: Handler) -> Outcome:
        """Answer the call from its record, refuse it, have it wait for a person, or let it run."""
        self._refused_at = None  # Middleware may ask twice.
        while True:
            try:
                replayed = await self._replay(call) if call.is_recorded or self.record else None
                outcome = replayed or await self._obey_policies(call, inner)
            except RevisionConflict:
                continue
            except SwitchedOff as stop:
                outcome = await switch.held_back(call, self.record, *stop.args)
            except BudgetExceeded as error:  # Others have spent the rest since the policies were asked.
                outcome = call.failed(error)
            if isinstance(outcome, Suspended):
                return outcome
            self._is_over_budget = isinstance(outcome.error, BudgetExceeded)  # Middleware may reword the error.
            if self.result and self.record and self.record.resends and took_no_effect(outcome):
                outcome = await call.in_store(resends.explain_failure, call, self.record, outcome)
            return self.keep_unknown_outcome(outcome)

    async def _replay(self, call: Call) -> Outcome | None:
        """Answer from the record. None if the call has yet to run, or may be tried again."""
        record = await recovery.read_record(call, self._claim, wait=not self.is_preview)
        if record is None:
            return None
        conflict = recovery.conflict_with(call, record)
        if conflict:
            raise conflict
        if call.tool.approval.editable and record.subject.edits != call.edits:
            raise EditConflict
        self.record = record
        if record.is_overdue(call.context.store.now()):
            record = await self.advance(call, lifecycle.Expired())
        if record.state == "deferred" and record.resends:
            answer = await call.in_store(resends.known_answer, call.context.store, record)
            record = await self.advance(call, answer) if answer else record
        match record.state:
            case "done":
                return self._stored_result(call, record)
            case "denied":
                return call.denied(record.verdicts[-1].reason)
            case "expired":
                result = call.failed(recovery.expiry_of(record))
                return self.end_try(result) if record.has_lapsed else result
            case "deferred":
                return Suspended([stored_form.pending_of(call, record)])
            case "running" | "unknown" if record.claim is None or record.claim != self._claim:
                return await self._after_unfinished_try(call, record)
        return None

    def _stored_result(self, call: Call, record: CallRecord) -> ToolResult:
        self.replayed = stored_form.result_from(call, record)
        if record.claim or record.may_have_taken_effect:  # Otherwise it was answered without running.
            self.result = self.replayed
        return self.replayed

    async def _after_unfinished_try(self, call: Call, record: CallRecord) -> Outcome | None:
        """Deal with a claim that has no known end. None if the call may be tried again."""
        by_receipt = None if self.is_preview else await recovery.ask_receipt(call, record)
        if by_receipt:
            await self.advance(call, by_receipt)
            return await self._replay(call)
        if record.is_in_doubt(call.context.store.now()) and not (call.barrier or self.is_preview):
            settlement = await recovery.find_settlement(call, record)
            if settlement:
                await self.advance(call, settlement)
                return await self._replay(call)
            if recovery.may_run_again(call, record):
                if not call.tool.is_read:  # If the next try fails, this one is still in doubt.
                    message = "This call was started, and its outcome is unknown."
                    self.result = call.failed(ToolError(message, outcome_unknown=True))
                return None
        if record.result:  # Its caller has been told, or was about to be.
            return self._stored_result(call, record)
        return Suspended([stored_form.pending_of(call, record)])

    async def _obey_policies(self, call: Call, inner: Handler) -> Outcome:
        record = self.record
        policies = policies_of(call.tool)
        if not (call.is_recorded or call.barrier or policies.needs_record or call.context.may_meet_switch()):
            return await self._run(call, inner)
        if record and record.state not in UNSTARTED:  # They let it through when it first started.
            return await self._run(call._replace(resends=record.resends, ordinal=record.ordinal), inner)
        assessment = await policies.assess(call, record)
        if assessment.charges or assessment.resends or assessment.ordinal:
            call = call._replace(charges=assessment.charges, resends=assessment.resends, ordinal=assessment.ordinal)
        ruling = await asking.seek_approval(call, self, assessment) if assessment.asks else assessment.refusal or ALLOW
        match ruling:
            case None:
                raise RevisionConflict
            case Suspended():
                return ruling
            case Refuse():
                self._refused_at = record.version if record else 0
                if ruling.repeats:
                    self._repeats, self.replayed = ruling.repeats, ruling.result
                return ruling.result
        if not self.is_preview:
            await policies.prepare(call)
        return await self._run(call, inner)

    async def _run(self, call: Call, inner: Handler) -> Outcome:
        return Suspended() if self.is_preview else await inner(call, self)

    # Step 4: each try.

    async def claim(self, call: Call, inner: Handler) -> Outcome:
        """Claim one try of a function, run it, and report how it ended."""
        if call.context.may_meet_switch():
            await switch.require_on(call)
        if call.context.before_write and not call.tool.is_read:
            await call.context.before_write(call.backend)
        has_failed = self.record is not None and self.record.state == "failed"
        if call.is_recorded:
            await self._take_claim(call)
        if not call.tool.is_read:  # Any process that resumes a run makes its reads.
            call.context.activity.is_following = False
        try:
            # While it stood as failed, nobody was warned of it. It looks for a twin only now that it holds its claim,
            # so that of two which start at once, at least one sees the other.
            if has_failed and await twins.is_untold_repeat(call, self.record):
                raise RevisionConflict
            outcome = await inner(call, self)
        except BaseException:
            await self._after_try(call)
            if self.job and self.tool_context and not call.tool.is_read:  # The exit waits for its late result too.
                call.backend.abandon(self.job, finish_at_exit=True, until=self.tool_context.deadline)
            raise
        if isinstance(outcome, Suspended):
            return await self._defer(call, outcome)
        if self._claim or self.job or outcome.error:
            await self._after_try(call)
        return outcome

    async def delegate(self, call: Call, inner: Handler) -> Outcome:
        """Run a call that only makes calls of its own. Those are claimed, so any process may run it from the top."""
        if not (self.record and self.record.state == "delegated"):
            await self.advance(call, lifecycle.Delegated(stored_form.subject_of(call)))
        elif call.context.can_wait and not call.barrier and call.context.may_meet_switch():
            await switch.require_on(call, self.record)
        self.has_started = True
        outcome = await inner(call, self)
        if isinstance(outcome, ToolResult):
            self.result = outcome
            if not self._is_filtering:
                await self._report_end(call)
        return outcome

    async def _take_claim(self, call: Call, *, is_late: bool = False) -> None:
        store, tool, record = call.context.store, call.tool, self.record
        now = store.now()
        if record and (record.is_overdue(now) or not lifecycle.allows(record, lifecycle.Claimed)):
            raise RevisionConflict  # While it waited for its turn, its approval ran out or an earlier try landed.
        deadline = tool.timeout and now + tool.timeout + GRACE_SECONDS
        sequence = 0 if tool.is_read else call.context.activity.next_sequence(now)
        receipt = recovery.receipt_for(call, record)
        given = tool.transactions.given_to(call) if receipt else ""
        safeguard = tool.options.safeguard
        claim = Claim(token_hex(8), owner.this_process(), deadline, sequence, call.resends, receipt, given, safeguard)
        ends_doubt = record is None or not record.doubted or record.claim == self._untold_claim
        event = lifecycle.Claimed(stored_form.subject_of(call), claim, call.charges, call.ordinal, is_late, ends_doubt)
        writing = Future[None]()

        def write() -> None:
            if writing.set_running_or_notify_cancel():
                try:
                    self._apply(call, record, event)
                finally:
                    writing.set_result(None)

        try:
            await call.in_store(write)
        except BaseException as error:
            # An outage or an interruption may come after the commit, leaving a claim for a try that never starts.
            is_uncertain = isinstance(error, JournalError) or not isinstance(error, Exception)
            if is_uncertain and not writing.cancel():
                writing.add_done_callback(lambda _: self._report(call, claim, self._never_started(call)).send_later())
            raise
        if deadline and store.now() > deadline:  # It is in doubt already, and somebody may be settling it.
            await self._report(call, claim, self._never_started(call)).send()
            raise unavailable("The journal was too slow, so the call was not started.")
        self._is_trying, self._claim = True, claim
        self._untold_claim = claim if ends_doubt else None

    def _never_started(self, call: Call) -> lifecycle.Ended:
        """Give up a claim whose try never started. An earlier try that is in doubt stays so."""
        result = call.failed(unavailable("The call was interrupted before it started."))
        return stored_form.ending(call, self.keep_unknown_outcome(result))

    async def _claim_afterwards(self, call: Call) -> Call:
        """Give a record to a call that started without one, now that it waits or is in doubt."""
        identity = identify_arguments(call.tool, call.context, call.sent, call.generated)
        self.call = call._replace(is_recorded=True, identity=identity)
        await self._take_claim(self.call, is_late=True)
        return self.call

    async def _after_try(self, call: Call) -> None:
        if self.result and is_unknown(self.result) and call.context.scope:
            call.context.activity.records_all_writes = True
            if not call.is_recorded:
                call = await self._claim_afterwards(call)
        claim = self._claim
        abandoned_write = None if call.tool.is_read else self.job
        self._is_trying = False
        if abandoned_write:
            call.context.activity.abandoned.append(abandoned_write)
        try:
            if not (self._is_filtering and is_final(self.result)):
                await self._report_end(call)
        finally:
            if abandoned_write:
                abandoned_write.add_done_callback(partial(self._report_late_end, call, claim))

    async def _report_end(self, call: Call, filtered: ToolResult | None = None) -> None:
        claim, self._claim = self._claim, None
        own = self.result
        if claim or (own and self.record and self.record.state == "delegated"):
            event = stored_form.ending(call, own, filtered) if own else self._never_started(call)
            await self._report(call, claim, event).send()

    def _report_late_end(self, call: Call, claim: Claim | None, job: Job[Any]) -> None:
        """Report a write that was given up and has now ended. It is called in that write's thread."""
        result = self._read_late_result() if job is self.job and self._read_late_result else None
        if result is None or is_unknown(result):
            return
        if result.error and self._follows_doubt:  # That says nothing of the tries before it.
            return
        self.result, self._filtered, self._claim = result, None, None
        if self.record and self.record.claim:
            event = stored_form.ending(call, result)
            if isinstance(event, lifecycle.Failed) and (call.context.run_id or call.parent):
                event = lifecycle.Rejected(event.result)  # Its run has moved on, so no other worker may retry it.
            self._report(call, claim or self.record.claim, event).send_later()

    async def _defer(self, call: Call, wait: Suspended) -> Outcome:
        """Record that the result will come from outside. Give that result if it has come already."""
        if not call.is_recorded:
            if call.parent or not call.context.run_id:
                result = self.end_try(call.as_result(wait))
                if not call.tool.is_read:
                    await self._after_try(call)
                return result
            call = await self._claim_afterwards(call)
        claim, self._claim, self._is_trying = self._claim, None, False
        expires = wait.later.expires if wait.later else None
        await self._report(call, claim, lifecycle.Deferred(expires and call.context.store.now() + expires)).send()
        outcome = await self._replay(call)
        if outcome is None:  # Meanwhile somebody has settled it as not having happened.
            raise RevisionConflict
        return outcome

    # What the function's runner says of a try.

    def start_try(self, tool_context: ToolContext | None) -> None:
        self.has_started, self.job, self.tool_context = True, None, tool_context
        self.tries += 1
        self._follows_doubt = self.result is not None and is_unknown(self.result)

    def withdraw_try(self) -> None:
        """Note that the try was cancelled while it was still queued for a thread."""
        self.has_started = False

    def abandon_try(self, job: Job[Any], read_result: Callable[[], ToolResult | None]) -> None:
        """Note that the try is left running. `read_result` gives its result once it has ended."""
        self.job, self._read_late_result = job, read_result

    def end_try(self, result: ToolResult) -> ToolResult:
        self.result = result if self.result is None else self.keep_unknown_outcome(result)
        return result

    def keep_unknown_outcome(self, result: ToolResult) -> ToolResult:
        """Give `result`, unless it would deny an earlier try that may have taken effect."""
        return self.result if self.result and is_unknown(self.result) and took_no_effect(result) else result

    def result_if_interrupted(self) -> ToolResult | None:
        """Give the result of a call that was under way when its batch was cancelled.

        None if it must go through the pipeline again: it never started, or its record or its plan is yet to be closed.
        """
        call = self.call
        has_failed = self.result is not None and took_no_effect(self.result) and not call.tool.is_read
        if not self.has_started or call.tool.tool.runs_scripts or (has_failed and call.is_recorded):
            return None
        # A finished call's output may not have passed the middleware that redacts it.
        own = self._filtered if call.tool.settings.middleware else self.result
        return self.last_word(own or call.cancelled())

    def last_word(self, outcome: Outcome) -> ToolResult:
        """Give the model's result for a call that is waited for no longer. If it may have run, that tells of edits."""
        result = self.call.as_result(outcome)
        if is_unknown(result) and not result.details.in_doubt:
            result = with_details(result, in_doubt=[str(self.call.key)])
        return self.call.for_the_model(result if took_no_effect(result) else self._with_edits(result))

    def _with_edits(self, result: ToolResult) -> ToolResult:
        """Tell the model of the edits that the record has, even if the tool now allows none."""
        record = self.record
        return marked_as_edited(result, record.subject.used_edits) if record and record.is_edited else result

    # The record.

    async def advance(self, call: Call, *events: Event) -> CallRecord:
        """Apply events to the record as it was last read. Raises `RevisionConflict` if it has changed since."""
        record: CallRecord = await call.in_store(self._apply, call, self.record, *events)
        return record

    def see(self, record: CallRecord) -> None:
        """Take a version of the record that this process has stored by other means, unless a later one is known."""
        if self.record is None or record.version >= self.record.version:
            self.record = record

    def _apply(self, call: Call, record: CallRecord | None, *events: Event) -> CallRecord:
        """It is given the record, since a late report may replace `self.record` before this thread begins."""
        try:
            stored = call.context.store.apply(record or stored_form.new_record(call), *events, guard=call.guard)
        except KeyTaken:
            raise key_conflict(call.key) from None
        if stored is None:
            raise RevisionConflict
        self.record = stored
        return stored

    def _report(self, call: Call, claim: Claim | None, event: Event) -> Report:
        return Report(call, claim, event, self.record, self.see)
