"""What the adapters for other agent frameworks share: their calls take the one path, as the calls of a run do."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from secrets import token_hex
from typing import Any

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.errors import JournalError, ToolErrorType
from toolrail.execution.approval import denial
from toolrail.execution.executor import Deps, ToolExecutor
from toolrail.execution.failures import Denied
from toolrail.execution.invocation import Invocation, Scope
from toolrail.execution.path import run_call
from toolrail.execution.rules import require_dependencies
from toolrail.formats import definition
from toolrail.integrations.turns import Turns
from toolrail.journal.records import CallRecord
from toolrail.journal.store import Journal
from toolrail.runtime.backends import Backend
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool

DepsOf = Callable[[Any], Deps]
CallerOf = Callable[[Any], str | None]

_MAX_RUNS_IN_DOUBT = 1024
_PRUNE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Origin:
    """What a framework tells of where a call comes from."""

    context: Any = None
    """The application's own object for this run."""
    run: Hashable = None
    key: str | None = None
    """The same if the framework replays this call, and never for another call."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:40]


def function_of(tool: Tool[..., Any]) -> JsonObject:
    """A name that every provider takes, a description and parameters. The framework may change them."""
    return {"description": "", **deepcopy(definition(tool.spec, "openai-chat")["function"])}


class Bridge:
    def __init__(self, tools: Tools, deps: DepsOf | None, caller: CallerOf | None) -> None:
        self.executor = tools if isinstance(tools, ToolExecutor) else ToolExecutor(tools)
        self.turns = Turns()
        self._deps = deps
        self._caller = caller
        self._doubts: dict[Hashable, dict[str, Invocation | None]] = {}
        self._lock = threading.Lock()
        self._prune_at = 0.0

    def runs_alone(self, name: str) -> bool:
        plan = self.executor.rules.plan(name)
        return bool(plan and not plan.is_read and not self.executor.rules.parallel)

    async def must_ask(self, call: ToolCall, backend: Backend, key: str | None = None) -> bool:
        """Whether the framework is to ask a person. If this errs, the executor still refuses an unapproved call.

        Once that is so under `key`, it stays so: a predicate that changes its mind must not overrule a denial.
        """
        plan = self.executor.rules.plan(call.name)
        if self.executor.approver or not (plan and (rule := plan.tool.options.approve)):
            return False
        is_needed = False
        with suppress(Exception):  # The executor meets the same fault, and reports it.
            _, values = plan.tool.signature.validator.check(call.arguments, [])
            is_needed = rule is True or bool(await backend.resolve(rule(values)))
        if key is None or rule is True:
            return is_needed
        return await backend.blocking(partial(self._remember_asking, key, is_needed))

    async def run(self, call: ToolCall, origin: Origin, backend: Backend, *, approved: bool = False) -> ToolResult:
        """`approved` says that a person has approved this very call, through the framework."""
        executor = self.executor
        caller = self._caller(origin.context) if self._caller else None
        scope = executor.scope(self._deps(origin.context) if self._deps else None, caller)
        key = None
        if plan := executor.rules.plan(call.name):
            require_dependencies(plan.tool, scope.deps)
            if not plan.is_read:
                key, scope.journal = key_of(caller, origin.key or token_hex(16)), await backend.blocking(self._journal)
        scope.doubts = self._doubts.get(origin.run, {})
        invocation = Invocation(call, executor.rules, scope, backend, key)
        scope.approver = executor.approver or partial(_vouch, invocation, approved)
        try:
            return await run_call(invocation)
        finally:
            if scope.doubts and origin.run is not None:
                self._keep_doubts(origin.run, scope.doubts)

    def denied(self, call: ToolCall, reason: str, backend: Backend) -> ToolResult:
        """For a framework that has no denial of its own."""
        return denial(Invocation(call, self.executor.rules, Scope({}), backend, None), reason)

    def _journal(self) -> Journal:
        """Frameworks replay calls when they resume, so writes are recorded even if only in memory."""
        memory = self.executor.memory
        if self.executor.journal:
            return self.executor.journal
        if memory.journal and time.monotonic() < self._prune_at:
            return memory.journal
        self._prune_at = time.monotonic() + _PRUNE_SECONDS
        return memory.open()

    def _remember_asking(self, key: str, is_needed: bool) -> bool:
        mark = CallRecord(f"asked-{key}", "", "done")
        try:
            if is_needed:
                self._journal().save(mark)
            return is_needed or self._journal().call(mark.key) is not None
        except JournalError:
            return True

    def _keep_doubts(self, run: Hashable, doubts: Mapping[str, Invocation | None]) -> None:
        """No framework tells us when a run ends, so the oldest make room."""
        with self._lock:
            self._doubts.setdefault(run, {}).update(doubts)
            if len(self._doubts) > _MAX_RUNS_IN_DOUBT:
                del self._doubts[next(iter(self._doubts))]


def _vouch(call: Invocation, approved: bool, pending: PendingCall) -> bool:
    """An approver for the call that the person saw: not for what middleware made of it, nor for an inner agent's."""
    if not approved:
        raise Denied("This call needs a person's approval, so it has not run.", type=ToolErrorType.PERMISSION)
    seen, _ = call.plan.tool.signature.validator.check(call.call.arguments, [])
    if pending.key != call.identity or not call.is_identical(pending.name, seen):
        raise Denied("This is not the call that was approved, so it has not run.", type=ToolErrorType.PERMISSION)
    return True
