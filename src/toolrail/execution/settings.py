"""An executor's settings, and what they come to for one tool."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from toolrail.calls import Later, PendingCall, ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import DefinitionError, UsageError
from toolrail.execution.capacity import Capacity, Rates
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.notifier import Notifier
from toolrail.schema.signatures.parameters import hidden_parameters
from toolrail.schema.validation.parse import canonical, parse_arguments
from toolrail.tools.options import INHERIT, RunIn, ToolOptions
from toolrail.tools.policies import Approval
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool
from toolrail.tools.undo import undo_name
from toolrail.utils.sensitive import MASK

Approver = Callable[[PendingCall], bool | Awaitable[bool]]
Middleware = Callable[[ToolCall, ToolContext, Callable[..., Any]], ToolResult | Awaitable[ToolResult]]

MAX_CONTENT = 50_000
MAX_VARIANTS = 16
MAX_WAIT = 30.0

_UNKNOWN = Tool(lambda: None, "unknown")
"""It stands for a name that no tool has. It counts as a write, which it may once have been."""
_ONE_PERSON = Approval()
_COMPOSITE_OPTIONS = {"effect", "approve", "describe", "deny", "allow"}


class CompositeTool(Tool[..., Any]):
    """A tool that toolrail runs itself, such as an agent or a script. It may make calls of its own, its *children*.

    `func` gives the schema, and the handler `perform` runs in its place. The tool has no effect of its own. Its
    children are what is claimed, so `perform` must be safe to repeat from the top.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        perform: Callable[..., Awaitable[Any]],
        name: str | None = None,
        description: str | None = None,
        policy: ToolOptions | None = None,
        *,
        has_children: bool = False,
        inner: ExecutorSettings | None = None,
        inner_deps: DepsSource | None = None,
    ) -> None:
        super().__init__(func, name, description, policy)
        self.perform, self.has_children = perform, has_children
        self.inner, self.inner_deps = inner, inner_deps
        """These are set if its children run under another executor than its own."""
        self.inner_tools = inner.registry if inner else None

    def _declare(self, name: str, description: str, policy: ToolOptions) -> None:
        ignored = policy.keys() - _COMPOSITE_OPTIONS
        if ignored:
            raise DefinitionError(f"{name} only calls other tools, so {min(ignored)} does not apply. Set it on those.")
        if policy.get("effect") == "transaction":
            raise DefinitionError(f"{name} only calls other tools, so it cannot be one transaction. Those can.")
        super()._declare(name, description, policy)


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
    _variants: dict[tuple[Any, ...], ExecutorSettings] = field(default_factory=dict, init=False)
    _derived: dict[object, Any] = field(default_factory=dict, init=False)
    """What has been worked out from the registry as of `_revision`, such as each tool's `BoundTool`."""
    _revision: int = field(default=0, init=False)

    def bind(self, name: str) -> BoundTool:
        """Give the tool that a model means by `name`, under these settings."""
        registry = self.registry
        return self.bind_tool(registry.by_name.get(name) or registry.find(name, self.case_insensitive) or _UNKNOWN)

    def bind_tool(self, tool: Tool[..., Any]) -> BoundTool:
        derived = self._derived if self._revision == self.registry.revision else self._start_anew()
        bound: BoundTool = derived.get(tool) or derived.setdefault(tool, BoundTool(tool, self))
        return bound

    def derive(self, work: Callable[[ExecutorSettings], Any]) -> Any:
        """Give `work(self)`, which is worked out once for as long as the tools stay the same."""
        derived = self._derived if self._revision == self.registry.revision else self._start_anew()
        if work not in derived:
            derived[work] = work(self)
        return derived[work]

    def without_middleware(self) -> ExecutorSettings:
        """Give these settings for calls that are not the user's to wrap or to audit."""
        return self.variant(middleware=(), audit_reads=False)

    def variant(self, **changes: Any) -> ExecutorSettings:
        """Give these settings with some changed. Recent variants are kept, as each has pipelines of its own."""
        key = tuple(changes.items())
        variant = self._variants.get(key)
        if variant is None:
            if len(self._variants) >= MAX_VARIANTS:
                self._variants.clear()
            variant = self._variants[key] = replace(self, **changes)
        return variant

    def all_tools(self) -> Iterator[BoundTool]:
        """Give this executor's tools, and then those of its inner agents."""
        yield from map(self.bind_tool, self.registry)
        for inner in self.derive(_inner_settings):
            yield from inner.all_tools()

    def all_named(self, name: str) -> Iterator[BoundTool]:
        """Give the tools of this name, in the order of `all_tools`."""
        if name in self.registry:
            yield self.bind(name)
        for inner in self.derive(_inner_settings):
            yield from inner.all_named(name)

    def find_anywhere(self, name: str, definition: str | None = None) -> BoundTool | None:
        """Give the tool of this name, this executor's or an inner agent's. Of several, the one of this `definition`."""
        found = list(self.all_named(name))
        matching = [tool for tool in found if tool.definition == definition]
        return next(iter(matching or found), None)

    def all_names(self) -> set[str]:
        """Give the names of this executor's tools and of inner agents', and of their undos."""
        tools = list(self.all_tools())
        return {tool.name for tool in tools} | {undo_name(tool.name) for tool in tools if tool.options.undo}

    def _start_anew(self) -> dict[object, Any]:
        """Forget what was worked out, since a tool's pipeline may depend on the other tools."""
        self._derived, self._revision = {}, self.registry.revision
        return self._derived


def has_untrusted_tools(settings: ExecutorSettings) -> bool:
    """Tell whether outsiders write any result of these tools, or of an inner agent's. Ask it through `derive`."""
    return any(tool.options.untrusted for tool in settings.all_tools())


def tools_with_secrets(settings: ExecutorSettings) -> list[BoundTool]:
    """List the tools that have a secret parameter, those of inner agents too. Ask it through `derive`."""
    return [tool for tool in settings.all_tools() if tool.has_secrets]


def _masked_for_any(settings: ExecutorSettings, value: Any) -> Any:
    """Mask whatever one of the tools would take for a secret, however deep a garbled call has put its arguments."""
    tools = settings.derive(tools_with_secrets)
    if isinstance(value, list):
        return [_masked_for_any(settings, item) for item in value]
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # It may be JSON, whole or cut off.
        names = (name for tool in tools for name in tool.validator.schema.get("properties", {}))
        return MASK if any(f'"{name}"' in value for name in names) else value
    if not isinstance(value, dict):
        return value
    arguments = {name: _masked_for_any(settings, item) for name, item in value.items()}
    for tool in tools:
        names = tool.validator.schema.get("properties", {}).keys() & arguments.keys()
        arguments = arguments | tool.validator.masked({name: arguments[name] for name in names})
    return arguments


def _inner_settings(settings: ExecutorSettings) -> list[ExecutorSettings]:
    return [tool.inner for tool in settings.registry if isinstance(tool, CompositeTool) and tool.inner]


class BoundTool:
    """One tool under one executor's settings."""

    def __init__(self, tool: Tool[..., Any], settings: ExecutorSettings) -> None:
        options = tool.options
        self.tool, self.settings = tool, settings
        self.name, self.options = tool.name, options
        self.validator = tool.validator_among(settings.registry)
        self.is_known = tool is not _UNKNOWN
        self.is_read = options.effect == "read"
        self.is_composite = isinstance(tool, CompositeTool)
        self.has_children = isinstance(tool, CompositeTool) and tool.has_children
        self.approval = options.approve or _ONE_PERSON
        """Who must approve a call and what they may edit, whichever policy asks for that."""
        timeout = settings.timeout if options.timeout is INHERIT else options.timeout
        self.run_in: RunIn = options.run_in or ("thread" if timeout or settings.parallel else settings.run_in)
        self.timeout = None if self.run_in == "inline" and not tool.is_async else timeout
        self.max_wait = self.timeout or MAX_WAIT
        """How long a call waits for its turn."""
        self.is_supervised = bool(self.timeout) or self.run_in == "process"
        """Whether it runs as a job that can be left behind."""
        self.capacity: Capacity = tool.state.get(Capacity) or tool.state.setdefault(Capacity, Capacity())
        self.policies: Any = None
        self.pipeline: Any = None
        """`policies_of` and `pipeline_of` keep here what they have built for it."""
        self.transactions: Any = None
        """The `TransactionRunner` of its pipeline, if its effect is "transaction"."""

    @cached_property
    def needs(self) -> Sequence[str]:
        """The dependencies that a call cannot do without."""
        signature, options = self.tool.signature, self.options
        owners = options.rate_limit_by, *(budget.by for budget in options.budget)
        counted_by = (by for by in owners if by and by != "caller" and by not in signature.injected)
        for_undo = hidden_parameters(options.undo).needs if options.undo else ()
        return *signature.needs, *counted_by, *for_undo

    @cached_property
    def dependencies(self) -> Sequence[str]:
        """The dependencies that a call takes or is counted by, whether or not it can do without them."""
        return sorted({*self.tool.signature.injected, *self.needs})

    @cached_property
    def may_defer(self) -> bool:
        """Whether its return annotation admits `Later`."""
        returns = self.tool.signature.returns
        return returns is Later or Later in get_args(returns)

    @cached_property
    def definition(self) -> str:
        """A hash of what the model is told, to which approvals are bound. Journals hold it, so it never changes."""
        spec = self.tool.spec
        return digest({"name": spec.name, "text": spec.description, "schema": spec.parameters, "effect": spec.effect})

    @cached_property
    def has_secrets(self) -> bool:
        """Whether a call may hold a secret. One that names no tool may be meant for any."""
        return self.validator.has_secrets if self.is_known else bool(self.settings.derive(tools_with_secrets))

    def mask(self, request: ToolCall) -> ToolCall:
        """Give a request with its secret arguments masked. Where they cannot be told apart, all are left out."""
        if not self.has_secrets:
            return request
        try:
            if self.is_known:
                arguments = self.validator.masked(self.validator.check(request.arguments, [])[0])
            else:
                arguments = _masked_for_any(self.settings, parse_arguments(request.arguments, []))
        except Exception:
            arguments = {}
        return ToolCall(request.id, request.name, arguments)

    def require_dependencies(self, deps: Mapping[str, Any]) -> None:
        for name in self.needs:
            if name not in deps:
                raise UsageError(f"{self.name} needs the dependency {name!r}. Pass deps={{{name!r}: ...}}.")


def digest(value: dict[str, Any]) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()
