"""Holding back Ctrl-C until the next wait, so that a sync caller is interrupted only where an async one can be.

Python raises a signal handler's exception between any two instructions of the main thread, such as between storing
a claim and noting that it was stored. No `try` block can cover every such gap.

So a guard wraps the program's handlers while toolrail's own code runs. The handlers still run at once, but what they
raise is held until the guard is *open*: during a wait, or in a user's function. A second interruption is never held.
"""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class Guard:
    """A guard stands in for the handlers of SIGINT and SIGTERM, and holds back what they raise."""

    def __init__(self) -> None:
        self.is_open = False
        """While this is true, an interruption passes at once."""
        self._held: BaseException | None = None
        self._pid = os.getpid()
        self._handlers: dict[int, Any] = {}

    def install(self) -> None:
        """Wrap those of the program's handlers that are written in Python."""
        for number in signal.SIGINT, signal.SIGTERM:
            handler = signal.getsignal(number)
            if callable(handler):
                self._handlers[number] = handler
                signal.signal(number, self._handle)

    def remove(self) -> None:
        """Put the program's handlers back."""
        try:
            self._restore()
        except BaseException:  # The handler that was put back first has raised, and the other is still wrapped.
            self._restore()
            raise

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._handle:  # Otherwise the program has set another since.
                signal.signal(number, handler)

    def deliver(self) -> None:
        """Raise what was held back, if anything."""
        held, self._held = self._held, None
        if held:
            raise held

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._handlers[number](number, frame)
        except BaseException as interruption:
            is_in_force = self is guard and self._pid == os.getpid()
            if self.is_open or self._held or not is_in_force:
                self._held = None
                raise
            self._held = interruption


guard: Guard | None = None
"""The main thread's guard. It is there from the first blocking call under `run_sync` until `run_sync` returns.

A call that never blocks has none, and so pays nothing for it.
"""


def own_guard() -> Guard | None:
    """Give the guard, if there is one and this is its thread."""
    return guard if guard and _is_main_thread() else None


def protected(function: Callable[[], T]) -> T:
    """Call toolrail's own function to its end, and then raise what came meanwhile. The guard stays until `release`."""
    global guard
    if not _is_main_thread():
        return function()
    if guard is None:
        guard = Guard()
        guard.install()
    try:
        return function()
    finally:
        guard.deliver()


def guarded(function: Callable[[], T]) -> T:
    """Do as `protected` does, for code that may be outside any `run_sync`, where nobody would release the guard."""
    if own_guard():
        return function()
    try:
        return protected(function)
    finally:
        release()


def interruptible(function: Callable[[], T]) -> T:
    """Call a user's function, or wait, with nothing held back."""
    own = guard and own_guard()
    if not own:
        return function()
    was_open = own.is_open
    try:
        own.is_open = True
        own.deliver()
        return function()
    finally:
        own.is_open = was_open


def release() -> None:
    """Remove this thread's guard, and raise what it has held back."""
    global guard
    own = own_guard()
    if own:
        try:
            own.remove()
        finally:
            guard = None
        own.deliver()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
