"""The one path of a call. Every entry, sync or async, ends in `run_attempt`."""

from collections.abc import Awaitable, Callable
from functools import partial

from toolrail.calls import ToolResult
from toolrail.execution.call import Call, Outcome
from toolrail.execution.context import RunContext
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.layers import cache, limits, middleware, observe, retry, validate
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.runners.function import function_runner
from toolrail.execution.settings import BoundTool, CompositeTool, ExecutorSettings

Layer = Callable[[Handler, BoundTool], Handler]
"""It wraps a handler in another. For a tool that has no use for it, it gives the handler back."""


def _conclude(inner: Handler, tool: BoundTool) -> Handler:
    return lambda call, attempt: attempt.conclude(call, inner)


def _around_middleware(inner: Handler, tool: BoundTool) -> Handler:
    if not (tool.approval.editable or tool.validator.factory_fields or tool.settings.middleware):
        return inner
    return lambda call, attempt: attempt.around_middleware(call, inner)


def _admit(inner: Handler, tool: BoundTool) -> Handler:
    return lambda call, attempt: attempt.admit(call, inner)


def _check_refusal(inner: Handler, tool: BoundTool) -> Handler:
    return partial(tool.transactions.check_refusal, inner) if tool.transactions else inner


def _check_twins(inner: Handler, tool: BoundTool) -> Handler:
    return partial(tool.transactions.check_twins, inner) if tool.transactions else inner


def _prune_receipts(inner: Handler, tool: BoundTool) -> Handler:
    return partial(tool.transactions.prune_first, inner) if tool.transactions else inner


def _claim(inner: Handler, tool: BoundTool) -> Handler:
    if tool.has_children:
        return lambda call, attempt: attempt.delegate(call, inner)
    return inner if tool.is_composite else lambda call, attempt: attempt.claim(call, inner)


LAYERS: tuple[Layer, ...] = (
    observe.wrap,  # Events, logs, spans and notices. It also caps the text for the model.
    _conclude,  # Never say "did not run" of a call that may have.
    _check_refusal,  # Only its receipt can say that an earlier try of a transaction has changed nothing.
    validate.wrap,  # Find the tool, and check the arguments.
    _around_middleware,  # Apply approvers' edits, and store a result only once middleware has filtered it.
    middleware.wrap,  # The user's own.
    cache.wrap_write,  # A write clears the caches, also when its result has come from outside.
    _check_twins,  # Only its receipt can say whether an identical transaction has happened.
    _admit,  # Answer from the record, or ask the policies.
    limits.wrap_order,  # Never overtake a write that still runs.
    cache.wrap_read,
    retry.wrap,
    limits.wrap_dependencies,  # Take turns with a shared object.
    limits.wrap_concurrency,
    limits.wrap_rate,
    _prune_receipts,  # A transaction deletes the receipts of keys that have been pruned.
    _claim,  # Claim the try in the store, and report how it ended.
)
"""They are listed outermost first. Those whose names start with `_` are the steps of `Attempt`."""

_FOR_COMPANY = {
    _conclude,
    _check_refusal,
    _check_twins,
    _around_middleware,
    _admit,
    _claim,
    limits.wrap_order,
    limits.wrap_dependencies,
}
"""A call that is on its own and has no record has nothing to do in these."""


class Pipeline:
    """One tool's layers, composed once."""

    def __init__(self, tool: BoundTool) -> None:
        self.whole = _compose(tool, LAYERS)
        self.short = _compose(tool, tuple(layer for layer in LAYERS if layer not in _FOR_COMPANY))
        self.needs_record = tool.is_known and (policies_of(tool).needs_record or tool.settings.audit_reads)
        """Whether even a call on its own, with no journal, is recorded."""
        self.needs_key = bool(tool.tool.signature.contexts or tool.settings.middleware)
        """Whether somebody sees the key of a call that has no record."""


def pipeline_of(tool: BoundTool) -> Pipeline:
    if tool.pipeline is None:
        tool.pipeline = Pipeline(tool)
    pipeline: Pipeline = tool.pipeline
    return pipeline


def must_record(tool: BoundTool, context: RunContext) -> bool:
    """Tell whether a call needs a record before it starts, though nobody has asked for that with a key.

    A write does wherever something could come back to it: in a journal, a run or a batch. But to plain functions with
    no journal, nothing comes back except the repeat of a write in doubt. So their records start with the first doubt.
    """
    if pipeline_of(tool).needs_record:
        return True
    if tool.is_read:
        return False
    # In a run, a name that no tool has may be that of a write which another process still knows.
    if not (tool.is_known or context.run_id):
        return False
    if context.store.is_journal or context.watch is not None:
        return True
    return context.scope is not None and (
        context.activity.records_all_writes or not context.root.derive(_has_plain_tools)
    )


def _has_plain_tools(settings: ExecutorSettings) -> bool:
    """Tell whether no tool declares anything that takes records to enforce, and no middleware can hide a result."""
    return not settings.middleware and all(
        not (policies_of(tool).needs_record or tool.tool.holds_back_repeats or tool.options.effect == "idempotent")
        for tool in settings.all_tools()
    )


def run_attempt(attempt: Attempt) -> Awaitable[Outcome]:
    """Give the call's one outcome. It raises only when it is interrupted, or when a run's journal fails."""
    return pipeline_of(attempt.call.tool).whole(attempt.call, attempt)


def run_call(call: Call) -> Awaitable[Outcome]:
    return run_attempt(Attempt(call))


async def result_of(call: Call) -> ToolResult:
    """Run a call for a caller outside toolrail, to whom a wait is an error that has `pending`."""
    attempt = Attempt(call)
    outcome = await run_attempt(attempt)
    return attempt.call.as_result(outcome)


def _runner_of(tool: BoundTool) -> Handler:
    if isinstance(tool.tool, CompositeTool):
        return tool.tool.perform
    if tool.options.effect != "transaction":
        return function_runner(tool)
    from toolrail.execution.transactions.runner import TransactionRunner

    runner: TransactionRunner = tool.transactions or TransactionRunner()
    tool.transactions = runner
    return runner.run


def _compose(tool: BoundTool, layers: tuple[Layer, ...]) -> Handler:
    handler = _runner_of(tool)
    for wrap in reversed(layers):
        handler = wrap(handler, tool)
    return handler
