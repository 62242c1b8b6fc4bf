"""Worker threads that can be abandoned.

`ThreadPoolExecutor` has a fixed size, so hung calls starve later ones, and it joins its threads at exit. Here a job
takes an idle thread or a new one, and all are daemons. Callers bound how many may hang.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 10

_Work = tuple[Future[Any], Context, Callable[[], Any]]
_idle: dict[SimpleQueue[_Work], None] = {}  # An ordered set: the warmest thread is last.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Start `function` at once, with the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    try:
        inbox, _ = _idle.popitem()
    except KeyError:
        inbox = SimpleQueue()
        inbox.put((future, copy_context(), function))
        threading.Thread(target=_serve, args=(inbox,), name="toolrail-worker", daemon=True).start()
    else:
        inbox.put((future, copy_context(), function))
    return future


async def in_thread(function: Callable[[], T]) -> T:
    """Await `function` in a worker thread. If the wait is cancelled, the thread still finishes."""
    return await asyncio.wrap_future(start_thread(function))


def _serve(inbox: SimpleQueue[_Work]) -> None:
    while True:
        try:
            _do(inbox, *inbox.get(timeout=IDLE_SECONDS))
        except Empty:
            with suppress(KeyError):  # Taken at the last moment: work is on its way.
                del _idle[inbox]
                return


def run_for_future(context: Context, function: Callable[[], T]) -> T:
    """An asyncio future refuses `StopIteration`, and whoever waited on it would wait for ever."""
    try:
        return context.run(function)
    except StopIteration as stop:
        raise RuntimeError("The function raised StopIteration.") from stop


def _do(inbox: SimpleQueue[_Work], future: Future[Any], context: Context, function: Callable[[], Any]) -> None:
    try:
        value = run_for_future(context, function)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(value)
    _idle[inbox] = None
