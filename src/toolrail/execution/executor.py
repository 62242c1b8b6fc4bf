"""`ToolExecutor`: tools, and the policy under which their calls run."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import JournalError, ToolError, UsageError
from toolrail.events import CallEvent
from toolrail.execution import dependencies
from toolrail.execution.batch import Batch
from toolrail.execution.call import Call, Outcome
from toolrail.execution.capacity import Rates
from toolrail.execution.context import Activity, RunContext
from toolrail.execution.dependencies import Deps, DepsSource
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.failures import journal_unavailable, key_conflict
from toolrail.execution.identity import pin
from toolrail.execution.knowledge import BLIND
from toolrail.execution.model_turns import find_copies, skipped_result
from toolrail.execution.notifier import Notifier, OnPending
from toolrail.execution.pipeline import must_record, pipeline_of, result_of
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.review.controls import Controls
from toolrail.execution.review.inbox import Inbox
from toolrail.execution.settings import (
    MAX_CONTENT,
    Approver,
    BoundTool,
    ExecutorSettings,
    Middleware,
    digest,
    has_untrusted_tools,
)
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.memory import MemoryStore
from toolrail.runtime.backends import LOOP, THREAD, Backend, run_sync
from toolrail.schema.validation.parse import parse_arguments
from toolrail.tools.options import Exceptions
from toolrail.tools.registry import ToolRegistry, Tools, as_registry
from toolrail.tools.tool import Tool
from toolrail.utils.checks import exception_classes, require, require_count, require_name, require_positive, takes

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

JournalLike: TypeAlias = "str | os.PathLike[str] | Journal"
OnEvent: TypeAlias = Callable[[CallEvent], None]

_MAX_SHARED_CONTEXTS = 256
_NO_KEY = CallKey("")


class ToolExecutor(Inbox, Controls):
    """Runs calls. A failing call is a result, never an exception. Safe to share between threads and event loops.

    Sync and async tools work from sync and async callers, and context variables carry over to the tool. Rate limits,
    `max_concurrency` and caches hold within one process, unless `limits` shares the rate limits.

    **Without a journal**, the executor keeps in memory whatever waits or has an unknown outcome, and for up to a day
    about 8 MB of what has ended. So a `history=` is checked for repeats. Another executor can go only by what
    `run.messages` itself says.

    **Middleware** takes `(call, context, proceed)`, and these rules hold for it:

    - To change the arguments, pass `proceed` a new `ToolCall`. It is validated again, and an approver sees the new
      ones.
    - A second `proceed()` never repeats a side effect.
    - If it replaces a write's result with an error, the model is told that the write may have happened.
    - It sees a result before that is cut to size. If it changes only `content`, your program still gets the whole
      `output`.
    - A result that arrives after its timeout passes no middleware, so only its success is stored.
    - A result that a person or `reconcile` supplies is stored as given, and passes middleware when it is read.
    - It runs again when a paused call resumes, and when a result comes from the journal, which it can refuse. Its
      changes are not applied twice, unless its code or settings have changed since.

    **`on_pending`** is called when a call starts to wait, and again after an edit. A sync function runs in a thread of
    its own. An async one runs on the event loop of your async calls or your worker, so it can use your connection
    pools. A program with no such loop gets one of toolrail's. If the function raises or takes over 30 seconds, it is
    called again, after 2 seconds at first and hourly at last. After a crash, the next executor with these tools sends
    the notice. For an async function, it does so at its first call or when its worker starts. A program's exit waits up
    to 5 seconds for notices that are due.

    Args:
        timeout: Seconds for each try, unless the tool has its own. None switches it off.
        max_retries: Further tries after a failure, as far as the tool's effect allows.
        parallel: Run a whole batch at once, whatever the effects.
        deps: Values for `Injected` parameters by name, or a function of the caller that gives them. A call's own `deps`
            override them.
        approver: Asked about each call that needs approval. Only `True` approves.
        journal: A SQLite file's path or a database URL, in which writes are claimed before they start.
        on_pending: Told of each call that starts to wait, at least once.
        middleware: Functions that wrap each valid call. The first is the outermost.
        limits: A `redis://` URL, for rate limits that hold across processes.
        case_insensitive: Ignore the letter case of tool names.
        max_content: The model sees this many characters of a result. JSON is cut between rows, and other text keeps its
            start and its end.
        show_errors: Exception classes whose text the model may see.
        refusals: Exception classes which mean that nothing happened. The model sees their text.
        audit_reads: Record every read in the journal too, which costs two commits each.
        trace_content: Put arguments and results on OpenTelemetry spans.
    """

    def __init__(
        self,
        tools: Tools,
        *,
        timeout: float | None = 30,
        max_retries: int = 2,
        parallel: bool = False,
        deps: DepsSource | None = None,
        approver: Approver | None = None,
        journal: JournalLike | None = None,
        on_pending: OnPending | None = None,
        middleware: Iterable[Middleware] = (),
        limits: str | None = None,
        case_insensitive: bool = False,
        max_content: int = MAX_CONTENT,
        show_errors: Exceptions = (),
        refusals: Exceptions = (),
        audit_reads: bool = False,
        trace_content: bool = False,
    ) -> None:
        require(not isinstance(tools, ToolExecutor), "An executor in an executor would lose its policy: use replace()")
        require_positive("timeout", timeout)
        require_count("max_retries", max_retries)
        require(max_content > 0, "max_content must be above 0")
        require(approver is None or callable(approver), "approver must be a function of the pending call")
        require(isinstance(middleware, Iterable), "middleware takes a list of functions")
        middleware = tuple(middleware)
        require(all(takes(each, 3) for each in middleware), "Middleware is a function of (call, context, proceed)")
        dependencies.require_source(deps)
        self.settings = ExecutorSettings(
            as_registry(tools),
            timeout,
            max_retries,
            run_in="thread",
            parallel=parallel,
            case_insensitive=case_insensitive,
            middleware=middleware,
            max_content=max_content,
            show_errors=exception_classes("show_errors", show_errors),
            refusals=exception_classes("refusals", refusals),
            trace_content=trace_content,
            audit_reads=audit_reads,
            rates=Rates(limits) if limits else None,
        )
        self.deps: DepsSource = deps or {}
        self.approver = approver
        self.journal = None if journal is None else _open(journal)
        self.store: Store = self.journal or MemoryStore()
        self._shared_contexts: dict[str | None, RunContext] = {}
        """A call on its own changes nothing in its context, so all of one caller's can share one."""
        self._start_notices(on_pending)

    @property
    def registry(self) -> ToolRegistry:
        return self.settings.registry

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self.registry)

    def replace(
        self,
        *,
        journal: JournalLike | None = None,
        limits: str | None = None,
        approver: Approver | None = None,
        on_pending: OnPending | None = None,
    ) -> ToolExecutor:
        """Copy it: the same tools and policy, with what is given here in place of its own."""
        new = copy(self)
        new.journal = self.journal if journal is None else _open(journal)
        new.store = new.journal or self.store
        new.approver, new._shared_contexts = approver or self.approver, {}
        if limits or on_pending:
            new.settings = replace(self.settings, rates=Rates(limits) if limits else self.settings.rates)
        new._start_notices(on_pending)
        return new

    def execute(
        self,
        call: ToolCall,
        *,
        key: str | None = None,
        deps: DepsSource | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        on_event: OnEvent | None = None,
        allowed_tools: Collection[str] | None = None,
    ) -> ToolResult:
        """Run one call, and give its result.

        Args:
            key: With it, the call runs at most once: a known key returns the stored result. It needs a journal.
            deps: Values for `Injected` parameters, which override the executor's.
            caller: Who asks. Each caller has keys of their own, and the audit names them.
            tenant: Whose data it is. It keeps keys and budgets apart, and fills an `Injected` parameter `tenant`.
            on_event: It is told when the call starts, makes progress and ends.
            allowed_tools: Neither the call nor a script's call can be of any other tool.
        """
        return run_sync(self.run_one(call, THREAD, key, deps, caller, tenant, on_event, allowed_tools))

    async def aexecute(
        self,
        call: ToolCall,
        *,
        key: str | None = None,
        deps: DepsSource | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        on_event: OnEvent | None = None,
        allowed_tools: Collection[str] | None = None,
    ) -> ToolResult:
        """`execute`, for async callers."""
        return await self.run_one(call, LOOP, key, deps, caller, tenant, on_event, allowed_tools)

    def execute_all(
        self,
        calls: Iterable[ToolCall],
        *,
        key: str | None = None,
        deps: DepsSource | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        on_event: OnEvent | None = None,
        allowed_tools: Collection[str] | None = None,
    ) -> list[ToolResult]:
        """Run several calls, reads side by side and writes one at a time. Give one result for each, in order.

        The options are those of `execute`, and `key` stands for the whole batch.

        The calls of the batch `a` have the keys `a:0`, `a:1` and so on. A key of your own that collides with one of
        those is refused.
        """
        return run_sync(self.run_batch(list(calls), THREAD, key, deps, caller, tenant, on_event, allowed_tools))

    async def aexecute_all(
        self,
        calls: Iterable[ToolCall],
        *,
        key: str | None = None,
        deps: DepsSource | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        on_event: OnEvent | None = None,
        allowed_tools: Collection[str] | None = None,
    ) -> list[ToolResult]:
        """`execute_all`, for async callers."""
        return await self.run_batch(list(calls), LOOP, key, deps, caller, tenant, on_event, allowed_tools)

    # The rest is for toolrail's own entries.

    async def run_one(
        self,
        request: ToolCall,
        backend: Backend,
        key: str | None = None,
        deps: DepsSource | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        emit: OnEvent | None = None,
        allowed: Collection[str] | None = None,
        scope: str | None = None,
    ) -> ToolResult:
        """`execute`, on either backend. A stored call that is made again keeps the `scope` that its record has."""
        tool = self.settings.bind(request.name if type(request) is ToolCall else _name_of(request))
        pipeline = tool.pipeline or pipeline_of(tool)
        is_plain = deps is None and tenant is None and emit is None and allowed is None
        context = self._shared_contexts.get(caller) if is_plain and (caller is None or type(caller) is str) else None
        if context is None:
            context = await self.new_context(backend, deps, caller, tenant, emit=emit, allowed=allowed)
            if is_plain and isinstance(self.deps, Mapping):
                self._share(context)
        if tool.needs:
            tool.require_dependencies(context.deps)
        may_need_record = pipeline.needs_record or self.journal
        if key is None and not (may_need_record and must_record(tool, context)):
            call = Call(request, tool, context, backend, CallKey.random() if pipeline.needs_key else _NO_KEY)
            handler = pipeline.whole if self.store.switches.may_be_off() else pipeline.short
            outcome: Outcome = await handler(call, Attempt(call))
            return outcome if type(outcome) is ToolResult else call.as_result(outcome)
        stored_key = CallKey.random() if key is None else self._stored_key(key, caller, tenant)
        exchange = stored_key if tool.has_children or scope else None
        context = replace(
            context, scope=scope or exchange, exchange=exchange, can_wait=key is not None, activity=Activity()
        )
        return await result_of(Call(request, tool, context, backend, stored_key, is_recorded=True))

    async def run_batch(
        self,
        requests: Sequence[ToolCall],
        backend: Backend,
        key: str | None = None,
        deps: DepsSource | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        emit: OnEvent | None = None,
        allowed: Collection[str] | None = None,
        copies: Mapping[int, int] | None = None,
    ) -> list[ToolResult]:
        """`execute_all`, on either backend. `Batch` explains `copies`."""
        if len(requests) == 1 and key is None:
            return [await self.run_one(requests[0], backend, None, deps, caller, tenant, emit, allowed)]
        is_keyed = key is not None
        batch_key = CallKey.random() if key is None else self._stored_key(key, caller, tenant)
        fields = {"emit": emit, "allowed": allowed, "can_wait": is_keyed, "scope": batch_key, "exchange": batch_key}
        context = await self.new_context(backend, deps, caller, tenant, **fields)
        calls = []
        for position, request in enumerate(requests):
            tool = self.settings.bind(_name_of(request))
            is_recorded = is_keyed or must_record(tool, context)
            tool.require_dependencies(context.deps)
            calls.append(Call(request, tool, context, backend, batch_key.child(position), is_recorded, batch_key))
        error = (
            await backend.blocking(partial(self._check_batch_fingerprint, batch_key, requests)) if is_keyed else None
        )
        if error:
            return [skipped_result(request, error) for request in requests]
        copies = find_copies(requests) if copies is None else copies
        batch = Batch(calls, context, backend, parallel=self.settings.parallel, copies=copies)
        await batch.run()
        return [batch.results[position] for position in range(len(calls))]

    async def new_context(
        self, backend: Backend, deps: DepsSource | None, caller: str | None, tenant: str | None, **fields: Any
    ) -> RunContext:
        """Build what the calls of one batch or run share. `fields` are more of `RunContext`'s."""
        for name, value in ("caller", caller), ("tenant", tenant):
            if value is not None:
                require_name(name, value)
        require(not isinstance(fields.get("allowed"), str), "allowed_tools takes a list of names")
        passed = {} if deps is None else await dependencies.resolve_deps(deps, caller, tenant, backend)
        shared, given = self.deps, passed
        if not isinstance(shared, Mapping):
            shared, given = {}, {**await dependencies.resolve_deps(shared, caller, tenant, backend), **passed}
        if tenant is not None:
            dependencies.require_same_tenant(passed, tenant)
            shared = {**shared, "tenant": tenant}
        if given:
            # The tenant is part of every call's identity already, however it is passed.
            pinned = pin({name: value for name, value in passed.items() if name != "tenant" or tenant is None})
            fields |= {"exclusive": dependencies.locks_for(given), "given": frozenset(given), "pinned": pinned}
        if self.settings.derive(has_untrusted_tools):
            fields.setdefault("watch", BLIND)  # An entry that sees the conversation says so.
        merged = {**shared, **given} if given else shared
        return RunContext(self.store, self.settings, merged, caller, tenant, approver=self.approver, **fields)

    def require_dependencies(self, deps: Deps | None = None, tools: Iterable[Tool[..., Any]] | None = None) -> None:
        """Raise if a tool would lack a dependency. A function of the caller is taken to give them all."""
        needy = self.settings.derive(_needy_tools) if tools is None else map(self.settings.bind_tool, tools)
        if needy and isinstance(self.deps, Mapping):
            available = {**self.deps, **deps} if deps else self.deps
            for tool in needy:
                tool.require_dependencies(available)

    def may_ask(self, name: str) -> bool:
        """Tell whether a policy may want a person to approve a call of this tool."""
        return policies_of(self.settings.bind(name)).may_ask

    def may_wait(self, name: str) -> bool:
        """Tell whether a call of this tool may have to wait: for a person, for its result, or for calls of its own."""
        return policies_of(self.settings.bind(name)).may_wait

    def records(self, name: str) -> bool:
        """Tell whether a call of this tool gets a record even when it has no key."""
        tool = self.settings.bind(name)
        return must_record(tool, RunContext(self.store, self.settings, {}))

    def _share(self, context: RunContext) -> None:
        if len(self._shared_contexts) >= _MAX_SHARED_CONTEXTS:
            self._shared_contexts = {}
        self._shared_contexts[context.caller] = context

    def _stored_key(self, key: str, caller: str | None, tenant: str | None) -> CallKey:
        require(self.journal, "key= needs somewhere to remember it: pass journal= to the ToolExecutor")
        require_name("key", key)
        for name, value in ("caller", caller), ("tenant", tenant):
            if value is not None:
                require_name(name, value)
        return CallKey.given(key, caller, tenant)

    def _check_batch_fingerprint(self, key: CallKey, requests: Sequence[ToolCall]) -> ToolError | None:
        """Bind the key to these calls as they were sent, or another batch under the same key could run in part."""
        assert self.journal
        fingerprint = digest({"calls": [[request.name, _parsed(request)] for request in requests]})
        try:
            return None if self.journal.marks.bind_batch(str(key), fingerprint) else key_conflict(key)
        except JournalError as error:
            return journal_unavailable(error)

    def _start_notices(self, on_pending: OnPending | None) -> None:
        if on_pending is not None:
            require(callable(on_pending), "on_pending must be a function of the pending call")
            self.settings.notifier = Notifier(on_pending, self.settings.all_names)
        if self.settings.notifier and self.journal:  # A process before this one may have died with some to send.
            self.settings.notifier.start(self.journal)


def _needy_tools(settings: ExecutorSettings) -> list[BoundTool]:
    tools = (settings.bind_tool(tool) for tool in settings.registry if tool.signature.injected or tool.policy)
    return [tool for tool in tools if tool.needs]


def _name_of(request: ToolCall) -> str:
    try:
        return request.name
    except AttributeError:
        raise UsageError(f"A call is a ToolCall(id, name, arguments), not a {type(request).__name__}.") from None


def _parsed(request: ToolCall) -> object:
    with suppress(ToolError):
        return parse_arguments(request.arguments, [])
    return None


def _open(journal: JournalLike) -> Journal:
    from toolrail.journal.store import Journal

    require(
        isinstance(journal, str | os.PathLike | Journal), "journal takes a file's path, a database URL or a Journal"
    )
    return journal if isinstance(journal, Journal) else Journal(journal)
