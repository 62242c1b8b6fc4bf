"""Makes each try wait for its turn with a shared dependency, for a slot of its tool, and for room in its rate."""

import json
from collections.abc import Awaitable
from contextlib import ExitStack

from toolrail.execution.call import Call, Handler, Outcome
from toolrail.execution.capacity import MAX_HUNG, Capacity
from toolrail.execution.failures import unavailable
from toolrail.execution.rates import Rates
from toolrail.execution.settings import BoundTool


def wrap_dependencies(inner: Handler, tool: BoundTool) -> Handler:
    names = tool.tool.signature.injected
    if not (names and tool.is_tracked) or tool.is_composite:
        return inner

    async def take_turns(call: Call) -> Outcome:
        locks = {lock for name, lock in call.context.exclusive.items() if name in names}
        with ExitStack() as held:
            for lock in sorted(locks, key=id):  # One order, so no deadlock.
                while not await lock.acquire(1, call.backend, tool.max_wait):
                    if lock.hung:
                        raise unavailable("A call that has timed out still uses a dependency of this one.")
                held.callback(_release, call, lock)
            return await inner(call)

    return take_turns


def wrap_concurrency(inner: Handler, tool: BoundTool) -> Handler:
    capacity, slots = tool.capacity, tool.options.max_concurrency
    if not (slots or tool.is_supervised) or tool.is_composite:
        return inner

    async def in_slot(call: Call) -> Outcome:
        assert slots
        if not await capacity.acquire(slots, call.backend, tool.timeout):
            raise unavailable("The tool is busy with other calls.")
        try:
            return await inner(call)
        finally:
            _release(call, capacity)

    def limit(call: Call) -> Awaitable[Outcome]:
        if len(capacity.hung) >= MAX_HUNG:
            raise unavailable("The tool is unavailable: too many of its earlier calls still hang.")
        return in_slot(call) if slots else inner(call)

    return limit


def wrap_rate(inner: Handler, tool: BoundTool) -> Handler:
    rate, by, shared = tool.options.rate_limit, tool.options.rate_limit_by, tool.settings.rates
    if not rate:
        return inner
    rates = shared or tool.tool.state.get(Rates) or tool.tool.state.setdefault(Rates, Rates())
    name = f"tool/{tool.name}" if shared else "tool"

    async def limit(call: Call) -> Outcome:
        party = f"/{json.dumps([call.context.tenant, call.party(by)])}" if by else ""
        await rates.admit(rate, name + party, call.backend, tool.max_wait)
        return await inner(call)

    return limit


def _release(call: Call, capacity: Capacity) -> None:
    """A try holds its slot for as long as it really runs."""
    if (job := call.attempt.job) and not job.done():
        capacity.abandon(job, call.identity)
        job.add_done_callback(capacity.release)
    else:
        capacity.release()
