"""Runs users' wrappers round a valid call: `middleware(call, context, proceed) -> ToolResult`, sync or async."""

import inspect
import threading
from collections.abc import Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Outcome, Suspended, is_final, took_no_effect
from toolrail.execution.context import INTERRUPTIONS
from toolrail.execution.durability.attempt import Attempt, EditConflict, Handler
from toolrail.execution.failures import to_tool_error
from toolrail.execution.redaction import Snapshot, fingerprint
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.rendering import IN_DOUBT
from toolrail.runtime.backends import Backend, RunSync
from toolrail.schema.validation.aliases import as_sent, by_schema_name, schema_name
from toolrail.spec import JsonObject


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.settings.middleware:
        return inner
    names = tool.settings.derive(_fingerprints)
    return lambda call, attempt: _Chain(inner, attempt, names).answer(call)


def _fingerprints(settings: ExecutorSettings) -> list[str]:
    return [fingerprint(each) for each in settings.middleware]


class _Chain:
    """One call's way through the middleware. Whatever they do, a side effect neither repeats nor is denied."""

    def __init__(self, inner: Handler, attempt: Attempt, names: list[str]) -> None:
        self._inner, self._attempt, self._names = inner, attempt, names
        self._under_way = threading.Lock()
        self._outcome: Outcome | None = None
        self._edit: EditConflict | None = None

    async def answer(self, call: Call) -> Outcome:
        try:
            result = await self._run(call, 0)
        except INTERRUPTIONS:
            raise
        except Exception as exception:
            result = call.failed(to_tool_error(call, exception))
        if self._edit:
            raise self._edit
        if self._under_way.locked() and not is_final(self._attempt.result):  # They have left a write running.
            self._attempt.end_try(call.cancelled())
        inner = self._outcome or self._attempt.result
        if isinstance(inner, Suspended):  # Whatever they made of it, the wait stands.
            return inner
        if inner is None:
            return result
        is_refused = result.error is not None and inner.error is None and not result.error.reference
        if inner is self._attempt.replayed and list(inner.details.filtered_by) == self._names and not is_refused:
            return inner  # It has passed them once. They may refuse it, but a second filtering could change it.
        details = result.details._replace(
            notes=inner.details.notes, in_doubt=inner.details.in_doubt, filtered_by=self._names
        )
        result = replace(result, details=details, usage=inner.usage)
        hides_effect = took_no_effect(result) and not (call.tool.is_read or took_no_effect(inner))
        return _in_doubt(result) if hides_effect else result

    async def _run(self, call: Call, depth: int) -> ToolResult:
        """The first middleware is outermost. Each sees the tool's real name and validated arguments."""
        middleware, values = call.tool.settings.middleware[depth], call.fresh_values()
        shown = ToolCall(call.request.id, call.name, _copy_of(values))
        context, given = call.new_context(), list[Snapshot]()

        async def proceed(backend: Backend, changed: ToolCall = shown, _: object = context, /) -> ToolResult:
            if changed.name != call.name:
                raise TypeError("Middleware may change a call's arguments, but not its tool.")
            arguments = _arguments(changed, call.arguments, values)
            result = await self._proceed(call._replace(backend=backend), arguments, depth + 1)
            given.append(Snapshot(result))
            return result

        async def on_loop(backend: Backend) -> Any:
            return await middleware(shown, context, lambda *args: proceed(backend, *args))  # type: ignore[misc]

        def in_thread(run_sync: RunSync) -> Any:
            return middleware(shown, context, lambda *args: run_sync(proceed(call.backend, *args)))

        is_async = any(map(inspect.iscoroutinefunction, (middleware, type(middleware).__call__)))
        result = await (
            call.backend.on_loop(on_loop) if is_async else call.backend.bridge(in_thread, (call.tool.capacity, depth))
        )
        if not isinstance(result, ToolResult):
            raise TypeError(f"Middleware must return a ToolResult; {middleware!r} returned {type(result).__name__}.")
        result = replace(result, tool_call_id=call.request.id)
        return given[-1].reconcile(result) if given else result

    async def _proceed(self, call: Call, arguments: object, depth: int) -> ToolResult:
        is_guarded = not call.tool.is_read
        if is_guarded and not self._under_way.acquire(blocking=False):
            message = "Not run again: this call is already under way."
            return call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
        try:
            earlier = self._attempt.result if is_guarded else None
            final = earlier if is_final(earlier) else None
            if not final and arguments is not call.arguments:
                call = call.with_arguments(arguments)
            if depth == len(self._names):
                if not isinstance(self._outcome, Suspended) or not self._outcome.pending:
                    self._outcome = None
                    self._outcome = final or await self._inner(call, self._attempt)
                return _private_copy(call.as_result(self._outcome))
        except EditConflict as edit:
            self._edit = edit
            return call.failed(ToolError("A person has changed the arguments.", type=ToolErrorType.CANCELLED))
        except ToolError as error:
            return call.failed(error)
        finally:
            if is_guarded:
                self._under_way.release()
        return await self._run(call, depth)  # Even an earlier result passes the inner ones, which may redact it.


def _arguments(changed: ToolCall, data: JsonObject, values: Mapping[str, Any]) -> object:
    """Give what a middleware that was shown `values` passes on: `data` itself, if it changed nothing."""
    given = changed.arguments
    if not isinstance(given, Mapping):
        return given
    if given == values:
        return data
    # What is unchanged goes on as the model sent it: not every value survives being written as JSON.
    kept = {name for name, value in given.items() if name in values and value == values[name]}
    new = {schema_name(values, name): as_sent(value) for name, value in given.items() if name not in kept}
    dropped = by_schema_name(values).keys() - {schema_name(values, name) for name in given}
    return {name: value for name, value in data.items() if name not in dropped} | new


def _private_copy(result: ToolResult) -> ToolResult:
    """Copy a result for middleware to change in place. A stored output is copied too, as it may be given as it was."""
    return replace(result, output=deepcopy(result.output)) if result.details.filtered_by else replace(result)


def _in_doubt(result: ToolResult) -> ToolResult:
    assert result.error
    doubt = copy(result.error)  # The middleware may raise the same object again.
    doubt.outcome_unknown, doubt.recoverable, doubt.__cause__ = True, False, result.error.__cause__
    return replace(result, error=doubt, content=f"{result.content}\n{IN_DOUBT}")


def _copy_of(values: dict[str, Any]) -> dict[str, Any]:
    twin = copy(values)  # It keeps their aliases.
    twin.update({name: _copied(value) for name, value in values.items()})
    return twin


def _copied(value: Any) -> Any:
    """Copy a value, so that a change in place shows. A sentinel is equal only to itself, and stays."""
    with suppress(Exception):
        twin = deepcopy(value)
        if twin == value:
            return twin
    return value
