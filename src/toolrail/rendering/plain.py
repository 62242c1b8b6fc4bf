"""Tells quickly that a value needs no work, which is true of most results and of most parts of the rest."""

from collections.abc import Callable
from enum import Enum
from types import NoneType
from typing import Any

SCALARS = frozenset({str, int, float, bool, NoneType})


def is_plain(value: Any, is_leaf: Callable[[type], bool], depth: int = 32) -> bool:
    """Whether a value is made only of dicts, lists, JSON's scalars and classes that `is_leaf` accepts.

    One that is nested deeper than `depth`, as a circular one is, does not count.
    """
    kind = type(value)
    if kind is dict:
        for key in value:  # Keys are of one kind, so the first speaks for all.
            if type(key) is not str and isinstance(key, Enum):
                return False
            break
        value = value.values()
    elif kind is not list:
        return kind in SCALARS or is_leaf(kind)
    if not depth:
        return False
    if len(value) > 16 and (kinds := set(map(type, value))).isdisjoint((dict, list)):  # Many rows have few classes.
        return all(map(is_leaf, kinds - SCALARS))
    for item in value:  # noqa: SIM110 (a generator is slower)
        if type(item) not in SCALARS and not is_plain(item, is_leaf, depth - 1):
            return False
    return True
