"""Users' wrappers round a valid call: `middleware(call, context, proceed) -> ToolResult`, sync or async."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.invocation import Invocation
from toolrail.runtime.hosts import Drive, Host

Perform = Callable[[Invocation], Awaitable[ToolResult]]


class Chain:
    """One call's way through the middleware. However often they proceed, a side effect does not repeat."""

    def __init__(self, call: Invocation, perform: Perform) -> None:
        self._call, self._perform = call, perform
        self._under_way = threading.Lock()
        self._pending: list[PendingCall] = []

    async def run(self, depth: int = 0) -> ToolResult:
        """The first middleware is outermost. Each sees the tool's real name and validated arguments."""
        call = self._call
        middleware, host, values = call.rules.middleware[depth], call.host, call.fresh_values()
        shown = ToolCall(call.call.id, call.name, {name: _copied(value) for name, value in values.items()})
        context = call.new_context()

        async def proceed(changed: ToolCall = shown, _: ToolContext = context, /) -> ToolResult:
            return await self._proceed(changed, values, depth + 1)

        async def on_loop(loop_host: Host) -> Any:
            call.host = loop_host
            return await middleware(shown, context, proceed)  # type: ignore[misc]

        def in_thread(drive: Drive) -> Any:
            return middleware(shown, context, lambda *args, **kwargs: drive(proceed(*args, **kwargs)))

        try:
            is_async = any(map(inspect.iscoroutinefunction, (middleware, type(middleware).__call__)))
            result = await (host.on_loop(on_loop) if is_async else host.bridge(in_thread))
        finally:
            call.host = host
        if not isinstance(result, ToolResult):
            raise TypeError(f"Middleware must return a ToolResult; {middleware!r} returned {type(result).__name__}.")
        # Whatever it made of the result, the call still needs its answer, and a wait for a person still stands.
        return replace(result, tool_call_id=call.call.id, pending=self._pending)

    async def _proceed(self, changed: ToolCall, original: Mapping[str, Any], depth: int) -> ToolResult:
        call = self._call
        is_last = depth == len(call.rules.middleware)
        is_guarded = not call.plan.is_read
        if is_guarded and not self._under_way.acquire(blocking=False):
            message = "Not run again: this call is already under way."
            return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
        try:
            earlier = call.result if is_guarded else None
            is_final = earlier is not None and not (earlier.error and earlier.error.recoverable)
            if not is_final:
                _adopt(call, changed, original)
            if is_last:
                result = earlier if earlier and is_final else await self._perform(call)
                self._pending = list(result.pending)
                return result
        except ToolError as error:
            return call.failed(error)
        finally:
            if is_guarded:
                self._under_way.release()
        return await self.run(depth)  # Even an earlier result passes the inner ones, which may redact it.


def _adopt(call: Invocation, changed: ToolCall, original: Mapping[str, Any]) -> None:
    """Validate the arguments again, if the middleware changed them."""
    arguments = changed.arguments
    if changed.name != call.name:
        raise TypeError("Middleware may change a call's arguments, but not its tool.")
    if isinstance(arguments, Mapping):
        if arguments == original:
            return
        # What is unchanged goes on as the model sent it: not every value survives being written as JSON.
        kept = {name for name, value in arguments.items() if name in original and value == original[name]}
        arguments = {name: value for name, value in arguments.items() if name not in kept}
        arguments |= {name: value for name, value in call.data.items() if name in kept or name not in original}
    call.prepare(arguments or {})


def _copied(value: Any) -> Any:
    """A copy, so that a change in place shows. A sentinel is equal only to itself, and stays."""
    with suppress(Exception):
        if (copy := deepcopy(value)) == value:
            return copy
    return value
