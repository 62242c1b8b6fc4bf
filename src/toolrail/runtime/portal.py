"""A sync caller's coroutine on the background loop, with a way back to the caller's thread.

Some work needs a real event loop, such as a request to a model. But a sync caller's hooks and inline tools must run in
the caller's own thread, where its database connection and its thread-locals are. So that thread does not merely wait
for the coroutine: it serves a mailbox, until the coroutine has ended and tidied up.
"""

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
    """A function that the coroutine wants called in the caller's thread."""

    def __init__(self, function: Callable[[], T]) -> None:
        super().__init__()
        self._function, self._context = function, copy_context()

    def run(self) -> None:
        if self.done() or not self.set_running_or_notify_cancel():
            return
        call = partial(run_for_future, self._context, self._function)
        try:
            self.set_result(interruptible(call))
        except Exception as error:
            self.set_exception(error)


class Portal(Generic[T]):
    """A portal runs one coroutine, as `job`, while the caller's thread stays at hand in `serve`."""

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
            self._leave()
            raise

    def _leave(self) -> None:
        """Cancel the job. If this thread cannot wait for that, another thread serves the job in its place."""
        if not is_alive(self.job.loop) or self.job.done():
            return
        if _may_wait_for(self.job.loop):
            self._cancel()
        else:
            tidy_before_exit(self.job)
            self.job.loop.call_soon_threadsafe(start_thread, self._cancel)

    def _until_done(self) -> Iterator[Any]:
        while True:
            item = interruptible(self._mailbox.get)
            if item is self.job:
                return
            if isinstance(item, _CallerThreadTask):
                guarded(item.run)
            else:
                yield item

    def _cancel(self) -> None:
        """Cancel the job, and serve it while it tidies up."""
        if not self.job.cancel():
            return
        # Let the cancellation land first, so that the calls which it withdraws are not run.
        one_pass_of_the_loop = RemoteTask[None](self.job.loop).start(asyncio.sleep(0))
        one_pass_of_the_loop.result()
        for task in self._unfinished.copy():  # The interruption may have stopped one, or taken it from the mailbox.
            if task.running():
                task.set_exception(CancelledError())
            else:
                task.run()
        for _ in self._until_done():
            pass


_phases = OrderedDict(start=None, stop=None)
"""The garbage collector's two phases. The one that it reported most recently comes last."""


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
    is_collecting = list(_phases)[-1] == "start"
    return not is_collecting
