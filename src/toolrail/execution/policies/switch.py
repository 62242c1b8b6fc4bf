"""Keeps a tool that an operator has switched off from running.

This policy refuses a new call, so that nobody is asked about it. A switch may be thrown at any time after that, so the
store checks again in the same commit as the claim. That is also where an approved call is held: an approval is a
person's work, and it is kept.
"""

from dataclasses import replace

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Outcome, Suspended
from toolrail.execution.context import RunContext
from toolrail.execution.policies.contract import ALLOW, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool
from toolrail.execution.stored_form import pending_of
from toolrail.journal.records import UNSTARTED, CallRecord, Switch


class Switches(Policy):
    def is_in_force(self, context: RunContext) -> bool:
        return context.store.switches.may_be_off()

    def needs_record(self, tool: BoundTool) -> bool:
        return False

    async def check(self, call: Call, state: State) -> Ruling:
        if state.was_asked and not call.tool.is_composite:
            return ALLOW
        is_write = not (call.tool.is_read or call.tool.is_composite)
        for switch in await call.in_store(call.context.store.switches.last_known):
            if switch.stops(call.name, call.context.tenant, is_write):
                return Refuse(call.failed(_error(call, switch)))
        return ALLOW


def held_back(call: Call, record: CallRecord | None, switch: Switch) -> Outcome:
    """Answer a call whose claim has met a switch. It waits if a person has approved it."""
    if record and record.approved and record.state in UNSTARTED and call.context.can_wait:
        return Suspended([replace(pending_of(call, record), waits_for="switch", note=switch.reason)])
    return call.failed(_error(call, switch))


def _error(call: Call, switch: Switch) -> ToolError:
    what = "writes" if switch.tool == "*" else call.name
    message = f"Not run: an operator has switched off {what} for now. Their reason: {switch.reason}"
    return ToolError(message, type=ToolErrorType.PERMISSION)
