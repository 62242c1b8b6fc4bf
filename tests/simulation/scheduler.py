"""Processes, threads and tasks in virtual time, on one real thread, in an order that a seed decides.

A thread is a greenlet, and runs until it waits. Time passes only when everything waits.
"""

import asyncio
import selectors
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field

from greenlet import getcurrent, greenlet


@dataclass(eq=False)
class Process:
    name: str
    machine: str
    world: object
    is_stopped: bool = False
    is_dead: bool = False
    due: list = field(default_factory=list)
    """The callbacks that came due while it was stopped."""


CURRENT = ContextVar("process", default=None)
"""Threads and tasks inherit it. None stands for the world outside, which nothing stops."""

_STARTS = [1] * 19 + [15]
"""Now and then a thread is slow to start, and whoever started it gets far ahead."""


class Thread(greenlet):
    wake = None
    """Ends its wait early, if that wait can be interrupted."""
    is_interrupted = False

    def interrupt(self):
        """Press Ctrl-C."""
        self.is_interrupted = True
        if self.wake:
            self.wake()


class _Clock(selectors.SelectSelector):
    """Where an event loop would sleep, this jumps ahead."""

    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("Deadlock: everything waits, and nothing is due.")
        self.now += timeout
        return []


class Scheduler(asyncio.SelectorEventLoop):
    def __init__(self, chance):
        self._clock, self._chance, self._home = _Clock(), chance, getcurrent()
        self._work = {}
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def call_soon(self, callback, *arguments, context=None):
        context = copy_context() if context is None else context
        return super().call_soon(_unless_stopped, context, callback, arguments, context=context)

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        context = copy_context() if context is None else context
        return super().call_at(when, _unless_stopped, context, callback, arguments, context=context)

    def create_task(self, coroutine, **options):
        return self._watch(super().create_task(coroutine, **options))

    def busy(self):
        """List the process of each thread and task that has not ended."""
        self._work = {job: process for job, process in self._work.items() if not job.done()}
        return [process for process in self._work.values() if process]

    def resume(self, process):
        """Let a stopped process go on."""
        process.is_stopped, due, process.due = False, process.due, []
        for context, callback, arguments in due:
            self.call_soon(callback, *arguments, context=context)

    def jitter(self):
        return self._chance.uniform(0, 0.004)

    def start_thread(self, function):
        """Start a thread in the current process. Returns a future, whose `thread` it is."""

        def run():
            try:
                value = function()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(value)

        future = Future()
        future.set_running_or_notify_cancel()
        future.thread = Thread(run, self._home)
        future.thread.gr_context = copy_context()
        self._watch(future)
        self.call_later(self.jitter() * self._chance.choice(_STARTS), future.thread.switch)
        return future

    def block(self, timeout, job=None, *, interruptible=False):
        """Make the current thread wait until `job` is done, or for `timeout` seconds."""
        thread = getcurrent()
        assert thread is not self._home, "A blocking call was made on the event loop."
        if not (job or interruptible) and self._is_alone_for(timeout):
            self._clock.now += timeout
            return
        context, waits = copy_context(), [True]

        def wake(_=None):
            if waits and waits.pop():
                self.call_soon(thread.switch, context=context)

        timer = None if timeout is None else self.call_later(timeout, wake)
        if job:
            job.add_done_callback(wake)
        if interruptible:
            thread.wake = wake
            if thread.is_interrupted:
                wake()
        self._home.switch()
        thread.wake = None
        if timer:
            timer.cancel()
        if interruptible:
            self.check_interrupt()

    def check_interrupt(self):
        thread = getcurrent()
        if thread.is_interrupted:
            thread.is_interrupted = False
            raise KeyboardInterrupt

    def _is_alone_for(self, seconds):
        """Tell whether the current thread would be the next to run after such a wait. Then it need not switch."""
        process = CURRENT.get()
        if self._ready or (process and process.is_stopped):
            return False
        return not self._scheduled or self._scheduled[0].when() > self._clock.now + seconds

    def _watch(self, job):
        self._work[job] = CURRENT.get()
        return job


def _unless_stopped(context, callback, arguments):
    if (process := CURRENT.get()) and process.is_stopped:
        process.due.append((context, callback, arguments))
    else:
        callback(*arguments)
