"""Where a coroutine waits: in the caller's thread, or on an event loop.

The path of a call and the loop are coroutines that wait only through a `Backend`. With `THREAD` nothing ever suspends,
so `run_sync` runs them like plain functions: with no event loop, and also inside somebody else's.
"""

import asyncio
import inspect
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from toolrail.runtime.background import RemoteTask, start_in_background
from toolrail.runtime.workers import in_thread, run_for_future, start_thread

T = TypeVar("T")

Job: TypeAlias = Future[T] | asyncio.Task[T]
RunSync: TypeAlias = Callable[[Coroutine[Any, Any, Any]], Any]


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose backend is `THREAD`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("A coroutine waited outside its backend.")


class Backend(ABC):
    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        """Start async work as a job of its own."""

    @abstractmethod
    async def wait(self, job: Job[Any], timeout: float | None) -> bool:
        """Whether `job` ended in time. It is not disturbed either way."""

    @abstractmethod
    async def blocking(self, function: Callable[[], T]) -> T:
        """Call a function that may block, off the event loop."""

    @abstractmethod
    async def inline(self, function: Callable[[], T]) -> T:
        """Call a function in the caller's own thread."""

    @abstractmethod
    async def on_loop(self, work: Callable[["Backend"], Awaitable[T]]) -> T:
        """Await work that needs a real event loop, giving it the backend to use there."""

    @abstractmethod
    async def bridge(self, function: Callable[[RunSync], T]) -> T:
        """Call a sync function that in turn needs to run this backend's coroutines, giving it the means."""

    def start(self, function: Callable[[], T]) -> Job[T]:
        """Start a sync function in a worker thread."""
        return start_thread(function)

    async def hook(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a user's function, sync or async."""
        call = partial(function, *arguments)
        return await self.resolve(call() if inspect.iscoroutinefunction(function) else await self.blocking(call))

    async def resolve(self, value: Any) -> Any:
        """`value`, awaited if need be."""
        return await self.on_loop(lambda _: value) if inspect.isawaitable(value) else value


class ThreadBackend(Backend):
    """For sync callers: waiting blocks their thread."""

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        return start_in_background(coroutine)

    async def wait(self, job: Job[Any], timeout: float | None) -> bool:
        assert isinstance(job, Future)
        with suppress(TimeoutError):
            job.exception(timeout)
        return job.done()

    async def blocking(self, function: Callable[[], T]) -> T:
        return function()

    inline = blocking

    async def on_loop(self, work: Callable[[Backend], Awaitable[T]]) -> T:
        portal = PortalBackend()
        job = portal.open(work)
        for _ in portal.serve(job):
            pass
        return job.result()

    async def bridge(self, function: Callable[[RunSync], T]) -> T:
        return function(run_sync)


class LoopBackend(Backend):
    """For async callers: waiting suspends their task."""

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        return asyncio.get_running_loop().create_task(coroutine)

    async def wait(self, job: Job[Any], timeout: float | None) -> bool:
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()

        def wake(_: object = None) -> None:
            if not waiter.done():
                waiter.set_result(None)

        job.add_done_callback(partial(call_on, loop, wake) if isinstance(job, Future) else wake)
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()
        return job.done()

    async def blocking(self, function: Callable[[], T]) -> T:
        return await in_thread(function)

    async def inline(self, function: Callable[[], T]) -> T:
        return function()

    async def on_loop(self, work: Callable[[Backend], Awaitable[T]]) -> T:
        return await work(self)

    async def bridge(self, function: Callable[[RunSync], T]) -> T:
        loop = asyncio.get_running_loop()
        started: list[RemoteTask[Any]] = []
        cancelled = False

        def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
            started.append(task := RemoteTask(unless_cancelled(coroutine), loop))
            return task.result()

        async def unless_cancelled(coroutine: Coroutine[Any, Any, Any]) -> Any:
            if cancelled:
                coroutine.close()
                raise asyncio.CancelledError
            return await coroutine

        try:
            return await in_thread(partial(function, run))
        except asyncio.CancelledError:
            cancelled = True
            for task in started:
                task.cancel()
                await self.wait(task, None)
            raise


class PortalBackend(LoopBackend):
    """For a sync caller's work on the background loop. The caller's thread stays at hand, in `serve`."""

    def __init__(self) -> None:
        self._mailbox: SimpleQueue[Any] = SimpleQueue()

    def open(self, work: Callable[[Backend], Awaitable[T]]) -> Future[T]:
        """Start `work` on the background loop."""

        async def run() -> T:
            return await work(self)

        job = start_in_background(run())
        job.add_done_callback(self._mailbox.put)
        return job

    def post(self, item: object) -> None:
        """Have `serve` yield `item`. Safe from any thread."""
        self._mailbox.put(item)

    def serve(self, job: Future[Any]) -> Generator[Any, None, None]:
        """Run this thread's tasks, and yield what is posted, until `job` ends. Leaving early cancels it."""
        try:
            yield from self._until(job)
        except BaseException:
            if not sys.is_finalizing() and job.cancel():
                # Let the cancellation land first, so that tasks which it withdraws are not run.
                start_in_background(asyncio.sleep(0)).result()
                for _ in self._until(job):
                    pass
            raise

    def _until(self, job: Future[Any]) -> Iterator[Any]:
        while (item := self._mailbox.get()) is not job:
            if isinstance(item, _CallerThreadTask):
                item.run()
            else:
                yield item

    async def inline(self, function: Callable[[], T]) -> T:
        self._mailbox.put(task := _CallerThreadTask(function))
        return await asyncio.wrap_future(task.future)  # type: ignore[no-any-return]

    blocking = inline


class _CallerThreadTask:
    """A function for the caller's thread."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.context = copy_context()
        self.future: Future[Any] = Future()

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(run_for_future(self.context, self.function))
            except Exception as error:
                self.future.set_exception(error)


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: Any) -> None:
    """Call `function` on `loop` from any thread, unless the loop has closed and nobody is left to tell."""
    try:  # noqa: SIM105  # `suppress` costs as much as a tenth of a whole call.
        loop.call_soon_threadsafe(function, *arguments)
    except RuntimeError:
        pass


THREAD = ThreadBackend()
LOOP = LoopBackend()
