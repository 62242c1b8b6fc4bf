"""Reports each call: events to whoever streams, a line to the log, and a span."""

import logging
from collections.abc import Awaitable

from toolrail.events import CallFinished, CallStarted
from toolrail.execution import telemetry
from toolrail.execution.call import Call, Handler, Outcome
from toolrail.execution.settings import BoundTool
from toolrail.rendering import as_json

log = logging.getLogger("toolrail")


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    def observe(call: Call) -> Awaitable[Outcome]:
        is_watched = call.context.emit or telemetry.is_on() or log.isEnabledFor(logging.INFO)
        return _watched(inner, call) if is_watched and not call.is_preview else inner(call)

    return observe


async def _watched(inner: Handler, call: Call) -> Outcome:
    if emit := call.context.emit:
        emit(CallStarted(call.shown_request()))
    outcome = await (_traced(inner, call) if telemetry.is_on() else inner(call))
    result = call.as_result(outcome)
    how = "waiting" if result.pending else result.error.type if result.error else "ok"
    log.info("Tool %r: %s in %.3f s", result.name[:128], how, result.seconds, extra={"key": call.key})
    if emit:
        emit(CallFinished(result))
    return outcome


async def _traced(inner: Handler, call: Call) -> Outcome:
    name = call.tool.name  # Never a name that the model made up, which would be a new time series each time.
    labels = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
    with telemetry.operation("execute_tool", name, labels) as details:
        details["gen_ai.tool.call.id"] = call.request.id
        outcome = await inner(call)
        result = call.as_result(outcome)
        if result.error and not result.pending:
            details["error.type"] = result.error.type.value
        if call.tool.settings.trace_content:
            details["gen_ai.tool.call.arguments"] = as_json(result.arguments)
            details["gen_ai.tool.call.result"] = result.content
    return outcome
