"""How many calls of one tool may run at once, and how many may hang."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from toolrail.runtime.backends import Backend, Job

MAX_HUNG = 64


class Capacity:
    """Shared by every thread and event loop that runs the tool."""

    def __init__(self) -> None:
        self.hung: dict[Job[Any], str] = {}
        """The abandoned jobs that have not ended, each with its call's key."""
        self._running = 0
        self._waiters: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    def abandon(self, job: Job[Any], key: str) -> None:
        self.hung[job] = key
        job.add_done_callback(lambda ended: self.hung.pop(ended, None))

    def is_hung(self, key: str | None) -> bool:
        """Tell whether a try under this key was given up, and still runs in this process."""
        return key in list(self.hung.values())

    async def acquire(self, limit: int, backend: Backend, max_wait: float | None) -> bool:
        """Take a slot, first come first served."""
        with self._lock:
            if self._running < limit:
                self._running += 1
                return True
            turn: Future[None] = Future()
            self._waiters.append(turn)
        try:
            await backend.wait(turn, max_wait)
        except BaseException:
            if not self._withdraw(turn):
                self.release()
            raise
        return not self._withdraw(turn)

    def release(self, _: object = None) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popleft().set_result(None)
            else:
                self._running -= 1

    def _withdraw(self, turn: Future[None]) -> bool:
        with self._lock:
            if not turn.done():
                self._waiters.remove(turn)
            return not turn.done()
