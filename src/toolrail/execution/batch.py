"""The calls of one turn, in the order that their effects ask for."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import Denied, ToolErrorType
from toolrail.events import CallFinished, CallStarted
from toolrail.execution.call import Barrier, Call, Outcome, Suspended, is_unknown, took_no_effect
from toolrail.execution.context import RunContext
from toolrail.execution.model_turns import fingerprint
from toolrail.execution.pipeline import run_call
from toolrail.runtime.backends import Backend
from toolrail.transcript import NO_USAGE

_WAVE = 32
"""A large batch starts in waves, so that its first calls, and other tasks, run while the rest are checked."""

_DENIED = Barrier("an earlier call of this batch was not approved", spares_reads=True, spares_approved=True)
_IN_FLIGHT = Barrier("an earlier call of this batch may still be running")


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
        self._failed: list[str] = []
        """The tools whose writes have failed."""

    def answer(self, results: Mapping[int, ToolResult]) -> None:
        """Take results that were made without running anything."""
        for position, result in results.items():
            if self.results.setdefault(position, result) is result and self._context.emit:
                self._context.emit(CallStarted(self.calls[position].shown_request()))
                self._context.emit(CallFinished(result))

    async def run(self, barrier: Barrier | None = None) -> None:
        """Run the calls that have no result. With a barrier none starts, but those that have records get theirs."""
        self._barrier, self._failed, self.pending = barrier, [], []
        can_pause = self._context.can_wait and self._context.run_id and barrier is None
        abandoned = set(self._context.history.abandoned)
        for group in self._groups():
            if barrier is None:
                self._context.check_stop()
            waits = await self._run_group([position for position in group if position not in self.results])
            if waits and can_pause:
                self.pending = [pending for wait in waits.values() for pending in wait.pending]
                await self._announce(range(group[-1] + 1, len(self.calls)))
                break
            for position, wait in waits.items():
                self.results[position] = self.calls[position].as_result(wait)
            if len(self.calls) > len(group):
                self._note_outcomes(
                    group, has_abandoned=not abandoned.issuperset(self._context.history.still_running())
                )
        for position, first in self._copies.items():
            if first in self.results:
                self.answer({position: self._copy(self.results[first], position)})

    def interrupted(self) -> None:
        """Give a result to each call that was under way. The rest get theirs from the pipeline."""
        for position, call in enumerate(self.calls):
            attempt = call.attempt
            is_open_script = call.tool.tool.runs_scripts and attempt.record  # It runs again, to withdraw its plan.
            # Its record must be closed first, or another worker could try it again.
            has_failed = (
                call.is_recorded and attempt.result and took_no_effect(attempt.result) and not call.tool.is_read
            )
            if position not in self.results and attempt.started and not (is_open_script or has_failed):
                # A finished call's output may not have passed the middleware that redacts it.
                own = attempt.filtered if call.tool.settings.middleware else attempt.result
                result = call.for_the_model(own or call.cancelled())
                if is_unknown(result):
                    result = replace(result, details=result.details._replace(in_doubt=[str(call.identity)]))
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
        seen: set[tuple[str, str]] = set()
        for position in positions:
            call = self.calls[position]
            if call.tool.tool.holds_back_repeats:
                if (sent := fingerprint(call.request)) in seen:
                    yield group
                    group, seen = [], set()
                seen.add(sent)
            group.append(position)
        yield from filter(None, [group])

    async def _run_group(self, positions: list[int]) -> dict[int, Suspended]:
        waits: dict[int, Suspended] = {}
        for position in positions:
            self.calls[position].barrier = self._barrier_for(self.calls[position])
        if len(positions) == 1:
            self.calls[positions[0]].backend = self._backend
            self._keep(positions[0], await run_call(self.calls[positions[0]]), waits)
        elif positions:
            await self._backend.on_loop(partial(self._run_together, positions, waits))
        return dict(sorted(waits.items())) if waits else waits

    async def _run_together(self, positions: list[int], waits: dict[int, Suspended], backend: Backend) -> None:
        errors: list[Exception] = []

        async def run_one(position: int) -> None:
            self.calls[position].backend = backend
            try:
                self._keep(position, await run_call(self.calls[position]), waits)
            except Exception as error:  # It must not cancel the others.
                errors.append(error)

        async with asyncio.TaskGroup() as group:
            for count, position in enumerate(positions, 1):
                group.create_task(run_one(position))
                if count % _WAVE == 0:
                    await asyncio.sleep(0)
        if errors:
            raise errors[0]

    def _keep(self, position: int, outcome: Outcome, waits: dict[int, Suspended]) -> None:
        if isinstance(outcome, Suspended):
            waits[position] = outcome
        else:
            self.results[position] = outcome

    def _copy(self, result: ToolResult, position: int) -> ToolResult:
        return replace(result, tool_call_id=self.calls[position].request.id, usage=NO_USAGE)

    def _barrier_for(self, call: Call) -> Barrier | None:
        if self._barrier and not self._barrier.spares_reads:
            return self._barrier
        if self._failed and (other := next((name for name in self._failed if name != call.name), None)):
            return Barrier(f"the earlier call of {other[:100]} in this batch did not succeed", spares_reads=True)
        return self._barrier

    def _note_outcomes(self, group: Sequence[int], has_abandoned: bool) -> None:
        """Work out what the group's results mean for the calls after it."""
        if self._barrier and not self._barrier.spares_reads:
            return
        for position in group:
            call, result = self.calls[position], self.results[position]
            error = result.error
            if has_abandoned or (
                error and error.outcome_unknown and (error.type is ToolErrorType.TIMEOUT or result.pending)
            ):
                self._barrier = _IN_FLIGHT
                return
            if isinstance(error, Denied):
                self._barrier = _DENIED
            elif error and not self._parallel and call.name not in self._failed and _is_write(call):
                follows_denial = self._barrier is _DENIED and error.type is ToolErrorType.CANCELLED
                self._failed += [] if follows_denial else [call.name]

    async def _announce(self, positions: range) -> None:
        """Ask about the later calls that need approval too, so that a person can decide on the whole batch at once.

        Not where middleware may yet refuse or change them.
        """
        context, journal = self._context, self._context.storage.journal
        later = [self.calls[n] for n in positions if n not in self._copies and self.calls[n].tool.options.approve]
        if not (later and journal) or context.approver or later[0].tool.settings.middleware:
            return
        # One query, and not one for each call, since a person may answer many calls one at a time.
        asked = await self._backend.blocking(partial(journal.calls, states=["waiting"], run_id=context.run_id))
        records = {record.key: record for record in asked if not record.is_overdue(journal.now())}
        for call in later:
            if (record := records.get(call.identity)) and record.subject.definition == call.tool.definition:
                self.pending.append(record.pending)
                continue
            preview = Call(call.request, call.tool, context, self._backend, call.key)
            preview.is_preview, preview.barrier = True, self._barrier_for(call)
            if isinstance(outcome := await run_call(preview), Suspended):
                self.pending += (pending for pending in outcome.pending if pending.needs_approval)


def _is_write(call: Call) -> bool:
    """A name that no tool has counts if it looks like a misspelt write's."""
    if call.tool.is_known:
        return not call.tool.is_read
    registry = call.tool.settings.registry
    meant = get_close_matches(call.name[:128], registry.by_name, 1, 0.8)
    return any(registry[name].options.effect != "read" for name in meant)
