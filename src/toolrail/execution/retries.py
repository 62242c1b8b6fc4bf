"""Whether, and after how long, a failed try is followed by another."""

import random
import sys

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.invocation import Invocation

FIRST_DELAY = 0.1
MAX_DELAY = 5.0
DEFAULT_MAX_WAIT = 30.0

# These do not derive from the built-in classes. A module that was never imported cannot have raised them.
_CONNECTION_ERRORS = {
    "httpx": ("TransportError",),
    "httpx2": ("TransportError",),
    "requests": ("ConnectionError", "Timeout"),
    "aiohttp": ("ClientConnectionError",),
}


class Retries:
    """All the waits of one call together stay within its timeout, or 5 seconds if that is more."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._count = 0
        self._max_wait = max(call.plan.timeout or DEFAULT_MAX_WAIT, MAX_DELAY)

    def delay_after(self, error: ToolError) -> float | None:
        """None if there is to be no further try."""
        if self._count >= self._call.plan.retries or not self._may_repeat(error):
            return None
        backoff = min(MAX_DELAY, FIRST_DELAY * 2 ** min(self._count, 16)) * random.uniform(0.5, 1)
        delay = max(backoff, error.retry_after or 0)
        self._count += 1
        self._max_wait -= delay
        return delay if self._max_wait >= 0 else None

    def _may_repeat(self, error: ToolError) -> bool:
        plan = self._call.plan
        if error.recoverable:
            return True
        if plan.tool.options.effect == "write" or self._call.is_in_flight:
            return False
        exception = error.__cause__ if error.reference else error
        return error.type is ToolErrorType.TIMEOUT or isinstance(exception, (plan.tool.options.retry_on, _transient()))


def _transient() -> tuple[type[BaseException], ...]:
    loaded = (
        getattr(sys.modules.get(module), name, None) for module, names in _CONNECTION_ERRORS.items() for name in names
    )
    return ConnectionError, TimeoutError, *filter(None, loaded)
