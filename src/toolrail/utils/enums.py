"""Enums whose values would tell a model nothing, such as those of `auto()`. A model sends and reads their names."""

from collections.abc import Iterable
from enum import Enum
from typing import Any


def opaque_members(cls: Any) -> dict[str, Enum]:
    """Give an enum's members by name, or none if its values are all text and so speak for themselves."""
    members: Iterable[Enum] = cls.__members__.values()
    if all(isinstance(member.value, str) for member in members):
        return {}
    return {member.name: member for member in members}


def by_name(value: Any) -> Any:
    """Write an opaque member, or those in a list, a tuple or a set, as a model knows them."""
    if isinstance(value, Enum):
        return (value.name or value.value) if opaque_members(type(value)) else value  # An empty flag has no name.
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(by_name, value))
    return value
