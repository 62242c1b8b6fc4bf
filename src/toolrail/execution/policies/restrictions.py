"""Refuses every call of a tool that has `deny`, and a call whose arguments are outside its tool's `allow`."""

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call
from toolrail.execution.policies.contract import ALLOW, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool
from toolrail.rendering import as_json, clip

_MAX_RULE = 500


class Restrictions(Policy):
    def applies_to(self, tool: BoundTool) -> bool:
        return bool(tool.options.deny or tool.options.allow)

    async def check(self, call: Call, state: State) -> Ruling:
        options = call.tool.options
        if options.deny:
            reason = options.deny if isinstance(options.deny, str) else ""
            return _refusal(call, f"the policy forbids {call.name}. {reason}")
        values = call.fresh_values()
        for conditions in options.allow:
            name = conditions.unmet_by(values)
            if name:
                rule = clip(as_json(conditions.schemas[name]), _MAX_RULE)
                return _refusal(call, f"the policy allows {call.name} only if {name} is given and fits {rule}.")
        return ALLOW


def _refusal(call: Call, why: str) -> Refuse:
    return Refuse(call.failed(ToolError(f"Not run: {why}".rstrip(), type=ToolErrorType.PERMISSION)))
