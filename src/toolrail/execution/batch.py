"""The calls of one turn, in the order that their effects ask for.

Neighbouring reads run together, and each write alone. The model chose a later call before it knew how an earlier one
would end. So once one has failed, been denied or been changed, a `Barrier` is set on the calls that may have counted
on it. They still go through the pipeline, since one of them may have run already in another process.

A batch that has a key may be sent again, and must keep its order then too. So a call that has not run either holds
back the writes after it, or is closed for good before one of them goes ahead.
"""

import asyncio
from collections.abc import Awaitable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import Denied, ToolErrorType
from toolrail.events import CallFinished, CallStarted
from toolrail.execution.call import EDITED, OVERRULED, Barrier, Call, Outcome, Suspended, took_no_effect
from toolrail.execution.context import RunContext
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.identity import identify_arguments
from toolrail.execution.pipeline import must_record, run_attempt
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.settings import BoundTool
from toolrail.runtime.backends import Backend
from toolrail.transcript import NO_USAGE

_WAVE = 32
"""A large batch starts in waves, so that its first calls, and other tasks, run while the rest are checked."""

_DENIED = Barrier("an earlier call of this batch was not approved", spares_reads=True, spares_approved=True)
_WAITING = Barrier("an earlier call of this batch has not finished", spares_approved=True, may_lift=True)
_IN_FLIGHT = Barrier("an earlier call of this batch may still be running")

Trouble: TypeAlias = Literal["in_flight", "failed", "waiting", "denied", "edited", "overruled"]
Setback: TypeAlias = tuple[Trouble, str]
"""What has gone wrong with an earlier call, and that call's tool."""


def troubles_of(tool: BoundTool, result: ToolResult, barrier: Barrier | None) -> list[Trouble]:
    """List what a call's result means for the calls after it. `barrier` is the one that it met itself."""
    error = result.error
    troubles: list[Trouble] = ["overruled"] if result.details.was_overruled else []
    if error is None:
        return ["edited"] if result.details.is_edited else troubles
    if error.outcome_unknown and (error.type is ToolErrorType.TIMEOUT or result.pending):
        return ["in_flight"]
    if isinstance(error, Denied):
        return ["waiting" if result.pending else "denied"]
    was_held_back = barrier is not None and barrier.spares_approved and error.type is ToolErrorType.CANCELLED
    # A name that no tool has counts as a write: the model may have meant one by it.
    if not (was_held_back or tool.is_read or tool.settings.parallel):
        troubles.append("failed")
    return troubles


def barrier_after(setbacks: Collection[Setback], name: str) -> Barrier | None:
    """Give what holds back a call of the tool `name` after these setbacks."""
    troubles = {trouble for trouble, _ in setbacks}
    if "in_flight" in troubles:
        return _IN_FLIGHT
    other = next((tool for trouble, tool in setbacks if trouble == "failed" and tool != name), None)
    if other:
        reason = f"the earlier call of {other[:100]} in this batch did not succeed"
        return Barrier(reason, spares_reads="waiting" not in troubles)
    if "waiting" in troubles:
        return _WAITING
    if "denied" in troubles:
        return _DENIED
    if "edited" in troubles:
        return EDITED
    return OVERRULED if "overruled" in troubles else None


def _runs_when_sent_again(call: Call, result: ToolResult) -> bool:
    """Tell whether a write that has failed is tried again when its batch comes again under the same key."""
    error = result.error
    if error is None or call.context.run_id or not call.can_be_sent_again:
        return False
    if error.outcome_unknown:
        return not call.tool.options.must_not_repeat
    needs_correction = error.type in (ToolErrorType.VALIDATION, ToolErrorType.NOT_FOUND)
    return error.recoverable and not needs_correction


class Batch:
    """`results` fills as calls finish, so it tells what happened even if the batch is interrupted.

    `copies` maps the position of each call that the model sent twice to that of the first, whose result it gets.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        context: RunContext,
        backend: Backend,
        *,
        parallel: bool = False,
        copies: Mapping[int, int] | None = None,
        finished: Mapping[int, ToolResult] | None = None,
    ) -> None:
        self.calls, self._context, self._backend = calls, context, backend
        self._parallel, self._copies = parallel, copies or {}
        self.results: dict[int, ToolResult] = dict(finished or ())
        self.pending: list[PendingCall] = []
        """In a run, what must be answered before the calls that have no result can run."""
        self._barrier: Barrier | None = None
        self._setbacks: dict[Setback, None] = {}
        self._left_open: list[int] = []
        """The positions of the calls that have failed, and might run if the batch were sent again."""
        self.attempts: dict[int, Attempt] = {}
        """By position, the attempts of the calls that have entered the pipeline."""

    def answer(self, results: Mapping[int, ToolResult]) -> None:
        """Take results that were made without running anything."""
        for position, result in results.items():
            if self.results.setdefault(position, result) is result and self._context.emit:
                self._context.emit(CallStarted(self.calls[position].shown_request()))
                self._context.emit(CallFinished(result))

    async def run(self, barrier: Barrier | None = None) -> None:
        """Run the calls that have no result. With a barrier none starts, but those that have records get theirs."""
        self._barrier, self._setbacks, self.pending = barrier, {}, []
        can_pause = self._context.can_wait and self._context.run_id and barrier is None
        abandoned = set(self._context.activity.abandoned)
        for group in self._groups():
            if barrier is None:
                self._context.check_stop()
            waits = await self._run_group([position for position in group if position not in self.results])
            if waits and can_pause:
                self.pending = [pending for wait in waits.values() for pending in wait.pending]
                await self._announce(range(group[-1] + 1, len(self.calls)))
                break
            for position, wait in waits.items():
                self.results[position] = self.attempts[position].last_word(wait)
            if len(self.calls) > len(group):
                has_abandoned = not abandoned.issuperset(self._context.activity.still_running())
                self._note_outcomes(group, has_abandoned)
        for position, first in self._copies.items():
            if first in self.results:
                self.answer({position: self._copy(self.results[first], position)})

    def interrupted(self) -> None:
        """Give a result to each call that was under way. The rest get theirs from the pipeline."""
        for position, attempt in self.attempts.items():
            result = None if position in self.results else attempt.result_if_interrupted()
            if result:
                self.results[position] = result

    def _groups(self) -> Iterator[Sequence[int]]:
        """Neighbouring reads go together, and all else alone."""
        positions = [position for position in range(len(self.calls)) if position not in self._copies]
        if len(positions) == 1:
            yield positions
        elif self._parallel:
            yield from self._parallel_groups(positions)
        else:
            reads: list[int] = []
            for position in positions:
                tool = self.calls[position].tool
                if (reads and not tool.is_known) or (tool.is_read and (tool.run_in != "inline" or tool.tool.is_async)):
                    reads.append(position)
                    continue
                yield from filter(None, (reads, [position]))
                reads = []
            yield from filter(None, [reads])

    def _parallel_groups(self, positions: list[int]) -> Iterator[Sequence[int]]:
        """All go together, but a declared write that repeats another waits to learn how that one ended."""
        group: list[int] = []
        seen: set[object] = set()
        for position in positions:
            call = self.calls[position]
            if call.tool.tool.holds_back_repeats:
                identity = identify_arguments(call.tool, call.context, call.request.arguments)
                if identity and identity.action in seen:
                    yield group
                    group, seen = [], set()
                seen.add(identity and identity.action)
            group.append(position)
        yield from filter(None, [group])

    async def _run_group(self, positions: list[int]) -> dict[int, Suspended]:
        waits: dict[int, Suspended] = {}
        if len(positions) == 1:
            self._keep(positions[0], await self._start(positions[0], self._backend), waits)
        elif positions:
            await self._backend.on_loop(partial(self._run_together, positions, waits))
        return dict(sorted(waits.items())) if waits else waits

    async def _run_together(self, positions: list[int], waits: dict[int, Suspended], backend: Backend) -> None:
        errors: list[Exception] = []

        async def run_one(position: int) -> None:
            try:
                self._keep(position, await self._start(position, backend), waits)
            except Exception as error:  # It must not cancel the others.
                errors.append(error)

        async with asyncio.TaskGroup() as group:
            for count, position in enumerate(positions, 1):
                group.create_task(run_one(position))
                if count % _WAVE == 0:
                    await asyncio.sleep(0)
        if errors:
            raise errors[0]

    def _start(self, position: int, backend: Backend) -> Awaitable[Outcome]:
        call = self.calls[position]
        barrier = self._barrier_for(call)
        if barrier or backend is not call.backend:
            call = call._replace(barrier=barrier, backend=backend)
        if self._left_open:
            call = call._replace(context=replace(call.context, before_write=self._close_earlier))
        if barrier and barrier.spares_reads and call.tool.is_read and call.batch:
            # What went wrong may go well when the batch is sent again, and then this must be read anew.
            call = call._replace(is_recorded=must_record(call.tool, self._context))
        if self._context.activity.records_all_writes and not (call.is_recorded or call.tool.is_read):
            call = call._replace(is_recorded=must_record(call.tool, self._context))
        attempt = self.attempts[position] = Attempt(call)
        return run_attempt(attempt)

    def _keep(self, position: int, outcome: Outcome, waits: dict[int, Suspended]) -> None:
        if isinstance(outcome, Suspended):
            waits[position] = outcome
        else:
            self.results[position] = outcome

    def _copy(self, result: ToolResult, position: int) -> ToolResult:
        return replace(result, tool_call_id=self.calls[position].request.id, usage=NO_USAGE)

    def _barrier_for(self, call: Call) -> Barrier | None:
        return self._barrier or (barrier_after(self._setbacks, call.name) if self._setbacks else None)

    async def _close_earlier(self, backend: Backend) -> None:
        """Let a write go ahead of the calls that have failed. Raises if one may run, as in another process."""
        while self._left_open:
            position = self._left_open[0]
            if not await self.attempts[position].close(self.results[position], backend):
                raise _IN_FLIGHT.error()
            del self._left_open[:1]

    def _note_outcomes(self, group: Sequence[int], has_abandoned: bool) -> None:
        """Work out what the group's results mean for the calls after it."""
        is_keyed = self._context.can_wait and not self._context.run_id
        for position in group:
            call = self.calls[position]
            result = self.results[position]
            troubles = troubles_of(call.tool, result, self._barrier_for(call))
            if has_abandoned:
                troubles = ["in_flight"]
            elif "failed" in troubles and _runs_when_sent_again(call, result):
                troubles.append("waiting")  # It would then come after the calls that had gone ahead.
            if is_keyed and took_no_effect(result) and not self._parallel:
                self._left_open.append(position)
            for trouble in troubles:
                self._setbacks[trouble, call.name] = None

    async def _announce(self, positions: range) -> None:
        """Ask about the later calls that need approval too, so that a person can decide on the whole batch at once.

        Not where middleware may yet refuse or change them.
        """
        context, store = self._context, self._context.store
        calls = (self.calls[position] for position in positions if position not in self._copies)
        later = [call for call in calls if policies_of(call.tool).may_ask]
        if not later or context.approver or later[0].tool.settings.middleware:
            return
        # One query, and not one for each call, since a person may answer many calls one at a time.
        asked = await store.access(self._backend, partial(store.calls, states=["waiting"], run_id=context.run_id))
        now = store.now()
        records = {record.key: record for record in asked if not record.is_overdue(now)}
        for call in later:
            record = records.get(call.key)
            if record and record.subject.definition == call.tool.definition:
                self.pending.append(record.pending)
                continue
            outcome = await run_attempt(Attempt(call._replace(barrier=self._barrier_for(call)), is_preview=True))
            if isinstance(outcome, Suspended):
                self.pending += (pending for pending in outcome.pending if pending.needs_approval)
