"""Reading a call's record, and what to make of one that another process has left behind. `Attempt` acts on it."""

from dataclasses import replace
from secrets import token_hex

from toolrail.calls import Happened, NotHappened
from toolrail.errors import Denied, ForeignRunError, ToolError, ToolErrorType
from toolrail.execution import stored_form
from toolrail.execution.call import CANCELLED, Call
from toolrail.execution.durability import outbox
from toolrail.execution.failures import key_conflict, to_tool_error
from toolrail.execution.identity import changed_dependency, identify_arguments
from toolrail.journal import lifecycle, owner
from toolrail.journal.records import UNSTARTED, CallRecord, Claim
from toolrail.journal.serialization import dump_result

RECONCILE = "reconcile"
"""Who the audit says settled a call, when the tool's hook did."""
OPEN_ENDED_WAIT = 30.0
"""How long to wait for another process's claim that has no deadline."""


async def read_record(call: Call, own_claim: Claim | None = None, *, wait: bool = True) -> CallRecord | None:
    """Read the record under the call's key. With `wait`, wait for the outcome while another process runs it."""
    backend, context = call.backend, call.context
    give_up = backend.monotonic() + OPEN_ENDED_WAIT
    pause = 0.005
    version_in_doubt: int | None = None
    while True:
        record: CallRecord | None = await call.in_store(_read, call)
        if record is None:
            return None
        context.activity.come_after([record])
        claim = record.claim if wait and record.state == "running" else None
        if not claim or claim == own_claim or record.version == version_in_doubt:
            return record
        if record.is_in_doubt(context.store.now()):  # Its owner may have reported, in time, since it was read.
            version_in_doubt = record.version
            continue
        if call.barrier is CANCELLED or (claim.deadline is None and backend.monotonic() > give_up):
            return record
        context.activity.is_following = True
        pause = min(pause * 2, 0.25)
        await backend.sleep(pause)


def _read(call: Call) -> CallRecord | None:
    """A wait for a result that has run out is closed here, so that nobody takes it for one that goes on."""
    outbox.flush(call)
    store = call.context.store

    def expire_if_lapsed(record: CallRecord) -> list[lifecycle.Event]:
        return [lifecycle.Expired()] if record.state == "deferred" and record.is_overdue(store.now()) else []

    return store.update(call.key, expire_if_lapsed)


def conflict_with(call: Call, record: CallRecord) -> ToolError | None:
    """Give the error for a call whose key has the record of another call. None if the record is its own."""
    if not (stored_form.has_same_origin(call, record) and stored_form.has_same_request(call, record)):
        return key_conflict(record.key)
    if call.barrier is CANCELLED:  # Nothing will run, and whoever cancels need not have the dependencies.
        return None
    context, identity = call.context, record.subject.identity
    asked_with = record.terms.deps if record.terms and record.state in UNSTARTED else ()
    lacking = [name for name in asked_with if name not in context.given]
    if lacking:
        why = f"it was asked for with its own dependency {lacking[0]!r}, which was not passed again"
        return Denied(f"This call has not run: {why}.")
    changed = changed_dependency(identity.deps, context.pinned) if identity else None
    if changed:
        return key_conflict(record.key, f"a call with another value of the dependency {changed!r}")
    return None


def require_tool(call: Call, record: CallRecord) -> None:
    """Raise rather than close a call that people may have approved, for want of a tool that another process has."""
    is_open = record.state == "delegated" or (record.terms and record.state in UNSTARTED)
    if is_open and not call.tool.is_known and call.barrier is not CANCELLED:
        how = "Resume it where that tool is; or deny the call, or cancel the run."
        raise ForeignRunError(f"Run {record.run_id} waits on {record.name}, which is not a tool here. {how}")


async def with_stored_arguments(call: Call) -> Call:
    """Give the call with the generated defaults and the edits that its record has."""
    record = await read_record(call, wait=False)
    if not (record and stored_form.has_same_origin(call, record)):
        return call
    subject = record.subject
    generated = subject.generated if subject.definition == call.tool.definition else ()
    if not (generated or subject.edits):
        return call
    restored = call._replace(generated=generated or call.generated, edits=subject.edits)
    if generated and call.identity:
        restored = restored._replace(identity=identify_arguments(call.tool, call.context, call.sent, generated))
    # Once a call has ended, its record has masks for the secrets that were edited. Those are no values.
    usable = {name: value for name, value in subject.edits.items() if name not in subject.forgotten}
    return restored.with_arguments(call.sent | usable)


def expiry_of(record: CallRecord) -> ToolError:
    """Give the error of a call whose time has run out."""
    if record.has_lapsed:
        message = "This call was started, but nobody answered in time with its result."
        return ToolError(message, type=ToolErrorType.TIMEOUT, outcome_unknown=True)
    why = "Its approval expired before it could start" if record.approved else "Nobody answered in time"
    return Denied(f"{why}, so this call did not run.")


def stopped_part_way() -> ToolError:
    message = "The journal became unavailable, so this call was stopped part of the way."
    return ToolError(message, type=ToolErrorType.UNAVAILABLE, outcome_unknown=True)


def receipt_for(call: Call, record: CallRecord | None) -> str | None:
    """Name the receipt of a transaction's next try. A key will not do, since it can be used again once it is pruned."""
    if not (call.tool.transactions and call.context.store.is_journal):
        return None
    return (record and record.claim and record.claim.receipt) or token_hex(16)


async def ask_receipt(call: Call, record: CallRecord) -> lifecycle.Event | None:
    """Settle a transaction that nobody is expected to report. That is safe even if its owner is only slow."""
    claim, transactions = record.claim, call.tool.transactions
    if not (transactions and claim and claim.receipt and set(call.tool.needs) <= call.context.deps.keys()):
        return None
    has_waited_in_vain = claim.deadline is None and call.barrier is not CANCELLED
    if not (record.is_in_doubt(call.context.store.now()) or has_waited_in_vain):
        return None
    settlement: lifecycle.Event | None = await transactions.settle(call, record)
    return settlement


async def find_settlement(call: Call, record: CallRecord) -> lifecycle.Event | None:
    """Settle a call in doubt without a person: by a result that came from outside, or by the tool's `reconcile`."""
    options = call.tool.options
    if record.answer:
        return lifecycle.ending_by(record.answer)
    if not (options.reconcile and options.effect == "write" and record.claim):
        return None
    # This is asked first: a live owner could land the call, and die, while the hook looks.
    was_dead = owner.is_dead(record.claim.owner)
    # The hook gets the key that the tool passed on, to look it up by.
    pending = replace(stored_form.pending_of(call, record, with_secrets=True), key=record.tool_key)
    try:
        outcome = await call.backend.hook(options.reconcile, pending)
    except Exception as exception:
        to_tool_error(call, exception)  # It goes to the log, and the call stays in doubt.
        return None
    can_tell_absence = was_dead and record.claim.was_made_with("reconcile")
    if isinstance(outcome, Happened) or (isinstance(outcome, NotHappened) and can_tell_absence):
        return stored_form.settlement(record, outcome, RECONCILE)
    return None


def may_run_again(call: Call, record: CallRecord) -> bool:
    """Tell whether a call in doubt is harmless to repeat, has stopped, and is still what was approved."""
    if call.tool.options.must_not_repeat or call.tool.capacity.is_hung(record.tool_key):
        return False
    if record.claim and not record.claim.was_made_with("rerun"):
        return False
    is_as_approved = record.subject.definition == call.tool.definition and stored_form.runs_as_recorded(call, record)
    return is_as_approved or not record.approved


def doubting(record: CallRecord) -> list[lifecycle.Event]:
    """Give the events for a write that nobody waits for any longer. Its caller will not hear that it has succeeded."""
    is_news = record.sequence and not record.doubted and lifecycle.allows(record, lifecycle.Doubted)
    return [lifecycle.Doubted()] if is_news else []


def doubts_under(call: Call) -> list[str]:
    """List the keys of the writes in doubt that a call has made through its own calls, at any depth. It blocks."""
    records = call.context.store.calls(scope=call.context.scope, states=["unknown", "expired"])
    return [str(each.key) for each in records if each.key.is_under(call.key) and each.is_unsettled and each.sequence]


async def withdraw_children(call: Call) -> None:
    """Make sure that no call under this one still waits for approval, or ever starts."""
    store = call.context.store
    result = call.failed(ToolError("Not run, because the call that made it has ended.", type=ToolErrorType.CANCELLED))
    skipped = [lifecycle.Skipped(dump_result(result), by=call.context.operator)]

    def withdraw() -> None:
        for record in store.calls(scope=call.context.scope, states=UNSTARTED):
            if record.key.is_under(call.key):
                store.update(record.key, lambda current: skipped if current.state in UNSTARTED else [])

    await call.in_store(withdraw)
