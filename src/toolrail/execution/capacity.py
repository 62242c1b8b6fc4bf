"""How many calls of a tool may run at once, hang, or start within a time."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from toolrail.errors import ToolError, ToolErrorType, UsageError
from toolrail.runtime.backends import Backend, Job
from toolrail.utils.extras import needs_extra

if TYPE_CHECKING:
    from limits.storage import Storage

MAX_HUNG = 64


class Capacity:
    """Slots for the calls of one tool, shared by every thread and event loop that runs it."""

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


class Rates:
    """Rate limits over a moving window. With the `url` of Redis or its Sentinels, they hold across processes."""

    def __init__(self, url: str | None = None) -> None:
        from limits import storage, strategies

        self.is_shared = url is not None
        if url is None:
            self._storage: Storage = storage.MemoryStorage()
        else:
            self._storage = _redis(url)
        self._window = strategies.MovingWindowRateLimiter(self._storage)

    def is_up(self) -> bool:
        return self._storage.check()

    async def admit(self, rate: str, name: str, backend: Backend, max_wait: float = 0) -> None:
        """Count one use of `name`, waiting up to `max_wait` seconds for room. Raises `ToolError`."""
        deadline = backend.monotonic() + max_wait
        hit = partial(self._hit, rate, name)
        while True:
            wait = await backend.blocking(hit) if self.is_shared else hit()
            if not wait:
                return
            if backend.monotonic() + wait > deadline:
                message = f"The limit of {rate} is used up."
                raise ToolError(message, type=ToolErrorType.RATE_LIMIT, recoverable=True, retry_after=wait)
            await backend.sleep(wait)

    def _hit(self, rate: str, name: str) -> float:
        """Count a use and give 0 if there is room. Otherwise give the seconds until there is."""
        from limits import errors, parse

        limit = parse(rate)
        try:
            if self._window.hit(limit, name):
                return 0
            return max(0.005, self._window.get_window_stats(limit, name).reset_time - time.time())
        except errors.StorageError as error:
            message = "The store of rate limits is unavailable, so nothing was started."
            raise ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True) from error


def _redis(url: str) -> "Storage":
    from limits import errors, storage

    if not url.startswith(("redis://", "rediss://", "redis+unix://", "redis+sentinel://")):
        raise UsageError("limits takes a redis://, rediss:// or redis+sentinel:// URL.")
    with needs_extra("redis"):
        from redis import backoff, retry
    # A hit that is sent twice counts twice, and a caller should hear at once that Redis is away.
    once = retry.Retry(backoff.NoBackoff(), 0)
    quick: dict[str, Any] = {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": once}
    if not url.startswith("redis+sentinel://"):
        return storage.RedisStorage(url, key_prefix="toolrail", wrap_exceptions=True, **quick)
    try:
        return storage.RedisSentinelStorage(
            url, key_prefix="toolrail", wrap_exceptions=True, use_replicas=False, sentinel_kwargs=quick, **quick
        )
    except (errors.ConfigurationError, ValueError):
        raise UsageError("A Sentinel URL looks like redis+sentinel://host:26379,other:26379/service.") from None
