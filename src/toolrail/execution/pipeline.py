"""The one path of a call. Every entry, sync or async, ends in `run_call`."""

from collections.abc import Awaitable

from toolrail.execution.call import Call, Handler, Outcome
from toolrail.execution.layers import (
    approval,
    budget,
    cache,
    claim,
    finalize,
    limits,
    middleware,
    notify,
    observe,
    order,
    present,
    recall,
    repeats,
    replay,
    retry,
    validate,
)
from toolrail.execution.runners.composite import CompositeTool
from toolrail.execution.runners.function import function_runner
from toolrail.execution.settings import BoundTool

LAYERS = (
    observe.wrap,  # Events, logs and spans.
    notify.wrap,  # Tell `on_pending` of a wait.
    present.wrap,  # Cap the text for the model.
    finalize.wrap,  # Never say "did not run" of a call that may have.
    validate.wrap,  # Find the tool, and check the arguments.
    recall.wrap,  # Restore generated defaults and approvers' edits.
    claim.wrap_middleware,  # Record the result only once middleware has filtered it.
    middleware.wrap,  # The user's own.
    replay.wrap,  # Answer from the record. Start again here if it changes.
    repeats.wrap,  # Hold back what repeats an earlier call of the run.
    order.wrap_before_approval,  # Ask nobody about a call that its batch has cancelled.
    budget.wrap_check,  # Ask nobody about a call that does not fit its budget.
    approval.wrap,
    order.wrap_after_approval,  # Never overtake an earlier write.
    budget.wrap_reserve,
    cache.wrap,  # A read uses it, and a write clears it.
    retry.wrap,
    limits.wrap_dependencies,  # Take turns with a shared object.
    limits.wrap_concurrency,
    limits.wrap_rate,
    claim.wrap,  # Claim the try in the journal, and record how it ended.
)
"""Outermost first."""


def run_call(call: Call) -> Awaitable[Outcome]:
    """Give the call's one outcome. It raises only when interrupted, or when a run's journal fails."""
    return (call.tool.handler or _build(call.tool))(call)


def _build(tool: BoundTool) -> Handler:
    handler = tool.tool.perform if isinstance(tool.tool, CompositeTool) else function_runner(tool)
    for wrap in reversed(LAYERS):
        handler = wrap(handler, tool)
    tool.handler = handler
    return handler
