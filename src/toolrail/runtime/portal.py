"""A sync caller's coroutine on the background loop, with a way back to the caller's thread."""

import asyncio
import gc
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from toolrail.runtime.background import RemoteTask, background_loop, is_alive
from toolrail.runtime.interrupts import guarded, interruptible
from toolrail.runtime.shutdown import tidy_before_exit
from toolrail.runtime.workers import run_for_future, start_thread

T = TypeVar("T")
R = TypeVar("R")


class _CallerThreadTask(Future[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        super().__init__()
        self._function, self._context = function, copy_context()

    def run(self) -> None:
        if not self.done() and self.set_running_or_notify_cancel():
            try:
                self.set_result(interruptible(partial(run_for_future, self._context, self._function)))
            except Exception as error:
                self.set_exception(error)


class Portal(Generic[T]):
    """Runs one coroutine, as `job`, while the caller's thread stays at hand in `serve`."""

    def __init__(self) -> None:
        loop, self._context = background_loop()
        self._mailbox: SimpleQueue[Any] = SimpleQueue()
        self._unfinished: list[_CallerThreadTask[Any]] = []
        self.job: RemoteTask[T] = RemoteTask(loop)
        self.job.add_done_callback(self._mailbox.put)

    def post(self, item: object) -> None:
        """Have `serve` yield `item`. Safe from any thread."""
        self._mailbox.put(item)

    async def call(self, function: Callable[[], R]) -> R:
        """Call `function` in the caller's thread."""
        task = _CallerThreadTask(function)
        self._unfinished.append(task)
        self._mailbox.put(task)
        try:
            return await asyncio.wrap_future(task)
        finally:
            self._unfinished.remove(task)

    def serve(self, work: Callable[[], Awaitable[T]]) -> Generator[Any, None, None]:
        """Start `work`, run its calls and yield its posts until it ends. Leaving early cancels it."""

        async def run() -> T:
            return await work()

        try:
            self.job.start(run(), self._context)
            yield from self._until_done()
        except BaseException:
            if is_alive(self.job.loop) and not self.job.done():
                if _may_wait_for(self.job.loop):
                    self._cancel()
                else:
                    tidy_before_exit(self.job)
                    self.job.loop.call_soon_threadsafe(start_thread, self._cancel)
            raise

    def _until_done(self) -> Iterator[Any]:
        while (item := interruptible(self._mailbox.get)) is not self.job:
            if isinstance(item, _CallerThreadTask):
                guarded(item.run)
            else:
                yield item

    def _cancel(self) -> None:
        """Cancel the job, and serve it while it tidies up."""
        if not self.job.cancel():
            return
        # Let the cancellation land first, so that the calls which it withdraws are not run.
        RemoteTask[None](self.job.loop).start(asyncio.sleep(0)).result()
        for task in self._unfinished.copy():  # The interruption may have stopped one, or taken it from the mailbox.
            if task.running():
                task.set_exception(CancelledError())
            else:
                task.run()
        for _ in self._until_done():
            pass


_phases = OrderedDict(start=None, stop=None)
"""The garbage collector's phases, the latest last."""


def watch_collector() -> None:
    """Keep track of when the garbage collector runs, since it closes generators that were dropped."""
    # A callback in Python would be where a pending Ctrl-C is raised, and the collector would swallow it.
    note_phase: Callable[..., object] = _phases.move_to_end
    if note_phase not in gc.callbacks:
        gc.callbacks.append(note_phase)


def _may_wait_for(loop: asyncio.AbstractEventLoop) -> bool:
    """Tell whether this thread can wait. The collector interrupts any code, which may hold what the job needs."""
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is loop:
            return False
    return list(_phases)[-1] == "stop"
