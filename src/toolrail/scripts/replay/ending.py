"""Ending a script: nothing more starts, what was asked for is withdrawn, and an atomic one is undone."""

from collections.abc import Sequence

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, Call, Outcome, Suspended
from toolrail.execution.durability.recovery import doubting, withdraw_children
from toolrail.execution.pipeline import run_call
from toolrail.execution.undo import undo_writes
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_result
from toolrail.scripts.replay.ledger import ASKED, Ledger
from toolrail.scripts.replay.position import drop_checkpoint
from toolrail.scripts.report import Ending, result_of


async def end_script(ledger: Ledger, ending: Ending) -> Outcome:
    """Record the ending first: no call starts after that, so what the journal then has is all that was done."""
    call = ledger.call
    if "ending" not in ledger.progress:
        await ledger.commit(with_answers=False, ending=ending, rehearsal=None)
    drop_checkpoint(ledger.seed)
    children = await _close_children(ledger)
    if call.barrier is CANCELLED:
        await _cancel_agents(call, children)
        await withdraw_children(call)
    elif ending.get("undo"):
        children += await call.in_store(_inherited_writes, call.context.store, children)
        undo = await undo_writes(children, call.tool.settings, call.context, call.backend)
        if undo.pending and call.context.can_wait:
            return Suspended(undo.pending)
    result: ToolResult = await call.in_store(result_of, call, ending, children)
    return result


async def _close_children(ledger: Ledger) -> list[CallRecord]:
    """Close what is left open, and give the records of the script's calls."""
    call = ledger.call
    while True:
        children: list[CallRecord] = await call.in_store(call.context.store.calls, parent=call.key)
        closings = ((child, _closing(child)) for child in children)
        changes = [(child, events) for child, events in closings if events]
        stored = await call.in_store(call.context.store.apply_all, changes) if changes else []
        if stored is not None:
            return children


def _inherited_writes(store: Store, children: Sequence[CallRecord]) -> list[CallRecord]:
    """List the writes that a script was given by an atomic one whose run has stopped, and so will not undo them."""
    firsts = store.calls_by_key({child.repeats for child in children if child.repeats}).values()
    scripts = store.calls_by_key({first.parent for first in firsts if first.parent})
    cut_off = {key for key, script in scripts.items() if _is_cut_off(store, script)}
    return [first for first in firsts if first.parent in cut_off]


def _is_cut_off(store: Store, script: CallRecord) -> bool:
    is_open = script.subject.shown.get("atomic") and "ending" not in (script.progress or {})
    run = store.run(script.run_id) if is_open and script.run_id else None
    return run is not None and run.status == "failed"


def _closing(child: CallRecord) -> list[lifecycle.Event]:
    """A write that another process still runs is given up, as after a timeout, so that nothing repeats it."""
    if child.state == "running" and child.sequence:
        error = ToolError("Its script ended while it ran.", outcome_unknown=True)
        return [lifecycle.Lost(dump_result(ToolResult("", child.name, content=error.message, error=error)))]
    if child.state == "deferred":
        return doubting(child)
    return [lifecycle.Withdrawn()] if child.state in ASKED else []


async def _cancel_agents(call: Call, children: Sequence[CallRecord]) -> None:
    for child in children:
        if child.state == "delegated":
            agent = call.child(child.key.part_under(call.key), ToolCall("", child.name, child.subject.sent))
            await run_call(agent._replace(barrier=CANCELLED))
