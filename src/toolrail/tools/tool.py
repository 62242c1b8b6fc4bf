"""Defines `Tool`: a callable, what a model is told of it, and its policy."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from toolrail.errors import DefinitionError
from toolrail.schema.signatures.function import of_function
from toolrail.schema.signatures.signature import Signature, is_model, of_model, of_schema
from toolrail.schema.validation.validator import Validator
from toolrail.spec import ToolSpec
from toolrail.tools.options import Options, ToolOptions
from toolrail.utils.origins import call_marking_errors

if TYPE_CHECKING:
    from toolrail.tools.registry import ToolRegistry

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_NO_OPTIONS = Options()
_FOREIGN_CLASSES = {
    ("langchain_core", "BaseTool"),
    ("pydantic_ai", "Tool"),
    ("pydantic_ai", "AbstractToolset"),
    ("agents", "FunctionTool"),
    ("fastmcp", "Tool"),
    ("fastmcp", "FastMCP"),
}


class Tool(Generic[P, R]):
    """A tool is a function with a schema and options. Make one with `tool` or `Tool.from_schema`.

    Calling it calls the function directly, with no policy. Only an executor enforces the options.

    The function may be sync or async, a method, a generator, a callable object or a `functools.partial`. It may take
    `**kwargs`, but not `*args`. A pydantic model or a dataclass works too: its fields are the parameters, and the call
    returns the instance.

    Attributes:
        name: What a model calls it by.
        description: What a model is told that it does.
        func: The function inside.
        spec: Its name, description, JSON Schema and effect, in no provider's format.
        options: Its options, checked and with their defaults.
    """

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]
    runs_scripts = False
    """Whether it calls the tools that it is offered with, and so must tell the model of them."""
    inner_tools: "ToolRegistry | None" = None
    """The tools of the agent that it stands for, if it stands for one."""

    def __init__(
        self,
        func: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        policy: ToolOptions | None = None,
        *,
        signature: Signature | None = None,
    ) -> None:
        self.func = func
        self.unbound = signature is None and _is_method(func)
        self.builds_instance = signature is None and is_model(func)
        if self.builds_instance:
            assert isinstance(func, type)
            signature, policy = of_model(func), {"effect": "read", **(policy or {})}
        self.signature = signature or of_function(func, unbound=self.unbound)
        self.is_async = _is_async(func)
        self.state: dict[Any, Any] = {}
        """What policies remember of this tool, such as its rate, whichever executor runs it."""
        self._instance_states: dict[int, dict[Any, Any]] = {}
        self._declare(
            name or _name_of(func), self.signature.description if description is None else description, policy or {}
        )
        update_wrapper(self, func, ("__module__", "__name__", "__qualname__", "__doc__"), ())

    def _declare(self, name: str, description: str, policy: ToolOptions) -> None:
        if not isinstance(name, str) or name == "<lambda>":
            raise DefinitionError(
                'This tool needs a name: use tool(name="...")(function), or a mapping of names to tools.'
            )
        self.name = name
        self.policy = policy
        self.options = Options.of(policy) if policy else _NO_OPTIONS
        if policy:
            self.options.attach(name, self.signature)
        self.spec = _spec(self.signature, name, description, self.options)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: Mapping[str, Any] | type,
        func: Callable[..., R],
        **options: Unpack[ToolOptions],
    ) -> "Tool[..., R]":
        """Make a tool whose parameters are given, and not read from its function.

        A `$ref` must lead into the schema, by pointer, `$anchor` or `$id`, since nothing is fetched. `$dynamicRef` and
        `$recursiveRef` are refused. The function's own `Injected` and `ToolContext` parameters are filled as usual.

        Args:
            name: What a model calls it by.
            description: What a model is told that it does.
            parameters: A JSON Schema of type "object", a pydantic model class or a dataclass.
            func: Takes the arguments as keywords. Its `Injected` and `ToolContext` parameters are filled as usual.
            options: The same as for `tool`.
        """
        if not callable(func):
            raise DefinitionError(f"The func of {name} must be callable.")
        try:
            signature = of_model(parameters, func) if isinstance(parameters, type) else of_schema(parameters, func)
        except DefinitionError as error:
            raise DefinitionError(f"{name}: {error}") from error
        return _wrapping(func, name, description or "", options, signature)

    @property
    def description(self) -> str:
        """What a model is told that the tool does."""
        return self.spec.description

    @property
    def holds_back_repeats(self) -> bool:
        """Whether its author has said that a second call would change something.

        A function with no `effect` does not count, because some, such as `next_page()`, are meant to be called twice.
        An idempotent tool that takes a `ToolContext` does: it may be idempotent only under its key, and a new call has
        a new key.
        """
        options = self.options
        says_so = options.effect_declared if options.must_not_repeat else self.signature.contexts
        is_declared = any((says_so, options.approve, options.reconcile, options.budget, options.undo))
        return is_declared and options.effect != "read" and not options.repeatable

    def spec_among(self, tools: "Iterable[Tool[..., Any]]") -> ToolSpec:
        """Give what a model that is offered `tools` is told of this one."""
        return self.spec

    def validator_among(self, tools: "Iterable[Tool[..., Any]]") -> Validator:
        """Give the check of this tool's arguments, when it is offered with `tools`."""
        return self.signature.validator

    def replace(self, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]) -> Self:
        """Give a copy with another name, description or options. It counts against the same limits."""
        new = copy(self)
        new._declare(name or self.name, self.description if description is None else description, self.policy | options)
        return new

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        output: R = call_marking_errors(self.name, self.func, *args, **kwargs)
        return output

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if isinstance(self.func, classmethod):
            instance = owner
        if instance is None or not self.unbound:
            return self
        bound = copy(self)
        bound.func = bound.__wrapped__ = MethodType(getattr(self.func, "__func__", self.func), instance)
        bound.unbound = False
        bound.state = self._state_of(instance)
        return bound

    def _state_of(self, instance: object) -> dict[Any, Any]:
        if id(instance) not in self._instance_states:
            try:
                weakref.finalize(instance, self._instance_states.pop, id(instance), None)
            except TypeError:  # With no weak references, only keeping it alive keeps its id its own.
                if not (self.options.rate_limit or self.options.max_concurrency or self.options.cache):
                    return {}
                return self._instance_states.setdefault(id(instance), {"instance": instance})
        return self._instance_states.setdefault(id(instance), {})

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.options.effect})>"


class OtherTool(Protocol):
    """A tool of LangChain, pydantic-ai, the Agents SDK or FastMCP."""

    @property
    def name(self) -> str: ...


class _Decorator(Protocol):
    def __call__(self, func: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(
    func: Callable[P, R], /, *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Tool[P, R]: ...
@overload
def tool(
    func: OtherTool, /, *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Tool[..., Any]: ...
@overload
def tool(name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(
    first: Any = None, /, description: str | None = None, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Any:
    """Declare a tool, as `@tool`, `@tool(effect="read", timeout=5)` or `tool(function, approve=True)`.

    The function stays callable. A signature that cannot be described to a model raises `DefinitionError`.

    **Types.** A parameter with no annotation takes the type of its default, except that a default such as `0` takes any
    number. An `Iterable[T]` or `Generator[T]` arrives as a list, so that every item is checked first. Of a union, the
    model is offered the members that JSON can hold. A SQLModel table is validated like any other model. An enum whose
    values are not all text goes by its members' names, and its values are accepted too. If a model class in the
    signature has its own `__init__`, the values are offered.

    **Aliases.** Options such as `budget`, `allow` and `editable`, approvers and the audit know a parameter with
    `Field(alias=...)` by its alias, as the model does. Middleware, and functions such as `describe` and `undo`, find
    it under either name.

    **Hidden values.** Arguments that a `functools.partial` has bound, or that a decorator with `functools.wraps`
    supplies, are hidden from the model. A default stays out of the schema if it looks like a secret: text for a name
    such as `api_key`, a URL with a password, or an environment variable's value of 8 characters or more that the source
    does not spell out.

    **Descriptions.** Under a docstring's `Args:`, a line that names no parameter joins the description. If that line
    has a type, it is taken for a parameter that is gone, and left out. Comments such as `# noqa` describe nothing.

    **Retries and limits.** Retries back off from 0.1 seconds, with jitter, and honour `retry_after`. The waits of one
    call add up to at most its timeout, or 5 seconds if that is more. A call also waits within its timeout for
    `rate_limit` and `max_concurrency`, and then fails as `rate_limit` or `unavailable`. Limits and caches belong to the
    tool, or for a method to its instance, whichever executor runs it.

    **Caching.** A cache holds 256 successful results, and never shares one between callers or dependencies. Any write
    of the executor clears it. A call that takes a `PerCall` dependency is not cached.

    **Threads and processes.** Calls queue for 500 worker threads, of which each tool is sure of 8. A thread that
    outlives its timeout gives up its place, and does not hold up the program's exit. While 64 of them still hang, their
    tool answers `unavailable`. After Ctrl-C or SIGTERM, the exit waits for a running write, within its timeout.

    `run_in="process"` needs POSIX, and everything that goes in or out must be picklable. An async tool that blocks its
    event loop delays its own timeout.

    **Refusals.** `refusals=ValueError` does not cover `JSONDecodeError`, `UnicodeError` or pydantic's
    `ValidationError`. Those often come from reading the reply to a write that did happen.

    **Other frameworks.** A tool of LangChain, pydantic-ai, the Agents SDK or FastMCP goes wherever a function goes, so
    `tool(their_tool, approve=True)` gives it a policy.

    Another framework's tool keeps its name, descriptions, constraints, timeout, approval flag and hints about its
    effect. The model sees no artifacts or metadata, and an approval condition that reads the run's context always asks.

    Its errors for the model, such as `ToolException` and `ModelRetry`, mean that nothing happened, unless it raises one
    while it handles another exception. It cannot pause from inside, so give it `approve=` instead: `ApprovalRequired`
    refuses the call, and after `CallDeferred` or LangGraph's `interrupt()` the outcome of a write is unknown.

    These raise `DefinitionError`, because they cannot work without their framework:

    - A tool with a guard: `prepare`, `args_validator`, `is_enabled`, guardrails or `auth`.
    - A pydantic-ai toolset that is not made of `FunctionToolset`s.
    - An Agents SDK tool that stands for an agent or an MCP server.
    - A FastMCP server with auth, middleware, transforms, disabled tools, other providers or a lifespan. Any other is
      taken as a set of tools.

    Args:
        name: What a model calls it by. The default is the function's name.
        description: What a model is told that it does. The default is read from the docstring.
        options: Those that `ToolOptions` lists, such as `effect`, `timeout`, `approve`, `budget` and `undo`.
    """
    if callable(first) or isinstance(first, classmethod) or framework_of(first):
        return as_tool(first, name, description, options)
    Options.of(options)
    return lambda func: as_tool(func, first or name, description, options)


def as_tool(
    thing: Any, name: str | None = None, description: str | None = None, policy: ToolOptions | None = None
) -> Tool[..., Any]:
    """Give the `Tool` for anything that can be one."""
    if isinstance(thing, MethodType) and isinstance(thing.__func__, Tool):  # Under @classmethod.
        thing = thing.__func__.__get__(thing.__self__)
    if isinstance(thing, Tool):
        return thing.replace(name, description, **policy or {}) if name or description or policy else thing
    if framework_of(thing):
        tools = tools_in(thing)
        if len(tools) != 1:
            raise DefinitionError("A toolset is several tools. Put it in a ToolRegistry, and use its apply method.")
        return as_tool(tools[0], name, description, policy)
    if not (callable(thing) or isinstance(thing, classmethod)):
        raise DefinitionError(f"A tool must be callable; got {type(thing).__name__}.")
    return _wrapping(thing, name, description, policy or {})


def framework_of(thing: object) -> str | None:
    """Name the other framework that made a tool or a toolset, if one did."""
    if isinstance(thing, FunctionType | MethodType):
        return "fastmcp" if hasattr(thing, "__fastmcp__") else None
    for cls in type(thing).__mro__:
        package = cls.__module__.partition(".")[0]
        if (package, cls.__name__) in _FOREIGN_CLASSES:
            return package
    return None


def tools_in(thing: Any) -> list[Tool[..., Any]]:
    """Give the `Tool` for one item of a list of tools. Another framework's toolset gives several."""
    framework = framework_of(thing)
    if framework is None:
        return [as_tool(thing)]
    from toolrail.tools.foreign import read_foreign

    return [
        _wrapping(each.function, each.name, each.description, each.policy)
        if each.parameters is None
        else Tool.from_schema(each.name, each.description or "", each.parameters, each.function, **each.policy)
        for each in read_foreign(thing, framework)
    ]


def _wrapping(
    func: Any, name: str | None, description: str | None, policy: ToolOptions, signature: Signature | None = None
) -> Tool[..., Any]:
    """Make a tool of a callable. A partial, a decorator or a new schema round a tool keeps its approval and limits."""
    inner, instance = func, None
    while inner is not None and not isinstance(inner, Tool):
        instance = inner.__self__ if isinstance(inner, MethodType) else instance
        inner = inner.func if isinstance(inner, partial) else getattr(inner, "__wrapped__", None)
    if inner is None:
        return Tool(func, name, description, policy, signature=signature)
    if description is None and inner.description != inner.signature.description:
        description = inner.description
    outer = Tool(func, name or inner.name, description, inner.policy | policy, signature=signature)
    outer.state = inner._state_of(instance) if inner.unbound and instance is not None else inner.state
    return outer


def _spec(signature: Signature, name: str, description: str, options: Options) -> ToolSpec:
    """Share one spec among all the tools that a function is turned into, so that definitions are built once."""
    key = name, description, options.effect
    if key not in signature.specs:
        signature.specs[key] = ToolSpec(name, description, signature.validator.schema, options.effect)
    return signature.specs[key]


def _name_of(func: Any) -> str:
    if isinstance(func, partial) and not hasattr(func, "__name__"):
        return _name_of(func.func)
    return getattr(func, "__name__", type(func).__name__)


def _is_method(func: Any) -> bool:
    """Tell whether this is a function in a class's body, whose first parameter is yet to be bound."""
    if isinstance(func, classmethod):
        return True
    if not isinstance(func, FunctionType) or func.__qualname__.rpartition(".")[0].endswith("<locals>"):
        return False
    with suppress(AttributeError, IndexError):
        return "." in func.__qualname__ and inspect.unwrap(func).__code__.co_varnames[0] in ("self", "cls")
    return False


def _is_async(func: Any) -> bool:
    while not isinstance(func, FunctionType | type):
        if isinstance(func, partial | Tool):
            func = func.func
        elif isinstance(func, MethodType | classmethod | staticmethod):
            func = func.__func__
        else:
            func = type(func).__call__
            break
    return inspect.iscoroutinefunction(func) or inspect.isasyncgenfunction(func)
