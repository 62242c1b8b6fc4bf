"""Calls under another framework's loop, which asks for approval in its own way. They take the one path."""

import hashlib
import json
import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import JournalError
from toolrail.execution.call import Call, Suspended
from toolrail.execution.context import Activity
from toolrail.execution.dependencies import Deps
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.pipeline import pipeline_of, result_of, run_attempt
from toolrail.execution.policies.requests import DraftRequests
from toolrail.execution.settings import Approver
from toolrail.journal.keys import CallKey
from toolrail.runtime.backends import Backend

_MAX_RUNS = 1024
"""No framework says when a run ends, so the oldest make room."""


@dataclass(frozen=True, slots=True)
class Origin:
    """What a framework tells of where a call comes from."""

    deps: Deps | None = None
    caller: str | None = None
    run: Hashable = None
    key: str | None = None
    """It is the same if the framework replays this call, and never for another call."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:40]


class HostedCalls:
    def __init__(self, executor: ToolExecutor) -> None:
        self._executor = executor
        self._as_sent = executor.settings.without_middleware()
        """The framework shows a person the model's own arguments, so those are what is asked about."""
        self._runs: dict[Hashable, tuple[str, Activity]] = {}
        self._lock = threading.Lock()

    async def must_ask(self, request: ToolCall, origin: Origin, backend: Backend, *, remember: bool = False) -> bool:
        """Tell whether the framework is to ask a person. If this errs, `run` still refuses an unapproved call.

        With `remember` it stays so for the key, or a predicate that changes its mind could overrule a denial.
        """
        if self._executor.approver or not self._executor.may_ask(request.name):
            return False
        drafts = DraftRequests()
        call = await self._as_shown(request, origin, backend, None)
        outcome = await run_attempt(Attempt(call, is_preview=True, drafts=drafts))
        is_needed = isinstance(outcome, Suspended) and bool(drafts.changes) and not call.tool.approval.needs_names
        if not (remember and origin.key):
            return is_needed
        marks, mark = call.context.store.marks, f"asked-{origin.key}"
        try:
            if is_needed:
                await call.in_store(marks.update, mark, lambda _: {})
            return is_needed or await call.in_store(marks.get, mark) is not None
        except JournalError:
            return True

    async def run(self, request: ToolCall, origin: Origin, backend: Backend, *, approved: bool = False) -> ToolResult:
        """Run a call. `approved` says that a person has approved it as the model sent it, through the framework."""
        origin = replace(origin, key=origin.key or CallKey.random())
        if approved and not self._executor.approver:
            await run_attempt(Attempt(await self._as_shown(request, origin, backend, lambda _: True), is_preview=True))
        return await result_of(await self._call(request, origin, backend))

    async def denied(self, request: ToolCall, origin: Origin, reason: str, backend: Backend) -> ToolResult:
        """Give the result of a denial, for a framework that has none of its own."""
        return (await self._call(request, origin, backend)).denied(reason)

    async def _as_shown(self, request: ToolCall, origin: Origin, backend: Backend, approver: Approver | None) -> Call:
        call = await self._call(request, origin, backend)
        context = replace(call.context, approver=approver, can_wait=approver is None)
        return call._replace(tool=self._as_sent.bind(request.name), context=context)

    async def _call(self, request: ToolCall, origin: Origin, backend: Backend) -> Call:
        executor, tool = self._executor, self._executor.settings.bind(request.name)
        scope, activity = self._run(origin.run)
        fields = {"scope": scope, "exchange": scope, "activity": activity}
        context = await executor.new_context(backend, origin.deps, origin.caller, None, **fields)
        tool.require_dependencies(context.deps)
        # Frameworks replay calls when they resume, so every write is recorded.
        is_recorded = pipeline_of(tool).needs_record or (tool.is_known and not tool.is_read)
        key = CallKey(key_of(origin.caller, origin.key)) if origin.key else CallKey.random()
        return Call(request, tool, context, backend, key, is_recorded)

    def _run(self, run: Hashable) -> tuple[str, Activity]:
        """Give the scope of a framework's run, and what this process knows of it."""
        new = key_of(run) if isinstance(run, str | tuple) else CallKey.random(), Activity()
        if run is None:
            return new
        with self._lock:
            known = self._runs[run] = self._runs.pop(run, new)
            if len(self._runs) > _MAX_RUNS:
                del self._runs[next(iter(self._runs))]
        return known
