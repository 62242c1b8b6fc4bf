"""One try of a tool: in the caller's thread, a worker thread, a task or a process, within its timeout."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from toolrail.calls import ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.doubts import note_doubt
from toolrail.execution.failures import explain
from toolrail.execution.invocation import Invocation
from toolrail.execution.outputs import PLAIN, call_async, call_sync, finish, is_unfinished, outcome_of
from toolrail.runtime.backends import THREAD, Job

GRACE_SECONDS = 0.05
"""How long a cancelled task or a killed process gets to show that it has ended."""


async def attempt(call: Invocation) -> ToolResult:
    """Also leaves the result in `call.result`, even when it is interrupted."""
    plan, backend = call.plan, call.backend
    function = _bind(call)
    call.started, call.job, call.result = True, None, None
    try:
        if plan.is_supervised:
            output = await _supervise(call, function)
        elif plan.tool.is_async:
            output = await (_supervise(call, function) if backend is THREAD else call_async(function, call.context))
        else:
            if backend is THREAD:
                output = call_sync(function, call.context)
            elif plan.place == "inline":
                output = await backend.inline(partial(call_sync, function, call.context))
            else:
                output = await _supervise(call, function)
            if type(output) not in PLAIN and is_unfinished(output):
                output = await backend.resolve(finish(output, call.context))
    except (Exception, SystemExit) as exception:
        return _note_failure(call, call.failed(explain(call, exception, may_have_run=call.started)))
    except BaseException:
        _note_failure(call, call.cancelled())
        raise
    call.result = call.succeeded(output)
    return call.result


def _note_failure(call: Invocation, result: ToolResult) -> ToolResult:
    call.result = result
    if result.error and result.error.outcome_unknown:
        note_doubt(call)
    return result


def _bind(call: Invocation) -> Callable[[], Any]:
    plan, tool = call.plan, call.plan.tool
    values: Any = call.fresh_values() if call.started else call.values  # An earlier try may have changed them.
    if plan.is_supervised or plan.has_hidden:
        call.context = call.new_context(plan.timeout and time.monotonic() + plan.timeout)
    if tool.builds_instance:
        return partial(getattr, values, "instance")
    return _with_hidden(call, values) if plan.has_hidden else partial(tool.func, **values)


def _with_hidden(call: Invocation, values: dict[str, Any]) -> Callable[[], Any]:
    tool, deps = call.plan.tool, call.scope.deps
    values = values | {name: deps.get(name, default) for name, default in tool.signature.injected.items()}
    values |= dict.fromkeys(tool.signature.contexts, call.context)
    return partial(tool.func, *[values.pop(name) for name in tool.signature.positional], **values)


async def _supervise(call: Invocation, function: Callable[[], Any]) -> Any:
    """Run it as a job, which can be left behind."""
    plan, context = call.plan, call.context
    if plan.place == "process":
        from toolrail.execution.process import ProcessJob

        assert context
        call.started = False  # It fails here if something cannot be pickled.
        job: Job[Any] = ProcessJob(function, context)
        call.started = True
    elif plan.tool.is_async:
        job = call.backend.spawn(call_async(function, context))
    else:
        job = call.backend.start(partial(call_sync, function, context))
    if is_unfinished(output := await _wait(call, job, plan.timeout)):
        job = call.backend.spawn(finish(output, context))
        return await _wait(call, job, context.remaining if context else None)
    return output


async def _wait(call: Invocation, job: Job[Any], timeout: float | None) -> Any:
    try:
        if await call.backend.wait(job, timeout):
            return outcome_of(job)
    except BaseException:
        if not job.done():
            await _abandon(call, job)
        raise
    await _abandon(call, job)
    message = f"The call timed out after {call.plan.timeout:g} seconds."
    raise ToolError(message, type=ToolErrorType.TIMEOUT, outcome_unknown=not call.plan.is_read)


async def _abandon(call: Invocation, job: Job[Any]) -> None:
    call.job = job
    if call.context:
        call.context.cancelled = True
    call.plan.capacity.abandon(job, call.identity)
    job.add_done_callback(_retrieve)
    if job.cancel():
        await call.backend.wait(job, GRACE_SECONDS)


def _retrieve(job: Job[Any]) -> None:
    with suppress(BaseException):  # Or asyncio would complain that nobody looked.
        job.result()
