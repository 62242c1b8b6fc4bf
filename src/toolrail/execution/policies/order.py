"""Keeps a call behind what has gone wrong before it in its batch or script. Those name that with a `Barrier`."""

from toolrail.execution.call import Call
from toolrail.execution.policies.contract import ALLOW, Ask, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool


class Order(Policy):
    def needs_record(self, tool: BoundTool) -> bool:
        return False

    async def check(self, call: Call, state: State) -> Ruling:
        barrier, context = call.barrier, call.context
        if barrier is None or (barrier.spares_reads and call.tool.is_read):
            return ALLOW
        refusal = Refuse(call.failed(barrier.error()))
        if not barrier.spares_approved:
            return refusal
        if barrier.may_lift and (state.is_approved or context.approver):  # An approver's yes could not be used yet.
            return refusal
        if state.is_approved:
            return ALLOW
        if call.parent:
            # A script cannot think again as a model can, and failing here would cancel the rest of its plan.
            return Ask(f"It is held back, because {barrier.reason}.", otherwise=refusal)
        if context.run_id and context.can_wait and not (context.approver or state.is_asked_again):
            return refusal  # The run would have to pause to ask, and its model should hear what happened first.
        return Refuse(refusal.result, unless_approved=True)
