"""Users' wrappers round a valid call: `middleware(call, context, proceed) -> ToolResult`, sync or async."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

from toolrail.calls import ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import JournalError, ToolError, ToolErrorType
from toolrail.execution.doubts import remember_doubt
from toolrail.execution.failures import explain
from toolrail.execution.invocation import Invocation
from toolrail.rendering import IN_DOUBT
from toolrail.runtime.backends import Backend, RunSync
from toolrail.spec import JsonObject

Perform = Callable[[Invocation], Awaitable[ToolResult]]


class Chain:
    """One call's way through the middleware. Whatever they do, a side effect neither repeats nor is denied."""

    def __init__(self, call: Invocation, perform: Perform) -> None:
        self._call, self._perform = call, perform
        self._under_way = threading.Lock()
        self._inner: ToolResult | None = None

    async def answer(self) -> ToolResult:
        call = self._call
        try:
            result = await self._run(0)
        except JournalError:
            raise
        except Exception as exception:
            result = call.failed(explain(call, exception))
        if not (inner := self._inner or call.result):
            return result
        if result.content != inner.content and result.output is inner.output:
            result.hides_output = True
        may_have_run = not (call.plan.is_read or inner.pending or (inner.error and not inner.error.outcome_unknown))
        if may_have_run and result.error and result.error is not inner.error:
            await remember_doubt(call)
            return _in_doubt(result, result.error)
        return result

    async def _run(self, depth: int) -> ToolResult:
        """The first middleware is outermost. Each sees the tool's real name and validated arguments."""
        call = self._call
        middleware, backend, data, values = call.rules.middleware[depth], call.backend, call.data, call.fresh_values()
        shown = ToolCall(call.call.id, call.name, {name: _copied(value) for name, value in values.items()})
        context = call.new_context()

        async def proceed(changed: ToolCall = shown, _: ToolContext = context, /) -> ToolResult:
            if changed.name != call.name:
                raise TypeError("Middleware may change a call's arguments, but not its tool.")
            return await self._proceed(_arguments(changed, data, values), depth + 1)

        async def on_loop(loop_backend: Backend) -> Any:
            call.backend = loop_backend
            return await middleware(shown, context, proceed)  # type: ignore[misc]

        def in_thread(run_sync: RunSync) -> Any:
            return middleware(shown, context, lambda *args, **kwargs: run_sync(proceed(*args, **kwargs)))

        try:
            is_async = any(map(inspect.iscoroutinefunction, (middleware, type(middleware).__call__)))
            result = await (backend.on_loop(on_loop) if is_async else backend.bridge(in_thread))
        finally:
            call.backend = backend
        if not isinstance(result, ToolResult):
            raise TypeError(f"Middleware must return a ToolResult; {middleware!r} returned {type(result).__name__}.")
        # Whatever it made of the result, the call still needs its answer, and a wait for a person still stands.
        return replace(result, tool_call_id=call.call.id, pending=self._inner.pending if self._inner else ())

    async def _proceed(self, arguments: object, depth: int) -> ToolResult:
        call = self._call
        is_guarded = not call.plan.is_read
        if is_guarded and not self._under_way.acquire(blocking=False):
            message = "Not run again: this call is already under way."
            return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
        try:
            earlier = call.result if is_guarded else None
            is_final = earlier is not None and not (earlier.error and earlier.error.recoverable)
            if not is_final and arguments is not call.data:
                call.change(arguments)
            if depth == len(call.rules.middleware):
                self._inner = None
                self._inner = earlier if earlier and is_final else await self._perform(call)
                return replace(self._inner)  # A copy, which middleware may change in place.
        except ToolError as error:
            return call.failed(error)
        finally:
            if is_guarded:
                self._under_way.release()
        return await self._run(depth)  # Even an earlier result passes the inner ones, which may redact it.


def _arguments(changed: ToolCall, data: JsonObject, values: Mapping[str, Any]) -> object:
    """What a middleware that was shown `values` passes on: `data` itself, if it changed nothing."""
    given = changed.arguments
    if not isinstance(given, Mapping):
        return given
    if given == values:
        return data
    # What is unchanged goes on as the model sent it: not every value survives being written as JSON.
    kept = {name for name, value in given.items() if name in values and value == values[name]}
    new = {name: value for name, value in given.items() if name not in kept}
    return new | {name: value for name, value in data.items() if name in kept or name not in values}


def _in_doubt(result: ToolResult, error: ToolError) -> ToolResult:
    if error.outcome_unknown:
        return result
    doubt = copy(error)  # The middleware may raise the same object again.
    doubt.outcome_unknown, doubt.recoverable, doubt.__cause__ = True, False, error.__cause__
    return replace(result, error=doubt, content=f"{result.content}\n{IN_DOUBT}")


def _copied(value: Any) -> Any:
    """A copy, so that a change in place shows. A sentinel is equal only to itself, and stays."""
    with suppress(Exception):
        if (twin := deepcopy(value)) == value:
            return twin
    return value
