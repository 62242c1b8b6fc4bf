"""Calling a function until its output is all there: coroutines awaited, generators consumed."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from toolrail.context import ToolContext
from toolrail.rendering import materialize
from toolrail.runtime import django_connections
from toolrail.runtime.backends import Job

MAX_ITEMS = 1_000_000

PLAIN = frozenset({str, dict, list, int, float, bool, type(None)})


def call_sync(function: Callable[[], Any], context: ToolContext | None) -> Any:
    return consumed(function(), context)


def consumed(output: Any, context: ToolContext | None) -> Any:
    if type(output) not in PLAIN and isinstance(output, Iterator):
        items: list[Any] = []
        for item in output:
            _collect(items, item, context)
        output = items
    return materialize(output)


def call_async(function: Callable[[], Any], context: ToolContext | None) -> Coroutine[Any, Any, Any]:
    return (_call_as_request if django_connections.is_configured() else _call_async)(function, context)


async def _call_as_request(function: Callable[[], Any], context: ToolContext | None) -> Any:
    with django_connections.as_async_request():
        return await _call_async(function, context)


async def _call_async(function: Callable[[], Any], context: ToolContext | None) -> Any:
    try:
        output = function()
        while type(output) not in PLAIN and inspect.isawaitable(output):
            output = await output
        if type(output) in PLAIN:
            return materialize(output)
        if not isinstance(output, AsyncIterator):
            return consumed(output, context)
        items: list[Any] = []
        async for item in output:
            _collect(items, item, context)
        return materialize(items)
    except SystemExit as exit_:  # In a task, it would stop the whole event loop.
        raise RuntimeError("The tool tried to exit the program.") from exit_
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError("Something that the tool waited for was cancelled.") from error


async def finish(output: Any, context: ToolContext | None) -> Any:
    return await call_async(lambda: output, context)


def outcome_of(job: Job[Any]) -> Any:
    """The output of a job that has ended. Whatever it raised is an ordinary exception to those who waited."""
    try:
        return job.result()
    except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit, SystemExit) as interruption:
        raise RuntimeError("The tool was interrupted.") from interruption


def is_unfinished(output: Any) -> bool:
    """A sync wrapper round an async function gives one of these."""
    return type(output) not in PLAIN and (inspect.isawaitable(output) or isinstance(output, AsyncIterator))


def _collect(items: list[Any], item: Any, context: ToolContext | None) -> None:
    if context and context.cancelled:
        raise TimeoutError("Nobody waits for the rest.")
    if len(items) >= MAX_ITEMS:
        raise OverflowError(f"The tool yielded over {MAX_ITEMS} items.")
    items.append(item)
