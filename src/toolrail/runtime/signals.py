"""Living with signal handlers, which Python runs in the main thread between any two instructions."""

import signal
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from traceback import walk_tb
from types import FrameType
from typing import Any, TypeVar

from toolrail.runtime.threads import run_in_thread

T = TypeVar("T")


def uninterrupted(function: Callable[[], T]) -> T:
    """Call `function` where no signal handler can stop it half way: off the main thread.

    What a handler raises meanwhile, such as `KeyboardInterrupt`, is raised once `function` has ended, or if it never
    started. A second interruption stops the waiting, but not the function.
    """
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return function()
    # A `Future` locks in Python code, which an interruption can leave locked.
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    # Whoever gets `taken` decides: the worker starts the function, or the interrupted caller withdraws it.
    taken = threading.Lock()
    running = threading.Lock()

    def run() -> None:
        with running:
            if taken.acquire(blocking=False):
                try:
                    outcomes.put((function(), None))
                except BaseException as error:
                    outcomes.put((None, error))

    try:
        run_in_thread(run)
        value, error = outcomes.get()
    except BaseException as interruption:
        if not taken.acquire(blocking=False):
            with running:  # This waits for the function to end.
                raise
        is_out_of_threads = isinstance(interruption, RuntimeError) and "new thread" in str(interruption)
        if not is_out_of_threads:
            raise
        return function()
    if error:
        raise error
    return value  # type: ignore[no-any-return]


def raised_by_handler(error: BaseException) -> bool:
    """Tell whether a signal handler raised `error`, and not the code that it happened to interrupt."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    interrupted = None
    for frame, _ in walk_tb(error.__traceback__):
        # A handler may have been wrapped, or have removed itself. It is still handed the frame that it interrupts.
        if frame.f_code in handlers or (interrupted and _was_given(frame, interrupted)):
            return True
        interrupted = frame
    return False


def _was_given(frame: FrameType, value: object) -> bool:
    """Tell whether `value` is one of a frame's variables, or in its `*args`."""
    for variable in frame.f_locals.values():
        items = variable if type(variable) is tuple else [variable]
        if any(item is value for item in items):
            return True
    return False
