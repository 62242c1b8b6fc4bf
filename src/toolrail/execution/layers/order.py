"""Keeps a call behind the earlier calls of its batch, and a write behind the writes of its run that still run."""

from collections.abc import Awaitable

from toolrail.execution.call import CANCELLED, Barrier, Call, Handler, Outcome, Suspended
from toolrail.execution.settings import BoundTool

_OVERTAKING = Barrier("an earlier write has timed out and is still running")


def wrap_before_approval(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.is_tracked:
        return inner

    def check(call: Call) -> Awaitable[Outcome]:
        barrier, record = call.barrier, call.attempt.record
        if barrier and barrier is not CANCELLED and record and record.state == "delegated":
            return inner(call.with_changes(barrier=None))  # Another worker, which saw no reason against it, began it.
        return inner(call) if barrier is None or _may_pass(call, barrier) else _held_back(call, barrier)

    return check


def wrap_after_approval(inner: Handler, tool: BoundTool) -> Handler:
    if not tool.is_tracked:
        return inner

    def check(call: Call) -> Awaitable[Outcome]:
        barrier = call.barrier
        if barrier and barrier.spares_approved and not (tool.is_read or call.is_approved):
            return _held_back(call, barrier)
        if call.is_preview:
            return _previewed()
        is_behind = call.context.history.abandoned and not (tool.is_read or tool.is_composite)
        return _after_abandoned_writes(inner, call) if is_behind else inner(call)

    return check


def _may_pass(call: Call, barrier: Barrier) -> bool:
    if barrier is CANCELLED:  # A call that has made calls of its own must cancel those.
        record = call.attempt.record
        was_let_through = not call.tool.options.approve or bool(record and record.approved)
        return call.tool.has_children and was_let_through
    if call.tool.is_read:
        return barrier.spares_reads
    # A run would have to pause to ask, and its model should rather hear of the denial first.
    context, record = call.context, call.attempt.record
    would_pause = context.run_id and context.can_wait and not context.approver and not (record and record.approved)
    return barrier.spares_approved and not would_pause


async def _after_abandoned_writes(inner: Handler, call: Call) -> Outcome:
    backend = call.backend
    deadline = backend.monotonic() + call.tool.max_wait
    for job in call.context.history.still_running():
        if not await backend.wait(job, max(0, deadline - backend.monotonic())):
            return call.failed(_OVERTAKING.error())
    return await inner(call)


async def _held_back(call: Call, barrier: Barrier) -> Outcome:
    return call.failed(barrier.error())


async def _previewed() -> Outcome:
    return Suspended()
