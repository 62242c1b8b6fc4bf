"""`Agent`: a model, tools, and the ways into the loop."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, get_args

from typing_extensions import TypeForm, TypeVar

from toolrail.agent.builtin_tools.final_answer import TypedAnswer
from toolrail.agent.conversations.prompts import Prompt
from toolrail.agent.limits import as_dollars
from toolrail.agent.options import ResumeOptions, RunOptions, replies_of
from toolrail.agent.plans import with_plan
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Event, Run, RunEnded, Status, run_id_of
from toolrail.agent.session import UNATTENDED, Driver, RunSession
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state.steps import Limits
from toolrail.agent.state.storage import load_state
from toolrail.agent.subagent import agent_tool
from toolrail.errors import NotFoundError, ToolError, UsageError
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.review.decisions import still_pending
from toolrail.execution.undo import UndoReport
from toolrail.models.base import Model, name_of
from toolrail.models.catalog import as_model, at_address
from toolrail.runtime import streams
from toolrail.runtime.backends import LOOP, THREAD, Backend, run_sync
from toolrail.runtime.background import start_in_background
from toolrail.runtime.streams import Channel
from toolrail.spec import Effect
from toolrail.tools.policies import Approval, Predicate
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.checks import require, require_known_options, require_positive

if TYPE_CHECKING:
    from toolrail.agent.background.worker import Worker

T = TypeVar("T", default=str)


class Agent(Generic[T]):
    """Drives a model and its tools to an answer. It holds no state of a run, so it can be shared.

    **Large results.** An agent that has tools also offers `read_result`, which reads a cut result 8,000 characters at a
    time, as middleware left it. It reaches only its own conversation, and not a result that came in through `history=`.
    A tool of yours with that name replaces it. With a journal, a run keeps 16 million characters of such results in
    memory. For the rest, `result.output` is read from the journal, in JSON's types.

    **Compaction** first replaces old results by their handles, old files by a note, and long old messages by their two
    ends. Then it drops the oldest turns. If the latest results alone are too large, it cuts them further. It frees
    about half of the room each time, so that the provider's cache works in between. The note that replaces the dropped
    turns takes at most half of the window. It holds the user's messages and the reasons for denials first, then the
    writes that were made, and then the model's own remarks. `read_result` finds anything else under the handles
    `history` and `writes`. If the request to `summarize` fails, the run goes on without a new summary.

    **Malformed calls.** If the provider rejects a call as malformed, the model is told and asked again.

    Args:
        model: `"provider:name"`, or an object with the `Model` protocol.
        tools: A list, a mapping or a registry of tools. Or a `ToolExecutor`, whose rules and journal then apply.
        max_iterations: The most turns of the model in one run.
        output_type: The type of `run.output`, which is then validated.
        system_prompt: The instructions that the model is given in every run.
        client: Your own SDK client, sync or async. This, `base_url` and `api_key` are as for `make_model`.
        settings: The provider's own request fields, such as `max_tokens`.
        tool_choice: `auto`, `none`, `required` or a tool's name. The last two hold only until the model has made a
            call.
        token_budget: No further turn is asked for once a run has used this many tokens, its inner agents included.
        strict: Whether the provider is asked to enforce each schema, as for `get_tool_defs`.
        text_calls: Also read the calls that an open model leaves in its text.
        search_above: With more tools than this, the model is offered two in their place: one to search, and one to call
            what it found. None switches that off.
        pinned: The names of tools that are offered even above `search_above`.
        stall_after: After this many turns in a row with the same reads and results, the model is reminded to move on.
            Raise it for a model that is meant to poll.
        context_tokens: Compact the history before a request has this many tokens. By default, that happens once the
            context window is full.
        cache: Ask the provider to cache the prompt, where it has to be asked.
        model_timeout: The seconds for which the model may send nothing. The default is 180 in a stream, and otherwise
            ten minutes.
        cost_budget: No further turn is asked for once a run has cost this many US dollars, its inner agents included.
        summarize: A second model, given in the same way as `model`, that sums up the turns which compaction drops.
    """

    def __init__(
        self,
        model: str | Model,
        tools: Tools = (),
        *,
        system_prompt: str | None = None,
        max_iterations: int = 10,
        output_type: TypeForm[T] | None = None,
        client: Any = None,
        base_url: str | None = None,
        api_key: str | None = None,
        settings: Mapping[str, Any] | None = None,
        tool_choice: str = "auto",
        token_budget: int | None = None,
        strict: bool | None = None,
        text_calls: bool = False,
        search_above: int | None = 100,
        pinned: Iterable[str] = (),
        stall_after: int = 3,
        context_tokens: int | None = None,
        cache: bool = True,
        model_timeout: float | None = None,
        cost_budget: float | Decimal | None = None,
        summarize: str | Model | None = None,
    ) -> None:
        require(isinstance(max_iterations, int | float) and max_iterations >= 1, "max_iterations must be 1 or more")
        require(isinstance(settings, Mapping | None), "settings is a mapping of the provider's request fields")
        require(type(stall_after) is int and stall_after >= 2, "stall_after must be a whole number, 2 or more")
        require_positive("token_budget", token_budget)
        require_positive("context_tokens", context_tokens)
        require_positive("model_timeout", model_timeout)
        require(not isinstance(summarize, bool), 'summarize takes a model, such as "provider:name"')
        require(isinstance(tool_choice, str), 'tool_choice must be "auto", "none", "required" or a tool\'s name')
        executor = tools if isinstance(tools, ToolExecutor) else ToolExecutor(tools)
        shown = [*pinned] if tool_choice in ("auto", "none", "required") else [*pinned, tool_choice]
        made = as_model(model, client=client, base_url=base_url, api_key=api_key)
        self.settings = AgentSettings(
            made,
            name_of(made),
            executor,
            system_prompt,
            Limits(max_iterations, token_budget, as_dollars(cost_budget)),
            None if output_type in (None, str) else TypedAnswer(output_type),
            dict(settings or {}),
            tool_choice,
            strict,
            text_calls,
            search_above,
            [executor.registry[name].name for name in shown],
            stall_after,
            context_tokens,
            cache,
            model_timeout,
            None if summarize is None else as_model(summarize),
        )

    @property
    def executor(self) -> ToolExecutor:
        return self.settings.executor

    def replace(
        self,
        *,
        model: str | Model | None = None,
        base_url: str | None = None,
        executor: ToolExecutor | None = None,
        model_timeout: float | None = None,
    ) -> Self:
        """Copy the agent, with another model, or with another executor or `model_timeout`."""
        require_positive("model_timeout", model_timeout)
        new = copy(self)
        new.settings = replace(
            self.settings,
            executor=executor or self.executor,
            model_timeout=model_timeout or self.settings.model_timeout,
        )
        if model is not None:
            made = as_model(model, base_url=base_url)
            new.settings = replace(new.settings, model=made, model_name=name_of(made))
        elif base_url is not None:
            new.settings = replace(new.settings, model=at_address(self.settings.model, base_url))
        return new

    def as_tool(
        self, name: str, description: str, *, effect: Effect = "write", approve: bool | Predicate | Approval = False
    ) -> Tool[..., T]:
        """Make this agent a tool of another, whose run then shares its usage, cancellation and approvals.

        Outside a run, its calls that need approval appear in `result.pending`, if you gave the call a `key`.

        Set timeouts and limits on this agent's own tools. Those look for a dependency in the run's `deps`, then in this
        agent's executor, and then in the outer one.
        """
        return agent_tool(self.settings, name, description, {"effect": effect, "approve": approve})

    def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[T]:
        """Work on `prompt` until the model answers, a call waits for a person, or a limit is reached.

        Once a conversation has accepted a new message, its earlier runs can no longer be resumed. A run's
        `system_prompt` stays until a later run gives another. Several runs may branch from one `previous_run_id`,
        except in a named conversation, where it must be the latest. A `run_id` must be new.
        """
        return run_sync(self._run(prompt, options, THREAD))

    async def arun(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[T]:
        """`run`, for async callers."""
        return await self._run(prompt, options, LOOP)

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Generator[Event[T], None, None]:
        """Do what `run` does, and give the events as they happen. Closing the stream early cancels the run."""
        return streams.stream(partial(_report, partial(self._run, prompt, options)))

    def astream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> AsyncGenerator[Event[T], None]:
        """`stream`, for async callers."""
        return streams.astream(partial(_report, partial(self._run, prompt, options)))

    def resume(self, run: Run[T] | str, **options: Unpack[ResumeOptions]) -> Run[T]:
        """Record a person's answers, and continue from the last recorded step. Harmless on a run that has ended.

        A run that met `max_iterations` or a budget continues under a higher one. One that was cut off asks again.

        It is refused, and the run left as it is, if the agent lacks the tool of a pending or approved call, or a
        dependency that the run was given. `approve` refuses a mapping, so that `{key: False}` cannot pass for a yes.
        Without a journal, a run that has stopped at a limit is remembered for up to a day.
        """
        return run_sync(self._resume(run, options, THREAD))

    async def aresume(self, run: Run[T] | str, **options: Unpack[ResumeOptions]) -> Run[T]:
        """`resume`, for async callers."""
        return await self._resume(run, options, LOOP)

    def stream_resume(self, run: Run[T] | str, **options: Unpack[ResumeOptions]) -> Generator[Event[T], None, None]:
        """Do what `resume` does, and give the events as they happen."""
        return streams.stream(partial(_report, partial(self._resume, run, options)))

    def astream_resume(self, run: Run[T] | str, **options: Unpack[ResumeOptions]) -> AsyncGenerator[Event[T], None]:
        """`stream_resume`, for async callers."""
        return streams.astream(partial(_report, partial(self._resume, run, options)))

    def create(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[T]:
        """Store a run without working on it. `resume` does that, in any process."""
        return run_sync(self._create(prompt, options, THREAD))

    async def acreate(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[T]:
        """`create`, for async callers."""
        return await self._create(prompt, options, LOOP)

    def get(self, run: Run[T] | str) -> Run[T]:
        """Read a stored run as it stands, without working on it."""
        return run_sync(self._get(run, THREAD))

    async def aget(self, run: Run[T] | str) -> Run[T]:
        """`get`, for async callers."""
        return await self._get(run, LOOP)

    def runs(
        self, *, status: Status | None = None, tenant: str | None = None, caller: str | None = None, limit: int = 50
    ) -> list[Run[T]]:
        """List the journal's runs as they stand, newest first. Each filter applies only if it is given."""
        return run_sync(self._runs(THREAD, limit, status=status, tenant=tenant, caller=caller))

    async def aruns(
        self, *, status: Status | None = None, tenant: str | None = None, caller: str | None = None, limit: int = 50
    ) -> list[Run[T]]:
        """`runs`, for async callers."""
        return await self._runs(LOOP, limit, status=status, tenant=tenant, caller=caller)

    def worker(self, *, deps: DepsSource | None = None, max_runs: int = 50) -> Worker:
        """Resume stored runs in the background, for as long as a `with` or `async with` block lasts.

        Within a second or so it takes up each run that has been decided, whose wait has expired, or whose process has
        died. At the block's end running calls get to finish, and their runs are left to the next worker. A sync
        worker gives each run a thread, which may still store a model's answer after the block, but starts no call.

        Those calls have 60 seconds. A dead process's runs are taken up within 3 seconds on the same machine, and within
        30 on another, so `recover` may wait 3 seconds. Workers leave a run alone while another program is at work on
        it. If you call `resume` yourself beside a worker, the model may be asked twice for one turn, but no write is
        made twice.

        A worker does not resume a run that has `failed` or met a limit, a call made outside a run, or a run that the
        service began. A run records some of its tools' names, and a worker takes it if its own agent has one of those
        tools. A run that lacks its `deps` is logged and left, and is tried again every minute.

        Args:
            deps: What `resume` would be given. A function makes them from each run's caller and `tenant`.
            max_runs: How many runs to work on at once. Paused ones do not count.
        """
        from toolrail.agent.background.worker import Worker

        return Worker(self.settings, deps, max_runs)

    def recover(self, *, deps: DepsSource | None = None, max_runs: int = 50) -> list[Run[T]]:
        """Do what `worker` does once, as from cron or a task queue, and give the runs that it worked on.

        A run that cannot go on here is logged and left, and does not keep the others from going on. If the journal or
        a transaction's database was unavailable, it raises `JournalError` once the others are done.
        """
        return start_in_background(self.worker(deps=deps, max_runs=max_runs).recover(THREAD)).result()

    async def arecover(self, *, deps: DepsSource | None = None, max_runs: int = 50) -> list[Run[T]]:
        """`recover`, for async callers."""
        return await self.worker(deps=deps, max_runs=max_runs).recover(LOOP)

    def cancel(self, run: Run[T] | str, *, by: str | None = None) -> Run[T]:
        """End a stored run, whichever process has it. A call that is running finishes, and no other starts.

        The audit names `by` as who cancelled it.
        """
        return run_sync(self._cancel(run, by, THREAD))

    async def acancel(self, run: Run[T] | str, *, by: str | None = None) -> Run[T]:
        """`cancel`, for async callers."""
        return await self._cancel(run, by, LOOP)

    def undo(self, run: Run[T] | str, *, by: str | None = None, deps: DepsSource | None = None) -> UndoReport:
        """End a stored run, and take back its writes, newest first. It undoes none twice, so it can be repeated.

        Each undo is a recorded write named `<tool>.undo`. It has the tool's timeout and its own agent's dependencies,
        and passes no middleware. A write that middleware refused after it had run cannot be settled, so take it back by
        hand. Where there is middleware, the output of a write that finished after its timeout is not stored. Its undo
        then waits for a person's approval, and is given None.
        """
        return run_sync(self._undo(run, by, deps, THREAD))

    async def aundo(self, run: Run[T] | str, *, by: str | None = None, deps: DepsSource | None = None) -> UndoReport:
        """`undo`, for async callers."""
        return await self._undo(run, by, deps, LOOP)

    async def _run(self, prompt: Prompt, options: RunOptions, backend: Backend, driver: Driver = UNATTENDED) -> Run[T]:
        require_known_options("run()", options, RunOptions.__annotations__)
        return await (await RunSession.start(self.settings, prompt, options, backend, driver)).advance()

    async def _create(self, prompt: Prompt, options: RunOptions, backend: Backend) -> Run[T]:
        require_known_options("create()", options, RunOptions.__annotations__)
        require(self.executor.journal, "create() needs somewhere to store the run: pass journal= to the ToolExecutor")
        return (await RunSession.start(self.settings, prompt, options, backend, will_run=False)).snapshot()

    async def _resume(
        self, run: Run[T] | str, options: ResumeOptions, backend: Backend, driver: Driver = UNATTENDED
    ) -> Run[T]:
        require_known_options("resume()", options, ResumeOptions.__annotations__)
        replies = replies_of(options)
        if (
            isinstance(run, Run)
            and run.status not in RESUMABLE + AT_A_LIMIT
            and not (options.get("settle") or options.get("results"))
        ):
            return run
        session = await RunSession.open(self.settings, run_id_of(run), backend, driver, options.get("deps"))
        session.require_dependencies()
        await session.decide(replies, options.get("by"))
        limits = options.get("max_iterations"), options.get("token_budget"), options.get("cost_budget")
        if limits != (None, None, None) or not replies:  # An answer that arrives twice is no request for more room.
            await session.extend(*limits)
        if not replies:  # With answers, the audit has the name already.
            await session.reopen(options.get("by"))
        elif session.state.is_stopped:
            await session.reopen()
        return await session.advance()

    async def _get(self, run: Run[T] | str, backend: Backend) -> Run[T]:
        store = self.executor.store
        state = await store.access(backend, partial(load_state, store, run_id_of(run)))
        try:
            stored = state.to_run(self.settings.typed.parse if self.settings.typed else str)
        except ToolError as error:
            raise UsageError(f"The answer of run {state.id} does not fit this agent's output_type.") from error
        if stored.pending:  # People may have voted, edited or decided since it paused.
            stored = replace(stored, pending=await store.access(backend, partial(still_pending, store, stored.pending)))
        return await with_plan(stored, store, backend)

    async def _runs(self, backend: Backend, limit: int, **filters: Any) -> list[Run[T]]:
        journal, statuses = self.executor.journal, get_args(Status)
        if journal is None:
            raise UsageError("runs() lists the runs in a journal: pass journal= to the ToolExecutor.")
        require(filters["status"] in (None, *statuses), f"status is one of {', '.join(statuses)}")
        require(type(limit) is int and limit >= 0, "limit must be a whole number, 0 or more")
        runs = []
        for record in await backend.blocking(partial(journal.runs, limit=limit, **filters)):
            with suppress(UsageError, NotFoundError):  # Its answer is of another agent's type, or it was just pruned.
                runs.append(await self._get(record.id, backend))
        return runs

    async def _undo(self, run: Run[T] | str, by: str | None, deps: DepsSource | None, backend: Backend) -> UndoReport:
        require(self.executor.journal, "undo() needs a record of the run's writes: pass journal= to the ToolExecutor")
        return await (await RunSession.open(self.settings, run_id_of(run), backend, deps=deps)).undo(by)

    async def _cancel(self, run: Run[T] | str, by: str | None, backend: Backend) -> Run[T]:
        return await (await RunSession.open(self.settings, run_id_of(run), backend)).cancel(by)


async def _report(work: Callable[[Backend, Driver], Awaitable[Run[Any]]], backend: Backend, channel: Channel) -> None:
    channel.post(RunEnded(await work(backend, Driver(channel.post, channel.drained))))
