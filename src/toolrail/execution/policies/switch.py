"""Keeps a tool that an operator has switched off from running.

This policy refuses a new call, so that nobody is asked about it. But a refusal would waste an approval, and would leave
a script or its rollback half done. Such calls pass here, and wait when they meet the switch as they are about to start.
Every call is checked again at that moment, and a recorded one once more in the same commit as its claim.
"""

from collections.abc import Sequence
from dataclasses import replace

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Outcome, Suspended
from toolrail.execution.context import RunContext
from toolrail.execution.policies.contract import ALLOW, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool
from toolrail.execution.stored_form import new_record, pending_of
from toolrail.journal.records import UNSTARTED, CallRecord, Switch, SwitchedOff


class SwitchedOn(Policy):
    def is_in_force(self, context: RunContext) -> bool:
        return context.may_meet_switch()

    def needs_record(self, tool: BoundTool) -> bool:
        return False

    async def check(self, call: Call, state: State) -> Ruling:
        if state.was_asked and not call.tool.is_composite:
            return ALLOW
        switch: Switch | None = await call.in_store(_switch_against, call)
        if switch is None or await call.in_store(_is_part_of_work_begun, call):
            return ALLOW
        return Refuse(call.failed(_error(switch)))


async def require_on(call: Call, record: CallRecord | None = None) -> None:
    """Raise `SwitchedOff` if a call may not start, or a paused script or agent may not go on."""
    reads = record.progress.get("reads", ()) if record and record.progress else ()
    switch = await call.in_store(_switch_against, call, reads)
    if switch:
        raise SwitchedOff(switch)


async def held_back(call: Call, record: CallRecord | None, switch: Switch) -> Outcome:
    """Answer a call that has met a switch as it was about to start. With it wait the run's other approved calls."""
    record = record or new_record(call)
    is_wanted = record.state in UNSTARTED and (record.approved or await call.in_store(_is_part_of_work_begun, call))
    if not (call.context.can_wait and (is_wanted or record.state == "delegated")):
        return call.failed(_error(switch))
    whole = {"run_id": record.run_id} if record.run_id else {"parent": call.parent or call.key}
    approved: list[CallRecord] = await call.in_store(call.context.store.calls, states=["ready"], **whole)
    waiting = [pending_of(call, record), *(each.pending for each in approved if each.key != call.key)]
    return Suspended([replace(pending, waits_for="switch", note=switch.reason) for pending in waiting])


def _is_part_of_work_begun(call: Call) -> bool:
    """Tell whether it is an undo, or a write of a script that has had another made or approved. It blocks."""
    if call.parent is None or call.tool.is_read or call.tool.is_composite:
        return False
    if call.key.is_undo_of(call.parent):
        return True
    others = call.context.store.calls(parent=call.parent)
    return any(each.approved or each.may_be_made_write for each in others)


def _switch_against(call: Call, reads: Sequence[str] = ()) -> Switch | None:
    """Find a switch that stops the call, or one of the `reads` that it needs. It blocks."""
    context = call.context
    switches = [each for store in (context.store.switches, *context.inner_switches) for each in store.last_known()]
    names = [call.name, *reads]
    is_write = not (call.tool.is_read or call.tool.is_composite)
    return next((each for each in switches for name in names if each.stops(name, context.tenant, is_write)), None)


def _error(switch: Switch) -> ToolError:
    what = "writes" if switch.tool == "*" else switch.tool
    message = f'Not run: an operator has switched off {what} for now. Their reason is "{switch.reason}".'
    return ToolError(message, type=ToolErrorType.PERMISSION)
