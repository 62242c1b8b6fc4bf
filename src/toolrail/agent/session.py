"""`RunSession`: one process's work on one run. `Agent`, the service and workers all use it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from toolrail.agent import continuation, storage
from toolrail.agent.history import read_history
from toolrail.agent.loop import Loop
from toolrail.agent.options import RunOptions
from toolrail.agent.prompts import Prompt, user_message
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Run, run_id_of
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import Past, State
from toolrail.agent.steps import Limits, Start, Superseded
from toolrail.calls import Decision
from toolrail.checks import require, require_name
from toolrail.errors import ConversationBusyError, ForeignRunError, NotFoundError, UsageError
from toolrail.execution import decisions, recording
from toolrail.execution.context import RunContext, Stopped, Storage
from toolrail.execution.dependencies import DepsSource
from toolrail.messages import Message
from toolrail.runtime.backends import Backend

if TYPE_CHECKING:
    from toolrail.journal.conversations import Link
    from toolrail.journal.store import Journal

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
        _set_prompts(start, settings, *prompts, options.get("system_prompt"))
        state = State(run_id or executor.memory.new_run_id(), start)
        context = await _new_context(settings, state, options.get("deps"), backend, driver)
        start.deps = _dependencies_in_use(settings, context.given)
        session = cls(Loop(settings, state, context, backend, driver.before_step), is_stored=False)
        if will_run:
            session.require_dependencies()
        if history:
            await session._retire_earlier_runs(messages)
        if run_id and executor.journal and await backend.blocking(partial(executor.journal.run, run_id)):
            raise _used(run_id)  # Before the conversation is touched, whose latest run this may be.
        link = await session._join_conversation(options) if _continues(options) else None
        if journal := executor.journal:
            is_new = await backend.blocking(partial(storage.store_state, state, None, journal, link))
            if not is_new and link and not await backend.blocking(partial(journal.run, state.id)):
                raise _busy("Another message has just reached this conversation. Send yours again once it is answered.")
        else:
            is_new = run_id is None or executor.memory.reserve(run_id)
            context.storage.on_open += (
                partial(storage.store_state, state, None),
                partial(recording.store_history, context.history),
            )
        if not is_new:
            raise _used(state.id)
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
        context.storage.journal = journal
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
            if tool.signature.injected or tool.options.budget or tool.options.rate_limit_by:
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
        """Give the run new limits, if any; and let one that has met a limit go on, if it has room."""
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
        return await loop.run()

    async def cancel(self) -> Run[Any]:
        """End the run. A call that is running finishes, and no other starts."""
        await self._loop.cancel()
        return self.snapshot()

    def _require_own(self, statuses: Collection[str] = RESUMABLE) -> None:
        state, registry = self.state, self._loop.settings.executor.registry
        names = state.start.some_tools
        if state.status in statuses and names and not any(name in registry for name in names):
            raise ForeignRunError(
                f"Run {state.id} is another agent's: this one has none of its tools, such as {names[0]}."
            )

    async def _join_conversation(self, options: RunOptions) -> Link:
        """Put the conversation so far before this run's prompt, and give the run's place in it."""
        from toolrail.journal.conversations import Link

        loop, start, journal = self._loop, self.state.start, self._loop.settings.executor.journal
        name, previous, number = options.get("conversation"), options.get("previous_run_id"), 0
        if journal is None:
            raise UsageError(
                "A conversation is kept in the journal: pass journal= to the ToolExecutor, or use history=."
            )
        if name is not None:
            require_name("conversation", name)
            require(previous is None, "Give conversation or previous_run_id, not both")
            if latest := await loop.backend.blocking(
                partial(journal.conversations.get, name, start.caller, start.tenant)
            ):
                previous, number = latest.run_id, latest.number + 1
        if previous is not None:
            require(self.state.task == 0, "history= can begin a conversation, but this one has begun")
            earlier = await self.open(loop.settings, run_id_of(previous), loop.backend, deps=loop.context.deps)
            await earlier._retire(journal)
            if options.get("system_prompt") is None:
                _set_prompts(start, loop.settings, _added_prompt(earlier.state.start, loop.settings))
            start.previous, self.state.past = earlier.state.id, Past.of([earlier.state])
            self.state.refold()
        start.conversation = name
        return Link(start.previous, name, number)

    async def _retire(self, journal: Journal) -> None:
        """Make sure that this run never goes on behind the back of the one that is to follow it."""
        state = self.state
        if state.status == "failed":
            await self.cancel()
        elif state.status in RESUMABLE:
            raise _busy(
                f"The previous run, {state.id}, is {state.status}. Let it end, resume it or cancel it.", state.id
            )
        elif state.status in AT_A_LIMIT and not state.is_superseded:
            mark = partial(storage.append, journal, state, state.id, [Superseded()])
            if not await self._loop.backend.blocking(mark):
                raise _busy(f"The previous run, {state.id}, has just changed. Send the message again.", state.id)

    async def _retire_earlier_runs(self, messages: list[Message]) -> None:
        """Cancel the runs that the conversation moves on from, and put what really came of their calls into it."""
        loop, start = self._loop, self.state.start
        for run_id, positions in continuation.unfinished_runs(messages).items():
            with suppress(NotFoundError, ForeignRunError):
                earlier = await self.open(loop.settings, run_id, loop.backend, deps=loop.context.deps)
                ids = {position: messages[position].get("tool_call_id") for position in positions}
                theirs = earlier.state.start
                if (theirs.caller, theirs.tenant) == (start.caller, start.tenant) and earlier.state.used_ids >= {
                    *ids.values()
                }:
                    told = {message.get("tool_call_id"): message for message in (await earlier.cancel()).messages}
                    for position, call_id in ids.items():
                        messages[position] = told[call_id]
        self.state.refold()


def _continues(options: RunOptions) -> bool:
    return options.get("conversation") is not None or options.get("previous_run_id") is not None


def _used(run_id: str) -> UsageError:
    return UsageError(f"The run_id {run_id!r} has been used. To continue that run, resume it.")


def _busy(message: str, run_id: str | None = None) -> ConversationBusyError:
    error = ConversationBusyError(message)
    error.run_id = run_id
    return error


def _set_prompts(start: Start, settings: AgentSettings, *added: str | None) -> None:
    start.added_prompt = "\n\n".join(part for part in dict.fromkeys(added) if part and part != settings.system_prompt)
    start.system_prompt = "\n\n".join(filter(None, [settings.system_prompt, start.added_prompt])) or None


def _added_prompt(start: Start, settings: AgentSettings) -> str:
    if start.added_prompt is None:  # A run of journal format 1.
        return (start.system_prompt or "").removeprefix(settings.system_prompt or "").strip()
    return start.added_prompt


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
