"""toolrail tools in pydantic-ai.

A pause ends a run, and each resumption has a new run id. So a call is named by the response that holds it.
"""

import sys
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, Unpack

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution import (
    FrameworkAnswer,
    HostedRun,
    Origin,
    Trail,
    Trails,
    enclosing,
    hosted_run,
    key_of,
    note_answer,
    refused_results,
)
from toolrail.integrations.bridge import Bridge, Who, function_of, shown, text_and_files
from toolrail.runtime.backends import LOOP
from toolrail.schema.validation.parse import parse_arguments
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import (
        ApprovalRequired,
        BinaryContent,
        ModelRetry,
        RunContext,
        ToolDefinition,
        _output,
        tool_manager,
    )
    from pydantic_ai._run_context import get_current_run_context, tool_function_scope
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolReturnPart, UserPromptPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool


def to_pydantic_ai(tools: Tools, **who: Unpack[Who]) -> AbstractToolset[Any]:
    """Make a toolset for `Agent(toolsets=[...])`.

    `caller`, `tenant`, `deps` and `allowed_tools` are as for `ToolExecutor.execute`, or functions of the run's own
    `deps`. Unless the executor has an approver, a call that needs approval ends the run with `DeferredToolRequests`.

    If the framework makes a call again, toolrail recognises it by the response's run and time, and the call's id. If
    calls share an id, pydantic-ai raises and none runs. Bad arguments count against the agent's `retries`.

    An agent that a tool runs is part of the outer agent's run and conversation. A run that has failed is known by the
    next one's `conversation_id` or `message_history`.

    The requests' `metadata` has each call's summary. An answer's `override_args` may change only the arguments that are
    `editable`. If pydantic-ai asks for approval by itself, and toolrail does not, a call with `override_args` is
    refused. The calls of a response that was cut off are refused, and a tool outside `allowed_tools` is not offered.
    """
    return _Toolset(Bridge(tools, who))


@dataclass(eq=False)
class _Toolset(AbstractToolset[Any]):
    bridge: Bridge
    ctx: RunContext[Any] | None = None
    """In a run's own copy of the toolset, the context of that run's latest step."""
    handled: BaseException | None = None
    """The exception that the caller was handling when the run began, as when it tries again in an `except` block."""
    may_leave_early: bool = False
    """A function that makes a toolset for each step closes the one before, while the run goes on."""

    @property
    def id(self) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> "_Toolset":
        self._watch(ctx)
        return replace(self, ctx=ctx, may_leave_early=ctx.run_step > 0)

    async def __aenter__(self) -> "_Toolset":
        self.handled = sys.exception()
        return self

    async def __aexit__(self, *_: object) -> None:
        """A history may show neither that a run has failed nor that it has answered, so the store is told."""
        has_failed = sys.exception() is not self.handled  # pydantic-ai does not pass it on to a toolset.
        if self.ctx and not has_failed and _has_ended(self.ctx, self.may_leave_early):
            note = partial(note_answer, self._watch(self.ctx), key_of(self.ctx.conversation_id))
            await self.bridge.executor.store.access(LOOP, note)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if self.ctx:
            self.ctx = ctx
            self._watch(ctx)
        allowed = (tool for tool in self.bridge.executor if self.bridge.allows(tool.name, ctx.deps))
        offered = (self._offer(tool, ctx) for tool in allowed)
        return {each.tool_def.name: each for each in offered}

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        call, calls = ToolCall(ctx.tool_call_id or "", name, tool_args), self.bridge.calls
        response = _latest_response(ctx) or ModelResponse([])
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

    def _watch(self, ctx: RunContext[Any]) -> HostedRun:
        """Promise to note the run's answer. A busy process may have forgotten the run since the last step."""
        run = _run_of(ctx)
        run.answers = run.answers or self.bridge.executor.store.marks
        return run

    def _origin(self, ctx: RunContext[Any], response: ModelResponse, call_id: str) -> Origin:
        turn = _turn_of(response, ctx)
        before = takewhile(lambda part: part.tool_call_id != call_id, response.tool_calls)
        earlier = (ToolCall(part.tool_call_id, part.tool_name, part.args) for part in before)
        return self.bridge.origin(
            ctx.deps,
            trails=Trails(_trail(ctx)),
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


def _latest_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)


def _is_answer(response: ModelResponse, ctx: RunContext[Any]) -> bool:
    names = [call.tool_name for call in response.tool_calls]
    # An earlier run may have had another type of output, under the default name.
    is_output = any(name in ctx.output_tools or name.startswith("final_result") for name in names)
    return response.state == "complete" and (is_output or not names)


def _has_ended(ctx: RunContext[Any], may_go_on: bool) -> bool:
    """Tell whether a run that stops here has its output, which a tool may have submitted, and waits for no call."""
    response = _latest_response(ctx)
    if response is None:
        return False
    returned = {part.tool_call_id for part in ctx.messages[-1].parts if isinstance(part, ToolReturnPart)}
    called = {call.tool_call_id for call in response.tool_calls}
    are_all_returned = bool(called and called <= returned)
    if may_go_on:  # A validator may have sent the answer back.
        return _is_answer(response, ctx) and (are_all_returned or response is ctx.messages[-1])
    return _is_answer(response, ctx) or are_all_returned


def _run_of(ctx: RunContext[Any]) -> HostedRun:
    return hosted_run(ctx.conversation_id, ctx.run_id or object())


def _trail(ctx: RunContext[Any]) -> Trail:
    """Read how a run began. A history processor may have changed its messages, but not its `prompt`."""
    run, conversation = _run_of(ctx), ctx.conversation_id
    turns: list[str] = []
    prompts: list[UserPromptPart] = []
    answer, follows_a_turn = None, False
    for message in reversed(ctx.messages):
        if not isinstance(message, ModelResponse):
            if turns:  # What follows the latest response did not lead to its calls.
                prompts += (part for part in reversed(message.parts) if isinstance(part, UserPromptPart))
        elif not prompts:
            turns.append(key_of(*_turn_of(message, ctx)))
        elif _is_answer(message, ctx):
            answer = key_of(*_turn_of(message, ctx))
            break
        elif run.answers:  # The store knows better whether the run before this prompt has answered.
            break
        else:
            turns.append(key_of(*_turn_of(message, ctx)))
            follows_a_turn = True
    # In a run that has a prompt, any other text of the user's kind is an older message or a summary.
    prompt = prompts[0] if prompts and ctx.prompt in (None, prompts[0].content) else None
    return Trail(
        run,
        conversation and key_of(conversation),
        turn=turns[0] if turns else None,
        leads=turns,
        prompt=key_of(conversation, prompt.timestamp.timestamp()) if prompt else None,
        request=key_of(conversation, answer, _text_of(prompt)) if prompt and answer else None,
        is_prompt_sure=ctx.prompt is not None or (answer is not None and not follows_a_turn),
    )


def _text_of(prompt: UserPromptPart) -> list[str]:
    parts = [prompt.content] if isinstance(prompt.content, str) else prompt.content
    return [part for part in parts if isinstance(part, str)]


@contextmanager
def _tool_scope() -> Iterator[None]:
    ctx = get_current_run_context()
    with tool_function_scope(), enclosing(partial(_trail, ctx)) if ctx else nullcontext():
        yield


for _module in tool_manager, _output:  # `bridge.py` says why. An output function may run an agent too.
    vars(_module).update(tool_function_scope=_tool_scope)


def _content(result: ToolResult) -> Any:
    if result.error:
        raise ToolFailed(result.content)  # `ModelRetry` would tell the model to try again, also after a write.
    text, files = text_and_files(result)
    media = [BinaryContent(b64decode(file["data"]), media_type=file["media_type"]) for file in files]
    return [text, *media] if media else text
