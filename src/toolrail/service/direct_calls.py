"""Calls that a client makes itself, outside any run.

Such a call may wait for a person long after its request has been answered, and no run is there to resume it. So the
service sends it again itself, as its caller and under its caller's key. That is safe however often it happens, and on
however many replicas, because the executor runs the call of a key only once.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable
from functools import partial
from secrets import token_hex
from weakref import WeakValueDictionary

from toolrail.agent import Background, TryLater
from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolErrorType
from toolrail.execution import ToolExecutor
from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.runtime.backends import LOOP
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.directory import Directory
from toolrail.service.errors import Problem
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool
from toolrail.utils.checks import nearest

_PASSING = (ToolErrorType.UNAVAILABLE, ToolErrorType.RATE_LIMIT)
IDLE_SECONDS = 10.0
"""A call with no claim is left alone for this long after a change: its maker may still be at it."""


class Calls:
    """Makes a caller's direct calls, and makes them again under their keys once they have been decided."""

    def __init__(self, executor: ToolExecutor, callers: Directory, background: Background) -> None:
        self._executor, self._callers, self._background = executor, callers, background
        self._under_way = Counter[str]()
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    def tools_for(self, caller: Caller) -> list[Tool[..., object]]:
        return [tool for tool in self._executor if caller.may_call(tool.name)]

    def resolve(self, name: str, caller: Caller) -> Tool[..., object]:
        bound = self._executor.settings.bind(name)
        if not bound.is_known:
            hint = nearest(name[:100], [tool.name for tool in self.tools_for(caller)])
            raise Problem(404, "not_found", f"There is no tool named {name[:100]!r}. {hint}")
        if not caller.may_call(bound.tool.name):
            raise Problem(403, "permission", f"You may not use {bound.tool.name}.")
        return bound.tool

    async def execute(self, call: ToolCall, caller: Caller, key: str | None) -> tuple[ToolResult, str | None]:
        """Give the result, and the call's key in the journal if it has one. A plain read needs no record."""
        tool = self.resolve(call.name, caller)
        if key is None and self._executor.records(tool.name):
            key = token_hex(12)
        if key is None:
            return await self._call(call, caller, None), None
        # In a task of its own, so that a client that hangs up cannot tear it.
        work = self._background.start(self._call_under_key(call, caller, key))
        return await asyncio.shield(work), str(CallKey.given(key, *caller.identity))

    async def edits_to(self, name: str, key: str) -> JsonObject:
        """Give the arguments that an approver has changed, which the caller must not take to be as sent."""
        approval, journal = self._executor.settings.bind(name).approval, self._executor.journal
        record = await in_thread(journal.call, key) if journal and approval.editable else None
        return {name: record.subject.shown.get(name) for name in record.subject.edits} if record else {}

    def is_working_on(self, record: CallRecord) -> bool:
        return record.key in self._under_way

    def resume(self, record: CallRecord) -> None:
        """Take up a call that was decided, or whose process died. The executor judges whether it may run."""
        self._background.persist(partial(self._complete, record))

    async def repeat(self, record: CallRecord) -> ToolResult | None:
        """Make a stored call again under its key, which for a finished call gives its result, through middleware."""
        caller = await self.maker_of(record)
        if caller is None or record.subject.is_erased:
            return None
        call, key = ToolCall("call", record.name, record.subject.sent), record.key.as_given(*caller.identity)
        return await self._call_under_key(call, caller, key, record.scope)

    async def maker_of(self, record: CallRecord) -> Caller | None:
        """Give the caller as whom this service can make a stored call again, if there is one."""
        if not (_has_callers_key(record) and record.name in self._executor.registry):
            return None
        caller = await self._callers.find(record.caller, record.tenant)
        return caller if caller and caller.may_call(record.name) else None

    async def is_revoked(self, record: CallRecord) -> bool:
        """Tell whether it is a call that a caller made themselves, and may no longer make."""
        caller = await self._callers.find(record.caller, record.tenant) if _has_callers_key(record) else None
        return caller is not None and not caller.may_call(record.name)

    def _call(self, call: ToolCall, caller: Caller, key: str | None, scope: str | None = None) -> Awaitable[ToolResult]:
        """Make the call as the caller. `allowed` also limits the calls that a script makes."""
        return self._executor.run_one(
            call, LOOP, key, caller.dependencies, caller.name, caller.tenant, allowed=caller.tools, scope=scope
        )

    async def _call_under_key(self, call: ToolCall, caller: Caller, key: str, scope: str | None = None) -> ToolResult:
        stored_key = CallKey.given(key, *caller.identity)
        self._under_way[stored_key] += 1
        try:
            return await self._call(call, caller, key, scope)
        finally:
            self._under_way[stored_key] -= 1
            if not self._under_way[stored_key]:
                del self._under_way[stored_key]

    async def _complete(self, record: CallRecord) -> None:
        """Make a decided call. One that was tried and failed is its caller's to send again."""
        assert self._executor.journal
        read = partial(self._executor.journal.call, record.key)
        # A decision and the sweeper may both bring it. Whichever comes second must see how the first try ended.
        async with self._turns.setdefault(record.key, asyncio.Lock()):
            stored = await in_thread(read)
            result = await self.repeat(record) if stored and stored.state != "failed" else None
            error = result.error if result else None
            if not (error and error.recoverable and error.type in _PASSING):
                return
            stored = await in_thread(read)
            if stored and not stored.result:
                raise TryLater(f"The call {record.key} has not run. {error.message}")


class CallSweeper:
    """Finds the calls that no request will wake: those that have expired, were decided elsewhere, or were cut short.

    It takes up only the calls of this service's callers. Other programs may keep theirs in the same journal.
    """

    def __init__(self, executor: ToolExecutor, calls: Calls) -> None:
        assert executor.journal
        self._journal, self._settings = executor.journal, executor.settings
        self._calls = calls
        self._is_first = True
        self._resumed: set[tuple[object, ...]] = set()
        """How each call stood when it was resumed."""

    async def sweep(self) -> None:
        await in_thread(self._expire_calls)
        await self._resume_calls()
        if self._settings.notifier:
            self._settings.notifier.wake(self._journal)
        self._is_first = False

    def _expire_calls(self) -> None:
        def expire(record: CallRecord) -> list[lifecycle.Event]:
            return [lifecycle.Expired()] if record.is_overdue(self._journal.now()) else []

        for record in self._journal.search.overdue_calls():
            self._journal.update(record.key, expire)

    async def _resume_calls(self) -> None:
        records = await in_thread(self._journal.search.unfinished_calls)
        # A call that a switch has held has not changed, but it can run once that switch is gone.
        switches = tuple(await in_thread(self._journal.switches.read)) if records else ()
        resumed: set[tuple[object, ...]] = set()
        for record in records:
            changed = None if self._calls.is_working_on(record) else await self._due_since(record)
            if changed is None:
                continue
            state = record.key, changed, switches
            if state in self._resumed:
                resumed.add(state)
            elif await self._calls.maker_of(record):
                resumed.add(state)
                self._calls.resume(record)
        self._resumed = resumed

    async def _due_since(self, record: CallRecord) -> float | None:
        """Give the time of a call's last change; None while another process may be working on it."""
        now = self._journal.now()
        if record.state == "delegated":  # It has no claim to tell by.
            changed = await in_thread(self._journal.search.last_change_under, record)
            return changed if self._is_first or changed <= now - IDLE_SECONDS else None
        return record.updated if record.state == "ready" or record.is_in_doubt(now) else None


def _has_callers_key(record: CallRecord) -> bool:
    """Tell whether its caller chose its key. Any other call, sent again, would get a new key and so run twice."""
    key, who = record.key, (record.caller, record.tenant)
    return not (record.run_id or record.batch or record.parent) and CallKey.given(key.as_given(*who), *who) == key
