"""The calls of one turn, in the order that their effects ask for."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.errors import ToolErrorType
from toolrail.events import CallFinished, CallStarted
from toolrail.execution import ledger
from toolrail.execution.approval import hold, needs_approval
from toolrail.execution.failures import Denied
from toolrail.execution.invocation import Barrier, Invocation, Scope
from toolrail.execution.path import run_call
from toolrail.execution.rules import Rules
from toolrail.journal.records import UNSTARTED
from toolrail.runtime.backends import Backend

_WAVE = 32
"""A large batch starts in waves, so that its first calls, and other tasks, run while the rest are checked."""

_DENIED = Barrier("an earlier call of this batch was not approved", spares_approved=True)
_IN_FLIGHT = Barrier("an earlier call of this batch may still be running")


class Batch:
    """`results` fills as calls finish, so it tells what happened even if the batch is interrupted."""

    def __init__(
        self,
        calls: Sequence[ToolCall],
        rules: Rules,
        scope: Scope,
        backend: Backend,
        key: str | None = None,
        finished: Mapping[int, ToolResult] | None = None,
    ) -> None:
        self._rules, self._scope, self._backend = rules, scope, backend
        self._calls = [Invocation(call, rules, scope, backend, key and f"{key}:{n}") for n, call in enumerate(calls)]
        for call in self._calls if key and not scope.run_id else ():
            call.batch = key
        self.results: dict[int, ToolResult] = dict(finished or ())
        self.pending: list[PendingCall] = []
        """In a run, what a person must decide before the calls that have no result can go on."""

    def answer(self, results: Mapping[int, ToolResult]) -> None:
        """Take results that were made without running anything."""
        for position, result in results.items():
            if self.results.setdefault(position, result) is result and self._scope.emit:
                self._scope.emit(CallStarted(self._calls[position].call))
                self._scope.emit(CallFinished(result))

    async def run(self, barrier: Barrier | None = None) -> None:
        """With a barrier, nothing is started; calls that the journal knows still get their results."""
        can_wait = self._scope.keep is not None and barrier is None
        for group in self._groups():
            todo = [position for position in group if position not in self.results]
            for position in todo:
                self._calls[position].barrier = barrier
            if len(todo) == 1:
                self.results[todo[0]] = await run_call(self._calls[todo[0]])
            elif todo:
                await self._backend.on_loop(partial(self._run_together, todo))
            for position in group:
                result = self.results[position]
                if result.pending and can_wait:
                    self.pending += self.results.pop(position).pending
                elif barrier is None or barrier.spares_approved:
                    barrier = _barrier_after(self._calls[position], result) or barrier
            if self.pending:
                return await self._announce(self._calls[group[-1] + 1 :])
        return None

    def interrupted(self) -> None:
        """Give a result to each call that was under way. The rest were never started."""
        for position, call in enumerate(self._calls):
            if position in self.results or not call.started:
                continue
            # A finished call's output has not passed the middleware that may redact it.
            self.results[position] = call.result if call.result and not self._rules.middleware else call.cancelled()

    def _groups(self) -> Iterator[Sequence[int]]:
        """Neighbouring reads go together, and all else alone."""
        if self._rules.parallel or len(self._calls) == 1:
            yield range(len(self._calls))
            return
        reads: list[int] = []
        for position, call in enumerate(self._calls):
            plan = call.found
            if (plan is None and reads) or (plan and plan.is_read and (plan.place != "inline" or plan.tool.is_async)):
                reads.append(position)
                continue
            yield from filter(None, (reads, [position]))
            reads = []
        yield reads

    async def _run_together(self, positions: list[int], backend: Backend) -> None:
        errors: list[Exception] = []

        async def run_one(position: int) -> None:
            call = self._calls[position]
            call.backend = backend
            try:
                self.results[position] = await run_call(call)
            except Exception as error:  # It must not cancel the others.
                errors.append(error)

        async with asyncio.TaskGroup() as group:
            for count, position in enumerate(positions, 1):
                group.create_task(run_one(position))
                if count % _WAVE == 0:
                    await asyncio.sleep(0)
        if errors:
            raise errors[0]

    async def _announce(self, later: list[Invocation]) -> None:
        """List the later calls that need approval too, so that a person can decide on the whole batch at once.

        Not where middleware may yet refuse or change them. One that fails here fails again in its turn, and is told.
        """
        for call in () if self._scope.approver or self._rules.middleware else later:
            with suppress(Exception):
                call.prepare()
                await ledger.recall_defaults(call)
                if call.plan.tool.options.approve and await _is_undecided(call):
                    self.pending += (await hold(call)).pending


async def _is_undecided(call: Invocation) -> bool:
    record = await ledger.look_up(call, wait=False)
    return (not record or record.state in UNSTARTED) and await needs_approval(call)


def _barrier_after(call: Invocation, result: ToolResult) -> Barrier | None:
    error = result.error
    if call.is_in_flight or (
        error and error.outcome_unknown and (error.type is ToolErrorType.TIMEOUT or result.pending)
    ):
        return _IN_FLIGHT
    return _DENIED if isinstance(error, Denied) or result.pending else None
