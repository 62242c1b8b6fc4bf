"""The one path of a call. Every entry, sync or async, ends up in `run_call`."""

import logging
from collections.abc import Coroutine, Hashable
from functools import partial
from time import perf_counter
from typing import Any

from toolrail.calls import ToolResult
from toolrail.errors import JournalError, ToolError, ToolErrorType
from toolrail.events import CallFinished, CallStarted
from toolrail.execution import ledger, telemetry
from toolrail.execution.admission import admit
from toolrail.execution.attempt import attempt
from toolrail.execution.cache import MISS, Same
from toolrail.execution.capacity import MAX_HUNG
from toolrail.execution.failures import explain
from toolrail.execution.invocation import Invocation
from toolrail.execution.middleware import Chain
from toolrail.execution.rates import Rates
from toolrail.execution.retries import DEFAULT_MAX_WAIT, Retries
from toolrail.execution.sealing import seal
from toolrail.schema.validation.parse import canonical

log = logging.getLogger("toolrail")


def run_call(call: Invocation) -> Coroutine[Any, Any, ToolResult]:
    """The call's one result. It raises only when interrupted, or when a run's journal fails."""
    is_watched = call.scope.emit or telemetry.is_on() or log.isEnabledFor(logging.INFO)
    return _watched(call) if is_watched else _answer(call)


async def _watched(call: Invocation) -> ToolResult:
    if emit := call.scope.emit:
        emit(CallStarted(call.call))
    result = await (telemetry.traced(call, _answer) if telemetry.is_on() else _answer(call))
    outcome = result.error.type if result.error else "ok"
    log.info("Tool %r: %s in %.3f s", result.name[:128], outcome, result.seconds, extra={"key": call.key})
    if emit:
        emit(CallFinished(result))
    return result


async def _answer(call: Invocation) -> ToolResult:
    start = perf_counter()
    try:
        try:
            call.prepare()
            if call.made and call.is_recorded:
                await ledger.recall_defaults(call)
            result = await (Chain(call, _perform).answer() if call.rules.middleware else _perform(call))
        except JournalError:
            raise
        except Exception as exception:
            result = call.failed(explain(call, exception, may_have_run=call.started))
            if result.error and result.error.outcome_unknown:
                call.scope.doubts[call.identity] = call
        if call.scope.journal and call.is_recorded:
            result = await seal(call, result)
    except JournalError as exception:
        if call.scope.run_id:
            raise  # The run stops, and can be resumed.
        result = call.failed(ledger.journal_away(exception))
    result.seconds = perf_counter() - start
    return result


async def _perform(call: Invocation) -> ToolResult:
    """All that follows authorisation: approve, limit, record, run; again if a retry is due."""
    plan, scope = call.plan, call.scope
    try:
        if plan.is_plain and not (scope.journal or scope.doubts or call.barrier or plan.capacity.hung):
            result = await attempt(call)
        elif answer := await admit(call) or await _without_trying(call):
            return answer
        else:
            result = await _try(call)
    except ToolError as error:
        return call.failed(error)
    if result.error and plan.retries:
        result = await _retry(call, result)
    if plan.cache and not result.error:
        plan.cache.put(_cache_key(call), result.output)
    return result


async def _without_trying(call: Invocation) -> ToolResult | None:
    plan = call.plan
    if plan.tool.delegate:
        return await plan.tool.delegate(call)
    if plan.cache and (output := plan.cache.get(_cache_key(call), plan.tool.options.cache or 0)) is not MISS:
        return call.succeeded(output)
    return None


async def _retry(call: Invocation, result: ToolResult) -> ToolResult:
    retries, in_doubt = Retries(call), None
    while result is call.result and result.error and (delay := retries.delay_after(result.error)) is not None:
        in_doubt = result if result.error.outcome_unknown else in_doubt
        await call.backend.sleep(delay)
        try:
            result = await _try(call)
        except ToolError:
            break  # A limit refused the retry. Why the call failed says more.
    # A later try that took no effect says nothing about an earlier one that may have.
    return in_doubt if in_doubt and result.error and not result.error.outcome_unknown else result


async def _try(call: Invocation) -> ToolResult:
    """One try, inside the tool's limits and under a claim."""
    plan = call.plan
    if len(plan.capacity.hung) >= MAX_HUNG:
        message = "The tool is unavailable: too many of its earlier calls still hang."
        raise ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)
    if plan.tool.options.rate_limit or plan.tool.options.max_concurrency:
        await _wait_for_room(call)
    call.job = None
    try:
        is_recorded = call.is_recorded
        while is_recorded and not await ledger.claim(call):
            if answer := await admit(call):
                return answer
        try:
            return await attempt(call)
        finally:
            if is_recorded and call.result:
                await call.backend.blocking(partial(ledger.close, call, call.result))
    finally:
        if plan.tool.options.max_concurrency:
            if call.job:  # It holds its place for as long as it really runs.
                call.job.add_done_callback(plan.capacity.release)
            else:
                plan.capacity.release()


async def _wait_for_room(call: Invocation) -> None:
    plan, tool = call.plan, call.plan.tool
    places, rate = tool.options.max_concurrency, tool.options.rate_limit
    start = perf_counter()
    if places and not await plan.capacity.acquire(places, call.backend, plan.timeout):
        raise ToolError("The tool is busy with other calls.", type=ToolErrorType.UNAVAILABLE, recoverable=True)
    try:
        if rate:
            shared = call.rules.rates
            rates = shared or tool.state.get(Rates) or tool.state.setdefault(Rates, Rates())
            max_wait = (plan.timeout or DEFAULT_MAX_WAIT) - (perf_counter() - start)
            await rates.admit(rate, f"tool/{tool.name}" if shared else "tool", call.backend, max_wait)
    except BaseException:
        if places:
            plan.capacity.release()
        raise


def _cache_key(call: Invocation) -> Hashable:
    tool = call.plan.tool
    deps = tuple(Same(call.scope.deps.get(name)) for name in tool.signature.injected)
    function = getattr(tool.func, "__func__", tool.func)  # Partials of one tool share its state, but not its answers.
    return Same(function), call.scope.caller, deps, canonical(call.data)
