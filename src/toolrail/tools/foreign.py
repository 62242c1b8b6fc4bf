"""Other frameworks' tools, read so that they can be ours: LangChain, pydantic-ai, the Agents SDK and FastMCP.

Calling such a tool through its framework would be simpler, but a framework turns a crash into ordinary text, so a write
that failed halfway would be recorded as done. So the function inside is called directly, and what the framework knew
of it is carried over. A guard that cannot be carried over is an error, and is never dropped.

A framework is imported only on meeting one of its objects, when the program has loaded it already.
"""

import inspect
import json
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from operator import attrgetter
from typing import Annotated, Any, NoReturn

from pydantic.fields import FieldInfo

from toolrail.context import Injected, InjectedMarker
from toolrail.errors import DefinitionError, ToolError
from toolrail.media import File, Image
from toolrail.rendering import register_renderer
from toolrail.schema.signatures.annotations import Annotations, is_context
from toolrail.spec import JsonObject
from toolrail.tools.foreign_errors import explained
from toolrail.tools.options import ToolOptions
from toolrail.tools.policies import Arguments, Predicate

_REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class ForeignTool:
    """What a `Tool` is made from. Without `parameters`, the function's own signature gives them."""

    name: str
    description: str | None
    function: Callable[..., Any]
    policy: ToolOptions = field(default_factory=ToolOptions)
    parameters: JsonObject | type | None = None


def read_foreign(thing: Any, framework: str) -> list[ForeignTool]:
    """Read a tool, or each tool of a toolset. `framework` is the package that it comes from."""
    if framework == "pydantic_ai":
        return list(_from_pydantic_ai(thing))
    if framework == "fastmcp":
        return [_from_fastmcp(tool) for tool in _fastmcp_tools(thing)]
    read = {"langchain_core": _from_langchain, "agents": _from_agents}[framework]
    return [read(thing)]


def _from_langchain(tool: Any) -> ForeignTool:
    from langchain_core.tools import BaseTool, Tool, ToolException

    has_async_body = type(tool)._arun is not BaseTool._arun
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    function = function or (tool._arun if has_async_body else tool._run)
    parameters: Any = tool.tool_call_schema
    if isinstance(tool, Tool) and tool.args_schema is None:  # It takes one text, under any name.
        text = next(iter(inspect.signature(function).parameters))
        parameters = {"properties": {text: {"type": "string"}}, "required": [text]}
    if isinstance(parameters, dict):
        offered = parameters.get("properties", {})
    else:
        parameters = _with_validators(tool.name, parameters, tool.get_input_schema())
        offered = parameters.model_fields
    has_artifact = tool.response_format == "content_and_artifact"  # The artifact is not for the model.
    function = _adapted(function, offered, (lambda pair: pair[0]) if has_artifact else None, (ToolException,))
    return ForeignTool(tool.name, tool.description, function, {"refusals": ToolException}, parameters)


def _with_validators(name: str, offered: Any, whole: Any) -> Any:
    """Choose the model of a LangChain tool's arguments. The one without the hidden fields has lost its validators."""
    if not hasattr(whole, "model_fields"):
        _refuse_guard(name, "an args_schema of pydantic 1", "Use a model of pydantic 2")
    if offered.model_fields.keys() == whole.model_fields.keys():
        return whole
    decorators = whole.__pydantic_decorators__
    if decorators.field_validators or decorators.model_validators:
        _refuse_guard(name, "validators beside hidden fields", "Take the hidden fields out of its args_schema")
    return offered


def _from_pydantic_ai(thing: Any) -> Iterator[ForeignTool]:
    import pydantic_ai as ai

    kind = type(thing)  # A toolset's subclass may hide or guard tools in code of its own.
    if isinstance(thing, ai.Tool):
        yield _from_pydantic_ai_tool(thing)
    elif kind is ai.FunctionToolset:
        for tool in map(_from_pydantic_ai_tool, thing.tools.values()):
            yield replace(tool, policy=_timeout(thing.timeout) | tool.policy)
    elif kind is ai.CombinedToolset:
        for toolset in thing.toolsets:
            yield from _from_pydantic_ai(toolset)
    elif kind is ai.PrefixedToolset:
        for tool in _from_pydantic_ai(thing.wrapped):
            yield replace(tool, name=f"{thing.prefix}_{tool.name}")
    elif kind is ai.RenamedToolset:
        new_names = {old: new for new, old in thing.name_map.items()}
        for tool in _from_pydantic_ai(thing.wrapped):
            yield replace(tool, name=new_names.get(tool.name, tool.name))
    elif kind is ai.ApprovalRequiredToolset:
        for tool in _from_pydantic_ai(thing.wrapped):
            yield _requiring_approval(tool, thing.approval_required_func)
    else:
        _refuse_kind(thing)


def _requiring_approval(tool: ForeignTool, is_required: Callable[..., Any]) -> ForeignTool:
    from pydantic_ai import ToolDefinition

    definition = ToolDefinition(name=tool.name, description=tool.description)
    when = _asking_if_unsure(lambda context, arguments: is_required(context, definition, arguments))
    return replace(tool, policy=tool.policy | {"approve": True if "approve" in tool.policy else when})


def _from_pydantic_ai_tool(tool: Any) -> ForeignTool:
    from pydantic_ai import ApprovalRequired, BinaryContent, ModelRetry, ToolReturn
    from pydantic_ai.exceptions import ToolFailed

    for guard in "prepare", "args_validator":
        if getattr(tool, guard):
            _refuse_guard(tool.name, guard)
    register_renderer(ToolReturn, lambda each: [each.return_value, each.content] if each.content else each.return_value)
    register_renderer(BinaryContent, lambda each: (Image if each.is_image else File)(each.data, each.media_type))
    policy = _timeout(tool.timeout) | {"refusals": (ModelRetry, ToolFailed, ApprovalRequired)}
    if tool.requires_approval:
        policy["approve"] = True
    if tool.annotations:
        policy |= _effect(tool.annotations.read_only, tool.annotations.idempotent, tool.annotations.destructive)
    schema = tool.function_schema
    is_from_schema = not (schema.parameter_fields or schema.single_arg_name)
    offered = list(inspect.signature(tool.function).parameters)[tool.takes_ctx :]
    function = _adapted(tool.function, offered, refusals=(ModelRetry, ToolFailed))
    return ForeignTool(tool.name, tool.description, function, policy, schema.json_schema if is_from_schema else None)


def _from_agents(tool: Any) -> ForeignTool:
    import agents

    if tool.is_enabled is not True:
        _refuse_guard(tool.name, "is_enabled")
    if tool.tool_input_guardrails or tool.tool_output_guardrails:
        _refuse_guard(tool.name, "guardrails")
    register_renderer(agents.ToolOutputText, attrgetter("text"))
    policy = _timeout(tool.timeout_seconds)
    is_needed: Any = tool.needs_approval
    if callable(is_needed):
        policy["approve"] = _asking_if_unsure(lambda context, arguments: is_needed(context, arguments, ""))
    elif is_needed:
        policy["approve"] = True
    if hasattr(tool, "__wrapped__"):
        function = _adapted(tool.__wrapped__, tool.params_json_schema.get("properties", ()))
        return ForeignTool(tool.name, tool.description, function, policy)
    invoke: Any = tool.on_invoke_tool
    if not inspect.isroutine(invoke):  # It stands for an agent or a server, and reports their failures as results.
        _refuse_kind(tool)

    async def written_by_hand(ctx: Injected[Any] = None, **arguments: Any) -> Any:
        return await invoke(ctx, json.dumps(arguments))

    return ForeignTool(tool.name, tool.description, written_by_hand, policy, tool.params_json_schema)


def _fastmcp_tools(thing: Any) -> list[Any]:
    """List the tools that a server offers to models, unless the server itself hides, guards or prepares them."""
    from fastmcp import FastMCP
    from fastmcp.server.middleware.dereference import DereferenceRefsMiddleware
    from fastmcp.server.server import default_lifespan
    from fastmcp.tools import Tool

    if not isinstance(thing, FastMCP):
        return [thing]
    own = thing.local_provider
    guards = {
        "code of its own": type(thing) is not FastMCP,
        "auth": thing.auth,
        "middleware": any(type(each) is not DereferenceRefsMiddleware for each in thing.middleware),
        "transforms or disabled tools": thing.transforms or own.transforms,
        "other providers": thing.providers != [own],
        "a lifespan": thing._lifespan is not default_lifespan,
    }
    for guard, is_there in guards.items():
        if is_there:
            _refuse_guard(thing.name, guard, "Pass its tools in a list, or connect to it as an MCP server")
    tools = (each for each in own._components.values() if isinstance(each, Tool))
    return [tool for tool in tools if "model" in (tool.meta or {}).get("ui", {}).get("visibility", ["model"])]


def _from_fastmcp(thing: Any) -> ForeignTool:
    from fastmcp.exceptions import ToolError as Refusal
    from fastmcp.tools import FunctionTool, ToolResult
    from fastmcp.utilities import types

    # Its decorator leaves the function as it is, with a note on it.
    tool: Any = FunctionTool.from_function(thing) if inspect.isroutine(thing) else thing
    if not isinstance(tool, FunctionTool):
        _refuse_kind(tool)
    if tool.auth:
        _refuse_guard(tool.name, "auth")

    def plain(output: Any) -> Any:
        if isinstance(output, types.Image):
            image = output.to_image_content()
            return Image(b64decode(image.data), image.mime_type)
        if not isinstance(output, ToolResult):
            return output
        text = "\n".join(getattr(block, "text", f"[{block.type}]") for block in output.content)
        if output.is_error:
            raise ToolError(text, outcome_unknown=True)
        return text

    policy = _timeout(tool.timeout) | {"refusals": Refusal}
    hints = tool.annotations
    if hints:
        policy |= _effect(hints.read_only_hint, hints.idempotent_hint, hints.destructive_hint)
    if not tool.run_in_thread and not inspect.iscoroutinefunction(tool.fn):
        policy["run_in"] = "inline"
    function = _adapted(tool.fn, tool.parameters.get("properties", ()), plain, (Refusal,))
    return ForeignTool(tool.name, tool.description, function, policy)


def _adapted(
    function: Any,
    offered: Collection[str],
    convert: Callable[[Any], Any] | None = None,
    refusals: tuple[type[Exception], ...] = (),
) -> Any:
    """Wrap a function so that each parameter which its framework does not offer to a model is `Injected`."""
    finish = convert or (lambda output: output)

    def call(*args: Any, **kwargs: Any) -> Any:
        with explained(wrapper.__name__, refusals):
            return finish(function(*args, **kwargs))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        with explained(wrapper.__name__, refusals):
            return finish(await function(*args, **kwargs))

    wrapper: Any = wraps(function, updated=())(acall if inspect.iscoroutinefunction(function) else call)
    wrapper.__qualname__ = wrapper.__name__  # A method's would make it look as if `self` were yet to be bound.
    signature, annotations = inspect.signature(function), Annotations(inspect.unwrap(function))
    parameters = [_hidden_unless_offered(each, offered, annotations) for each in signature.parameters.values()]
    # Calls go by keyword, and a parameter that has lost its default could not follow one that has its own.
    by_keyword = [p.replace(kind=p.KEYWORD_ONLY) if p.kind is p.POSITIONAL_OR_KEYWORD else p for p in parameters]
    wrapper.__signature__ = signature.replace(parameters=[p for p in by_keyword if p.kind is not p.VAR_POSITIONAL])
    return wrapper


def _hidden_unless_offered(
    parameter: inspect.Parameter, offered: Collection[str], annotations: Annotations
) -> inspect.Parameter:
    if parameter.name in offered or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return parameter
    kind = None
    with suppress(Exception):  # A hidden parameter's type is often imported for type checkers alone.
        kind = annotations.evaluate(parameter.annotation)
    notes = [parameter.default, *getattr(kind, "__metadata__", ())]
    if is_context(kind) or any(isinstance(note, FieldInfo) and note.validation_alias for note in notes):
        return parameter  # It is ours, or it is offered under another name.
    is_marker = hasattr(parameter.default, "__aenter__")  # FastMCP would enter `Depends(...)` to get the value.
    return parameter.replace(
        annotation=Annotated[Any, InjectedMarker], default=_REQUIRED if is_marker else parameter.default
    )


class _NoContext:
    """This stands for a framework's run context, which does not exist here. Any use of it raises."""

    def __getattr__(self, name: str) -> NoReturn:
        raise LookupError(name)


def _asking_if_unsure(is_needed: Callable[[Any, JsonObject], Any]) -> Predicate:
    """Adapt a framework's condition for approval. One that needs the run's context cannot waive it."""

    async def when(arguments: Arguments) -> bool:
        try:
            answer = is_needed(_NoContext(), dict(arguments))
            return (await answer if inspect.isawaitable(answer) else answer) is not False
        except Exception:
            return True

    return when


def _timeout(seconds: float | None) -> ToolOptions:
    return {} if seconds is None else {"timeout": seconds}


def _effect(reads: bool | None, is_idempotent: bool | None, destroys: bool | None) -> ToolOptions:
    """Believe the hints, since they are in the program's own code."""
    if reads:
        return {"effect": "read"}
    if is_idempotent:
        return {"effect": "idempotent"}
    return {"effect": "write"} if destroys is not None else {}


def _refuse_kind(thing: object) -> NoReturn:
    name = getattr(thing, "name", None) or type(thing).__name__
    raise DefinitionError(f"{name} runs only inside its own framework. Pass tools that are made from functions.")


def _refuse_guard(tool: str, guard: str, fix: str = "Take it off, and guard the tool here instead") -> NoReturn:
    raise DefinitionError(f"{tool} has {guard}, which only its own framework can apply. {fix}.")
