"""Time that passes when a test says so."""

import threading
import time

import pytest

from toolrail.runtime.backends import LoopBackend, ThreadBackend


class Clock:
    """For `Journal(clock=)`."""

    def __init__(self, now=None):
        self.now = time.time() if now is None else now

    def __call__(self):
        return self.now


@pytest.fixture
def time_out(monkeypatch):
    """Give a function that ends one long wait as if its time were up. A tool calls it, and then hangs."""
    due = threading.Semaphore(0)

    def until_due(real):
        async def wait(backend, job, timeout):
            if timeout is None or timeout < 10:
                return await real(backend, job, timeout)
            while not await real(backend, job, 0.002):
                if due.acquire(blocking=False):
                    return False
            return True

        return wait

    for backend in ThreadBackend, LoopBackend:
        monkeypatch.setattr(backend, "wait", until_due(backend.wait))
    return due.release


@pytest.fixture
def hang(time_out):
    """Give a function that times the calling tool out, and returns once `hang.release()` is called."""
    released = threading.Event()

    def hang():
        time_out()
        return released.wait()

    hang.release = released.set
    yield hang
    released.set()
