"""Answers a read from its recent successes. A write clears the caches of its executor's reads."""

from collections.abc import Hashable
from typing import Any

from toolrail.calls import ToolResult
from toolrail.execution.cache import MISS, Cache
from toolrail.execution.call import Call, Handler, Outcome
from toolrail.execution.settings import BoundTool
from toolrail.schema.validation.parse import canonical
from toolrail.tools.tool import Tool
from toolrail.utils.identity_key import IdentityKey


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if tool.options.cache:
        return _reading(inner, _cache_of(tool.tool), tool.options.cache)
    caches = [] if tool.is_read else [_cache_of(read) for read in tool.settings.registry.cached.values()]
    return _clearing(inner, caches) if caches else inner


def _reading(inner: Handler, cache: Cache, max_age: float) -> Handler:
    async def read(call: Call) -> Outcome:
        key, generation = _key_of(call), cache.generation
        if (output := cache.get(key, max_age)) is not MISS:
            return call.succeeded(output)
        outcome = await inner(call)
        if isinstance(outcome, ToolResult) and not outcome.error:
            cache.put(key, outcome.output, generation)
        return outcome

    return read


def _clearing(inner: Handler, caches: list[Cache]) -> Handler:
    def clear(_: object = None) -> None:
        for cache in caches:
            cache.clear()

    async def write(call: Call) -> Outcome:
        try:
            return await inner(call)
        finally:
            clear()
            if call.attempt.job:  # It may yet land.
                call.attempt.job.add_done_callback(clear)

    return write


def _cache_of(tool: Tool[..., Any]) -> Cache:
    cache: Cache = tool.state.setdefault(Cache, Cache())
    return cache


def _key_of(call: Call) -> Hashable:
    tool, context = call.tool.tool, call.context
    deps = tuple(IdentityKey(context.deps.get(name)) for name in tool.signature.injected)
    function = getattr(tool.func, "__func__", tool.func)  # Partials of one tool share its state, but not its answers.
    return IdentityKey(function), context.caller, context.tenant, deps, canonical(call.arguments)
