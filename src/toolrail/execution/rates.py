"""Rate limits, counted over a moving window in memory or in Redis."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from toolrail.errors import ToolError, ToolErrorType, UsageError
from toolrail.runtime.backends import Backend
from toolrail.utils.extras import needs_extra

if TYPE_CHECKING:
    from limits.storage import Storage


class Rates:
    """With the `url` of Redis or its Sentinels, limits hold across processes; with none they hold in this one."""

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
        while wait := await backend.blocking(hit) if self.is_shared else hit():
            if backend.monotonic() + wait > deadline:
                message = f"The limit of {rate} is used up."
                raise ToolError(message, type=ToolErrorType.RATE_LIMIT, recoverable=True, retry_after=wait)
            await backend.sleep(wait)

    def _hit(self, rate: str, name: str) -> float:
        """0 if there was room, else the seconds until there is."""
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
