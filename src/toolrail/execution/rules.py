"""An executor's settings, and what they come to for one tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import UsageError
from toolrail.execution.cache import Cache
from toolrail.execution.capacity import Capacity
from toolrail.execution.rates import Rates
from toolrail.schema.validation.validator import Validator
from toolrail.tools.options import INHERIT, RunIn
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool

Approver = Callable[[PendingCall], bool | Awaitable[bool]]
Middleware = Callable[[ToolCall, ToolContext, Callable[..., Any]], ToolResult | Awaitable[ToolResult]]

MAX_CONTENT = 50_000


@dataclass(frozen=True, slots=True)
class Plan:
    """One tool under one executor's settings. A policy that it does not use is None."""

    tool: Tool[..., Any]
    validator: Validator
    is_read: bool
    timeout: float | None
    retries: int
    place: RunIn
    is_supervised: bool
    """Whether it runs as a job that can be left behind."""
    capacity: Capacity
    cache: Cache | None
    is_plain: bool
    """Whether it has no policy that comes before a try."""
    makes_defaults: bool
    has_hidden: bool
    """Whether the function needs more than its validated arguments as keywords."""


@dataclass(slots=True)
class Rules:
    """The defaults are those of `process_response`: ordinary calls, in the caller's thread."""

    registry: ToolRegistry
    timeout: float | None = None
    max_retries: int = 0
    place: RunIn = "inline"
    parallel: bool = False
    case_insensitive: bool = False
    middleware: Sequence[Middleware] = ()
    max_content: int = MAX_CONTENT
    show_errors: tuple[type[BaseException], ...] = ()
    trace_content: bool = False
    rates: Rates | None = None
    _plans: dict[Tool[..., Any], Plan] = field(default_factory=dict, init=False)

    def plan(self, name: str) -> Plan | None:
        """For the tool that a model means by `name`."""
        tool = self.registry.by_name.get(name) or self.registry.find(name, self.case_insensitive)
        return (self._plans.get(tool) or self._plans.setdefault(tool, self._make_plan(tool))) if tool else None

    def _make_plan(self, tool: Tool[..., Any]) -> Plan:
        options, signature = tool.options, tool.signature
        timeout = self.timeout if options.timeout is INHERIT else options.timeout
        place = options.run_in or ("thread" if timeout or self.parallel else self.place)
        timeout = None if place == "inline" and not tool.is_async else timeout
        return Plan(
            tool,
            signature.validator,
            is_read=options.effect == "read",
            timeout=timeout,
            retries=self.max_retries if options.max_retries is None else options.max_retries,
            place=place,
            is_supervised=bool(timeout) or place == "process",
            capacity=tool.state.get(Capacity) or tool.state.setdefault(Capacity, Capacity()),
            cache=tool.state.setdefault(Cache, Cache()) if options.cache else None,
            is_plain=not any(
                (options.approve, options.rate_limit, options.max_concurrency, options.cache, tool.delegate)
            ),
            has_hidden=bool(signature.injected or signature.contexts or signature.positional),
            makes_defaults=signature.validator.makes_defaults,
        )


def require_dependencies(tool: Tool[..., Any], deps: Mapping[str, Any]) -> None:
    for name in tool.signature.needs:
        if name not in deps:
            raise UsageError(f"{tool.name} needs the dependency {name!r}. Pass deps={{{name!r}: ...}}.")
