"""`RunSession`: one process's work on one run. `Agent`, the service and workers all use it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, Literal, Self

from toolrail.agent.background.attendance import attending
from toolrail.agent.conversations import chain, continuation, exposure, retries
from toolrail.agent.conversations.given_history import read_history
from toolrail.agent.conversations.prompts import Prompt, set_prompts, user_message
from toolrail.agent.limits import as_dollars
from toolrail.agent.loop import Loop
from toolrail.agent.options import RunOptions
from toolrail.agent.plans import with_plan
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Run
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Limits, Nudge, Start
from toolrail.calls import Decision
from toolrail.errors import ConversationBusyError, ForeignRunError, NotFoundError, UsageError
from toolrail.execution.context import RunContext, Stopped
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.identity import changed_dependency
from toolrail.execution.review import decisions
from toolrail.execution.settings import ExecutorSettings
from toolrail.execution.undo import UndoReport, undo_writes
from toolrail.journal import lifecycle, owner
from toolrail.journal.keys import new_run_id
from toolrail.runtime.backends import Backend
from toolrail.utils.checks import require, require_name

__all__ = ["UNATTENDED", "Driver", "RunSession", "Stopped"]


@dataclass(frozen=True, slots=True)
class Driver:
    """How whoever works on a run follows and steers it."""

    emit: Callable[[Any], None] | None = None
    """It gets each event, from any thread."""
    before_step: Callable[[], Awaitable[None]] | None = None
    should_stop: Callable[[], bool] | None = None
    """If it says so before a step or a call, `advance` raises `Stopped`. With it, cancelling never ends the run."""
    allowed_tools: Collection[str] | None = None
    """What the caller may use now, which may be less than when the run began."""
    has_lease: bool = False
    """Whether it holds the run's lease. Otherwise the session sees to it that workers leave the run alone."""
    is_for_request: bool = False
    """Whether it works for a request of the run's own caller, to which it reports how the run ends."""


UNATTENDED = Driver()

_ANOTHER_CALLERS = (
    "This history is of a run that still waits, for another caller or tenant, so its calls could be made twice. "
    "Pass the same caller= and tenant=, or cancel that run first"
)


class RunSession:
    """It is made by `start` for a new run, and by `open` for a stored one."""

    def __init__(self, loop: Loop, is_new: bool, driver: Driver) -> None:
        self._loop, self._is_new, self._driver = loop, is_new, driver

    @classmethod
    async def start(
        cls,
        settings: AgentSettings,
        prompt: Prompt,
        options: RunOptions,
        backend: Backend,
        driver: Driver = UNATTENDED,
        *,
        will_run: bool = True,
        origin: Literal["program", "service"] = "program",
    ) -> Self:
        """Begin a run, and store it."""
        run_id = options.get("run_id")
        if run_id is not None:
            require_name("run_id", run_id)
        state = RunState(run_id or new_run_id(), _first_step(settings, prompt, options))
        context = await _new_context(settings, state, options.get("deps"), backend, driver)
        names: list[str] = settings.executor.settings.derive(_dependency_names)
        state.start.origin = origin
        is_awaited = will_run or driver.is_for_request
        state.start.process = owner.this_process() if is_awaited and settings.executor.journal else None
        state.start.deps = [name for name in names if name in context.given]
        # A run that is only stored may get further dependencies from its worker. Each call's identity still has those.
        state.start.pinned = {name: context.pinned.get(name, "") for name in (names if will_run else state.start.deps)}
        session = cls(Loop(settings, state, context, backend, driver.before_step), is_new=True, driver=driver)
        if will_run:
            session.require_dependencies()
        if not await session._store(options):
            raise UsageError(f"The run_id {run_id!r} has been used. To continue that run, resume it.")
        return session

    @classmethod
    async def open(
        cls,
        settings: AgentSettings,
        run_id: str,
        backend: Backend,
        driver: Driver = UNATTENDED,
        deps: DepsSource | None = None,
    ) -> Self:
        """Load a stored run."""
        store = settings.executor.store
        state = await store.access(backend, partial(storage.load_state, store, run_id))
        record = await store.access(backend, partial(store.run, run_id))
        if record and record.root:
            raise ForeignRunError(
                f"Run {run_id} is an agent's as a tool. It resumes with the run or call that began it."
            )
        context = await _new_context(settings, state, deps, backend, driver)
        context.activity.is_following = True
        return cls(Loop(settings, state, context, backend, driver.before_step), is_new=False, driver=driver)

    @property
    def state(self) -> RunState:
        return self._loop.state

    @property
    def is_in_calls(self) -> bool:
        """Whether cancelling the task now could leave a write in doubt."""
        return self._loop.is_in_calls

    def snapshot(self) -> Run[Any]:
        return self._loop.snapshot()

    def require_dependencies(self) -> None:
        """Raise unless the run has what its tools need, and what it was first given."""
        if self.state.status in RESUMABLE:
            self._require_dependencies()

    async def decide(self, replies: Sequence[decisions.Answer], by: str | None = None) -> list[Decision]:
        """Record what people have decided about this run's calls."""
        loop = self._loop
        self._require_own()
        self._require_content()
        if not replies:
            return []
        options: dict[str, Any] = {"by": by, "settings": loop.settings.executor.settings, "run_id": self.state.id}
        return await loop.in_store(partial(decisions.decide, loop.context.store, replies, **options))

    async def extend(
        self,
        max_iterations: int | None = None,
        token_budget: int | None = None,
        cost_budget: float | Decimal | None = None,
    ) -> None:
        """Give the run new limits, if any; and let one that has met a limit continue, if it has room."""
        for name, limit in ("max_iterations", max_iterations), ("token_budget", token_budget):
            require(limit is None or (type(limit) is int and limit >= 1), f"{name} must be a whole number, 1 or more")
        self._require_content()
        if self.state.status in AT_A_LIMIT:
            self._require_own(AT_A_LIMIT)
            self._require_dependencies()
        await self._loop.extend(Limits(max_iterations, token_budget, as_dollars(cost_budget)))

    async def reopen(self, by: str | None = None) -> None:
        """Record who has ordered the run to go on. One that had failed is under way again, for any worker."""
        if self.state.status in RESUMABLE:
            self._require_own()
            await self._log(lifecycle.RunResumed(by))
        if self.state.status == "failed":
            await self._loop.commit(Limits())

    async def advance(self) -> Run[Any]:
        """Work on the run until it ends or waits."""
        loop, driver = self._loop, self._driver
        if self.state.status not in RESUMABLE:
            return self.snapshot()
        if not self._is_new:
            self._require_own()
            self.require_dependencies()
            await loop.read_records()
        await self._recall_given_history()
        if not self._is_new:
            await self._watch()
        if not (self._is_new or driver.is_for_request):
            await retries.note_if_abandoned(loop, is_worker=driver.has_lease)
        journal = loop.settings.executor.journal
        try:
            if journal is None or driver.has_lease:
                run = await loop.run()
            else:
                async with attending(journal, self.state.id, loop.backend):
                    run = await loop.run()
        except (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            await retries.note_failure(loop)
            raise
        if run.status == "completed":
            await retries.note_answer(loop)
        return await with_plan(run, loop.context.store, loop.backend)

    async def cancel(self, by: str | None = None, *, even_at_a_limit: bool = False) -> Run[Any]:
        """End the run. A call that is running finishes, and no other starts."""
        loop = self._loop
        if self.state.status in RESUMABLE:
            await self._log(lifecycle.RunCancelled(by))
            await retries.note_if_abandoned(loop, is_worker=False)
        loop.context = replace(loop.context, operator=by)
        await loop.cancel(even_at_a_limit=even_at_a_limit)
        return self.snapshot()

    async def undo(self, by: str | None = None) -> UndoReport:
        """End the run if it has not ended, so that no more is written, and take back what was."""
        loop, store = self._loop, self._loop.context.store
        self._require_content()
        self._require_dependencies()
        if by is not None:
            require_name("by", by)
        await self.cancel(by, even_at_a_limit=True)  # Given more room, its model would build on the writes.
        records = await loop.in_store(partial(store.calls, run_id=self.state.id))
        loop.context.activity.come_after(records)
        settings = loop.settings.executor.settings
        return await undo_writes(records, settings, loop.context, loop.backend, lifecycle.Approved(by))

    async def stop(self) -> None:
        """Halt the run as failed, whichever process has it, until `reopen`. No further write starts."""
        await self._loop.stop()

    async def give_up(self) -> Run[Any]:
        """Mark the run as failed, so that nobody waits for it. It can still be resumed."""
        await self._loop.fail()
        return self.snapshot()

    async def _log(self, order: lifecycle.Ordered) -> None:
        """Enter in the audit who has ordered something of the run, if they have given a name."""
        if order.by is not None:
            require_name("by", order.by)
            store, start = self._loop.context.store, self.state.start
            await self._loop.in_store(partial(store.log_run, self.state.id, start.caller, start.tenant, order))

    def _require_dependencies(self) -> None:
        loop, context, start = self._loop, self._loop.context, self.state.start
        lacking = [name for name in start.deps if name not in context.given]
        if lacking:
            raise UsageError(
                f"Run {self.state.id} was given its own dependency {lacking[0]!r}, and cannot resume without it. "
                f"Pass deps={{{lacking[0]!r}: ...}} again, or --deps on the command line."
            )
        changed = changed_dependency(start.pinned, context.pinned)
        if changed:
            raise UsageError(
                f"Run {self.state.id} began with another value of the dependency {changed!r}, so its calls would "
                "not be those that were asked for. Pass the value that it began with, whoever resumes it."
            )
        executor = loop.settings.executor
        for tool in loop.catalog.tools:
            if tool.signature.injected or tool.policy:
                executor.settings.bind_tool(tool).require_dependencies(context.deps)

    def _require_content(self) -> None:
        if self.state.start.is_erased:
            raise UsageError(f"Run {self.state.id} has been erased, so it can be neither resumed nor undone.")

    def _require_own(self, statuses: Collection[str] = RESUMABLE) -> None:
        state, registry = self.state, self._loop.settings.executor.registry
        names = state.start.some_tools
        if state.status in statuses and names and not any(name in registry for name in names):
            raise ForeignRunError(
                f"Run {state.id} is another agent's: this one has none of its tools, such as {names[0]}."
            )

    async def _store(self, options: RunOptions) -> bool:
        """Put a new run after whatever it follows, and store it. False if its id is taken."""
        loop, state, store = self._loop, self.state, self._loop.context.store
        is_taken = partial(store.run, state.id)
        if options.get("run_id") is not None and await loop.in_store(is_taken) is not None:
            return False  # Before the conversation is touched, whose latest run this may be.
        if state.given:
            await self._follow_given_history()
        link = await chain.join(loop, options, self._open_earlier)
        await retries.join_failed_run(loop, self._open_earlier, is_named=options.get("run_id") is not None)
        if state.start.scope:
            loop.context = replace(loop.context, **_place_of(state))
            loop.context.activity.records_all_writes = True
            await self._tell_of_past_writes()
        await self._watch()  # Before the run is stored, so that whoever takes it up finds what its prompts say.
        is_stored = await loop.in_store(partial(storage.store_state, state, None, store, link))
        if link and not is_stored and not await loop.in_store(is_taken):
            raise ConversationBusyError("Another message has just reached this conversation. Send yours again later.")
        return is_stored

    async def _open_earlier(self, run_id: str) -> Loop:
        loop = self._loop
        deps = {name: value for name, value in loop.context.deps.items() if name != "tenant"}  # It has its own.
        return (await self.open(loop.settings, run_id, loop.backend, deps=deps))._loop

    async def _follow_given_history(self) -> None:
        """Find the conversation that a `history=` is of, and cancel the runs that it moves on from."""
        loop, start = self._loop, self.state.start
        messages: list[Any] = start.messages
        calls = await loop.in_store(partial(continuation.find_past_calls, loop.context.store, messages, loop.catalog))
        earlier = await loop.in_store(partial(continuation.runs_to_retire, calls, messages, loop.context))
        for run_id, stand_ins in earlier.items():
            with suppress(NotFoundError, ForeignRunError):
                await self._retire(run_id, stand_ins)
        start.scope, start.exchange = await loop.in_store(
            partial(continuation.place_after, calls, messages, loop.context)
        )
        self.state.refold()

    async def _retire(self, run_id: str, stand_ins: Sequence[int]) -> None:
        """Cancel an earlier run, and put what really came of its calls into the history."""
        start = self.state.start
        messages: list[Any] = start.messages
        earlier = await self._open_earlier(run_id)
        ids = {position: messages[position]["tool_call_id"] for position in stand_ins}
        if not earlier.state.used_ids.issuperset(ids.values()):
            return
        theirs = earlier.state.start
        if (theirs.caller, theirs.tenant) != (start.caller, start.tenant):
            require(earlier.state.status not in RESUMABLE, _ANOTHER_CALLERS)
            return
        await earlier.cancel()
        told = {message.get("tool_call_id"): message for message in earlier.snapshot().messages}
        for position, call_id in ids.items():
            messages[position] = told[call_id]

    async def _watch(self) -> None:
        loop = self._loop
        if exposure.may_need_watch(self.state, loop.context, self._is_new):
            watch = await loop.in_store(
                partial(exposure.watch_for, self.state, loop.catalog, loop.context, self._is_new)
            )
            loop.context = replace(loop.context, watch=watch)

    async def _tell_of_past_writes(self) -> None:
        loop, messages = self._loop, self.state.messages
        if loop.settings.executor.settings.derive(_has_undo) or any("in_doubt" in message for message in messages):
            news = (await loop.read_past_writes()).news(messages)
            if news:
                self.state.apply(Nudge(news))

    async def _recall_given_history(self) -> None:
        loop = self._loop
        if self.state.given:
            given = self.state.messages[: self.state.given]
            recalled = await loop.in_store(partial(continuation.recall_writes, given, loop.catalog, loop.context))
            loop.context = replace(loop.context, recalled=recalled)
            # Of plain functions, only a doubt leaves a record by which a history finds its scope.
            if any(record.is_unsettled for record in recalled):
                loop.context.activity.records_all_writes = True


def _first_step(settings: AgentSettings, prompt: Prompt, options: RunOptions) -> Start:
    message = user_message(prompt)
    registry, names = settings.executor.registry, options.get("allowed_tools")
    require(not isinstance(names, str), "allowed_tools takes a list of names")
    allowed = None if names is None else [registry[name].name for name in names]
    history = options.get("history")
    prompts, messages = read_history(history) if history else ([], [])
    some_tools = list(islice(registry.by_name, 20))
    start = Start([*messages, message], None, options.get("caller"), allowed, some_tools, tenant=options.get("tenant"))
    set_prompts(start, settings.system_prompt, *prompts, options.get("system_prompt"))
    return start


async def _new_context(
    settings: AgentSettings, state: RunState, deps: DepsSource | None, backend: Backend, driver: Driver
) -> RunContext:
    start = state.start
    limits = [set(names) for names in (start.allowed_tools, driver.allowed_tools) if names is not None]
    fields = {
        "allowed": set.intersection(*limits) if limits else None,
        "run_id": state.id,
        **_place_of(state),
        "emit": driver.emit,
        "should_stop": driver.should_stop,
    }
    return await settings.executor.new_context(backend, deps, start.caller, start.tenant, can_wait=True, **fields)


def _place_of(state: RunState) -> dict[str, Any]:
    """Give the fields of a run's context that it may share with earlier runs."""
    return {"scope": state.scope, "exchange": state.exchange, "spends_as": state.start.spends_as}


def _dependency_names(settings: ExecutorSettings) -> list[str]:
    """List the dependencies that some tool, or an inner agent's, takes or is counted by."""
    return sorted({name for tool in settings.all_tools() for name in tool.dependencies})


def _has_undo(settings: ExecutorSettings) -> bool:
    return any(tool.options.undo for tool in settings.all_tools())
