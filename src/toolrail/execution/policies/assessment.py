"""The list of policies, and what they say together about one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from toolrail.calls import ToolResult
from toolrail.execution.call import Call
from toolrail.execution.context import RunContext
from toolrail.execution.policies.approval import Approvals
from toolrail.execution.policies.budget import Budgets
from toolrail.execution.policies.contract import ALLOW, Allow, Ask, Policy, Refuse, State
from toolrail.execution.policies.order import Order
from toolrail.execution.policies.repeats import Repeats
from toolrail.execution.policies.restrictions import Restrictions
from toolrail.execution.policies.standing import StandingApproval
from toolrail.execution.policies.switch import SwitchedOn
from toolrail.execution.policies.untrusted import UntrustedText, UnwatchedText
from toolrail.execution.settings import BoundTool
from toolrail.journal.records import CallRecord, Charge

POLICIES: list[Policy] = [
    Restrictions(),
    UnwatchedText(),
    Order(),
    Repeats(),
    SwitchedOn(),
    Budgets(),
    Approvals(),
    UntrustedText(),
]
"""They are asked in this order, and the first refusal stands. So nobody is asked about a call that could not run."""


@dataclass(slots=True)
class Assessment:
    """What all the policies have said. With a `refusal`, the rest does not count."""

    refusal: Refuse | None = None
    asks: list[Ask] = field(default_factory=list)
    charges: Sequence[Charge] = ()
    resends: str | None = None
    ordinal: int | None = None
    standing: StandingApproval | None = None
    """If given, it has answered `asks` already."""


class ToolPolicies:
    """The policies that apply to one tool."""

    def __init__(self, tool: BoundTool) -> None:
        self._tool = tool
        self._policies = [policy for policy in POLICIES if policy.applies_to(tool)]
        self._remembering = [policy for policy in self._policies if type(policy).remember is not Policy.remember]
        self.may_ask = any(policy.can_ask(tool) for policy in self._policies)
        """Whether a call may have to wait for a person's approval."""
        self.may_wait = self.may_ask or tool.may_defer or tool.has_children
        """Whether a call may have to wait at all: for a person, for its result, or for calls of its own."""
        self.needs_record = self.may_wait or any(policy.needs_record(tool) for policy in self._policies)
        """Whether every call must be recorded, wherever it is made."""

    def remembers(self, context: RunContext) -> bool:
        """Tell whether any of them wants to hear of a call's result."""
        return any(policy.is_in_force(context) for policy in self._remembering)

    async def assess(self, call: Call, record: CallRecord | None) -> Assessment:
        """Ask each policy about a valid call that has not started. It changes nothing."""
        state = State(call, record)
        assessment = Assessment()
        unless_approved: Refuse | None = None
        for policy in self._policies:
            ruling = await policy.check(call, state) if policy.is_in_force(call.context) else ALLOW
            if isinstance(ruling, Allow):
                assessment.charges = (*assessment.charges, *ruling.charges)
                assessment.ordinal = ruling.ordinal or assessment.ordinal
                if ruling.resends:
                    assessment.resends = ruling.resends
                    call = call._replace(resends=ruling.resends)
            elif isinstance(ruling, Ask):
                assessment.asks.append(ruling)
            elif ruling.unless_approved:
                unless_approved = ruling
            else:
                return Assessment(ruling)
        if state.was_asked and not assessment.asks:  # It may have been waiting since before a policy was lifted.
            assessment.asks.append(Ask())
        if unless_approved and not assessment.asks:
            return Assessment(unless_approved)
        if len(assessment.asks) == 1 and not unless_approved:  # It answers no question but its own.
            assessment.standing = assessment.asks[0].standing
        return assessment

    async def prepare(self, call: Call) -> None:
        for policy in self._remembering:
            if policy.is_in_force(call.context):
                await policy.prepare(call)

    async def remember(self, call: Call, result: ToolResult, record: CallRecord | None) -> None:
        for policy in self._remembering:
            if policy.is_in_force(call.context):
                await policy.remember(call, result, State(call, record))


def policies_of(tool: BoundTool) -> ToolPolicies:
    if tool.policies is None:
        tool.policies = ToolPolicies(tool)
    policies: ToolPolicies = tool.policies
    return policies
