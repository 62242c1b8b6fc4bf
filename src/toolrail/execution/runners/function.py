"""One try of a function: in the caller's thread, a worker thread, a task or a process, within its timeout."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from toolrail.calls import Later, ToolResult
from toolrail.context import PerCall, ToolContext
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Outcome, Suspended
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.failures import NotStarted, error_of_tool, is_refusal, unavailable
from toolrail.execution.runners import per_call
from toolrail.execution.runners.outputs import PLAIN, call_async, call_sync, consumed, finish, is_unfinished, outcome_of
from toolrail.execution.settings import BoundTool
from toolrail.rendering import replace_surrogates, write_plain
from toolrail.runtime import interrupts, signals
from toolrail.runtime.backends import THREAD, Job

GRACE_SECONDS = 0.05
"""How long a cancelled task or a killed process gets to show that it has ended."""


def function_runner(tool: BoundTool) -> Handler:
    """Build the innermost handler. It tells the call's `Attempt` how each try ended, even when it is interrupted."""
    signature, func = tool.tool.signature, tool.tool.func
    is_direct = not (tool.is_supervised or tool.tool.is_async)
    is_simple = not (signature.injected or signature.contexts or signature.positional or tool.tool.builds_instance)

    async def run(call: Call, attempt: Attempt) -> Outcome:
        context = None
        values: Any = call.fresh_values() if attempt.tries else call.values  # An earlier try may have changed them.
        if tool.is_supervised or not is_simple:
            deadline = tool.timeout and call.backend.monotonic() + tool.timeout
            # A tool that takes no context needs no key made up for it.
            context = call.new_context(deadline) if signature.contexts else ToolContext("", deadline=deadline)
        function = partial(func, **values) if is_simple else _bind(call, values, context)
        attempt.start_try(context)
        try:
            if is_direct and call.backend is THREAD and not interrupts.guard:
                output = function()
                text = replace_surrogates(output) if type(output) is str else write_plain(output)
                if text:  # Then nothing in it is lazy, and one pass has done.
                    return attempt.end_try(call.succeeded(output, text))
                output = consumed(output, context)
            else:
                output = await invoke(call, attempt, function)
            if type(output) in PLAIN:
                return attempt.end_try(call.succeeded(output))
            if is_unfinished(output):
                output = await call.backend.resolve(finish(output, context))
        except BaseException as exception:
            if not is_the_tools_own(exception):
                attempt.end_try(call.cancelled() if attempt.has_started else _never_started(call))
                raise
            return attempt.end_try(call.failed(error_of_tool(call, exception)))
        return Suspended(later=output) if isinstance(output, Later) else attempt.end_try(_succeeded(call, output))

    return run


def _late_result(call: Call, job: Job[Any]) -> ToolResult | None:
    """Give the result of a job that was given up and has now ended. None if it has none."""
    try:
        output = outcome_of(job)
    except Exception as exception:
        is_meant = isinstance(exception, ToolError) or is_refusal(call, exception)
        return call.failed(error_of_tool(call, exception)) if is_meant and not job.cancelled() else None
    return None if is_unfinished(output) or isinstance(output, Later) else _succeeded(call, output)


def is_the_tools_own(exception: BaseException) -> bool:
    """A tool may call `sys.exit`, but so may a signal's handler, which means the program."""
    return isinstance(exception, Exception) or (
        isinstance(exception, SystemExit) and not signals.raised_by_handler(exception)
    )


def _succeeded(call: Call, output: Any) -> ToolResult:
    return call.succeeded(*output) if isinstance(output, per_call.Rendered) else call.succeeded(output)


def _never_started(call: Call) -> ToolResult:
    return call.failed(unavailable("The call was interrupted before it started."))


def _bind(call: Call, values: Any, context: ToolContext | None) -> Callable[[], Any]:
    tool = call.tool.tool
    if tool.builds_instance:
        return partial(getattr, values, "instance")
    function, injected = with_values(call, values, context), injected_by(call)
    if any(isinstance(value, PerCall) for value in injected.values()):
        return partial(per_call.call_async if tool.is_async else per_call.call_sync, function, injected, context)
    return partial(function, injected)


def injected_by(call: Call) -> dict[str, Any]:
    """Give the dependencies that the tool takes. Those that are `PerCall` have yet to be opened."""
    deps = call.context.deps
    return {name: deps.get(name, default) for name, default in call.tool.tool.signature.injected.items()}


def with_values(call: Call, values: dict[str, Any], context: ToolContext | None) -> per_call.Function:
    """Give the tool as a function of its dependencies alone."""
    func, signature = call.tool.tool.func, call.tool.tool.signature
    return partial(_apply, func, signature.positional, values | dict.fromkeys(signature.contexts, context))


def _apply(func: Callable[..., Any], positional: tuple[str, ...], values: dict[str, Any], injected: Any) -> Any:
    values = values | injected
    return func(*[values.pop(name) for name in positional], **values)


def invoke(call: Call, attempt: Attempt, function: Callable[[], Any]) -> Awaitable[Any]:
    """Call a function where the tool is to run, and within its timeout."""
    tool, backend = call.tool, call.backend
    if not tool.is_supervised:
        if tool.tool.is_async and backend is not THREAD:
            return call_async(function, attempt.tool_context)
        if not tool.tool.is_async and (tool.run_in == "inline" or backend is THREAD):
            return backend.inline(partial(call_sync, function, attempt.tool_context))
    return _supervised(call, attempt, function)


async def _supervised(call: Call, attempt: Attempt, function: Callable[[], Any]) -> Any:
    """Run it as a job, which can be left behind."""
    tool, backend, context = call.tool, call.backend, attempt.tool_context
    if tool.run_in == "process":
        job = _start_process(attempt, function)
    elif tool.tool.is_async:
        job = backend.spawn(call_async(function, context))
    else:
        job = await _start_thread(call, attempt, function)
    output = await _wait(call, attempt, job)
    if is_unfinished(output):
        return await _wait(call, attempt, backend.spawn(finish(output, context)))
    return output


def _start_process(attempt: Attempt, function: Callable[[], Any]) -> Job[Any]:
    from toolrail.execution.runners.process import ProcessJob

    assert attempt.tool_context
    try:
        return ProcessJob(function, attempt.tool_context)
    except Exception as error:  # Something cannot be pickled, say.
        raise NotStarted from error


async def _start_thread(call: Call, attempt: Attempt, function: Callable[[], Any]) -> Job[Any]:
    backend, timeout = call.backend, call.tool.timeout
    job = backend.start(partial(call_sync, function, attempt.tool_context), call.tool.capacity)
    try:
        if not await backend.wait_started(job, timeout):
            raise unavailable("Every worker thread is busy, so the call was not started.")
    except BaseException as error:
        if job.cancelled():
            attempt.withdraw_try()
        else:
            await _abandon(call, attempt, job, is_interrupted=not isinstance(error, Exception))
        raise
    # A claim's deadline is stored, so its queueing counts.
    if timeout and attempt.tool_context and not call.is_recorded:
        attempt.tool_context.deadline = backend.monotonic() + timeout
    return job


async def _wait(call: Call, attempt: Attempt, job: Job[Any]) -> Any:
    deadline = attempt.tool_context.deadline if attempt.tool_context else None
    try:
        has_ended = await call.backend.wait(job, deadline and max(0, deadline - call.backend.monotonic()))
    except BaseException:
        # Even if it has just ended, so that its result is recorded.
        await _abandon(call, attempt, job, is_interrupted=True)
        raise
    if has_ended:
        return outcome_of(job)
    await _abandon(call, attempt, job, is_interrupted=False)
    message = f"The call timed out after {call.tool.timeout:g} seconds."
    raise ToolError(message, type=ToolErrorType.TIMEOUT, outcome_unknown=not call.tool.is_read)


async def _abandon(call: Call, attempt: Attempt, job: Job[Any], *, is_interrupted: bool) -> None:
    context = attempt.tool_context
    attempt.abandon_try(job, partial(_late_result, call, job))
    if context:
        context.cancelled = True
    call.tool.capacity.abandon(job, call.tool_key)
    # Ctrl-C must not tear a write, so the program's exit waits for one.
    call.backend.abandon(
        job, finish_at_exit=is_interrupted and not call.tool.is_read, until=context.deadline if context else None
    )
    job.add_done_callback(retrieve)
    if job.cancel():
        await call.backend.wait(job, GRACE_SECONDS)


def retrieve(job: Job[Any]) -> None:
    """Look at a job that has ended, or asyncio would complain that nobody did."""
    with suppress(BaseException):
        job.result()
