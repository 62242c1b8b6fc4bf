"""The one loop: ask the model, run its calls, record both; until it answers, pauses or must stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, cast

from toolrail import formats
from toolrail.agent import answer, storage
from toolrail.agent.config import Config
from toolrail.agent.offer import Offer, Triage
from toolrail.agent.run import RESUMABLE, Run
from toolrail.agent.state import State
from toolrail.agent.steps import Halt, Nudge, Results, Step, Turn
from toolrail.errors import JournalError, ProviderError, ToolError, ToolrailError
from toolrail.events import TextDelta
from toolrail.execution import telemetry
from toolrail.execution.batch import Batch
from toolrail.execution.invocation import CANCELLED, Scope
from toolrail.execution.turns import mend
from toolrail.models.base import Request
from toolrail.replies import Reply
from toolrail.runtime.backends import Backend
from toolrail.runtime.streams import Channel

MAX_REPEATS = 3
_REPEATING = "You have made the same call three times with the same result. Try something else, or give your answer."
_EMPTY = "Your last turn was empty. Call a tool, or give your answer."
_MALFORMED = "Your last tool call was malformed and did not run. Send it again, with valid JSON that fits its schema."


class Loop:
    """Works on one run."""

    def __init__(
        self, config: Config, state: State, scope: Scope, backend: Backend, channel: Channel | None = None
    ) -> None:
        self.config, self.state, self.scope, self.backend = config, state, scope, backend
        self._channel = channel
        allowed = state.start.allowed_tools
        scope.allowed = None if allowed is None else frozenset(allowed)
        self.offer = Offer(config.executor.rules, scope.allowed, config.typed, config.search_above, config.pinned)
        self._under_way: tuple[Turn, Batch] | None = None
        self._has_called = any(isinstance(step, Turn) and step.calls for step in state.steps)

    def snapshot(self) -> Run[Any]:
        return self.state.to_run(self.config.typed.parse if self.config.typed else str)

    async def run(self) -> Run[Any]:
        """Whatever is raised has the run so far as its `run`."""
        try:
            if telemetry.is_on():
                with telemetry.operation("invoke_agent", "", {}) as details:
                    details["gen_ai.conversation.id"] = self.state.id
                    await self._advance()
            else:
                await self._advance()
        except BaseException as error:
            if not isinstance(error, Exception) and not self.scope.outlives_task:
                with suppress(JournalError):
                    await self.cancel()
            if isinstance(error, ToolrailError | asyncio.CancelledError | KeyboardInterrupt):
                error.run = self.snapshot()  # type: ignore[union-attr]
            raise
        return self.snapshot()

    async def cancel(self) -> None:
        """End the run. Calls that have not started never will, here or in any other process."""
        if self.scope.journal:  # An interrupted write may have reached it.
            await storage.catch_up(self.scope.journal, self.state, self.backend)
        while self.state.status in RESUMABLE:
            steps: list[Step] = []
            if turn := self.state.open_turn:
                if self._under_way and self._under_way[0] is turn:
                    batch = self._under_way[1]
                    batch.interrupted()
                else:
                    batch = self._new_batch(await self.offer.triage(turn, self.backend))
                await batch.run(CANCELLED)
                steps.append(self._new_results(batch))
            await self._commit(*steps, Halt("cancelled"))

    async def _advance(self) -> None:
        state = self.state
        while state.status in RESUMABLE:
            if self._channel:
                await self._channel.drained()
            try:
                steps = await (self._run_calls(state.open_turn) if state.open_turn else self._take_turn())
            except ProviderError:
                if await self._commit(Halt("failed")):
                    raise
                continue
            if self._is_the_same_pause(steps):
                state.pending = cast(Halt, steps[-1]).pending
                return
            if await self._commit(*steps) and state.status == "paused":
                return

    def _is_the_same_pause(self, steps: list[Step]) -> bool:
        match steps:
            case [Results(results), Halt("paused", _, pending)] if not results:
                question = attrgetter("key", "waits_for")
                return [*map(question, pending)] == [*map(question, self.state.pending)]
        return False

    async def _commit(self, *steps: Step) -> bool:
        if self.scope.journal:
            return await storage.commit(self.scope.journal, self.state, steps, self.backend)
        for step in steps:
            self.state.apply(step)
        return True

    async def _take_turn(self) -> list[Step]:
        config, state = self.config, self.state
        if state.turns >= config.max_iterations:
            return [Halt("max_iterations")]
        if config.token_budget and state.usage.total_tokens >= config.token_budget:
            return [Halt("token_budget")]
        reply = await self._ask()
        if config.text_calls:
            reply = formats.read_text_calls(reply, (tool.spec for tool in self.offer.tools))
        message, calls = mend(reply, state.used_ids)
        turn = Turn(message, calls, reply.stop, reply.usage)
        self._has_called |= bool(calls)
        return [turn] if calls or reply.stop == "pause" else [turn, self._after_words(reply)]

    def _after_words(self, reply: Reply) -> Step:
        """What follows a turn with no calls."""
        if reply.stop in ("cut_off", "refusal"):
            return Halt("cut_off" if reply.stop == "cut_off" else "refused")
        if reply.stop == "malformed":
            return Nudge(_MALFORMED)
        if not reply.text.strip():
            return Halt("stalled") if self.state.steps[-1] == Nudge(_EMPTY) else Nudge(_EMPTY)
        try:
            return Halt("completed", self.config.typed.check_text(reply.text) if self.config.typed else reply.text)
        except ToolError as error:
            return Nudge(
                f"Give your answer by calling {answer.NAME}. Your text does not fit its schema. {error.message}"
            )

    async def _ask(self) -> Reply:
        config = self.config
        request = Request(
            self.state.messages,
            self.offer.specs,
            self.state.start.system_prompt,
            config.tool_choice if config.tool_choice == "none" or not self._has_called else "auto",
            config.strict,
            config.settings,
            self._on_text if self.scope.emit else None,
        )
        try:
            if not telemetry.is_on():
                return await self.backend.on_loop(lambda _: config.model.respond(request))
            provider, _, name = config.model_name.partition(":")
            labels = {"gen_ai.provider.name": provider, "gen_ai.request.model": name}
            with telemetry.operation("chat", name, labels) as details:
                reply = await self.backend.on_loop(lambda _: config.model.respond(request))
                telemetry.count_tokens(reply.usage, labels, details)
            return reply
        except ToolrailError:
            raise
        except Exception as error:
            raise ProviderError(f"The model failed with {type(error).__name__}: {error}") from error

    async def _on_text(self, text: str) -> None:
        emit: Callable[[Any], None] | None = self.scope.emit
        if emit and text:
            emit(TextDelta(text))

    def _new_batch(self, triage: Triage) -> Batch:
        state = self.state
        key = f"{state.id}:{state.turns}"
        batch = Batch(triage.calls, self.config.executor.rules, self.scope, self.backend, key, state.finished)
        batch.answer(triage.results)
        return batch

    async def _run_calls(self, turn: Turn) -> list[Step]:
        triage = await self.offer.triage(turn, self.backend)
        batch = self._new_batch(triage)
        self._under_way = turn, batch
        await batch.run()
        steps: list[Step] = [self._new_results(batch)]
        if batch.pending:
            return [*steps, Halt("paused", pending=batch.pending)]
        if triage.output is not None:
            return [*steps, Halt("completed", triage.output)]
        if turn.stop == "refusal":
            return [*steps, Halt("refused")]
        if self.state.repeats >= MAX_REPEATS - 1:
            repeats = self.state.repeats_after([batch.results[position] for position in range(len(turn.calls))])
            if repeats >= MAX_REPEATS:
                steps.append(Nudge(_REPEATING) if repeats == MAX_REPEATS else Halt("stalled"))
        return steps

    def _new_results(self, batch: Batch) -> Results:
        known = self.state.finished
        return Results({position: result for position, result in batch.results.items() if position not in known})
