"""Calls under another framework's loop, which asks for approval in its own way. They take the one path."""

import hashlib
import json
import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.errors import Denied, JournalError
from toolrail.execution.call import Call
from toolrail.execution.context import Storage
from toolrail.execution.dependencies import Deps
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.history import History
from toolrail.execution.pipeline import run_call
from toolrail.execution.settings import Approver
from toolrail.journal.keys import CallKey
from toolrail.runtime.backends import Backend

_MAX_RUNS = 1024
"""No framework says when a run ends, so the histories of the oldest make room."""


@dataclass(frozen=True, slots=True)
class Origin:
    """What a framework tells of where a call comes from."""

    deps: Deps | None = None
    caller: str | None = None
    run: Hashable = None
    key: str | None = None
    """The same if the framework replays this call, and never for another call."""


class _WouldAsk(Denied):
    pass


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:40]


class HostedCalls:
    def __init__(self, executor: ToolExecutor) -> None:
        self._executor = executor
        self._as_sent = executor.settings.without_middleware()
        """The framework shows a person the model's own arguments, so those are what is asked about."""
        self._histories: dict[Hashable, History] = {}
        self._lock = threading.Lock()

    async def must_ask(self, request: ToolCall, origin: Origin, backend: Backend, *, remember: bool = False) -> bool:
        """Tell whether the framework is to ask a person. If this errs, `run` still refuses an unapproved call.

        With `remember` it stays so for the key, or a predicate that changes its mind could overrule a denial.
        """
        if self._executor.approver or not self._executor.settings.bind(request.name).options.approve:
            return False
        outcome = await run_call(call := await self._preview(request, origin, backend, _refuse))
        is_needed = isinstance(outcome, ToolResult) and isinstance(outcome.error, _WouldAsk)
        if not (remember and origin.key):
            return is_needed
        marks, mark = call.journal.marks, f"asked-{origin.key}"
        try:
            if is_needed:
                await backend.blocking(partial(marks.update, mark, lambda _: {}))
            return is_needed or await backend.blocking(partial(marks.get, mark)) is not None
        except JournalError:
            return True

    async def run(self, request: ToolCall, origin: Origin, backend: Backend, *, approved: bool = False) -> ToolResult:
        """Run a call. `approved` says that a person has approved it as the model sent it, through the framework."""
        origin = replace(origin, key=origin.key or CallKey.random())
        if approved and not self._executor.approver:
            await run_call(await self._preview(request, origin, backend, lambda _: True))
        call = await self._call(request, origin, backend)
        return call.as_result(await run_call(call))

    async def denied(self, request: ToolCall, origin: Origin, reason: str, backend: Backend) -> ToolResult:
        """Give the result of a denial, for a framework that has none of its own."""
        return (await self._call(request, origin, backend)).denied(reason)

    async def _preview(self, request: ToolCall, origin: Origin, backend: Backend, approver: Approver) -> Call:
        call = await self._call(request, origin, backend)
        context = replace(call.context, approver=approver)
        return call.with_changes(tool=self._as_sent.bind(request.name), context=context, is_preview=True)

    async def _call(self, request: ToolCall, origin: Origin, backend: Backend) -> Call:
        executor, tool = self._executor, self._executor.settings.bind(request.name)
        # Frameworks replay calls when they resume, so writes are recorded even if only in memory.
        is_recorded = tool.is_known and tool.needs_record
        journal = (executor.journal or await backend.blocking(executor.memory.open)) if is_recorded else None
        fields = {"storage": Storage(journal), "history": self._history(origin.run)}
        context = await executor.new_context(backend, origin.deps, origin.caller, None, **fields)
        tool.require_dependencies(context.deps)
        key = CallKey(key_of(origin.caller, origin.key)) if is_recorded and origin.key else None
        return Call(request, tool, context, backend, key)

    def _history(self, run: Hashable) -> History:
        if run is None:
            return History()
        with self._lock:
            history = self._histories[run] = self._histories.pop(run, History())
            if len(self._histories) > _MAX_RUNS:
                del self._histories[next(iter(self._histories))]
        return history


def _refuse(_: PendingCall) -> bool:
    raise _WouldAsk("")
