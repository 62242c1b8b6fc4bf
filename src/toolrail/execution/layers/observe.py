"""The outermost layer. It times a call, caps its result, and tells of it: events, a log line, a span and notices."""

import logging
from collections.abc import Awaitable
from time import perf_counter

from toolrail.calls import ToolResult
from toolrail.events import CallFinished, CallStarted
from toolrail.execution import telemetry
from toolrail.execution.call import Call, Outcome, Suspended, is_unknown, with_details
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.settings import BoundTool, has_untrusted_tools
from toolrail.rendering import as_json

log = logging.getLogger("toolrail")


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    limit, notifier = tool.settings.max_content, tool.settings.notifier
    may_expose = tool.options.untrusted or (tool.has_children and tool.settings.derive(has_untrusted_tools))

    async def present(call: Call, attempt: Attempt) -> Outcome:
        start = perf_counter()
        outcome = await inner(call, attempt)
        if isinstance(outcome, ToolResult):
            # Capping comes after middleware, which must see a secret whole to take it out.
            if len(outcome.content) > limit or outcome.details.notes:
                outcome = call.for_the_model(outcome)
            if may_expose and not (call.context.run_id or call.parent):  # A run marks its own results.
                outcome = with_details(outcome, exposed_by=f"a result of {call.name}")
            outcome.seconds = perf_counter() - start
        if notifier and (notifier.is_overdue or _may_wait(outcome)):  # The notice itself was stored with the wait.
            notifier.wake(call.context.store)
        return outcome

    def observe(call: Call, attempt: Attempt) -> Awaitable[Outcome]:
        is_watched = call.context.emit or telemetry.is_on() or log.isEnabledFor(logging.INFO)
        return _watched(present, call, attempt) if is_watched and not attempt.is_preview else present(call, attempt)

    return observe


def _may_wait(outcome: Outcome) -> bool:
    return isinstance(outcome, Suspended) or is_unknown(outcome) or bool(outcome.details.in_doubt)


async def _watched(inner: Handler, call: Call, attempt: Attempt) -> Outcome:
    emit = call.context.emit
    if emit:
        emit(CallStarted(call.shown_request()))
    outcome = await (_traced(inner, call, attempt) if telemetry.is_on() else inner(call, attempt))
    result = attempt.call.as_result(outcome)
    how = "waiting" if result.pending else result.error.type if result.error else "ok"
    log.info("Tool %r: %s in %.3f s", result.name[:128], how, result.seconds, extra={"key": call.key or None})
    if emit:
        emit(CallFinished(result))
    return outcome


async def _traced(inner: Handler, call: Call, attempt: Attempt) -> Outcome:
    name = call.tool.name  # Never a name that the model made up, which would be a new time series each time.
    labels = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
    with telemetry.operation("execute_tool", name, labels) as details:
        details["gen_ai.tool.call.id"] = call.request.id
        outcome = await inner(call, attempt)
        result = attempt.call.as_result(outcome)
        if result.error and not result.pending:
            details["error.type"] = result.error.type.value
        if call.tool.settings.trace_content:
            details["gen_ai.tool.call.arguments"] = as_json(result.arguments)
            details["gen_ai.tool.call.result"] = result.content
    return outcome
