"""Users' wrappers round a valid call: `middleware(call, context, proceed) -> ToolResult`, sync or async."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from toolrail.calls import ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import ToolError
from toolrail.execution.invocation import Invocation
from toolrail.runtime.hosts import Drive, Host

Perform = Callable[[Invocation], Awaitable[ToolResult]]


async def through_middleware(call: Invocation, perform: Perform, depth: int = 0) -> ToolResult:
    """The first middleware is outermost. Each sees the tool's real name and validated arguments."""
    if depth == len(call.rules.middleware):
        return await perform(call)
    middleware, host = call.rules.middleware[depth], call.host
    values = call.fresh_values()
    shown = ToolCall(call.call.id, call.plan.tool.name, {name: _copied(value) for name, value in values.items()})
    context = call.new_context()
    inner: list[ToolResult] = []

    async def proceed(changed: ToolCall = shown, _: ToolContext = context, /) -> ToolResult:
        if inner and not call.plan.is_read and call.started and not (inner[-1].error and inner[-1].error.recoverable):
            return inner[-1]  # A side effect never repeats by itself, whatever a retrying middleware asks for.
        try:
            _adopt(call, changed, values)
        except ToolError as error:
            return call.failed(error)
        inner.append(await through_middleware(call, perform, depth + 1))
        return inner[-1]

    async def on_loop(loop_host: Host) -> Any:
        call.host = loop_host
        return await middleware(shown, context, proceed)  # type: ignore[misc]

    def in_thread(drive: Drive) -> Any:
        return middleware(shown, context, lambda *args, **kwargs: drive(proceed(*args, **kwargs)))

    try:
        is_async = inspect.iscoroutinefunction(middleware) or inspect.iscoroutinefunction(type(middleware).__call__)
        result = await (host.on_loop(on_loop) if is_async else host.bridge(in_thread))
    finally:
        call.host = host
    if not isinstance(result, ToolResult):
        raise TypeError(f"Middleware must return a ToolResult; {middleware!r} returned {type(result).__name__}.")
    # Whatever it made of the result, the call still needs its answer, and a wait for a person still stands.
    return replace(result, tool_call_id=call.call.id, pending=inner[-1].pending if inner else ())


def _adopt(call: Invocation, changed: ToolCall, original: Mapping[str, Any]) -> None:
    """Validate the arguments again, if the middleware changed them."""
    arguments = changed.arguments
    if changed.name != call.plan.tool.name:
        raise TypeError("Middleware may change a call's arguments, but not its tool.")
    if isinstance(arguments, Mapping):
        if arguments == original:
            return
        # What is unchanged goes on as the model sent it: not every value survives being written as JSON.
        kept = {name for name, value in arguments.items() if name in original and value == original[name]}
        arguments = {name: value for name, value in arguments.items() if name not in kept}
        arguments |= {name: value for name, value in call.data.items() if name in kept or name not in original}
    call.data, call.values = call.plan.tool.signature.validator.check(arguments, call.repairs)


def _copied(value: Any) -> Any:
    """A copy, so that a change in place shows. A sentinel is equal only to itself, and stays."""
    with suppress(Exception):
        if (copy := deepcopy(value)) == value:
            return copy
    return value
