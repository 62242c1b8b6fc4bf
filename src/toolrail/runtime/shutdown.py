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

_deadlines: dict[Future[Any], float | None] = {}
_tidying: set[Future[Any]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_deadlines.clear)
    os.register_at_fork(after_in_child=_tidying.clear)


def finish_before_exit(job: Future[Any], until: float | None) -> None:
    """Have an exit wait for a tool's job, until a time of `time.monotonic` or else without limit."""
    _deadlines[job] = until
    job.add_done_callback(lambda _: _deadlines.pop(job, None))


def tidy_before_exit(job: Future[Any]) -> None:
    """Have an exit wait a few seconds for toolrail's own job."""
    _tidying.add(job)
    job.add_done_callback(_tidying.discard)


@atexit.register
def _wait_for_all() -> None:
    _tidy()  # It may be cancelling a run, which leaves a tool behind.
    for job, until in _deadlines.copy().items():
        if not _wait(job, time.monotonic()) and (until is None or until > time.monotonic()):
            log.warning("Waiting for an interrupted write to finish. Ctrl-C leaves it as it is.")
            _wait(job, until)
    _tidy()


def _tidy() -> None:
    until = time.monotonic() + TIDY_SECONDS
    while _tidying and all(_wait(job, until) for job in _tidying.copy()):
        pass


def _wait(job: Future[Any], until: float | None) -> bool:
    """Wait for the job and for its callbacks, which may start more work."""
    ended = threading.Event()
    job.add_done_callback(lambda _: ended.set())
    return ended.wait(None if until is None else until - time.monotonic())
