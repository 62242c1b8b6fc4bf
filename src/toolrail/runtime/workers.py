"""Jobs for worker threads. The number of threads is bounded and further jobs queue, yet no job is starved.

With one queue, a tool that hangs would take every thread, and a job that waits for a job behind it would wait for ever.
So each tool has a *lane* with a few threads reserved, an abandoned job no longer counts, and the jobs that a job starts
go to another pool than its own.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from toolrail.errors import ToolError, ToolErrorType
from toolrail.runtime.django_connections import as_request
from toolrail.runtime.threads import run_in_thread

P = ParamSpec("P")
T = TypeVar("T")

MAX_THREADS = 500
RESERVED_THREADS = 8
"""A lane may use this many threads even when the others have taken all the rest."""

# A job may wait for jobs that it starts, so those must not queue behind it.
_depth = ContextVar("toolrail_thread_depth", default=0)


class ThreadJob(Future[T]):
    """A function for a worker thread. `cancel` succeeds only while it queues, and then it never starts."""

    pool: "Pool"
    turn: Future[None] | None = None
    """If the job had to queue, this is done once it has a thread."""

    def __init__(self, function: Callable[[], T], lane: Hashable) -> None:
        super().__init__()
        self.function, self.lane, self.context = function, lane, copy_context()

    def run(self) -> Callable[[], None]:
        """Call the function, and return a callback that reports how it ended.

        Call that last. It wakes the waiting thread, which then competes with this one for the GIL.
        """
        try:
            return partial(self.set_result, run_for_future(self.context, partial(as_request, self.function)))
        except BaseException as error:
            return partial(self.set_exception, error)
        finally:
            del self.function, self.context  # Whoever keeps the result need not keep the arguments.


class Pool:
    """A pool shares `MAX_THREADS` evenly between lanes. Within a lane, the first to come is served first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[Hashable, set[ThreadJob[Any]]] = {}
        self._queued: dict[Hashable, deque[ThreadJob[Any]]] = {}
        self._count = 0

    def submit(self, job: ThreadJob[Any]) -> None:
        """Start a job, or queue it if its lane has no room."""
        job.pool = self
        with self._lock:
            if not self._has_room(job.lane):
                job.turn = Future()
                self._queued.setdefault(job.lane, deque()).append(job)
                return
            self._admit(job)
        self._dispatch(job)

    def abandon(self, job: ThreadJob[Any]) -> None:
        """Stop counting a job that nobody waits for. Its caller bounds how many of those there may be."""
        self._dispatch(self._release(job))

    def _has_room(self, lane: Hashable) -> bool:
        return self._count < MAX_THREADS or len(self._running.get(lane, ())) < RESERVED_THREADS

    def _admit(self, job: ThreadJob[Any]) -> bool:
        """Count a job as running, unless it was cancelled while it queued."""
        if not (job.running() or job.set_running_or_notify_cancel()):
            return False
        self._running.setdefault(job.lane, set()).add(job)
        self._count += 1
        return True

    def _dispatch(self, job: ThreadJob[Any] | None) -> None:
        """Give an admitted job a thread. If the system has none, the job fails, and its successor is tried."""
        while job:
            try:
                return run_in_thread(partial(self._work, job))
            except RuntimeError as error:
                refused, job = job, self._release(job)
                refused.set_exception(self._refusal(error))
        return None

    def _refusal(self, error: RuntimeError) -> Exception:
        return error

    def _work(self, job: ThreadJob[Any] | None) -> None:
        """Run a job, and then each queued job that takes its place."""
        while job:
            report = job.run()
            job = self._release(job)
            report()

    def _release(self, job: ThreadJob[Any]) -> ThreadJob[Any] | None:
        """Free the job's place, and return the queued job that takes it."""
        with self._lock:
            running = self._running.get(job.lane)
            if not running or job not in running:
                return None
            running.remove(job)
            self._count -= 1
            if not running:
                del self._running[job.lane]
            successor = self._admit_next() if self._queued else None
        if successor and successor.turn:
            successor.turn.set_result(None)
        return successor

    def _admit_next(self) -> ThreadJob[Any] | None:
        """Admit the first job of the lane that has the fewest threads."""
        for lane in sorted(self._queued, key=lambda lane: len(self._running.get(lane, ()))):
            queue = self._queued[lane]
            while queue and self._has_room(lane):
                job = queue.popleft()
                if not queue:
                    del self._queued[lane]
                if self._admit(job):
                    return job
        return None


class _ToolPool(Pool):
    """In this pool, a job that gets no thread fails as a call that did not start, which may be tried again."""

    def _refusal(self, error: RuntimeError) -> Exception:
        message = "The system has no thread to spare, so the call was not started."
        return ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)


_pools: dict[tuple[type[Pool], int], Pool] = {}  # By kind and depth.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


def start_tool(function: Callable[[], T], lane: Hashable = None) -> ThreadJob[T]:
    """Start a tool's function, or queue it, with the caller's context variables."""
    job = ThreadJob(function, lane)
    _submit(_ToolPool, job)
    return job


def start_blocking(function: Callable[[], T], lane: Hashable = None) -> Future[T]:
    """Start or queue a function that is no tool, and never behind tools. It cannot be cancelled.

    Unless a lane is given, the calls of one function share one.
    """
    job = ThreadJob(function, _code_of(function) if lane is None else lane)
    job.set_running_or_notify_cancel()
    _submit(Pool, job)
    return job


async def in_thread(function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """Call `function` in a worker thread. It runs to its end even if the wait is cancelled."""
    return await asyncio.wrap_future(start_blocking(partial(function, *arguments, **options)))


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Start `function` at once, outside every bound, with the caller's context variables."""
    job = ThreadJob(function, None)
    job.set_running_or_notify_cancel()
    run_in_thread(lambda: job.run()())
    return job


def run_for_future(context: Context, function: Callable[[], T]) -> T:
    """Call `function` in `context`. An asyncio future refuses `StopIteration`, so that becomes another error."""
    try:
        return context.run(function)
    except StopIteration as stop:
        raise RuntimeError("The function raised StopIteration.") from stop


def _submit(kind: type[Pool], job: ThreadJob[Any]) -> None:
    depth = _depth.get()
    job.context.run(_depth.set, depth + 1)
    pool = _pools.get((kind, depth)) or _pools.setdefault((kind, depth), kind())
    pool.submit(job)


def _code_of(function: object) -> Hashable:
    """Give a value that is the same for all closures and partials of one function."""
    while isinstance(function, partial):
        function = function.func
    return id(getattr(function, "__code__", type(function)))


def async_twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make a method's twin for async callers, with the same parameters and docstring."""

    @wraps(method)
    async def twin(*arguments: P.args, **options: P.kwargs) -> T:
        return await in_thread(method, *arguments, **options)

    return twin
