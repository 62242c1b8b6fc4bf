"""Remembers what was made of a list of functions, since a hand-written loop passes the same list at every turn."""

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import FunctionType
from typing import Any, Generic, TypeVar

from toolrail.tools.tool import Tool

T = TypeVar("T")

MAX_LISTS = 32

_words = attrgetter("__name__", "__doc__")


class RecentLists(Generic[T]):
    """A cache by a list's items. It keeps no list with a closure or a bound method, whose data it would keep alive."""

    def __init__(self, make: Callable[[Sequence[Any]], T]) -> None:
        self._make = make
        self._entries: dict[tuple[Any, ...], tuple[T, list[Any]]] = {}

    def get(self, tools: Sequence[Any], *, reread: bool = False) -> T:
        """With `reread`, a name or a docstring that has been changed since is noticed."""
        key = tuple(tools)
        try:
            made, words = self._entries[key]
            if not reread or words == list(map(_words, key)):
                return made
        except (KeyError, TypeError):
            pass
        made = self._make(key)
        if all(map(_lives_anyway, key)):
            if len(self._entries) >= MAX_LISTS:
                self._entries.clear()
            self._entries[key] = made, list(map(_words, key))
        return made


def _lives_anyway(tool: Any) -> bool:
    """Whether a tool is a name in its module, or holds nothing but code and plain defaults."""
    if not isinstance(tool, FunctionType | Tool | type):
        return False
    module = sys.modules.get(tool.__module__)
    if getattr(module, getattr(tool, "__name__", ""), None) is tool:
        return True
    if not isinstance(tool, FunctionType) or tool.__closure__ or vars(tool):
        return False
    defaults = (*(tool.__defaults__ or ()), *(tool.__kwdefaults__ or {}).values())
    return all(isinstance(default, str | int | float | None) for default in defaults)
