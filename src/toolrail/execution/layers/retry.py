"""Tries a call again, as far as its effect allows. All its waits stay within its timeout, or 5 seconds if more."""

import random
import sys

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Handler, Outcome
from toolrail.execution.settings import BoundTool

FIRST_DELAY = 0.1
MAX_DELAY = 5.0

# These do not derive from the built-in classes. A module that was never imported cannot have raised them.
_CONNECTION_ERRORS = {
    "httpx": ("TransportError",),
    "httpx2": ("TransportError",),
    "requests": ("ConnectionError", "Timeout"),
    "aiohttp": ("ClientConnectionError",),
}


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    retries = tool.settings.max_retries if tool.options.max_retries is None else tool.options.max_retries
    if not retries or tool.is_composite:
        return inner

    async def retry(call: Call) -> Outcome:
        outcome = await inner(call)
        return (
            await _retry(inner, call, outcome, retries)
            if isinstance(outcome, ToolResult) and outcome.error
            else outcome
        )

    return retry


async def _retry(inner: Handler, call: Call, result: ToolResult, retries: int) -> Outcome:
    max_wait = max(call.tool.max_wait, MAX_DELAY)
    for count in range(retries):
        if not (result.error and _may_repeat(call, result.error)):
            break
        backoff = min(MAX_DELAY, FIRST_DELAY * 2 ** min(count, 16)) * random.uniform(0.5, 1)
        delay = max(backoff, result.error.retry_after or 0)
        if (max_wait := max_wait - delay) < 0:
            break
        await call.backend.sleep(delay)
        try:
            outcome = await inner(call)
        except ToolError:
            break  # A limit refused the retry. Why the call failed says more.
        if not isinstance(outcome, ToolResult):
            return outcome
        result = outcome
    return call.attempt.truth(result)


def _may_repeat(call: Call, error: ToolError) -> bool:
    options = call.tool.options
    if error.recoverable:
        return True
    if options.effect == "write" or call.is_in_flight:
        return False
    exception = error.__cause__ if error.reference else error
    return error.type is ToolErrorType.TIMEOUT or isinstance(exception, (options.retry_on, _transient()))


def _transient() -> tuple[type[BaseException], ...]:
    loaded = (
        getattr(sys.modules.get(module), name, None) for module, names in _CONNECTION_ERRORS.items() for name in names
    )
    return ConnectionError, TimeoutError, *filter(None, loaded)
