"""Enums whose values would tell a model nothing, such as those of `auto()`. They are offered by name."""

from collections.abc import Iterable
from enum import Enum
from typing import Any


def opaque_members(cls: Any) -> dict[str, Enum]:
    """Give an enum's members by name, or none if its values are all text and so speak for themselves."""
    members: Iterable[Enum] = cls.__members__.values()
    if all(isinstance(member.value, str) for member in members):
        return {}
    return {member.name: member for member in members}


def by_name(default: Any) -> Any:
    """Write the opaque members in a default as the schema offers them."""
    if isinstance(default, Enum):
        return default.name if default.name in opaque_members(type(default)) else default
    if type(default) in (list, tuple, set, frozenset):
        return type(default)(map(by_name, default))
    return default
