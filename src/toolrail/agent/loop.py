"""The one loop: ask the model, run its calls, record both; until it answers, pauses or must stop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from toolrail import formats
from toolrail.agent import final_answer, storage
from toolrail.agent.catalog import ToolCatalog
from toolrail.agent.run import RESUMABLE, Run
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import State
from toolrail.agent.steps import Halt, Nudge, Results, Step, Turn
from toolrail.calls import PendingCall
from toolrail.errors import JournalError, ProviderError, ToolError, ToolrailError
from toolrail.events import TextDelta
from toolrail.execution import telemetry
from toolrail.execution.batch import Batch
from toolrail.execution.call import CANCELLED, Call
from toolrail.execution.context import RunContext
from toolrail.execution.replies import find_copies, normalize_reply, refused_results, skipped_result
from toolrail.models.base import Request
from toolrail.replies import Reply
from toolrail.runtime.backends import Backend

MAX_REPEATS = 3
_REPEATING = "You have made the same call {} times with the same result. Try something else, or give your answer."
_EMPTY = "Your last turn was empty. Call a tool, or give your answer."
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
        self.catalog = ToolCatalog(settings, context.allowed)
        self.context = context if context.allowed is None else replace(context, allowed=self.catalog.allowed)
        self.answers_seen = 0
        """How many answers the run's calls had had when the journal was last read."""
        self.is_in_calls = False
        self._before_step = before_step
        self._under_way: tuple[int, Batch] | None = None
        self._has_called = any(isinstance(step, Turn) and step.calls for step in state.steps)

    def snapshot(self) -> Run[Any]:
        return self.state.to_run(self.settings.typed.parse if self.settings.typed else str)

    async def run(self) -> Run[Any]:
        """Advance the run until it halts. Whatever is raised has the run so far as its `run`."""
        try:
            if telemetry.is_on():
                with telemetry.operation("invoke_agent", "", {}) as details:
                    details["gen_ai.conversation.id"] = self.state.id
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
        return self.snapshot()

    async def cancel(self) -> None:
        """End the run. Calls that have not started never will, here or in any other process."""
        await self._catch_up()  # An interrupted write may have reached the journal.
        while self.state.status in RESUMABLE:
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

    async def load_history(self) -> None:
        """Learn from the journal what the run's calls have done, in any process."""
        if journal := self.context.storage.journal:
            self.context.history.load(await self.backend.blocking(partial(journal.calls, run_id=self.context.run_id)))

    def _is_ended_by(self, interruption: BaseException) -> bool:
        """A run outlives a driver that stops, a process that exits, and a second caller who only waited."""
        is_exit = isinstance(interruption, SystemExit) and self.context.storage.journal
        return not (is_exit or self.context.should_stop or self.context.history.was_following)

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
            except ProviderError:
                if await self._commit(Halt("failed")):
                    raise
                continue
            if pending:
                if await self._pause(steps, pending):
                    return
            else:
                await self._commit(*steps)

    async def _pause(self, steps: list[Step], pending: list[PendingCall]) -> bool:
        halt = self.state.pause(pending)
        is_as_before = self.state.status == "paused" and steps == [Results({})] and not (halt.pending or halt.answered)
        wake_at = min((call.expires_at for call in pending if call.expires_at), default=None)
        columns = {"answers_seen": self.answers_seen, "wake_at": wake_at}
        if not await self._commit(*([] if is_as_before else [*steps, halt]), **columns):
            return False
        self.state.pending = pending  # With their declared types.
        return True

    async def _commit(self, *steps: Step, **columns: Any) -> bool:
        """Add steps. If another process has added its own, take those instead and return False."""
        if journal := self.context.storage.journal:
            if steps:
                columns["status"] = steps[-1].status if isinstance(steps[-1], Halt) else "running"
            root = self.context.run_id or self.state.id
            if not await self.backend.blocking(partial(storage.append, journal, self.state, root, steps, **columns)):
                if not await self._catch_up():
                    raise JournalError(f"Run {self.state.id} has been pruned.")
                return False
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
            self._has_called |= any(isinstance(step, Turn) and step.calls for step in steps)
            await self.load_history()
        return bool(steps)

    async def _take_turn(self) -> list[Step]:
        settings, state = self.settings, self.state
        if state.turns >= settings.max_iterations:
            return [Halt("max_iterations")]
        if settings.token_budget and state.usage.total_tokens >= settings.token_budget:
            return [Halt("token_budget")]
        reply = await self._ask()
        if settings.text_calls:
            reply = formats.read_text_calls(reply, (tool.spec for tool in self.catalog.tools))
        message, calls = normalize_reply(reply, state.used_ids)
        routes = enumerate(map(self.catalog.route, calls))
        masked = {n: route.tool.mask(route.request) for n, route in routes if route.tool.validator.has_secrets}
        turn = Turn(message, calls, reply.stop, reply.usage, find_copies(reply.calls), masked)
        self._has_called |= bool(calls)
        return [turn] if calls or reply.stop == "pause" else [turn, self._after_words(reply)]

    def _after_words(self, reply: Reply) -> Step:
        """Choose what follows a turn with no calls."""
        if reply.stop in ("cut_off", "refusal"):
            return Halt("cut_off" if reply.stop == "cut_off" else "refused")
        if reply.stop == "malformed":
            return Nudge(_MALFORMED)
        if not reply.text.strip():
            return Halt("stalled") if self.state.steps[-1] == Nudge(_EMPTY) else Nudge(_EMPTY)
        try:
            return Halt("completed", self.settings.typed.check_text(reply.text) if self.settings.typed else reply.text)
        except ToolError as error:
            return Nudge(
                f"Give your answer by calling {final_answer.NAME}. Your text does not fit its schema. {error.message}"
            )

    async def _ask(self) -> Reply:
        settings = self.settings
        request = Request(
            self.state.messages,
            self.catalog.specs,
            self.state.start.system_prompt,
            settings.tool_choice if settings.tool_choice == "none" or not self._has_called else "auto",
            settings.strict,
            settings.request_fields,
            self._on_text if self.context.emit else None,
        )
        try:
            if not telemetry.is_on():
                return await self.backend.on_loop(lambda _: settings.model.respond(request))
            provider, _, name = settings.model_name.partition(":")
            labels = {"gen_ai.provider.name": provider, "gen_ai.request.model": name}
            with telemetry.operation("chat", name, labels) as details:
                reply = await self.backend.on_loop(lambda _: settings.model.respond(request))
                telemetry.count_tokens(reply.usage, labels, details)
            return reply
        except ToolrailError:
            raise
        except Exception as error:
            raise ProviderError(f"The model failed with {type(error).__name__}: {error}") from error

    async def _on_text(self, text: str) -> None:
        emit: Callable[[Any], None] | None = self.context.emit
        if emit and text:
            emit(TextDelta(text))

    def _new_batch(self, turn: Turn) -> Batch:
        state, context, backend = self.state, self.context, self.backend
        is_alone = len(turn.calls) - len(turn.copies) == 1
        routes = [self.catalog.route(request, is_alone) for request in turn.calls]
        calls = [Call(route.request, route.tool, context, backend, state.key_of(n)) for n, route in enumerate(routes)]
        parallel = self.settings.executor.settings.parallel
        batch = Batch(calls, context, backend, parallel=parallel, copies=turn.copies, finished=state.finished)
        if turn.stop != "end":
            batch.answer(dict(enumerate(refused_results(turn.calls, turn.stop))))
        batch.answer(
            {n: skipped_result(route.request, route.refusal) for n, route in enumerate(routes) if route.refusal}
        )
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
