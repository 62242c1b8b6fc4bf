"""Where a coroutine waits: in the caller's thread, or on an event loop.

toolrail has sync and async callers, and its logic is written only once: as coroutines that wait through a `Backend`
and in no other way. With `LOOP` a wait suspends the task. With `THREAD` a wait blocks the thread, so the coroutine
never suspends, and `run_sync` can run it like a plain function.

The obvious way, `asyncio.run` for sync callers, fails inside a running event loop, as in a notebook. It also costs
more than a whole call.
"""

import asyncio
import inspect
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias, TypeVar

from toolrail.runtime import interrupts
from toolrail.runtime.background import RemoteTask, start_in_background
from toolrail.runtime.portal import Portal
from toolrail.runtime.shutdown import finish_before_exit, tidy_before_exit
from toolrail.runtime.workers import ThreadJob, start_blocking, start_tool

T = TypeVar("T")

Job: TypeAlias = Future[T] | asyncio.Task[T]
"""Work that has been started, in a thread or as a task."""
RunSync: TypeAlias = Callable[[Coroutine[Any, Any, Any]], Any]
"""A function that runs a coroutine from sync code, and returns its result."""


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose backend is `THREAD`, and return its result."""
    # There is a guard already if a user's hook or tool, itself under `run_sync`, is calling toolrail again.
    outer = interrupts.guard and interrupts.own_guard()
    if outer:
        was_open, outer.is_open = outer.is_open, False
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        if outer:
            outer.is_open = was_open
            outer.deliver()
        elif interrupts.guard:
            interrupts.release()
    coroutine.close()
    raise RuntimeError("A coroutine waited outside its backend.")


class Backend(ABC):
    """A backend does all waiting, starts all threads and tells the time, so a simulation can stand in for these."""

    monotonic: Callable[[], float] = staticmethod(time.monotonic)

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Wait for this many seconds."""

    @abstractmethod
    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        """Start async work as a job of its own."""

    @abstractmethod
    async def wait(self, job: Job[Any], timeout: float | None) -> bool:
        """Wait for `job`, and tell whether it ended in time. A job that did not is left running."""

    @abstractmethod
    async def blocking(self, function: Callable[[], T]) -> T:
        """Call one of toolrail's own functions that may block, such as a journal write, off the event loop.

        An interruption waits for the function to end, so the code that tidies up never finds its work half done.
        """

    @abstractmethod
    async def inline(self, function: Callable[[], T]) -> T:
        """Call a function in the caller's own thread."""

    @abstractmethod
    async def on_loop(self, work: Callable[["Backend"], Awaitable[T]]) -> T:
        """Await work that needs a real event loop, giving it the backend to use there."""

    @abstractmethod
    async def bridge(self, function: Callable[[RunSync], T], lane: Hashable = None) -> T:
        """Call a sync function that has coroutines to run, as sync middleware has. It is passed a `RunSync`."""

    def start(self, function: Callable[[], T], lane: Hashable = None) -> Job[T]:
        """Start a sync tool in a worker thread, or queue it for one. Each tool should have a lane of its own."""
        return start_tool(function, lane)

    async def wait_started(self, job: Job[Any], timeout: float | None) -> bool:
        """Wait until `job` has a thread. If time runs out or the wait is interrupted, it is cancelled for good."""
        if not (isinstance(job, ThreadJob) and job.turn):
            return True
        try:
            await self.wait(job.turn, timeout)
        finally:
            is_withdrawn = job.cancel()
        return not is_withdrawn

    def abandon(self, job: Job[Any], *, finish_at_exit: bool = False, until: float | None = None) -> None:
        """Leave a job behind, and give its place to another.

        With `finish_at_exit`, the program does not exit before the job ends or the `monotonic` time `until` comes.
        It waits for the job's callbacks too, so add those first.
        """
        if isinstance(job, ThreadJob):
            job.pool.abandon(job)
        if finish_at_exit and isinstance(job, Future):
            finish_before_exit(job, until)

    def detach(self, work: Callable[["Backend"], Coroutine[Any, Any, Any]]) -> None:
        """Start work that nobody waits for, and that outlives the caller's event loop. Safe from any thread."""
        tidy_before_exit(start_in_background(work(LOOP)))

    async def hook(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a user's function, sync or async, and return its result."""
        if inspect.iscoroutinefunction(function):
            value = function(*arguments)
        else:
            value = await self._sync_hook(partial(function, *arguments))
        return await self.resolve(value)

    def _sync_hook(self, function: Callable[[], T]) -> Awaitable[T]:
        """Call a sync hook. A sync caller's hooks run in its own thread."""
        return self.inline(function)

    async def resolve(self, value: Any) -> Any:
        """Return `value`, after awaiting it if it is awaitable."""
        return await self.on_loop(lambda _: value) if inspect.isawaitable(value) else value


class ThreadBackend(Backend):
    """The backend of sync callers. Waiting blocks their thread."""

    async def sleep(self, seconds: float) -> None:
        interrupts.interruptible(partial(time.sleep, seconds))

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        return start_in_background(coroutine)

    async def wait(self, job: Job[Any], timeout: float | None) -> bool:
        # An interruption can leave a future's own wait locked, so this waits on a bare lock.
        ended = threading.Lock()
        ended.acquire()
        job.add_done_callback(lambda _: ended.release())
        seconds = -1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
        return interrupts.interruptible(partial(ended.acquire, timeout=seconds)) or job.done()

    async def blocking(self, function: Callable[[], T]) -> T:
        return interrupts.protected(function)

    async def inline(self, function: Callable[[], T]) -> T:
        return interrupts.interruptible(function)

    async def on_loop(self, work: Callable[[Backend], Awaitable[T]]) -> T:
        portal: Portal[T] = Portal()
        for _ in portal.serve(partial(work, PortalBackend(portal))):
            pass
        return portal.job.result()

    async def bridge(self, function: Callable[[RunSync], T], lane: Hashable = None) -> T:
        return interrupts.interruptible(partial(function, run_sync))


class LoopBackend(Backend):
    """The backend of async callers. Waiting suspends their task."""

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        return asyncio.get_running_loop().create_task(coroutine)

    async def wait(self, job: Job[Any], timeout: float | None) -> bool:
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        if isinstance(job, asyncio.Task):
            await asyncio.sleep(0)  # A task that ends in its first step then needs no timer, and nobody to wake us.
            if job.done():
                return True
        waiter = loop.create_future()

        def wake(_: object = None) -> None:
            if not waiter.done():
                waiter.set_result(None)

        job.add_done_callback(partial(call_on, loop, wake) if isinstance(job, Future) else wake)
        timer = None if deadline is None else loop.call_at(deadline, wake)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()
        return job.done()

    async def blocking(self, function: Callable[[], T]) -> T:
        job = self._start_blocking(function)
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            await self.wait(job, None)
            raise

    _start_blocking = staticmethod(start_blocking)

    async def inline(self, function: Callable[[], T]) -> T:
        return function()

    def _sync_hook(self, function: Callable[[], T]) -> Awaitable[T]:
        return asyncio.wrap_future(self._start_blocking(function))

    async def on_loop(self, work: Callable[[Backend], Awaitable[T]]) -> T:
        return await work(self)

    async def bridge(self, function: Callable[[RunSync], T], lane: Hashable = None) -> T:
        loop = asyncio.get_running_loop()
        started: list[RemoteTask[Any]] = []
        cancelled = False

        def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
            task: RemoteTask[Any] = RemoteTask(loop)
            task.start(unless_cancelled(coroutine))
            started.append(task)
            return task.result()

        async def unless_cancelled(coroutine: Coroutine[Any, Any, Any]) -> Any:
            if cancelled:
                coroutine.close()
                raise asyncio.CancelledError
            return await coroutine

        try:
            return await asyncio.wrap_future(start_blocking(partial(function, run), lane))
        except asyncio.CancelledError:
            # The thread cannot be stopped, but the coroutines that it runs can, now and later.
            cancelled = True
            for task in started:
                task.cancel()
                await self.wait(task, None)
            raise


class PortalBackend(LoopBackend):
    """The backend of a sync caller's work on the background loop. Hooks and inline tools go back to its thread."""

    def __init__(self, portal: Portal[Any]) -> None:
        self._portal = portal

    async def inline(self, function: Callable[[], T]) -> T:
        return await self._portal.call(function)

    _sync_hook = Backend._sync_hook


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: Any) -> None:
    """Call `function` on `loop` from any thread, unless the loop has closed and nobody is left to tell."""
    try:  # noqa: SIM105  # `suppress` costs as much as a tenth of a whole call.
        loop.call_soon_threadsafe(function, *arguments)
    except RuntimeError:
        pass


THREAD = ThreadBackend()
LOOP = LoopBackend()
