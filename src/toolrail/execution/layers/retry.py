"""Tries a call again, as far as its effect allows. All its waits stay within its timeout, or 5 seconds if more."""

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Outcome
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.failures import is_transient
from toolrail.execution.settings import BoundTool
from toolrail.utils.backoff import backoff

FIRST_DELAY = 0.1
MAX_DELAY = 5.0


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    retries = tool.settings.max_retries if tool.options.max_retries is None else tool.options.max_retries
    if not retries or tool.is_composite:
        return inner

    async def retry(call: Call, attempt: Attempt) -> Outcome:
        outcome = await inner(call, attempt)
        if isinstance(outcome, ToolResult) and outcome.error:
            return await _retry(inner, call, attempt, outcome, retries)
        return outcome

    return retry


async def _retry(inner: Handler, call: Call, attempt: Attempt, result: ToolResult, retries: int) -> Outcome:
    max_wait = max(call.tool.max_wait, MAX_DELAY)
    for count in range(retries):
        if not (result.error and _may_repeat(call, attempt, result.error)):
            break
        delay = max(backoff(count, first=FIRST_DELAY, longest=MAX_DELAY, jitter=0.5), result.error.retry_after or 0)
        max_wait -= delay
        if max_wait < 0:
            break
        await call.backend.sleep(delay)
        try:
            outcome = await inner(call, attempt)
        except ToolError:
            break  # A limit refused the retry. Why the call failed says more.
        if not isinstance(outcome, ToolResult):
            return outcome
        result = outcome
    return attempt.keep_unknown_outcome(result)


def _may_repeat(call: Call, attempt: Attempt, error: ToolError) -> bool:
    options = call.tool.options
    if error.recoverable:
        return True
    may_yet_land = attempt.job and not attempt.job.done() and not call.tool.is_read
    if options.must_not_repeat or may_yet_land:
        return False
    exception = error.__cause__ if error.reference else error
    return error.type is ToolErrorType.TIMEOUT or is_transient(call, exception)
