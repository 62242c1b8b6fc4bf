"""Living with signal handlers, which Python runs in the main thread between any two instructions."""

import signal
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from traceback import walk_tb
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
    taken, running = threading.Lock(), threading.Lock()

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
            with running:
                raise
        if not (isinstance(interruption, RuntimeError) and "new thread" in str(interruption)):
            raise
        return function()  # There is no thread to be had.
    if error:
        raise error
    return value  # type: ignore[no-any-return]


def raised_by_handler(error: BaseException) -> bool:
    """Tell whether a signal handler raised `error`, and not the code that it happened to interrupt."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    interrupted = None
    for frame, _ in walk_tb(error.__traceback__):
        # A handler may have been wrapped, or have removed itself. It is still handed the frame that it interrupts.
        arguments = (item for value in frame.f_locals.values() for item in (value if type(value) is tuple else [value]))
        if frame.f_code in handlers or (interrupted and any(item is interrupted for item in arguments)):
            return True
        interrupted = frame
    return False
