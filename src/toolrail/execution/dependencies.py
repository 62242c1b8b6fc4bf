"""Putting together the dependencies of a call or a run."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum
from functools import partial
from types import FunctionType, NoneType
from typing import Any, TypeAlias

from toolrail.errors import UsageError
from toolrail.execution.capacity import Capacity
from toolrail.runtime.backends import Backend
from toolrail.utils.checks import require

Deps: TypeAlias = Mapping[str, Any]
DepsSource: TypeAlias = Deps | Callable[..., Deps | Awaitable[Deps]]
"""The values by name, or a function that gives them for a caller, and for a `tenant` if it takes one."""


def require_source(deps: object) -> None:
    is_source = deps is None or isinstance(deps, Mapping) or callable(deps)
    require(is_source, "deps takes a mapping of names to values, or a function of the caller")


async def resolve_deps(source: DepsSource | None, caller: str | None, tenant: str | None, backend: Backend) -> Deps:
    require_source(source)
    if source is None or isinstance(source, Mapping):
        return source or {}
    deps = await backend.hook(partial(source, tenant=tenant) if _takes_tenant(source) else source, caller)
    require(isinstance(deps, Mapping), "A function that is given as deps must return a mapping of names to values")
    return deps  # type: ignore[no-any-return]


def require_same_tenant(deps: Deps, tenant: str) -> None:
    """Raise if a tool would work on one tenant's data while its record and budgets name another."""
    passed = deps.get("tenant")
    if isinstance(passed, str) and passed != tenant:
        raise UsageError(f"tenant={tenant!r} and the dependency tenant={passed!r} differ. Pass only tenant=.")


def locks_for(deps: Deps) -> dict[str, Capacity]:
    """Make a lock for each mutable object. One that is given for a single run is seldom safe to share."""
    by_object: dict[int, Capacity] = {}
    return {name: by_object.setdefault(id(dep), Capacity()) for name, dep in deps.items() if not _is_immutable(dep)}


def _takes_tenant(function: Callable[..., object]) -> bool:
    """The first parameter is the caller, whatever its name."""
    try:
        return "tenant" in list(inspect.signature(function).parameters)[1:]
    except ValueError:  # Some built-in functions have no signature.
        return False


def _is_immutable(value: object) -> bool:
    """By Python's convention, what is hashed by its value does not change."""
    kind = type(value)
    is_value = kind.__hash__ is not None and kind.__eq__ is not object.__eq__
    return is_value or isinstance(value, NoneType | Enum | FunctionType | type)
