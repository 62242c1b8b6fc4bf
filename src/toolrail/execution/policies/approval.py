"""Asks a person about the calls of a tool that has `approve`."""

from toolrail.execution.call import Call
from toolrail.execution.policies.contract import ALLOW, Ask, Policy, Ruling, State
from toolrail.execution.policies.standing import StandingApproval, standing_for
from toolrail.execution.policies.twins import find_twins
from toolrail.execution.settings import BoundTool
from toolrail.tools.policies import Approval


class Approvals(Policy):
    def applies_to(self, tool: BoundTool) -> bool:
        return tool.options.approve is not None

    def can_ask(self, tool: BoundTool) -> bool:
        return True

    async def check(self, call: Call, state: State) -> Ruling:
        approval = call.tool.approval
        # A predicate that changes its mind must not let a call past a request that is open, or was denied.
        if approval.when and not state.was_asked and await ask_predicate(approval, call) is False:
            return ALLOW
        may_stand = approval.standing and call.context.scope is not None
        return Ask(standing=await call.in_store(_standing_unless_repeat, call) if may_stand else None)


def _standing_unless_repeat(call: Call) -> StandingApproval | None:
    """A warning of a repeat is there for a person to read, so no approval that was given in advance answers it."""
    standing = standing_for(call)
    if standing and not call.tool.options.repeatable and find_twins(call, None):
        return None
    return standing


async def ask_predicate(approval: Approval, call: Call) -> object:
    """Call an approval's `when`, sync or async, with the arguments and, if it takes one, the context."""
    assert approval.when
    given = [call.fresh_values(), call.new_context()] if approval.takes_context else [call.fresh_values()]
    return await call.backend.hook(approval.when, *given)
