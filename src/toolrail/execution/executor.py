"""`ToolExecutor`: tools, and the policy under which their calls run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote

from toolrail.calls import ToolCall, ToolResult
from toolrail.checks import exception_classes, require, require_name, require_positive
from toolrail.events import CallEvent
from toolrail.execution.batch import Batch
from toolrail.execution.invocation import Invocation, Scope
from toolrail.execution.memory import Memory
from toolrail.execution.path import run_call
from toolrail.execution.pins import pin_batch
from toolrail.execution.rates import Rates
from toolrail.execution.rules import MAX_CONTENT, Approver, Middleware, Rules, require_dependencies
from toolrail.execution.turns import unrun
from toolrail.runtime.backends import LOOP, THREAD, Backend, run_sync
from toolrail.tools.options import Exceptions
from toolrail.tools.registry import ToolRegistry, Tools, as_registry
from toolrail.tools.tool import Tool

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

JournalLike: TypeAlias = "str | os.PathLike[str] | Journal"
Deps: TypeAlias = Mapping[str, Any]
OnEvent: TypeAlias = Callable[[CallEvent], None]


class ToolExecutor:
    """Runs calls. A failing call is a result, never an exception. Safe to share between threads and event loops.

    Args:
        timeout: Seconds for each try, unless the tool has its own. None switches it off.
        max_retries: Further tries after a failure, as far as the tool's effect allows.
        parallel: Run a whole batch at once, whatever the effects.
        deps: Values for `Injected` parameters, by name. A call's own `deps` are laid over them.
        approver: Asked about each call that needs approval. Only `True` approves.
        journal: A SQLite file's path or a database URL, in which writes are claimed before they start.
        middleware: Wrappers round each valid call, the first outermost.
        limits: A `redis://` URL, for rate limits that hold across processes.
        case_insensitive: Ignore the letter case of tool names.
        max_content: The model sees this many characters of a result.
        show_errors: Exception classes whose text the model may see.
        trace_content: Put arguments and results on OpenTelemetry spans.
    """

    def __init__(
        self,
        tools: Tools,
        *,
        timeout: float | None = 30,
        max_retries: int = 2,
        parallel: bool = False,
        deps: Deps | None = None,
        approver: Approver | None = None,
        journal: JournalLike | None = None,
        middleware: Iterable[Middleware] = (),
        limits: str | None = None,
        case_insensitive: bool = False,
        max_content: int = MAX_CONTENT,
        show_errors: Exceptions = (),
        trace_content: bool = False,
    ) -> None:
        require(not isinstance(tools, ToolExecutor), "An executor in an executor would lose its policy: use replace()")
        require_positive("timeout", timeout)
        require(max_retries >= 0, "max_retries must be 0 or more")
        require(max_content > 0, "max_content must be above 0")
        self.rules = Rules(
            as_registry(tools),
            timeout,
            max_retries,
            place="thread",
            parallel=parallel,
            case_insensitive=case_insensitive,
            middleware=tuple(middleware),
            max_content=max_content,
            show_errors=exception_classes("show_errors", show_errors),
            trace_content=trace_content,
            rates=Rates(limits) if limits else None,
        )
        self.deps: Deps = deps or {}
        self.approver = approver
        self.journal = None if journal is None else _open(journal)
        self.memory = Memory()

    @property
    def registry(self) -> ToolRegistry:
        return self.rules.registry

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self.registry)

    def replace(
        self, *, journal: JournalLike | None = None, limits: str | None = None, approver: Approver | None = None
    ) -> ToolExecutor:
        """The same tools and policy, with what is given here in place of its own."""
        new = copy(self)
        new.journal = self.journal if journal is None else _open(journal)
        new.approver = approver or self.approver
        new.rules = replace(self.rules, rates=Rates(limits)) if limits else self.rules
        return new

    def execute(
        self,
        call: ToolCall,
        *,
        key: str | None = None,
        deps: Deps | None = None,
        caller: str | None = None,
        on_event: OnEvent | None = None,
    ) -> ToolResult:
        """Run one call. With `key` it runs at most once: a known key returns the stored result."""
        return run_sync(run_call(self._invocation(call, THREAD, key, deps, caller, on_event)))

    async def aexecute(
        self,
        call: ToolCall,
        *,
        key: str | None = None,
        deps: Deps | None = None,
        caller: str | None = None,
        on_event: OnEvent | None = None,
    ) -> ToolResult:
        return await run_call(self._invocation(call, LOOP, key, deps, caller, on_event))

    def execute_all(
        self, calls: Iterable[ToolCall], *, key: str | None = None, deps: Deps | None = None, caller: str | None = None
    ) -> list[ToolResult]:
        """Run a batch as its effects ask: one result for each call, in order. `key` stands for the whole batch."""
        return run_sync(self.run_batch(list(calls), THREAD, key, deps, caller))

    async def aexecute_all(
        self, calls: Iterable[ToolCall], *, key: str | None = None, deps: Deps | None = None, caller: str | None = None
    ) -> list[ToolResult]:
        return await self.run_batch(list(calls), LOOP, key, deps, caller)

    async def run_batch(
        self, calls: Sequence[ToolCall], backend: Backend, key: str | None, deps: Deps | None, caller: str | None
    ) -> list[ToolResult]:
        scope = self.scope(deps, caller)
        for call in calls:
            if plan := self.rules.plan(call.name):
                require_dependencies(plan.tool, scope.deps)
        if key is not None:
            key, scope.journal = self._stored_key(key, caller), self.journal
            if error := await backend.blocking(partial(pin_batch, calls, scope, key)):
                return [unrun(call, error) for call in calls]
        batch = Batch(calls, self.rules, scope, backend, key)
        await batch.run()
        return [batch.results[position] for position in range(len(calls))]

    def scope(self, deps: Deps | None, caller: str | None) -> Scope:
        if caller is not None:
            require_name("caller", caller)
        return Scope({**self.deps, **deps} if deps else self.deps, caller, self.approver)

    def _invocation(
        self,
        call: ToolCall,
        backend: Backend,
        key: str | None,
        deps: Deps | None,
        caller: str | None,
        emit: OnEvent | None,
    ) -> Invocation:
        scope = self.scope(deps, caller)
        scope.emit = emit
        if key is not None:
            key, scope.journal = self._stored_key(key, caller), self.journal
        invocation = Invocation(call, self.rules, scope, backend, key)
        if (plan := invocation.found) and plan.has_hidden:
            require_dependencies(plan.tool, scope.deps)
        return invocation

    def _stored_key(self, key: str, caller: str | None) -> str:
        require(self.journal, "key= needs somewhere to remember it: pass journal= to the ToolExecutor")
        require_name("key", key)
        return key_prefix(caller) + key


def key_prefix(caller: str | None) -> str:
    """It goes before a caller's keys, so that each has its own."""
    return "" if caller is None else f"{quote(caller, safe='')}@"


def _open(journal: JournalLike) -> Journal:
    from toolrail.journal.store import Journal

    return journal if isinstance(journal, Journal) else Journal(journal)
