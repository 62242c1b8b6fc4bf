"""The program under test: a payments desk whose tools time out, land late and lose their answers."""

import asyncio
from dataclasses import dataclass, replace
from functools import wraps

from tests.simulation.observer import BUDGET, SECRET, TIMEOUT, Simulated
from tests.simulation.scheduler import CURRENT
from toolrail import (
    Agent,
    Approval,
    Budget,
    Happened,
    Journal,
    Later,
    NotHappened,
    ToolContext,
    ToolError,
    ToolExecutor,
    tool,
)
from toolrail.scripts import run_script

# How a try goes: the seconds before its effect, whether it has one, the seconds after, and what it raises.
_FINE = (0.01, True, 0.01, None)
_TROUBLES = [
    (0.01, False, 0, "busy"),
    (0.01, False, 0, "refused"),
    (0.01, False, 0, "lost"),
    (0.01, True, 0.01, "lost"),
    (TIMEOUT - 0.01, True, 0.01, None),
    (TIMEOUT + 0.5, True, 0.01, None),
    (TIMEOUT * 4, True, 0.01, None),
    (0.01, True, TIMEOUT * 4, None),
    (TIMEOUT * 2, False, 0, "busy"),
    (TIMEOUT * 2, False, 0, "lost"),
]


@dataclass(frozen=True)
class Policy:
    """What every process of one simulation is set up with."""

    trouble: float
    people: int
    expires: float | None
    reconciles: bool
    parallel: bool
    middleware: str | None
    retries: int

    @classmethod
    def draw(cls, chance):
        return cls(
            trouble=chance.choice([0, 0.2, 0.5]),
            people=chance.choice([1, 1, 2]),
            expires=chance.choice([None, None, 1, 6]),
            reconciles=chance.random() < 0.4,
            parallel=chance.random() < 0.2,
            middleware=chance.choice([None, None, "sync", "async"]),
            retries=chance.choice([0, 2, 2]),
        )


def open_desk(world, *, has_approver):
    """Build what one process has: its own tools, executor and connection to the journal."""
    policy, observer, chance = world.policy, world.observer, world.chance

    def write(name, order, cents, context):
        """Make one try. Yields the seconds for which it waits."""
        before, lands, after, error = chance.choice(_TROUBLES) if world.is_troubled() else _FINE
        attempt = observer.started(name, order, cents, context.key, context.run_id, CURRENT.get().name)
        try:
            world.faults.strike()
            yield before
            receipt = observer.landed(attempt) if lands else None
            world.faults.strike()
            yield after
            if error == "lost":
                raise Simulated("The answer is lost.")
            if error:
                raise ToolError("The bank said no.", recoverable=error == "busy")
            observer.succeeded(attempt)
            return f"{receipt} {SECRET}"
        finally:
            observer.ended(attempt)

    def pay(order: int, cents: int, context: ToolContext):
        return (yield from write("pay", order, cents, context))

    def refund(order: int, cents: int, context: ToolContext):
        return (yield from write("refund", order, cents, context))

    def charge(order: int, cents: int, context: ToolContext):
        return (yield from write("charge", order, cents, context))

    def export(order: int, cents: int, context: ToolContext):
        yield from write("export", order, cents, context)
        return Later(policy.expires)

    def undo(arguments, output, context: ToolContext):
        return (yield from write("undo", arguments["order"], arguments["cents"], context))

    def look(order: int, cents: int):
        yield TIMEOUT * 2 if world.is_troubled() else 0.01
        return "seen"

    def reconcile(pending):
        receipt = observer.receipt_of(pending.key)
        world.scheduler.block(chance.choice([0.01, 1]))
        return Happened(receipt) if receipt else NotHappened()

    def approver(pending):
        world.scheduler.block(chance.choice([0.01, 0.1, 2]))
        if verdict := chance.random() < 0.6:
            observer.approving(pending.call_key, None, dict(pending.arguments))
        return verdict

    def as_function(steps):
        return chance.choice([_in_thread, _as_task])(steps)

    def declare(steps, **options):
        return tool(as_function(steps), **options)

    budget = Budget("cents", BUDGET)
    settles = {"reconcile": reconcile} if policy.reconciles else {}
    undoes = {"undo": as_function(undo)}
    people = {"people": policy.people, "not_caller": policy.people > 1}
    approval = Approval(**people, expires=policy.expires, editable=["cents"])
    tools = [
        declare(look, effect="read"),
        declare(pay, effect="write", budget=budget, **settles, **undoes),
        declare(refund, approve=approval, budget=budget, **settles, **undoes),
        declare(charge, effect="idempotent", **undoes),
        declare(export, effect="write"),
    ]
    options = {
        "timeout": TIMEOUT,
        "max_retries": policy.retries,
        "parallel": policy.parallel,
        "middleware": {None: [], "sync": [_redact], "async": [_aredact]}[policy.middleware],
    }
    clerk = Agent(world.model, ToolExecutor(tools, **options)).as_tool("clerk", "Does the paperwork.")
    journal = Journal("simulated", clock=observer.clock)
    executor = ToolExecutor(
        [*tools, clerk, run_script], journal=journal, approver=approver if has_approver else None, **options
    )
    return Agent(world.model, executor)


def _in_thread(steps):
    @wraps(steps)
    def run(*given, **arguments):
        waits = steps(*given, **arguments)
        try:
            while True:
                asyncio.get_running_loop().block(next(waits))
        except StopIteration as stop:
            return stop.value

    return run


def _as_task(steps):
    @wraps(steps)
    async def run(*given, **arguments):
        waits = steps(*given, **arguments)
        try:
            while True:
                await asyncio.sleep(next(waits))
        except StopIteration as stop:
            return stop.value
        finally:
            waits.close()

    return run


def _redacted(result):
    return replace(result, content=result.content.replace(SECRET, "****"))


def _redact(call, context, proceed):
    return _redacted(proceed(call))


async def _aredact(call, context, proceed):
    return _redacted(await proceed(call))
