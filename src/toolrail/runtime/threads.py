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
# The inboxes of idle threads, with the most recently used last. They are kept by process id, because a fork leaves
# threads behind, and a server that is written in C, such as uWSGI, forks without telling Python.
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
            # No variable holds the function, or an idle thread would keep its arguments alive.
            inbox.get(timeout=IDLE_SECONDS)()
        except Empty:
            with suppress(KeyError):  # Somebody has just taken this thread, so work is on its way.
                del idle[inbox]
                return
        else:
            idle[inbox] = None
