"""Work that the program waits for before it exits. Daemon threads are otherwise stopped wherever they are."""

import atexit
import logging
import os
import threading
import time
from concurrent.futures import Future
from typing import Any

log = logging.getLogger("toolrail")

TIDY_SECONDS = 5.0
"""How long an exit waits for toolrail's own work, such as recording a result."""

# Each job has an event, which is set when it has ended. A write also has the time until which an exit waits for it.
_writes: dict[threading.Event, float | None] = {}
_tidying: dict[threading.Event, None] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_writes.clear)
    os.register_at_fork(after_in_child=_tidying.clear)


def finish_before_exit(job: Future[Any], until: float | None) -> None:
    """Have an exit wait for a tool's job and the callbacks that it has so far, at most until a monotonic time."""
    _watch(job, _writes, until)


def tidy_before_exit(job: Future[Any]) -> None:
    """Have an exit wait a few seconds for toolrail's own job."""
    _watch(job, _tidying, None)


def _watch(job: Future[Any], among: dict[threading.Event, Any], value: float | None) -> None:
    ended = threading.Event()

    def forget(_: object) -> None:
        among.pop(ended, None)
        ended.set()

    among[ended] = value
    job.add_done_callback(forget)


@atexit.register
def _wait_for_all() -> None:
    _tidy()  # It may be cancelling a run, which leaves a write behind.
    for ended, until in _writes.copy().items():
        if until is None or until > time.monotonic():
            log.warning("Waiting for an interrupted write to finish. Ctrl-C leaves it as it is.")
            ended.wait(None if until is None else until - time.monotonic())
    _tidy()


def _tidy() -> None:
    until = time.monotonic() + TIDY_SECONDS
    while _tidying:  # A job may start another before it ends.
        for ended in _tidying.copy():
            if not ended.wait(until - time.monotonic()):
                return
