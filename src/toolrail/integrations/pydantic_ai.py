"""toolrail tools in pydantic-ai."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution import key_of, refused_results
from toolrail.integrations.bridge import Bridge, CallerOf, DepsOf, function_of, text_and_files
from toolrail.runtime.backends import LOOP
from toolrail.schema.validation.parse import parse_arguments
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, ModelRetry, RunContext, ToolDefinition
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse, UserPromptPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool


def to_pydantic_ai(tools: Tools, *, deps: DepsOf | None = None, caller: CallerOf | None = None) -> AbstractToolset[Any]:
    """A toolset for `Agent(toolsets=[...])`. `deps` and `caller` are functions of the run's own `deps`.

    Unless the executor has an approver, a call that needs approval ends the run with `DeferredToolRequests`.
    """
    return _Toolset(Bridge(tools, deps, caller))


@dataclass(eq=False)
class _Toolset(AbstractToolset[Any]):
    bridge: Bridge

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        offered = (self._offer(tool, ctx) for tool in self.bridge.executor)
        return {each.tool_def.name: each for each in offered}

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        call = ToolCall(ctx.tool_call_id or "", name, tool_args)
        response = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
        if response and response.finish_reason == "length":
            return _content(refused_results([call], "cut_off")[0])
        # Each resumption has a new run id, but the same prompt and the same response.
        parts = (part for message in reversed(ctx.messages) for part in message.parts)
        run = next(((ctx.conversation_id, part.timestamp) for part in parts if isinstance(part, UserPromptPart)), None)
        key = key_of(response.run_id, response.timestamp.timestamp(), call.id) if response else None
        origin = self.bridge.origin(ctx.deps, run, key)
        if not ctx.tool_call_approved and await self.bridge.calls.must_ask(call, origin, LOOP):
            raise ApprovalRequired
        return _content(await self.bridge.calls.run(call, origin, LOOP, approved=ctx.tool_call_approved))

    def _offer(self, tool: Tool[..., Any], ctx: RunContext[Any]) -> ToolsetTool[Any]:
        spec = function_of(tool, self.bridge.executor)
        definition = ToolDefinition(
            name=spec["name"],
            description=spec["description"],
            parameters_json_schema=spec["parameters"],
            sequential=self.bridge.runs_alone(tool.name),
        )
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=ctx.max_retries, args_validator=_Check(tool))


@dataclass
class _Check:
    """Our validation in the place of pydantic's, so that it sees the arguments as the model wrote them."""

    tool: Tool[..., Any]

    def validate_python(self, input: Any, **_: Any) -> JsonObject:
        try:
            return self.tool.signature.validator.check(input, [])[0]
        except ToolError as error:
            raise ModelRetry(error.message) from error
        except Exception:  # The executor meets the same fault, and reports it.
            return parse_arguments(input, [])

    validate_json = validate_python


def _content(result: ToolResult) -> Any:
    if result.error:
        raise ToolFailed(result.content)  # `ModelRetry` would tell the model to try again, also after a write.
    text, files = text_and_files(result)
    media = [BinaryContent(b64decode(file["data"]), media_type=file["media_type"]) for file in files]
    return [text, *media] if media else text
