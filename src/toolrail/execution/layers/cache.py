"""Answers a read from its recent successes. A write clears the caches of its executor's reads."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from toolrail.calls import ToolResult
from toolrail.context import PerCall
from toolrail.execution.call import Call, Outcome
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.identity import identify, pin
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.tools.tool import Tool
from toolrail.utils.identity_key import IdentityKey

MAX_ENTRIES = 256
MISS: Any = object()


class Cache:
    """Recent successes of one read. Outputs go in and come out as copies, so that no caller can change another's."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()
        self._lock = threading.Lock()
        self.generation = 0
        """It goes up with each `clear`, so that a read which began before a write is not kept after it."""

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.generation += 1

    def get(self, key: Hashable, max_age: float) -> Any:
        with self._lock:
            stored, output = self._entries.get(key, (0.0, MISS))
            if output is MISS or time.monotonic() - stored >= max_age:
                return MISS
            self._entries.move_to_end(key)
        return deepcopy(output)

    def put(self, key: Hashable, output: Any, generation: int) -> None:
        with suppress(Exception):  # What cannot be copied is not cached.
            entry = time.monotonic(), deepcopy(output)
            with self._lock:
                if generation == self.generation:
                    self._entries[key] = entry
                if len(self._entries) > MAX_ENTRIES:
                    self._entries.popitem(last=False)


def wrap_read(inner: Handler, tool: BoundTool) -> Handler:
    return _reading(inner, _cache_of(tool.tool), tool.options.cache) if tool.options.cache else inner


def wrap_write(inner: Handler, tool: BoundTool) -> Handler:
    caches = [] if tool.is_read else tool.settings.derive(caches_of)
    return _clearing(inner, caches) if caches else inner


def caches_of(settings: ExecutorSettings) -> list[Cache]:
    """List the caches of an executor's reads, and of its inner agents'."""
    return [_cache_of(tool.tool) for tool in settings.all_tools() if tool.options.cache]


def _reading(inner: Handler, cache: Cache, max_age: float) -> Handler:
    async def read(call: Call, attempt: Attempt) -> Outcome:
        key, generation = _key_of(call), cache.generation
        if key is None:
            return await inner(call, attempt)
        output = cache.get(key, max_age)
        if output is not MISS:
            return call.succeeded(output)
        outcome = await inner(call, attempt)
        if isinstance(outcome, ToolResult) and not outcome.error:
            cache.put(key, outcome.output, generation)
        return outcome

    return read


def _clearing(inner: Handler, caches: list[Cache]) -> Handler:
    def clear(_: object = None) -> None:
        for cache in caches:
            cache.clear()

    async def write(call: Call, attempt: Attempt) -> Outcome:
        try:
            return await inner(call, attempt)
        finally:
            clear()
            if attempt.job:  # It may yet land.
                attempt.job.add_done_callback(clear)

    return write


def _cache_of(tool: Tool[..., Any]) -> Cache:
    cache: Cache = tool.state.setdefault(Cache, Cache())
    return cache


def _key_of(call: Call) -> Hashable | None:
    """Name the call by its identity, and by the very objects among its dependencies, which say whose data it reads.

    None if one is a `PerCall`. What that gives is not known before the tool runs, and may be another tenant's.
    """
    tool, context = call.tool.tool, call.context
    deps = {name: context.deps.get(name) for name in tool.signature.injected}
    if any(isinstance(value, PerCall) for value in deps.values()):
        return None
    identity = identify(call.tool, context, call.arguments, call.values or {})
    plain = pin(deps)
    objects = tuple(plain.get(name) or IdentityKey(value) for name, value in deps.items())
    function = getattr(tool.func, "__func__", tool.func)  # Partials of one tool share its state, but not its answers.
    return IdentityKey(function), context.caller, identity.key, objects
