"""Lays policies over tools by pattern, where `*` stands for any text in a tool's name.

Several patterns may fit one tool. Taking the last, as a dict's update would, could drop an approval by the order of a
file's lines. So the narrowest pattern wins, guards add up, and two patterns that disagree with neither narrower are an
error.
"""

import inspect
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolrail.context import ToolContext
from toolrail.errors import UsageError
from toolrail.tools.options import ToolOptions, as_approval, as_budgets
from toolrail.tools.policies import Approval, Arguments, Budget, Predicate
from toolrail.tools.tool import Tool
from toolrail.utils.checks import nearest, require


def matches(pattern: str, name: str) -> bool:
    """Tell whether a pattern fits a whole name."""
    if "*" not in pattern:
        return pattern == name
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL))


def require_matches(patterns: Iterable[str], names: Collection[str], hint: str = "") -> None:
    """Raise `UsageError` for a pattern that fits no name, since its policy would guard nothing."""
    for pattern in patterns:
        if pattern != "*" and not any(matches(pattern, name) for name in names):
            relation = "that matches" if "*" in pattern else "named"
            raise UsageError(f"There is no tool {relation} {pattern!r}. {nearest(pattern, list(names))}{hint}")


def require_policies(policies: object) -> None:
    """Raise `UsageError` unless these are options by name or pattern."""
    require(
        isinstance(policies, Mapping)
        and all(isinstance(pattern, str) and isinstance(policy, Mapping) for pattern, policy in policies.items()),
        'Policies must be a mapping of names or patterns to options, such as {"pay": {"approve": True}}',
    )


def with_policies(tool: Tool[..., Any], policies: Mapping[str, ToolOptions]) -> Tool[..., Any]:
    """Give `tool` under the policies that fit its name. Each option comes from the narrowest pattern that sets it.

    A guard is shed only by switching it off: budgets, approvals and conditions add up, with the tool's own.
    """
    options: dict[str, Any] = {}
    try:
        for option, values in _by_option(tool.name, policies).items():
            if option == "budget":
                options[option] = budgets_for(tool.name, policies, tool.options.budget)
            elif option == "allow":
                standing = _standing(values, list(tool.options.allow))
                options[option] = [each for given in standing if given is not False for each in _listed(given)]
            elif option == "approve":
                options[option] = _strictest(_narrowest(option, values), _standing(values, tool.options.approve))
            else:
                options[option] = _narrowest(option, values)
        return tool.replace(**options) if options else tool
    except UsageError as error:
        raise UsageError(f"The policy for {tool.name} is wrong. {error}") from None


def budgets_for(name: str, policies: Mapping[str, ToolOptions], own: Sequence[Budget] = ()) -> list[Budget]:
    """List the budgets that a tool of this name counts against."""
    standing = _standing(_by_option(name, policies).get("budget", {}), own)
    return list(dict.fromkeys(budget for each in standing for budget in as_budgets(each)))


def _by_option(name: str, policies: Mapping[str, ToolOptions]) -> dict[str, dict[str, Any]]:
    """Give for each option its value under each pattern that fits `name`."""
    found: dict[str, dict[str, Any]] = {}
    for pattern, policy in policies.items():
        for option, value in policy.items() if matches(pattern, name) else ():
            found.setdefault(option, {})[pattern] = value
    return found


def _listed(given: object) -> Sequence[object]:
    return given if isinstance(given, list | tuple) else [given]


def _narrowest(option: str, values: Mapping[str, Any]) -> Any:
    """Give the value of the narrowest pattern. Of `bank__*` and `*delete*` neither is, so they must agree."""
    first, *others = (each for each in values if not any(_is_narrower(other, each) for other in values))
    for other in others:
        if values[other] != values[first]:
            raise UsageError(
                f"{first!r} and {other!r} disagree about {option}, and neither lies within the other. "
                "Set it under the tool's own name, or under a pattern that lies within both."
            )
    return values[first]


def _standing(values: Mapping[str, Any], own: Any) -> list[Any]:
    """List the guards that no narrower pattern has switched off."""
    off = [pattern for pattern, value in values.items() if value in (False, None, [], ())]
    kept = [value for pattern, value in values.items() if not any(_is_narrower(each, pattern) for each in off)]
    return kept if off or own is None else [own, *kept]


def _strictest(approve: Any, standing: list[Any]) -> Any:
    """Add to an approval the conditions and the strictest terms of those that it is laid over."""
    approval = as_approval(approve)
    if approval is None:
        return approve
    # A wider name's plain True is only a default, to which a narrower name may give a condition.
    approvals = [approval, *filter(None, (as_approval(each) for each in standing if each is not True))]
    strictest = replace(
        approval,
        when=_when_any(approvals),
        people=max(each.people for each in approvals),
        not_caller=any(each.not_caller for each in approvals),
        expires=min((each.expires for each in approvals if each.expires), default=None),
    )
    return approve if strictest == approval else strictest


def _when_any(approvals: Sequence[Approval]) -> Predicate | None:
    """Make the condition that waives approval only if all of these waive it."""
    if any(each.when is None for each in approvals):
        return None
    if all(each.when == approvals[0].when for each in approvals):
        return approvals[0].when
    conditions: list[tuple[Any, bool]] = [(each.when, each.takes_context) for each in approvals]

    def when(arguments: Arguments, context: ToolContext) -> Any:
        answers = [test(arguments, context) if takes_context else test(arguments) for test, takes_context in conditions]
        if any(map(inspect.isawaitable, answers)):
            return _any_awaited(answers)
        return any(answer is not False for answer in answers)

    return when


async def _any_awaited(answers: Sequence[Any]) -> bool:
    awaited = [await answer if inspect.isawaitable(answer) else answer for answer in answers]
    return any(answer is not False for answer in awaited)


def _is_narrower(pattern: str, than: str) -> bool:
    """Tell whether `than` fits all that `pattern` does, and more. Matched as a name, a `*` fits only a `*`."""
    return matches(than, pattern) and not matches(pattern, than)
