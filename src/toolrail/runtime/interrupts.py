"""Holding back Ctrl-C until the next wait, so that a sync caller is interrupted only where an async one can be.

Python raises a signal handler's exception between any two instructions of the main thread, such as between storing
a claim and noting that. Handlers still run at once; it is only what they raise that waits. A second one does not.
"""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class Guard:
    def __init__(self) -> None:
        self.is_open = False
        self._held: BaseException | None = None
        self._pid = os.getpid()
        self._handlers: dict[int, Any] = {}

    def install(self) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, self._handle)

    def remove(self) -> None:
        try:
            self._restore()
        except BaseException:  # From the handler that was put back first.
            self._restore()
            raise

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._handle:  # Else the program has set another since.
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
            if self.is_open or self._held or self is not guard or self._pid != os.getpid():
                self._held = None
                raise
            self._held = interruption


guard: Guard | None = None
"""The main thread's, from its first blocking call under `run_sync` until that returns. A bare call pays nothing."""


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
    """`protected`, for code that may be outside any `run_sync`."""
    if own_guard():
        return function()
    try:
        return protected(function)
    finally:
        release()


def interruptible(function: Callable[[], T]) -> T:
    """Call a user's function, or wait, with nothing held back."""
    if not (own := guard and own_guard()):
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
    if own := own_guard():
        try:
            own.remove()
        finally:
            guard = None
        own.deliver()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
