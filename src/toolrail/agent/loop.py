"""The one loop: ask the model, run its calls, record both; until it answers, pauses or must stop."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, get_args

from toolrail import formats
from toolrail.agent.builtin_tools import final_answer
from toolrail.agent.builtin_tools.read_result import find_result
from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.requester import ModelRequester
from toolrail.agent.conversations import exposure, unrecorded
from toolrail.agent.conversations.past_writes import PastWrites
from toolrail.agent.limits import Meter
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Run
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import STOP, Halt, Limits, Nudge, Results, Step, Turn
from toolrail.calls import PendingCall, ToolCall
from toolrail.errors import JournalError, ProviderError, ToolError, ToolrailError, UsageError
from toolrail.events import CallWaiting
from toolrail.execution import telemetry
from toolrail.execution.batch import Batch
from toolrail.execution.call import CANCELLED, Call
from toolrail.execution.context import RunContext, Stopped
from toolrail.execution.model_turns import find_copies, normalize_reply, refused_results, skipped_result
from toolrail.execution.pipeline import must_record
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallState
from toolrail.messages import Reply
from toolrail.runtime.backends import Backend
from toolrail.transcript import AssistantMessage

T = TypeVar("T")

MAX_REPEATS = 3
_NOT_WAITING = [state for state in get_args(CallState) if state != "waiting"]
_REPEATING = "You have made the same call {} times with the same result. Try something else, or give your answer."
_EMPTY = "Your last turn was empty. Call a tool, or give your answer."
_CUT_OFF = "Your last answer was cut off. Give it again, from its start."
_MALFORMED = "Your last tool call was malformed and did not run. Send it again, with valid JSON that fits its schema."


class Loop:
    """Works on one run, be it the outermost or an agent's as a tool."""

    def __init__(
        self,
        settings: AgentSettings,
        state: RunState,
        context: RunContext,
        backend: Backend,
        before_step: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.settings, self.state, self.backend = settings, state, backend
        self.catalog = ToolCatalog(settings, context.allowed, state.messages[: state.task])
        self._meter = Meter(state, settings.limits, context.meter)
        finder = partial(find_result, state, context.store, lambda: self._past_writes().behind, self.catalog.shown)
        self.context: RunContext = replace(context, allowed=self.catalog.allowed, find_result=finder, meter=self._meter)
        start = state.start
        has_front_end = context.should_stop and start.conversation
        may_be_retried = start.process and start.caller is not None and not start.conversation
        if has_front_end or may_be_retried:  # Nothing else stops a run.
            self.context = replace(self.context, before_write=self._check_not_stopped)
        self._requester = ModelRequester(settings, state, self.catalog, context, backend, self.read_past_writes)
        self._answers_seen = 0
        """How many answers the run's calls had had when the store was last read."""
        self._recorded: set[str] = set()
        """The keys that the store then had."""
        self.is_in_calls = False
        self._before_step = before_step
        self._under_way: tuple[int, Batch] | None = None

    def snapshot(self) -> Run[Any]:
        run = self.state.to_run(self.settings.typed.parse if self.settings.typed else str)
        if not self.context.store.is_journal and self.context.run_id == run.id:
            unrecorded.mark_inner_writes(run.messages, self.state, self.context.store)
        return run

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
        check = getattr(self.settings.model, "check_run", None)  # The models for tests have one.
        if check:
            check(run)
        return run

    async def cancel(self, *, even_at_a_limit: bool = False) -> None:
        """End the run. Calls that have not started never will, here or in any other process."""
        if not await self._catch_up():  # An interrupted write may have reached the store.
            await self.read_records()
        while self.state.status in RESUMABLE or (even_at_a_limit and self.state.status in AT_A_LIMIT):
            steps: list[Step] = []
            turn = self.state.open_turn
            if turn:
                if self._under_way and self._under_way[0] == self.state.turns:
                    batch = self._under_way[1]
                    batch.interrupted()
                else:
                    batch = self._new_batch(turn)
                await batch.run(CANCELLED)
                steps.append(await self._new_results(batch))
            await self.commit(*steps, Halt("cancelled"))

    async def fail(self) -> None:
        """Halt the run as failed, unless another process gets on with it first."""
        if self.state.status in ("running", "paused"):
            await self.commit(Halt("failed"))

    async def stop(self) -> None:
        """Halt the run until it is ordered to go on. A call that is running finishes, and no other write starts."""
        while self.state.status in ("running", "paused"):
            await self.commit(STOP)

    async def _check_not_stopped(self, backend: Backend) -> None:
        """Look for a stop in mid-turn. Between turns it needs no look, since the next commit runs into it."""
        state = self.state
        store = self.context.store
        news = await store.access(backend, partial(storage.load_steps, store, state.id, len(state.steps)))
        last = news[-1] if news else None
        if isinstance(last, Halt) and (last.status, last.output) == (STOP.status, STOP.output):
            raise Stopped

    async def extend(self, limits: Limits) -> None:
        """Give the run new limits, and let one that has met a limit continue if it now has room."""
        state, is_new = self.state, limits != Limits()
        while state.status in AT_A_LIMIT or (is_new and state.status in RESUMABLE):
            if state.is_superseded:
                raise UsageError(f"Run {state.id} cannot be resumed: its conversation has moved on.")
            if state.status in AT_A_LIMIT and self._meter.limit_met(limits):
                return
            if await self.commit(limits, *([Nudge(_CUT_OFF)] if state.status == "cut_off" else [])):
                return

    async def read_records(self) -> None:
        """Learn from the store how far the run's calls have come, in any process."""
        store, run_id = self.context.store, self.context.run_id or self.state.id
        # The answers are counted before the calls are read, so that no answer can fall between the two.
        run = await self.in_store(partial(store.run, self.state.id))
        self._answers_seen = run.answers if run else 0
        self._recorded = await self.in_store(partial(store.keys_of_run, run_id))
        # Thousands of calls may wait for approval, and none of those has a place among the writes.
        records = await self.in_store(partial(store.calls, run_id=run_id, states=_NOT_WAITING))
        self.context.activity.come_after(records)
        self.context.activity.records_all_writes = True  # Whoever can resume a run can do so twice at once.

    async def read_past_writes(self) -> PastWrites:
        return await self.in_store(self._past_writes)

    def _past_writes(self) -> PastWrites:
        return PastWrites(self.state.messages, self.catalog, self.context)

    def in_store(self, work: Callable[[], T]) -> Awaitable[T]:
        """Call a function that uses the store, off the event loop if the store can block."""
        return self.context.store.access(self.backend, work)

    def _is_ended_by(self, interruption: BaseException) -> bool:
        """A run outlives a driver that stops, a process that exits, and a second caller who only waited."""
        is_exit = isinstance(interruption, SystemExit) and self.context.store.is_journal
        return not (is_exit or self.context.should_stop or self.context.activity.is_following)

    async def _advance(self) -> None:
        state = self.state
        while state.status in RESUMABLE and not state.is_stopped:
            self.context.check_stop()
            if self._before_step:
                await self._before_step()
            try:
                steps, pending = (
                    await self._run_calls(state.open_turn) if state.open_turn else (await self._take_turn(), [])
                )
            except ProviderError as error:
                if await self.commit(Halt("refused") if error.kind == "refused" else Halt("failed", error.kind)):
                    raise
                continue
            except Stopped:
                if await self._catch_up() and state.is_stopped:
                    return
                raise
            if pending:
                if await self._pause(steps, pending):
                    return
            else:
                await self.commit(*steps)

    async def _pause(self, steps: list[Step], pending: list[PendingCall]) -> bool:
        halt = self.state.pause(pending)
        is_as_before = self.state.status == "paused" and not (steps or halt.pending or halt.answered)
        wake_at = min((call.expires_at for call in pending if call.expires_at), default=None)
        columns = {"answers_seen": self._answers_seen, "wake_at": wake_at}
        newly_waiting = self.state.newly_waiting(pending) if self.context.emit else []
        if not await self.commit(*([] if is_as_before else [*steps, halt]), **columns):
            return False
        self.state.pending = pending  # With their declared types.
        if self.context.emit:
            for call in newly_waiting:
                self.context.emit(CallWaiting(call))
        return True

    async def commit(self, *steps: Step, **columns: Any) -> bool:
        """Add steps. If another process has added its own, take those instead and return False."""
        store, state = self.context.store, self.state
        if steps:
            columns["status"] = steps[-1].status if isinstance(steps[-1], Halt) else "running"
        root = self.context.run_id or state.id
        start = len(state.steps)  # It is counted here, as the thread may begin only after the state has moved on.
        stored = await self.in_store(partial(storage.append, store, state, root, start, steps, **columns))
        if stored is None:
            if not await self._catch_up():
                raise JournalError(f"Run {state.id} has been pruned.")
            return False
        self._apply(stored)
        if state.status not in (*RESUMABLE, *AT_A_LIMIT):
            await self.forget_secrets()
        return True

    async def forget_secrets(self) -> None:
        """Mask the secret arguments in the stored messages, once the run can never go on."""
        if self.catalog.has_secrets:
            store, mask = self.context.store, self.catalog.without_secrets
            await self.in_store(partial(storage.forget_secrets, store, self.state, mask))

    async def _catch_up(self) -> bool:
        """Take the steps that the store has and the state lacks. False if there are none."""
        state = self.state
        steps = await self.in_store(partial(storage.load_steps, self.context.store, state.id, len(state.steps)))
        if steps:
            self._apply(steps)
            await self.read_records()
        return bool(steps)

    def _apply(self, steps: Sequence[Step]) -> None:
        self._meter.forget_inner_runs()
        for step in steps:
            self.state.apply(step)

    async def _take_turn(self) -> list[Step]:
        settings, state = self.settings, self.state
        limit = self._meter.limit_met()
        if limit:
            unpriced = self._meter.unpriced_model() if limit == "cost_budget" else None
            if unpriced and state.id == self.context.run_id:  # An inner run only halts, and the outer one then raises.
                await self.commit(Halt(limit))
                raise UsageError(f"cost_budget cannot hold, as the price of {unpriced} is unknown. Use token_budget.")
            return [Halt(limit)]
        self.context.activity.is_following = False
        reply, compaction = await self._requester.next_turn()
        if settings.text_calls:
            reply = formats.read_text_calls(reply, (tool.spec for tool in self.catalog.tools))
        message, calls = normalize_reply(reply, state.used_ids)
        if await self._is_recorded_elsewhere(message, calls):
            message, calls = normalize_reply(reply, state.used_ids)  # Those ids count as used now, so it gets new ones.
        if self.context.watch:
            await self.in_store(partial(exposure.mark_turn, message, self.context))
        masked = {}
        for position, call in enumerate(calls):
            route = self.catalog.route(call)
            if route.tool.has_secrets:
                masked[position] = route.tool.mask(route.request)
        turn = Turn(
            message, calls, reply.stop, reply.usage, find_copies(reply.calls), masked, reply.source, reply.reason
        )
        steps: list[Step] = [compaction, turn] if compaction else [turn]
        return steps if calls or reply.stop == "pause" else [*steps, self._after_words(reply)]

    async def _is_recorded_elsewhere(self, message: AssistantMessage, calls: Sequence[ToolCall]) -> bool:
        """Tell whether another conversation has had one of these calls under the same id, as some servers number them.

        A `history=` finds its records by its calls, and could then not tell the two conversations apart.
        """
        if not any(must_record(self.catalog.route(call).tool, self.context) for call in calls):
            return False
        digests = list(map(self.catalog.digest_of, message["tool_calls"]))
        return bool(await self.in_store(partial(self.context.store.calls_by_request, digests)))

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
        calls, refused, turn_key = [], {}, state.turn_key

        def digest(key: CallKey) -> str:
            return self.catalog.digest_of(turn.message["tool_calls"][int(key.part_under(turn_key))])

        for position, request in enumerate(turn.calls):
            route = self.catalog.route(request, is_alone)
            key = turn_key.child(position)
            # A run keeps its plain reads in its steps. But a deploy may have made a read of a tool that was a write.
            is_recorded = must_record(route.tool, context) or key in self._recorded
            calls.append(Call(route.request, route.tool, context, backend, key, is_recorded, request_digest=digest))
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
        results = await self._new_results(batch)
        if batch.pending:
            return [results] if results.results else [], batch.pending
        last = self._after_results(turn, batch)
        return [results, last] if last else [results], []

    def _after_results(self, turn: Turn, batch: Batch) -> Step | None:
        """Choose what follows a turn whose calls all have their results."""
        typed, first = self.settings.typed, batch.calls[0]
        if typed and first.tool.tool is typed.tool and not batch.results[0].error:
            return Halt("completed", typed.text_of(batch.attempts[0].call))
        if turn.stop == "refusal":
            return Halt("refused")
        if self.state.repeats + 1 < min(self.settings.stall_after, MAX_REPEATS):
            return None
        results = [batch.results[position] for position in range(len(batch.calls))]
        is_polling = all(
            call.tool.is_read and not result.error for call, result in zip(batch.calls, results, strict=True)
        )
        limit = self.settings.stall_after if is_polling else MAX_REPEATS
        repeats = self.state.repeats_after(results)
        if repeats < limit:
            return None
        return Nudge(_REPEATING.format("three" if limit == 3 else limit)) if repeats == limit else Halt("stalled")

    async def _new_results(self, batch: Batch) -> Results:
        known = self.state.finished
        results = {position: result for position, result in batch.results.items() if position not in known}
        if self.context.watch:
            results |= await self.in_store(partial(exposure.marked_results, results, batch.calls, self.context))
        return Results(results)
