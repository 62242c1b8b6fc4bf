"""`RunSession`: one process's work on one run. `Agent`, the service and workers all use it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

from toolrail.agent.conversations import chain, continuation
from toolrail.agent.conversations.given_history import read_history
from toolrail.agent.conversations.prompts import Prompt, set_prompts, user_message
from toolrail.agent.loop import Loop
from toolrail.agent.options import RunOptions
from toolrail.agent.plans import with_plan
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Run
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import State
from toolrail.agent.state.steps import Limits, Start
from toolrail.agent.undo import undo_run
from toolrail.calls import Decision
from toolrail.errors import ConversationBusyError, ForeignRunError, NotFoundError, UsageError
from toolrail.execution import recording
from toolrail.execution.context import RunContext, Stopped, Storage
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.review import decisions
from toolrail.execution.undo import UndoReport
from toolrail.runtime.backends import Backend
from toolrail.transcript import Message
from toolrail.utils.checks import require, require_name

__all__ = ["UNATTENDED", "Driver", "RunSession", "Stopped"]


@dataclass(frozen=True, slots=True)
class Driver:
    """How whoever works on a run follows and steers it."""

    emit: Callable[[Any], None] | None = None
    """Gets each event, from any thread."""
    before_step: Callable[[], Awaitable[None]] | None = None
    should_stop: Callable[[], bool] | None = None
    """Asked before each step and call; `advance` then raises `Stopped`. With it, cancelling never ends the run."""
    allowed_tools: Collection[str] | None = None
    """What the caller may use now, which may be less than when the run began."""


UNATTENDED = Driver()

_ANOTHER_CALLERS = (
    "This history is of a run that still waits, for another caller or tenant, so its calls could be made twice. "
    "Pass the same caller= and tenant=, or cancel that run first"
)


class RunSession:
    def __init__(self, loop: Loop, is_stored: bool) -> None:
        self._loop, self._is_stored = loop, is_stored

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
    ) -> Self:
        """Begin a run, and store it if there is a journal."""
        message = user_message(prompt)
        executor, run_id, given = settings.executor, options.get("run_id"), options.get("allowed_tools")
        if run_id is not None:
            require_name("run_id", run_id)
        require(not isinstance(given, str), "allowed_tools takes a list of names")
        allowed = None if given is None else [executor.registry[name].name for name in given]
        history = options.get("history")
        prompts, messages = read_history(history) if history else ([], [])
        messages.append(message)
        some_tools = list(islice(executor.registry.by_name, 20))
        start = Start(messages, None, options.get("caller"), allowed, some_tools, tenant=options.get("tenant"))
        set_prompts(start, settings.system_prompt, *prompts, options.get("system_prompt"))
        state = State(run_id or executor.memory.new_run_id(), start)
        context = await _new_context(settings, state, options.get("deps"), backend, driver)
        start.deps = _dependencies_in_use(settings, context.given)
        session = cls(Loop(settings, state, context, backend, driver.before_step), is_stored=False)
        if will_run:
            session.require_dependencies()
        if history:
            await session._retire_earlier_runs(messages)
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
        journal = settings.executor.journal or settings.executor.memory.journal
        state = await backend.blocking(partial(storage.load_state, journal, run_id))
        if journal and (record := await backend.blocking(partial(journal.run, run_id))) and record.root:
            raise ForeignRunError(
                f"Run {run_id} is an agent's as a tool. It resumes with the run or call that began it."
            )
        context = await _new_context(settings, state, deps, backend, driver)
        context.storage.journal, context.history.is_following = journal, True
        return cls(Loop(settings, state, context, backend, driver.before_step), is_stored=True)

    @property
    def state(self) -> State:
        return self._loop.state

    @property
    def is_in_calls(self) -> bool:
        """Whether cancelling the task now could leave a write in doubt."""
        return self._loop.is_in_calls

    def snapshot(self) -> Run[Any]:
        return self._loop.snapshot()

    def require_dependencies(self) -> None:
        """Raise unless the run has what its tools need, and all that it was first given."""
        if self.state.status in RESUMABLE:
            self._require_dependencies()

    def _require_dependencies(self) -> None:
        loop, context = self._loop, self._loop.context
        if lacking := [name for name in self.state.start.deps if name not in context.given]:
            raise UsageError(
                f"Run {self.state.id} was given its own dependency {lacking[0]!r}, and cannot resume without it. "
                f"Pass deps={{{lacking[0]!r}: ...}} again, or --deps on the command line."
            )
        for tool in loop.catalog.tools:
            if tool.signature.injected or tool.options.budget or tool.options.rate_limit_by or tool.options.undo:
                loop.settings.executor.settings.bind_tool(tool).require_dependencies(context.deps)

    async def decide(self, replies: Sequence[decisions.Reply], by: str | None = None) -> list[Decision]:
        """Record what people have decided about this run's calls."""
        loop = self._loop
        self._require_own()
        if not (replies and (journal := loop.context.storage.journal)):
            return []
        tools, run_id = loop.settings.executor.settings, self.state.id
        return await loop.backend.blocking(
            partial(decisions.decide, journal, replies, by=by, settings=tools, run_id=run_id)
        )

    async def extend(self, max_iterations: int | None = None, token_budget: int | None = None) -> None:
        """Give the run new limits, if any; and let one that has met a limit continue, if it has room."""
        for name, limit in ("max_iterations", max_iterations), ("token_budget", token_budget):
            require(limit is None or (type(limit) is int and limit >= 1), f"{name} must be a whole number, 1 or more")
        if self.state.status in AT_A_LIMIT:
            self._require_own(AT_A_LIMIT)
            self._require_dependencies()
        await self._loop.extend(Limits(max_iterations, token_budget))

    async def advance(self) -> Run[Any]:
        """Work on the run until it ends or waits."""
        loop, journal = self._loop, self._loop.context.storage.journal
        if self.state.status not in RESUMABLE:
            return self.snapshot()
        if self._is_stored and journal:
            self._require_own()
            self.require_dependencies()
            # Counted before the calls are read, so that no answer can fall between the two.
            record = await loop.backend.blocking(partial(journal.run, self.state.id))
            loop.answers_seen = record.answers if record else 0
            await loop.load_history()
        if self.state.task:
            calls, keys = continuation.writes_in_doubt(self.state.messages[: self.state.task], loop.catalog)
            if calls or keys:
                await loop.backend.blocking(partial(continuation.recall_writes, loop.context, calls, keys, journal))
        return await with_plan(await loop.run(), loop.context.storage.journal, loop.backend)

    async def cancel(self) -> Run[Any]:
        """End the run. A call that is running finishes, and no other starts."""
        await self._loop.cancel()
        return self.snapshot()

    async def undo(self, by: str | None = None) -> UndoReport:
        """End the run if it has not ended, so that no more is written, and take back what was."""
        self._require_dependencies()
        return await undo_run(self._loop, by)

    async def give_up(self) -> Run[Any]:
        """Mark the run as failed, so that nobody waits for it. It can still be resumed."""
        await self._loop.fail()
        return self.snapshot()

    def _require_own(self, statuses: Collection[str] = RESUMABLE) -> None:
        state, registry = self.state, self._loop.settings.executor.registry
        names = state.start.some_tools
        if state.status in statuses and names and not any(name in registry for name in names):
            raise ForeignRunError(
                f"Run {state.id} is another agent's: this one has none of its tools, such as {names[0]}."
            )

    async def _store(self, options: RunOptions) -> bool:
        """Store a new run, or arrange for that once it has to wait. False if its id is taken."""
        loop, state, run_id = self._loop, self.state, options.get("run_id")
        executor, blocking = loop.settings.executor, loop.backend.blocking
        journal = executor.journal
        if journal and run_id and await blocking(partial(journal.run, run_id)) is not None:
            return False  # Before the conversation is touched, whose latest run this may be.
        link = await chain.join(loop, options, self._open_earlier)
        if journal is None:
            stores = partial(storage.store_state, state, None), partial(recording.store_history, loop.context.history)
            loop.context.storage.on_open += stores
            return run_id is None or executor.memory.reserve(run_id)
        is_stored = await blocking(partial(storage.store_state, state, None, journal, link))
        if link and not is_stored and await blocking(partial(journal.run, state.id)) is None:
            raise ConversationBusyError("Another message has just reached this conversation. Send yours again later.")
        return is_stored

    async def _open_earlier(self, run_id: str) -> Loop:
        loop = self._loop
        return (await self.open(loop.settings, run_id, loop.backend, deps=loop.context.deps))._loop

    async def _retire_earlier_runs(self, messages: list[Message]) -> None:
        """Cancel the runs that the conversation moves on from, and put what really came of their calls into it."""
        loop, start = self._loop, self.state.start
        for run_id, positions in continuation.unfinished_runs(messages).items():
            with suppress(NotFoundError, ForeignRunError):
                earlier = await self.open(loop.settings, run_id, loop.backend, deps=loop.context.deps)
                ids = {position: messages[position].get("tool_call_id") for position in positions}
                theirs = earlier.state.start
                if not earlier.state.used_ids.issuperset(ids.values()):
                    continue
                if (theirs.caller, theirs.tenant) != (start.caller, start.tenant):
                    require(earlier.state.status not in RESUMABLE, _ANOTHER_CALLERS)
                    continue
                told = {message.get("tool_call_id"): message for message in (await earlier.cancel()).messages}
                for position, call_id in ids.items():
                    messages[position] = told[call_id]
        self.state.refold()


async def _new_context(
    settings: AgentSettings, state: State, deps: DepsSource | None, backend: Backend, driver: Driver
) -> RunContext:
    executor, start = settings.executor, state.start
    limits = [set(names) for names in (start.allowed_tools, driver.allowed_tools) if names is not None]
    fields = {
        "storage": Storage(executor.journal, executor.memory.open),
        "allowed": set.intersection(*limits) if limits else None,
        "run_id": state.id,
        "emit": driver.emit,
        "should_stop": driver.should_stop,
    }
    return await executor.new_context(backend, deps, start.caller, start.tenant, can_wait=True, **fields)


def _dependencies_in_use(settings: AgentSettings, given: Collection[str]) -> list[str]:
    """Pick the names that some tool, or an inner agent's, takes or counts by."""
    if not given:
        return []
    executor = settings.executor.settings
    tools = filter(None, map(executor.find_anywhere, executor.all_names()))
    return sorted({name for tool in tools for name in (*tool.tool.signature.injected, *tool.needs) if name in given})
