"""An executor's settings, and what they come to for one tool."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

from toolrail.calls import Later, PendingCall, ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import UsageError
from toolrail.execution.capacity import Capacity
from toolrail.execution.rates import Rates
from toolrail.execution.runners.composite import CompositeTool
from toolrail.schema.signatures.parameters import hidden_parameters
from toolrail.schema.validation.parse import canonical
from toolrail.tools.options import INHERIT, RunIn
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool
from toolrail.tools.undo import undo_name

if TYPE_CHECKING:
    from toolrail.execution.call import Handler
    from toolrail.execution.review.notifier import Notifier

Approver = Callable[[PendingCall], bool | Awaitable[bool]]
Middleware = Callable[[ToolCall, ToolContext, Callable[..., Any]], ToolResult | Awaitable[ToolResult]]

MAX_CONTENT = 50_000
MAX_VARIANTS = 16
MAX_WAIT = 30.0

_UNKNOWN = Tool(lambda: None, "unknown")
"""Stands for a name that no tool has. It counts as a write, which it may once have been."""


@dataclass(slots=True)
class ExecutorSettings:
    """`ToolExecutor` explains these. The defaults are those of `process_response`: plain calls, in place."""

    registry: ToolRegistry
    timeout: float | None = None
    max_retries: int = 0
    run_in: RunIn = "inline"
    parallel: bool = False
    case_insensitive: bool = False
    middleware: Sequence[Middleware] = ()
    max_content: int = MAX_CONTENT
    show_errors: tuple[type[BaseException], ...] = ()
    refusals: tuple[type[BaseException], ...] = ()
    trace_content: bool = False
    audit_reads: bool = False
    rates: Rates | None = None
    notifier: Notifier | None = None
    _bound: tuple[dict[Tool[..., Any], BoundTool], ...] = field(default_factory=lambda: ({}, {}), init=False)
    _variants: dict[tuple[Any, ...], ExecutorSettings] = field(default_factory=dict, init=False)
    _needy: list[Tool[..., Any]] | None = field(default=None, init=False)
    _revision: int = field(default=0, init=False)

    def bind(self, name: str, is_tracked: bool = True) -> BoundTool:
        """Give the tool that a model means by `name`, under these settings."""
        registry = self.registry
        tool = registry.by_name.get(name) or registry.find(name, self.case_insensitive) or _UNKNOWN
        known = self._revision == registry.revision and self._bound[is_tracked].get(tool)
        return known or self.bind_tool(tool, is_tracked)

    def without_middleware(self) -> ExecutorSettings:
        """Give these settings for calls that are not the user's to wrap or to audit."""
        return self.variant(middleware=(), audit_reads=False)

    def variant(self, **changes: Any) -> ExecutorSettings:
        """Give these settings with some changed. Recent variants are kept, as each has pipelines of its own."""
        key = tuple(changes.items())
        if (variant := self._variants.get(key)) is None:
            if len(self._variants) >= MAX_VARIANTS:
                self._variants.clear()
            variant = self._variants[key] = replace(self, **changes)
        return variant

    def needy_tools(self) -> list[Tool[..., Any]]:
        """Give the tools that need a dependency."""
        if self._revision != self.registry.revision:
            self._forget()
        if (needy := self._needy) is None:
            needy = self._needy = [
                tool
                for tool in self.registry
                if (tool.signature.injected or tool.policy) and self.bind_tool(tool).needs
            ]
        return needy

    def find_anywhere(self, name: str, definition: str | None = None) -> BoundTool | None:
        """Give the tool of this name, this executor's or an inner agent's. Of several, the one of this `definition`."""
        own = self.bind(name) if name in self.registry else None
        if own and definition in (None, own.definition):
            return own
        found = list(filter(None, [own, *(inner.find_anywhere(name, definition) for inner in self.inner())]))
        return min(found, key=lambda tool: tool.definition != definition, default=None)

    def all_names(self) -> set[str]:
        """Give the names of this executor's tools and of inner agents', and of their undos."""
        undos = (undo_name(tool.name) for tool in self.registry if tool.options.undo)
        return set(self.registry.by_name).union(undos, *(inner.all_names() for inner in self.inner()))

    def inner(self) -> list[ExecutorSettings]:
        return [tool.inner for tool in self.registry if isinstance(tool, CompositeTool) and tool.inner]

    def bind_tool(self, tool: Tool[..., Any], is_tracked: bool = True) -> BoundTool:
        if self._revision != self.registry.revision:  # A tool's layers may depend on the others.
            self._forget()
        bound = self._bound[is_tracked]
        return bound.get(tool) or bound.setdefault(tool, BoundTool(tool, self, is_tracked))

    def _forget(self) -> None:
        self._bound, self._needy, self._revision = ({}, {}), None, self.registry.revision


class BoundTool:
    """One tool under one executor's settings.

    It is *tracked* for calls that have a record or follow other calls, and then has the layers which deal with those.
    """

    def __init__(self, tool: Tool[..., Any], settings: ExecutorSettings, is_tracked: bool) -> None:
        options = tool.options
        self.tool, self.settings, self.is_tracked = tool, settings, is_tracked
        self.name, self.options, self.validator = tool.name, options, tool.validator_among(settings.registry)
        self.is_known = tool is not _UNKNOWN
        self.is_read = options.effect == "read"
        self.is_composite = isinstance(tool, CompositeTool)
        self.has_children = isinstance(tool, CompositeTool) and tool.has_children
        timeout = settings.timeout if options.timeout is INHERIT else options.timeout
        self.run_in: RunIn = options.run_in or ("thread" if timeout or settings.parallel else settings.run_in)
        self.timeout = None if self.run_in == "inline" and not tool.is_async else timeout
        self.max_wait = self.timeout or MAX_WAIT
        """How long a call waits for its turn."""
        self.is_supervised = bool(self.timeout) or self.run_in == "process"
        """Whether it runs as a job that can be left behind."""
        self.capacity: Capacity = tool.state.get(Capacity) or tool.state.setdefault(Capacity, Capacity())
        self.handler: Handler | None = None
        """Its pipeline, once that has been built."""

    @cached_property
    def needs(self) -> Sequence[str]:
        """The dependencies that a call cannot do without."""
        signature = self.tool.signature
        parties = self.options.rate_limit_by, *(budget.by for budget in self.options.budget)
        counted_by = (by for by in parties if by and by != "caller" and by not in signature.injected)
        return *signature.needs, *counted_by, *(hidden_parameters(self.options.undo).needs if self.options.undo else ())

    @cached_property
    def may_defer(self) -> bool:
        """Whether its return annotation admits `Later`."""
        returns = self.tool.signature.returns
        return returns is Later or Later in get_args(returns)

    @cached_property
    def may_wait(self) -> bool:
        """Whether its calls are meant to be able to wait, for a person or a result."""
        return bool(self.options.approve or self.may_defer or self.has_children)

    @cached_property
    def needs_record(self) -> bool:
        """Whether a journal must know of its calls even when nobody asks for that with a key."""
        return bool(not self.is_read or self.may_wait or self.options.budget or self.settings.audit_reads)

    @cached_property
    def definition(self) -> str:
        """A hash of what the model is told, to which approvals are bound. Journals hold it, so it never changes."""
        spec = self.tool.spec
        return digest({"name": spec.name, "text": spec.description, "schema": spec.parameters, "effect": spec.effect})

    def mask(self, request: ToolCall) -> ToolCall:
        """Give a request with its secret arguments masked. Where they cannot be told apart, all are left out."""
        if not self.validator.has_secrets:
            return request
        try:
            arguments = self.validator.masked(self.validator.check(request.arguments, [])[0])
        except Exception:
            arguments = {}
        return ToolCall(request.id, request.name, arguments)

    def require_dependencies(self, deps: Mapping[str, Any]) -> None:
        for name in self.needs:
            if name not in deps:
                raise UsageError(f"{self.name} needs the dependency {name!r}. Pass deps={{{name!r}: ...}}.")


def digest(value: dict[str, Any]) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()
