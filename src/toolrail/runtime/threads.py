"""Threads that can be abandoned.

`ThreadPoolExecutor` has a fixed size, so hung calls starve later ones, and it joins its threads at exit. Here a job
takes an idle thread or a new one, and all are daemons. `workers` bounds how many there are.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

IDLE_SECONDS = 10

_Inbox = SimpleQueue[Callable[[], object]]
# For each process, an ordered set with the warmest thread last. A fork leaves threads behind, and one by a server
# that is written in C, such as uWSGI, does not tell Python.
_idle: defaultdict[int, dict[_Inbox, None]] = defaultdict(dict)


def run_in_thread(function: Callable[[], object]) -> None:
    """Call `function`, which must not raise, in a worker thread. Raises `RuntimeError` if there is none to be had."""
    try:
        inbox, _ = _idle[os.getpid()].popitem()
    except KeyError:
        inbox = SimpleQueue()
        inbox.put(function)
        threading.Thread(target=_serve, args=(inbox,), name="toolrail-worker", daemon=True).start()
    else:
        inbox.put(function)


def _serve(inbox: _Inbox) -> None:
    idle = _idle[os.getpid()]
    while True:
        try:
            inbox.get(timeout=IDLE_SECONDS)()
        except Empty:
            with suppress(KeyError):  # Taken at the last moment: work is on its way.
                del idle[inbox]
                return
        else:
            idle[inbox] = None
