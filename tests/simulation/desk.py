"""The program under test: a payments desk whose tools time out, land late, lose their answers and call other tools."""

import asyncio
from dataclasses import dataclass, replace
from functools import cache, wraps
from math import inf

import sqlalchemy as sa

from tests.simulation.facts import BUDGET, MAIL_IS_BUSY, SECRET, TIMEOUT, Simulated
from tests.simulation.scheduler import CURRENT
from toolrail import (
    Agent,
    Approval,
    Budget,
    Happened,
    Injected,
    Journal,
    Later,
    NotHappened,
    PerCall,
    ToolCall,
    ToolContext,
    ToolError,
    ToolExecutor,
    tool,
)
from toolrail.scripts import run_script

# How a try goes: the seconds before its effect, whether it has one, the seconds after, and how it fails.
_FINE = (0.01, True, 0.01, None)
_TROUBLES = [
    (0.01, False, 0, "busy"),
    (0.01, False, 0, "refused"),
    (0.01, False, 0, "lost"),
    (0.01, True, 0.01, "lost"),
    (0.01, True, 0.01, "calls a tool"),
    (0.01, True, 0.01, "calls an executor"),
    (TIMEOUT - 0.01, True, 0.01, None),
    (TIMEOUT + 0.5, True, 0.01, None),
    (TIMEOUT * 4, True, 0.01, None),
    (0.01, True, TIMEOUT * 4, None),
    (TIMEOUT * 2, False, 0, "busy"),
    (TIMEOUT * 2, False, 0, "lost"),
]
_BUDGET = Budget("cents", BUDGET)


@dataclass(frozen=True)
class Policy:
    """What every process of one simulation is set up with."""

    trouble: float
    downtime: float
    """How often the provider fails."""
    window: float
    """The most turns that the provider accepts in a request."""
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
            downtime=chance.choice([0, 0.05, 0.3]),
            window=chance.choice([inf, inf, 1, 2]),
            people=chance.choice([1, 1, 2]),
            expires=chance.choice([None, None, 1, 6]),
            reconciles=chance.random() < 0.4,
            parallel=chance.random() < 0.2,
            middleware=chance.choice([None, None, "sync", "async"]),
            retries=chance.choice([0, 2, 2]),
        )


def open_desk(world, *, has_approver):
    """Build what one process has: its own agents, executors and connection to the journal."""
    policy = world.policy
    tools = [
        _declare(steps, world.chance.choice([_in_thread, _as_task]), policy.people, policy.expires, policy.reconciles)
        for steps in (look, pay, refund, charge, export, transfer)
    ]
    transaction = world.books.async_transaction if tools[-1].is_async else world.books.transaction
    options = {
        "deps": {"db": PerCall(transaction)},
        "timeout": TIMEOUT,
        "max_retries": policy.retries,
        "parallel": policy.parallel,
        "middleware": {None: [], "sync": [_redact], "async": [_aredact]}[policy.middleware],
    }
    if "clerk" in world.model.names:
        clerk = Agent(world.model, ToolExecutor(tools, **options))
        tools = [*tools, clerk.as_tool("clerk", "Does the paperwork.")]
    if "run_script" in world.model.names:
        tools = [*tools, run_script]
    journal = Journal("simulated", clock=world.observer.clock)
    executor = ToolExecutor(tools, journal=journal, approver=_approver if has_approver else None, **options)
    return Agent(world.model, executor)


@cache  # Reading a signature costs as much as many calls, and a tool keeps no state.
def _declare(steps, as_function, people, expires, reconciles):
    approval = Approval(people=people, not_caller=people > 1, expires=expires, editable=["cents"])
    payment = {"budget": _BUDGET, "undo": as_function(undo), "reconcile": _reconcile if reconciles else None}
    options = {
        look: {"effect": "read"},
        pay: {"effect": "write", **payment},
        refund: {"approve": approval, **payment},
        charge: {"effect": "idempotent", "undo": as_function(undo)},
        export: {"effect": "write"},
        transfer: {"effect": "transaction", "budget": _BUDGET},
    }
    return tool(as_function(steps), **options[steps])


# Each tool is a generator, so that it can be run in a thread or as a task. It yields what it waits for: a number of
# seconds, or a call for another executor.


def look(order: int, cents: int):
    world = CURRENT.get().world
    if world.is_troubled():
        world.observer.slow_reads.add(order)
        yield TIMEOUT * 2
    yield 0.01
    return "seen"


def pay(order: int, cents: int, context: ToolContext):
    return (yield from _write("pay", order, cents, context))


def refund(order: int, cents: int, context: ToolContext):
    return (yield from _write("refund", order, cents, context))


def charge(order: int, cents: int, context: ToolContext):
    return (yield from _write("charge", order, cents, context))


def export(order: int, cents: int, context: ToolContext):
    yield from _write("export", order, cents, context)
    return Later(CURRENT.get().world.policy.expires)


def transfer(order: int, cents: int, db: Injected[object], context: ToolContext):
    """Move money within the application's own books."""
    process = CURRENT.get()
    world = process.world
    before, _, after, failure = world.chance.choice(_TROUBLES) if world.is_troubled() else _FINE
    attempt = db.info["attempt"] = world.observer.started("transfer", order, cents, context.key, process.name)
    yield before
    db.execute(sa.text("INSERT INTO transfers VALUES (:receipt)"), {"receipt": attempt.promised})
    world.faults.strike()
    yield after
    if failure:
        yield from _fail(failure, world.observer)
    return f"{attempt.promised} {SECRET}"


def undo(arguments, output, context: ToolContext):
    if CURRENT.get().world.policy.middleware:  # The output was masked, so this undo goes by the order alone.
        output = None
    return (yield from _write("undo", arguments["order"], arguments["cents"], context, output))


@tool(effect="write")
def send_mail():
    """Send the customer a receipt."""
    raise ToolError(MAIL_IS_BUSY, recoverable=True)


def _write(name, order, cents, context, undone_output=None):
    """Make one try at the bank."""
    process = CURRENT.get()
    world, observer = process.world, process.world.observer
    before, lands, after, failure = world.chance.choice(_TROUBLES) if world.is_troubled() else _FINE
    attempt = observer.started(name, order, cents, context.key, process.name)
    try:
        world.faults.strike()
        yield before
        if lands:
            receipt = observer.undo_landed(attempt, undone_output) if name == "undo" else observer.landed(attempt)
        world.faults.strike()
        yield after
        if failure:
            yield from _fail(failure, observer)
        observer.succeeded(attempt)
        return f"{receipt} {SECRET}"
    finally:
        observer.ended(attempt)


def _fail(failure, observer):
    if failure == "lost":
        raise Simulated("The answer is lost.")
    if failure in ("busy", "refused"):
        raise ToolError("The bank said no.", recoverable=failure == "busy")
    observer.note(failure)
    if failure == "calls a tool":
        send_mail()
    result = yield ToolCall("mail", "send_mail", {})
    raise result.error


def _in_thread(steps):
    @wraps(steps)
    def run(*given, **arguments):
        waits, result = steps(*given, **arguments), None
        try:
            while True:
                wait = waits.send(result)
                if isinstance(wait, ToolCall):
                    result = _mailer().execute(wait)
                else:
                    asyncio.get_running_loop().block(wait)
        except StopIteration as stop:
            return stop.value

    return run


def _as_task(steps):
    @wraps(steps)
    async def run(*given, **arguments):
        waits, result = steps(*given, **arguments), None
        try:
            while True:
                wait = waits.send(result)
                result = await (_mailer().aexecute(wait) if isinstance(wait, ToolCall) else asyncio.sleep(wait))
        except StopIteration as stop:
            return stop.value
        finally:
            waits.close()

    return run


def _mailer():
    return ToolExecutor([send_mail], max_retries=0)


def _reconcile(pending):
    world = CURRENT.get().world
    receipt = world.observer.receipt_of(pending.key)
    world.scheduler.block(world.chance.choice([0.01, 1]))
    return Happened(receipt) if receipt else NotHappened()


def _approver(pending):
    world = CURRENT.get().world
    world.observer.read_note(pending)
    world.scheduler.block(world.chance.choice([0.01, 0.1, 2]))
    if world.chance.random() < 0.6:
        world.observer.approving(pending.call_key, None, dict(pending.arguments))
        return True
    world.observer.denying(pending.call_key, None)
    return False


def _redacted(result):
    return replace(result, content=result.content.replace(SECRET, "****"))


def _redact(call, context, proceed):
    return _redacted(proceed(call))


async def _aredact(call, context, proceed):
    return _redacted(await proceed(call))
