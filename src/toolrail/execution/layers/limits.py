"""Makes a call wait for its turn: behind a write that still runs, for a dependency, for a slot, and for its rate."""

import json
from collections.abc import Awaitable
from contextlib import ExitStack

from toolrail.execution.call import Barrier, Call, Outcome
from toolrail.execution.capacity import MAX_HUNG, Capacity, Rates
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.failures import unavailable
from toolrail.execution.settings import BoundTool

_OVERTAKING = Barrier("an earlier write has timed out and is still running")


def wrap_order(inner: Handler, tool: BoundTool) -> Handler:
    if tool.is_read or tool.is_composite:
        return inner

    async def behind_abandoned_writes(call: Call, attempt: Attempt) -> Outcome:
        backend = call.backend
        deadline = backend.monotonic() + tool.max_wait
        for job in call.context.activity.still_running():
            if not await backend.wait(job, max(0, deadline - backend.monotonic())):
                return call.failed(_OVERTAKING.error())
        return await inner(call, attempt)

    def keep_order(call: Call, attempt: Attempt) -> Awaitable[Outcome]:
        return behind_abandoned_writes(call, attempt) if call.context.activity.abandoned else inner(call, attempt)

    return keep_order


def wrap_dependencies(inner: Handler, tool: BoundTool) -> Handler:
    names = tool.tool.signature.injected
    if not names or tool.is_composite:
        return inner

    async def take_turns(call: Call, attempt: Attempt) -> Outcome:
        locks = {lock for name, lock in call.context.exclusive.items() if name in names}
        with ExitStack() as held:
            for lock in sorted(locks, key=id):  # One order, so no deadlock.
                while not await lock.acquire(1, call.backend, tool.max_wait):
                    if lock.hung:
                        raise unavailable("A call that has timed out still uses a dependency of this one.")
                held.callback(_release, call, attempt, lock)
            return await inner(call, attempt)

    return take_turns


def wrap_concurrency(inner: Handler, tool: BoundTool) -> Handler:
    capacity, slots = tool.capacity, tool.options.max_concurrency
    if not (slots or tool.is_supervised) or tool.is_composite:
        return inner

    async def in_slot(call: Call, attempt: Attempt) -> Outcome:
        assert slots
        if not await capacity.acquire(slots, call.backend, tool.timeout):
            raise unavailable("The tool is busy with other calls.")
        try:
            return await inner(call, attempt)
        finally:
            _release(call, attempt, capacity)

    def limit(call: Call, attempt: Attempt) -> Awaitable[Outcome]:
        if len(capacity.hung) >= MAX_HUNG:
            raise unavailable("The tool is unavailable: too many of its earlier calls still hang.")
        return in_slot(call, attempt) if slots else inner(call, attempt)

    return limit


def wrap_rate(inner: Handler, tool: BoundTool) -> Handler:
    rate, by, shared = tool.options.rate_limit, tool.options.rate_limit_by, tool.settings.rates
    if not rate:
        return inner
    rates = shared or tool.tool.state.get(Rates) or tool.tool.state.setdefault(Rates, Rates())
    name = f"tool/{tool.name}" if shared else "tool"

    async def limit(call: Call, attempt: Attempt) -> Outcome:
        owner = f"/{json.dumps([call.context.tenant, call.counted_for(by)])}" if by else ""
        await rates.admit(rate, name + owner, call.backend, tool.max_wait)
        return await inner(call, attempt)

    return limit


def _release(call: Call, attempt: Attempt, capacity: Capacity) -> None:
    """A try holds its slot for as long as it really runs."""
    job = attempt.job
    if job and not job.done():
        capacity.abandon(job, call.tool_key)
        job.add_done_callback(capacity.release)
    else:
        capacity.release()
