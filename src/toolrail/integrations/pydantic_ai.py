"""toolrail tools in pydantic-ai.

A pause ends a run, and each resumption has a new run id. So a call is named by the response that holds it.
"""

from base64 import b64decode
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any, Unpack

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution import FrameworkAnswer, Latest, Origin, Trail, hosted_run, key_of, refused_results
from toolrail.integrations.bridge import Bridge, Who, function_of, shown, text_and_files
from toolrail.runtime.backends import LOOP
from toolrail.schema.validation.parse import parse_arguments
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, ModelRetry, RunContext, ToolDefinition
    from pydantic_ai._run_context import _TOOL_FUNCTION_RUN_CONTEXT
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse, UserPromptPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool


def to_pydantic_ai(tools: Tools, **who: Unpack[Who]) -> AbstractToolset[Any]:
    """Make a toolset for `Agent(toolsets=[...])`.

    `caller`, `tenant`, `deps` and `allowed_tools` are as for `ToolExecutor.execute`, or functions of the run's own
    `deps`. Unless the executor has an approver, a call that needs approval ends the run with `DeferredToolRequests`.

    If the framework makes a call again, toolrail recognises it by the response's run and time, and the call's id. If
    calls share an id, pydantic-ai raises and none runs. Bad arguments count against the agent's `retries`.

    An agent that a tool runs is part of the outer agent's run and conversation.

    The requests' `metadata` has each call's summary. An answer's `override_args` may change only the arguments that are
    `editable`. If pydantic-ai asks for approval by itself, and toolrail does not, a call with `override_args` is
    refused. The calls of a response that was cut off are refused, and a tool outside `allowed_tools` is not offered.
    """
    return _Toolset(Bridge(tools, who))


@dataclass(eq=False)
class _Toolset(AbstractToolset[Any]):
    bridge: Bridge

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        _outer_run(ctx.conversation_id, ctx.run_id)  # Once a call starts, the nearest tool is that call.
        allowed = (tool for tool in self.bridge.executor if self.bridge.allows(tool.name, ctx.deps))
        offered = (self._offer(tool, ctx) for tool in allowed)
        return {each.tool_def.name: each for each in offered}

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        call, calls = ToolCall(ctx.tool_call_id or "", name, tool_args), self.bridge.calls
        response = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), ModelResponse([]))
        if response.finish_reason == "length":
            return _content(refused_results([call], "cut_off")[0])
        origin = self._origin(ctx, response, call.id)
        if not ctx.tool_call_approved:
            request = await calls.request_for(call, origin, LOOP)
            if request:
                raise ApprovalRequired(shown(request))
            return _content(await calls.run(call, origin, LOOP))
        # An approver's `override_args` come in the place of the model's arguments, so the response has to tell.
        own = next((part.args for part in response.tool_calls if part.tool_call_id == call.id), tool_args)
        sent = tool.args_validator.validate_python(own)
        edits = {name: tool_args.get(name) for name in {*sent, *tool_args} if tool_args.get(name) != sent.get(name)}
        call = ToolCall(call.id, name, sent)
        refusal = await calls.record(call, origin, FrameworkAnswer(True, edits=edits), LOOP)
        return _content(await calls.run(call, origin, LOOP, refusal))

    def _origin(self, ctx: RunContext[Any], response: ModelResponse, call_id: str) -> Origin:
        conversation, trail = _outer_run(ctx.conversation_id, ctx.run_id) or (ctx.conversation_id, _trail(ctx))
        turn = _turn_of(response, ctx)
        before = takewhile(lambda part: part.tool_call_id != call_id, response.tool_calls)
        earlier = (ToolCall(part.tool_call_id, part.tool_name, part.args) for part in before)
        return self.bridge.origin(
            ctx.deps,
            conversation=conversation,
            trail=trail,
            turn=key_of(*turn),
            place=call_id,
            earlier={call.id: call if self.bridge.has(call.name) else None for call in earlier},
            key=key_of(*turn, call_id),
        )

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


def _turn_of(response: ModelResponse, ctx: RunContext[Any]) -> tuple[object, ...]:
    if response.run_id:
        return response.run_id, response.timestamp.timestamp()
    # A history that was rebuilt from a browser's messages has new times on each request.
    position = next((at for at, each in enumerate(ctx.messages) if each is response), None)
    return ctx.conversation_id, position, [(call.tool_call_id, call.args) for call in response.tool_calls]


def _trail(ctx: RunContext[Any]) -> Trail:
    """Read how a run began. A history processor may have changed its messages, but not its `prompt`."""
    turns: list[str] = []
    prompt, older = None, reversed(ctx.messages)
    for message in older:
        if isinstance(message, ModelResponse):
            turns.append(key_of(*_turn_of(message, ctx)))
        elif turns:  # What follows the latest response did not lead to its calls.
            prompt = next((part for part in reversed(message.parts) if isinstance(part, UserPromptPart)), None)
            if prompt:
                break
    before = next((each for each in older if isinstance(each, ModelResponse)), None)
    follows_an_answer = before is not None and all(call.tool_name in ctx.output_tools for call in before.tool_calls)
    conversation = ctx.conversation_id
    # In a run that has a prompt, any other text of the user's kind is an older message or a summary.
    is_own = prompt is not None and ctx.prompt in (None, prompt.content)
    return Trail(
        hosted_run(conversation, ctx.run_id or object()),
        turn=turns[0] if turns else None,
        leads=turns,
        prompt=key_of(conversation, prompt.timestamp.timestamp()) if prompt and is_own else None,
        is_prompt_sure=ctx.prompt is not None or follows_an_answer,
        latest=lambda: Latest(conversation and key_of(conversation)),
    )


@lru_cache(1024)
def _outer_run(conversation: str | None, run_id: str | None) -> tuple[str | None, Trail] | None:
    """Give the conversation and the trail of the outermost run, if a tool has started this one.

    pydantic-ai tells only of the nearest such tool, and only between the run's own calls, so the answer is kept.
    """
    outer = _TOOL_FUNCTION_RUN_CONTEXT.get()
    if outer is None or outer.run_id == run_id:
        return None
    return _outer_run(outer.conversation_id, outer.run_id) or (outer.conversation_id, _trail(outer))


def _content(result: ToolResult) -> Any:
    if result.error:
        raise ToolFailed(result.content)  # `ModelRetry` would tell the model to try again, also after a write.
    text, files = text_and_files(result)
    media = [BinaryContent(b64decode(file["data"]), media_type=file["media_type"]) for file in files]
    return [text, *media] if media else text
