"""Policies by pattern: in a tool's name, `*` stands for any text."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from toolrail.checks import nearest
from toolrail.errors import UsageError
from toolrail.tools.options import Policy


def matches(pattern: str, name: str) -> bool:
    if "*" not in pattern:
        return pattern == name
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL))


def require_matches(patterns: Iterable[str], names: Collection[str]) -> None:
    """Raise `UsageError` for a pattern that fits no name, since its policy would guard nothing."""
    for pattern in patterns:
        if pattern != "*" and not any(matches(pattern, name) for name in names):
            relation = "that matches" if "*" in pattern else "named"
            raise UsageError(f"There is no tool {relation} {pattern!r}. {nearest(pattern, list(names))}")


def policy_for(name: str, policies: Mapping[str, Policy]) -> Policy:
    """Merge the policies that fit `name`. Each option comes from the most specific pattern that sets it.

    So a narrow pattern that sets a timeout does not shed the approval of a wide one.
    """
    options: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for pattern in sorted((each for each in policies if matches(each, name)), key=_specificity, reverse=True):
        if not isinstance(policies[pattern], Mapping):
            raise UsageError(f'The policy for {pattern!r} must be a mapping of options, such as {{"approve": True}}.')
        for option, value in policies[pattern].items():
            source = sources.setdefault(option, pattern)
            if options.setdefault(option, value) != value and _specificity(source) == _specificity(pattern):
                raise UsageError(
                    f"{source!r} and {pattern!r} fit {name} equally well, and disagree about {option}. "
                    "Set it under the tool's own name."
                )
    return cast(Policy, options)


def _specificity(pattern: str) -> tuple[bool, int]:
    return "*" not in pattern, len(pattern.replace("*", ""))
