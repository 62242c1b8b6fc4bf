"""The event loop on which sync callers' coroutines run.

A loop for each call would break any async client that a tool keeps, since a client belongs to the loop on which it
first ran. So one loop lives as long as the process, in a thread of its own.

A coroutine on that loop can block it, by calling a sync entry of toolrail or by hanging. Work never waits for a loop
that is known to be blocked: there is a stack of loops, and such work goes to the next one.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from functools import partial
from math import inf
from typing import Any, Self, TypeVar

from toolrail.runtime.signals import uninterrupted

T = TypeVar("T")

STUCK_SECONDS = 0.05
"""A loop that takes this long to hear of a cancellation is blocked by a task. New work goes round it meanwhile."""

_depth = ContextVar("toolrail_loop_depth", default=0)  # How many loops the current code may be blocking.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_unheard: dict[asyncio.AbstractEventLoop, float] = {}  # Since when a loop has owed an answer to a cancellation.
_tasks: set[asyncio.Task[Any]] = set()  # A loop holds its tasks weakly.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loops.clear)


class RemoteTask(Future[T]):
    """A task on another thread's loop. As with any task, `cancel` only asks: it is done when it has really ended."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop
        self._task: asyncio.Task[T] | None = None

    def start(self, coroutine: Coroutine[Any, Any, T], context: Context | None = None) -> Self:
        """Start `coroutine` in `context`, or else with the caller's context variables."""
        self.loop.call_soon_threadsafe(self._start, coroutine, context=context)
        return self

    def cancel(self) -> bool:
        if self.done():
            return False
        _unheard.setdefault(self.loop, time.monotonic())
        self.loop.call_soon_threadsafe(self._cancel)
        return True

    def _cancel(self) -> None:
        _unheard.pop(self.loop, None)
        if self._task:
            self._task.cancel()
        elif not self.done():  # Its caller was interrupted before it could start it.
            self.set_exception(asyncio.CancelledError())

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task = self.loop.create_task(coroutine)
        _tasks.add(self._task)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        _tasks.discard(task)
        try:
            value = task.result()
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(value)


def start_in_background(coroutine: Coroutine[Any, Any, T]) -> RemoteTask[T]:
    """Start `coroutine`, with the caller's context variables."""
    loop, context = background_loop()
    task: RemoteTask[T] = RemoteTask(loop)
    return task.start(coroutine, context)


def background_loop() -> tuple[asyncio.AbstractEventLoop, Context]:
    """Choose a loop that is free to serve this caller. Return it with the context for the caller's tasks."""
    depth = _depth.get()
    while _unheard and _is_stuck(depth):
        depth += 1
    context = copy_context()
    context.run(_depth.set, depth + 1)
    loop = _loops.get(depth) or uninterrupted(partial(_start_loop, depth))
    return loop, context


def is_alive(loop: asyncio.AbstractEventLoop) -> bool:
    """Tell whether a background loop still has its thread, which neither a fork nor the program's end leaves it."""
    return not sys.is_finalizing() and loop in _loops.values()


def _is_stuck(depth: int) -> bool:
    if depth not in _loops:
        return False
    cancelled_at = _unheard.get(_loops[depth], inf)
    return time.monotonic() - cancelled_at >= STUCK_SECONDS


def _start_loop(depth: int) -> asyncio.AbstractEventLoop:
    new = asyncio.new_event_loop()
    loop = _loops.setdefault(depth, new)
    if loop is new:
        threading.Thread(target=_run, args=(loop,), name="toolrail-loop", daemon=True).start()
    else:  # Another thread came first.
        new.close()
    return loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue  # One task raised it, and its caller gets it; the other tasks go on.
