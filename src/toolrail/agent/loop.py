"""The one loop: ask the model, run its calls, record both; until it answers, pauses or must stop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from toolrail import formats
from toolrail.agent.builtin_tools import final_answer
from toolrail.agent.builtin_tools.read_result import find_result
from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.requester import ModelRequester
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Run
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import State
from toolrail.agent.state.steps import Halt, Limits, Nudge, Results, Step, Turn
from toolrail.calls import PendingCall
from toolrail.errors import JournalError, ProviderError, ToolError, ToolrailError, UsageError
from toolrail.events import CallWaiting
from toolrail.execution import telemetry
from toolrail.execution.batch import Batch
from toolrail.execution.call import CANCELLED, Call
from toolrail.execution.context import RunContext
from toolrail.execution.model_turns import find_copies, normalize_reply, refused_results, skipped_result
from toolrail.messages import Reply
from toolrail.runtime.backends import Backend

MAX_REPEATS = 3
_REPEATING = "You have made the same call {} times with the same result. Try something else, or give your answer."
_EMPTY = "Your last turn was empty. Call a tool, or give your answer."
_CUT_OFF = "Your last answer was cut off. Give it again, from its start."
_MALFORMED = "Your last tool call was malformed and did not run. Send it again, with valid JSON that fits its schema."


class Loop:
    """Works on one run, be it the outermost or an agent's as a tool."""

    def __init__(
        self,
        settings: AgentSettings,
        state: State,
        context: RunContext,
        backend: Backend,
        before_step: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.settings, self.state, self.backend = settings, state, backend
        self.catalog = ToolCatalog(settings, context.allowed, state.messages[: state.task])
        finder = partial(find_result, state, context.storage, self.catalog.as_write)
        self.context = replace(context, allowed=self.catalog.allowed, find_result=finder)
        self._requester = ModelRequester(settings, state, self.catalog, context, backend)
        self.answers_seen = 0
        """How many answers the run's calls had had when the journal was last read."""
        self.is_in_calls = False
        self._before_step = before_step
        self._under_way: tuple[int, Batch] | None = None

    def snapshot(self) -> Run[Any]:
        return self.state.to_run(self.settings.typed.parse if self.settings.typed else str)

    async def run(self) -> Run[Any]:
        """Advance the run until it halts. Whatever is raised has the run so far as its `run`."""
        try:
            if telemetry.is_on():
                with telemetry.invoke_agent(self.settings.model_name, self.state.start.conversation or self.state.id):
                    await self._advance()
            else:
                await self._advance()
        except BaseException as error:
            if not isinstance(error, Exception):
                self.state.refold()
                if self._is_ended_by(error):
                    with suppress(JournalError):
                        await self.cancel()
            if isinstance(error, ToolrailError | asyncio.CancelledError | KeyboardInterrupt):
                error.run = self.snapshot()  # type: ignore[union-attr]
            raise
        run = self.snapshot()
        if check := getattr(self.settings.model, "check_run", None):  # The models for tests have one.
            check(run)
        return run

    async def cancel(self, *, even_at_a_limit: bool = False) -> None:
        """End the run. Calls that have not started never will, here or in any other process."""
        await self._catch_up()  # An interrupted write may have reached the journal.
        while self.state.status in RESUMABLE or (even_at_a_limit and self.state.status in AT_A_LIMIT):
            steps: list[Step] = []
            if turn := self.state.open_turn:
                if self._under_way and self._under_way[0] == self.state.turns:
                    batch = self._under_way[1]
                    batch.interrupted()
                else:
                    batch = self._new_batch(turn)
                await batch.run(CANCELLED)
                steps.append(self._new_results(batch))
            await self._commit(*steps, Halt("cancelled"))

    async def fail(self) -> None:
        """Halt the run as failed, unless another process gets on with it first."""
        if self.state.status in ("running", "paused"):
            await self._commit(Halt("failed"))

    async def extend(self, limits: Limits) -> None:
        """Give the run new limits, and let one that has met a limit continue if it now has room."""
        state, is_new = self.state, limits != Limits()
        while state.status in AT_A_LIMIT or (is_new and state.status in RESUMABLE):
            if state.is_superseded:
                raise UsageError(f"Run {state.id} cannot be resumed: its conversation has moved on.")
            if state.status in AT_A_LIMIT and self._limit_met(limits):
                return
            if await self._commit(limits, *([Nudge(_CUT_OFF)] if state.status == "cut_off" else [])):
                return

    async def load_history(self) -> None:
        """Learn from the journal what the run's calls have done, in any process."""
        if journal := self.context.storage.journal:
            self.context.history.load(await self.backend.blocking(partial(journal.calls, run_id=self.context.run_id)))

    def _is_ended_by(self, interruption: BaseException) -> bool:
        """A run outlives a driver that stops, a process that exits, and a second caller who only waited."""
        is_exit = isinstance(interruption, SystemExit) and self.context.storage.journal
        return not (is_exit or self.context.should_stop or self.context.history.is_following)

    async def _advance(self) -> None:
        state = self.state
        while state.status in RESUMABLE:
            self.context.check_stop()
            if self._before_step:
                await self._before_step()
            try:
                steps, pending = (
                    await self._run_calls(state.open_turn) if state.open_turn else (await self._take_turn(), [])
                )
            except ProviderError as error:
                if await self._commit(Halt("refused") if error.kind == "refused" else Halt("failed", error.kind)):
                    raise
                continue
            if pending:
                if await self._pause(steps, pending):
                    return
            else:
                await self._commit(*steps)
        if state.status in AT_A_LIMIT and state.id == self.context.run_id and not self.context.storage.journal:
            await self.backend.blocking(self._keep_in_memory)

    def _keep_in_memory(self) -> None:
        journal = self.context.storage.ensure_journal()
        assert journal
        storage.append(journal, self.state, self.state.id, len(self.state.steps), (), status=self.state.status)

    async def _pause(self, steps: list[Step], pending: list[PendingCall]) -> bool:
        halt = self.state.pause(pending)
        is_as_before = self.state.status == "paused" and steps == [Results({})] and not (halt.pending or halt.answered)
        wake_at = min((call.expires_at for call in pending if call.expires_at), default=None)
        columns = {"answers_seen": self.answers_seen, "wake_at": wake_at}
        newly_waiting = self.state.newly_waiting(pending)
        if not await self._commit(*([] if is_as_before else [*steps, halt]), **columns):
            return False
        self.state.pending = pending  # With their declared types.
        if emit := self.context.emit:
            for call in newly_waiting:
                emit(CallWaiting(call))
        return True

    async def _commit(self, *steps: Step, **columns: Any) -> bool:
        """Add steps. If another process has added its own, take those instead and return False."""
        if journal := self.context.storage.journal:
            if steps:
                columns["status"] = steps[-1].status if isinstance(steps[-1], Halt) else "running"
            root = self.context.run_id or self.state.id
            start = len(self.state.steps)  # Counted here: the thread may begin only after the state has moved on.
            stored = await self.backend.blocking(
                partial(storage.append, journal, self.state, root, start, steps, **columns)
            )
            if stored is None:
                if not await self._catch_up():
                    raise JournalError(f"Run {self.state.id} has been pruned.")
                return False
            steps = tuple(stored)
        for step in steps:
            self.state.apply(step)
        return True

    async def _catch_up(self) -> bool:
        """Take the steps that the journal has and the state lacks. False if there are none."""
        if not (journal := self.context.storage.journal):
            return False
        steps = await self.backend.blocking(partial(storage.load_steps, journal, self.state.id, len(self.state.steps)))
        for step in steps:
            self.state.apply(step)
        if steps:
            await self.load_history()
        return bool(steps)

    async def _take_turn(self) -> list[Step]:
        settings, state = self.settings, self.state
        if halt := self._limit_met(state.limits):
            return [halt]
        self.context.history.is_following = False
        reply, compaction = await self._requester.next_turn()
        if settings.text_calls:
            reply = formats.read_text_calls(reply, (tool.spec for tool in self.catalog.tools))
        message, calls = normalize_reply(reply, state.used_ids)
        masked = {}
        for position, call in enumerate(calls):
            if (route := self.catalog.route(call)).tool.validator.has_secrets:
                masked[position] = route.tool.mask(route.request)
        turn = Turn(
            message, calls, reply.stop, reply.usage, find_copies(reply.calls), masked, reply.source, reply.reason
        )
        steps: list[Step] = [compaction, turn] if compaction else [turn]
        return steps if calls or reply.stop == "pause" else [*steps, self._after_words(reply)]

    def _limit_met(self, limits: Limits) -> Halt | None:
        settings, state = self.settings, self.state
        if state.turns >= (limits.max_iterations or state.limits.max_iterations or settings.max_iterations):
            return Halt("max_iterations")
        budget = limits.token_budget or state.limits.token_budget or settings.token_budget
        return Halt("token_budget") if budget and state.usage.total_tokens >= budget else None

    def _after_words(self, reply: Reply) -> Step:
        """Choose what follows a turn with no calls."""
        if reply.stop in ("cut_off", "refusal"):
            return Halt("cut_off" if reply.stop == "cut_off" else "refused")
        if reply.stop == "malformed":
            return Nudge(_MALFORMED)
        text = self.state.text_before_pause + reply.text
        if not text.strip():
            return Halt("stalled") if self.state.steps[-1] == Nudge(_EMPTY) else Nudge(_EMPTY)
        try:
            return Halt("completed", self.settings.typed.check_text(reply.text) if self.settings.typed else text)
        except ToolError as error:
            return Nudge(
                f"Give your answer by calling {final_answer.NAME}. Your text does not fit its schema. {error.message}"
            )

    def _new_batch(self, turn: Turn) -> Batch:
        state, context, backend = self.state, self.context, self.backend
        is_alone = len(turn.calls) - len(turn.copies) == 1
        calls, refused = [], {}
        for position, request in enumerate(turn.calls):
            route = self.catalog.route(request, is_alone)
            calls.append(Call(route.request, route.tool, context, backend, state.key_of(position)))
            if route.refusal:
                refused[position] = skipped_result(route.request, route.refusal)
        parallel = self.settings.executor.settings.parallel
        batch = Batch(calls, context, backend, parallel=parallel, copies=turn.copies, finished=state.finished)
        if turn.stop != "end":
            batch.answer(dict(enumerate(refused_results(turn.calls, turn.stop))))
        batch.answer(refused)
        return batch

    async def _run_calls(self, turn: Turn) -> tuple[list[Step], list[PendingCall]]:
        batch = self._new_batch(turn)
        self._under_way, self.is_in_calls = (self.state.turns, batch), True
        try:
            await batch.run()
        finally:
            self.is_in_calls = False
        steps: list[Step] = [self._new_results(batch)]
        if not batch.pending and (last := self._after_results(turn, batch)):
            steps.append(last)
        return steps, batch.pending

    def _after_results(self, turn: Turn, batch: Batch) -> Step | None:
        """Choose what follows a turn whose calls all have their results."""
        typed, first = self.settings.typed, batch.calls[0]
        if typed and first.tool.tool is typed.tool and not batch.results[0].error:
            return Halt("completed", typed.text_of(first))
        if turn.stop == "refusal":
            return Halt("refused")
        if not self.state.repeats:
            return None
        results = [batch.results[position] for position in range(len(batch.calls))]
        is_polling = all(
            call.tool.is_read and not result.error for call, result in zip(batch.calls, results, strict=True)
        )
        limit = self.settings.stall_after if is_polling else MAX_REPEATS
        if self.state.repeats < limit - 1 or (repeats := self.state.repeats_after(results)) < limit:
            return None
        return Nudge(_REPEATING.format("three" if limit == 3 else limit)) if repeats == limit else Halt("stalled")

    def _new_results(self, batch: Batch) -> Results:
        known = self.state.finished
        return Results({position: result for position, result in batch.results.items() if position not in known})
