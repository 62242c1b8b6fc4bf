"""toolrail tools in the OpenAI Agents SDK.

The SDK names neither a run nor a turn. In one process a run is known by its `Usage` object, which handoffs and agents
that are tools share. A saved state keeps the ids and digests of the run's calls, which lead back to its exchange.
A tool is told neither of its run's session nor of how that run ends, so `AgentRunner`'s methods are wrapped for those.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from itertools import takewhile
from typing import Any, NamedTuple, Unpack
from weakref import WeakSet

from toolrail.calls import ToolCall, ToolResult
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
)
from toolrail.formats.attachments import PDF, data_url
from toolrail.integrations.bridge import Bridge, Who, function_of, text_and_files
from toolrail.runtime.backends import LOOP
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.extras import needs_extra
from toolrail.utils.identity_key import IdentityKey

with needs_extra("openai-agents"):
    import agents
    from agents._tool_invocation import tool_invocation_identity
    from agents.run import AgentRunner
    from agents.run_internal import tool_execution
    from agents.tool import _invoke_function_tool_with_metadata
    from agents.tool_context import ToolContext


PATIENCE_SECONDS = 10.0
"""How long the application's hooks may hold a call up before the later writes of its turn are refused."""

_MAX_CALLS = 10_000
_NEVER_CAME = "an earlier call of this turn has not run. Send this one again if it is still needed"
_REJECTED = "an earlier call of this turn was denied. Send this one again if it is still needed"


class _Start(NamedTuple):
    """What only the arguments of `Runner.run` tell of a run."""

    conversation_id: str | None = None
    previous_response_id: str | None = None
    session: object = None

    @property
    def conversation(self) -> str | None:
        try:
            name = self.conversation_id or getattr(self.session, "session_id", None)
        except ValueError:  # A session at OpenAI has no id until it has been used.
            return None
        return key_of(name) if name else None

    @property
    def request(self) -> str | None:
        """Until a message has been answered, the response before it stays the same."""
        return self.previous_response_id and key_of("after", self.previous_response_id)


_start = ContextVar("toolrail_agents_start", default=_Start())  # noqa: B039  (it is immutable)
_may_say_nothing: WeakSet[HostedRun] = WeakSet()
"""The runs of agents that can answer with a tool's result, and so leave no answer in a history."""


def to_openai_agents(tools: Tools, **who: Unpack[Who]) -> list[agents.Tool]:
    """Make tools for `Agent(tools=...)`.

    `caller`, `tenant`, `deps` and `allowed_tools` are as for `ToolExecutor.execute`, or functions of the run's
    `context`. Unless the executor has an approver, a call that needs approval is one of the run's `interruptions`.

    An approval is for one call. `always_approve=True` gives a standing approval, for the rest of the conversation, if
    the tool has `Approval(standing=True)`. Otherwise the next call that needs approval interrupts the run again.

    If the framework makes a call again, toolrail recognises it by the provider's ids and the arguments. If two of one
    caller's runs are paused at once on the same call id and arguments, only the first to resume makes the call. If
    different calls of one response share an id, the SDK raises and none runs.

    An agent that a tool runs is part of the outer agent's run. A `session`'s id or a `conversation_id` names a
    conversation. Without either, a conversation ends with each answer, and so does the hold on a write whose outcome is
    unknown.

    If a hook or a guardrail holds a call for 10 seconds, the turn's later writes are refused. Of a response that was
    cut off, only calls with broken JSON are refused. A tool outside `allowed_tools` is not offered.
    """
    bridge = Bridge(tools, who)
    queue = _Queue()
    return [_function_tool(tool, bridge, queue) for tool in bridge.executor]


def _function_tool(tool: Tool[..., Any], bridge: Bridge, queue: "_Queue") -> agents.FunctionTool:
    spec, calls, is_alone = function_of(tool, bridge.executor), bridge.calls, bridge.runs_alone(tool.name)
    may_ask = calls.may_ask(tool.name)

    def is_enabled(context: agents.RunContextWrapper[Any], agent: object) -> bool:
        _note_agent(context, agent)
        run = _run_of(context)
        run.answers = run.answers or bridge.executor.store.marks
        return bridge.allows(tool.name, context.context)

    async def needs_approval(context: agents.RunContextWrapper[Any], arguments: JsonObject, call_id: str) -> bool:
        with queue.present(context, call_id, is_alone):
            await queue.wait_for_earlier(context, call_id, is_alone=True)
            origin = await _origin(bridge, context, call_id)
            request = await calls.request_for(ToolCall(call_id, tool.name, arguments), origin, LOOP)
            if request:
                queue.leave(context, call_id)
        return request is not None

    def take_place(data: agents.ToolInputGuardrailData) -> agents.ToolGuardrailFunctionOutput:
        context, call_id = data.context, data.context.tool_call_id
        # Otherwise `needs_approval` has seen to it.
        if not may_ask or context.is_tool_approved(context.qualified_tool_name, call_id):
            queue.join(context, call_id, is_alone)
        return agents.ToolGuardrailFunctionOutput.allow()

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        call = ToolCall(context.tool_call_id, tool.name, arguments)
        try:
            with queue.present(context, call.id, is_alone):
                return _content(await run(context, call))
        finally:
            queue.leave(context, call.id)

    async def run(context: ToolContext[Any], call: ToolCall) -> ToolResult:
        is_next = await queue.wait_for_earlier(context, call.id, is_alone)
        origin = await _origin(bridge, context, call.id)
        if is_alone and not is_next:
            return await calls.not_run(call, origin, LOOP, _NEVER_CAME)
        is_for_always = _take_back_always(context, call.id)
        if not _is_approved(context, call.id):
            if is_alone and _follows_always_rejected(context, call.id):
                return await calls.not_run(call, origin, LOOP, _REJECTED)
            return await calls.run(call, origin, LOOP)
        # The SDK resumes with some of a turn's requests answered, and asks again about the rest.
        pauses = await bridge.executor.store.access(LOOP, partial(calls.pauses, origin))
        if is_alone and any(token and not _is_decided(context, other) for other, token in pauses.items()):
            return await calls.not_run(call, origin, LOOP)
        refusal = await calls.record(call, origin, FrameworkAnswer(True, is_for_always=is_for_always), LOOP)
        return await calls.run(call, origin, LOOP, refusal)

    return agents.FunctionTool(
        spec["name"],
        spec["description"],
        spec["parameters"],
        invoke,
        strict_json_schema=False,
        is_enabled=is_enabled,
        needs_approval=needs_approval if may_ask else False,
        tool_input_guardrails=[agents.ToolInputGuardrail(take_place, "toolrail")],
    )


@dataclass
class _Place:
    is_alone: bool
    is_present: bool = False
    """Whether the call is in our code, and not in a hook or a guardrail that may never hand it on."""
    ended: Future[None] = field(default_factory=Future)


class _Queue:
    """The calls that the SDK has started and that have yet to end.

    The SDK starts a turn's calls at once, and each then passes the application's hooks, so they may arrive in any
    order. A call therefore takes its place before those hooks, in a guardrail that lets everything through.
    """

    def __init__(self) -> None:
        self._places: dict[tuple[IdentityKey, str], _Place] = {}

    def join(self, context: agents.RunContextWrapper[Any], call_id: str, is_alone: bool) -> _Place:
        if len(self._places) > _MAX_CALLS:  # One that never arrives never leaves.
            self._places.pop(next(iter(self._places)), None)
        return self._places.setdefault((IdentityKey(_calls_of(context)), call_id), _Place(is_alone))

    def leave(self, context: agents.RunContextWrapper[Any], call_id: str) -> None:
        place = self._places.pop((IdentityKey(_calls_of(context)), call_id), None)
        if place:
            place.ended.set_result(None)

    @contextmanager
    def present(self, context: agents.RunContextWrapper[Any], call_id: str, is_alone: bool) -> Iterator[None]:
        place = self.join(context, call_id, is_alone)
        place.is_present = True
        try:
            yield
        finally:
            place.is_present = False

    async def wait_for_earlier(self, context: agents.RunContextWrapper[Any], call_id: str, is_alone: bool) -> bool:
        """Reads run together, and all else alone. False if an earlier call has not arrived in time."""
        for earlier in _calls_before(context, call_id):
            place = self._places.get((IdentityKey(_calls_of(context)), earlier))
            if place and (is_alone or place.is_alone) and not _calls_of(context)[earlier].completed:
                while not await LOOP.wait(place.ended, PATIENCE_SECONDS):
                    if not place.is_present:
                        return False
        return True


async def _origin(bridge: Bridge, context: agents.RunContextWrapper[Any], call_id: str) -> Origin:
    origin = bridge.origin(context.context, trails=Trails(_trail(context, call_id, _start.get())), place=call_id)
    found = await bridge.calls.exchange_of(origin, LOOP)
    exchange = found and found.name
    # The SDK lists all of a turn's calls before it starts one, so the last of them names the turn.
    turn = key_of(exchange, next(reversed(_calls_of(context)), call_id))
    earlier = dict.fromkeys(_calls_before(context, call_id))
    return replace(origin, turn=turn, earlier=earlier, key=key_of(exchange, _name_of(context, call_id)))


def _trail(context: agents.RunContextWrapper[Any], call_id: str, start: _Start) -> Trail:
    """Read how a run began from the calls of its state, and from those that its input has had no answer to."""
    trail = Trail(_run_of(context), start.conversation, turn=_name_of(context, call_id), is_prompt_sure=True)
    if trail.run.exchange:
        return trail
    decided = [other for other in _calls_of(context) if _is_decided(context, other)]
    past = [other for other, call in _calls_of(context).items() if call.completed or other in decided]
    answered, unanswered = _split_input(context.turn_input, trail.run in _may_say_nothing)
    given = filter(None, map(tool_invocation_identity, reversed(unanswered)))
    leads = [_name_of(context, other) for other in reversed(past)] + [key_of(*identity[1:]) for identity in given]
    # Without a provider's ids, the history may be a greeting with which every conversation begins.
    is_unique = any("call_id" in item or str(item.get("id")).startswith("msg_") for item in answered)
    return replace(
        trail,
        leads=leads,
        request=start.request or (key_of(answered, unanswered[0]) if is_unique and unanswered else None),
        # Where no mark is stored, resuming one state twice must still lead to the same keys.
        otherwise=_name_of(context, decided[0]) if decided else None,
    )


def _split_input(items: list[Any], may_say_nothing: bool) -> tuple[list[Any], list[Any]]:
    """Split a run's input after the latest answer. If an answer may be unseen, any message of the user follows one."""
    has_calls = False
    for at, item in reversed(list(enumerate(items))):
        role = item.get("role")
        if role == "assistant" and not has_calls:  # Otherwise it only announces its calls.
            return items[: at + 1], items[at + 1 :]
        if role == "user" and may_say_nothing:
            return items[:at], items[at:]
        has_calls = role != "user" and (has_calls or "call_id" in item)
    return [], items


def _run_of(context: agents.RunContextWrapper[Any]) -> HostedRun:
    return hosted_run(IdentityKey(context.usage))


def _note_agent(context: agents.RunContextWrapper[Any], agent: object) -> None:
    if getattr(agent, "tool_use_behavior", "run_llm_again") != "run_llm_again":
        _may_say_nothing.add(_run_of(context))


@wraps(_invoke_function_tool_with_metadata)
async def _invoke_tool(*, context: ToolContext[Any], **options: Any) -> Any:
    _note_agent(context, context.agent)
    with enclosing(partial(_trail, context, context.tool_call_id, _start.get())):
        return await _invoke_function_tool_with_metadata(context=context, **options)


@contextmanager
def _starting(options: dict[str, Any]) -> Iterator[_Start]:
    start = _Start(*map(options.get, _Start._fields))
    before = _start.get()
    _start.set(start)
    try:
        yield start
    finally:
        _start.set(before)


def _note_end(result: agents.RunResult | agents.RunResultStreaming, start: _Start) -> None:
    """Tell the store if a run has answered. It blocks."""
    if result.final_output is not None and not result.interruptions:
        start = start._replace(conversation_id=start.conversation_id or result._conversation_id)  # A state keeps it.
        note_answer(_run_of(result.context_wrapper), start.conversation)


@wraps(AgentRunner.run)
async def _run(*arguments: Any, **options: Any) -> agents.RunResult:
    with _starting(options) as start:
        result = await _sdk_run(*arguments, **options)
    if _run_of(result.context_wrapper).answers:  # A run without our tools needs no thread.
        await LOOP.blocking(partial(_note_end, result, start))
    return result


@wraps(AgentRunner.run_streamed)
def _run_streamed(*arguments: Any, **options: Any) -> agents.RunResultStreaming:
    with _starting(options) as start:
        result = _sdk_run_streamed(*arguments, **options)
    if result.run_loop_task:  # It must be noted before the reader can send another message.
        result.run_loop_task.add_done_callback(lambda _: _note_end(result, start))
    return result


# `bridge.py` says why.
vars(tool_execution).update(_invoke_function_tool_with_metadata=_invoke_tool)
_sdk_run, _sdk_run_streamed = AgentRunner.run, AgentRunner.run_streamed
AgentRunner.run, AgentRunner.run_streamed = _run, _run_streamed  # type: ignore[method-assign]


def _name_of(context: agents.RunContextWrapper[Any], call_id: str) -> str:
    call = _calls_of(context).get(call_id)
    return key_of(call_id, call and call.fingerprint)


def _calls_of(context: agents.RunContextWrapper[Any]) -> dict[str, Any]:
    """Give the run's calls so far, by id and in the model's order. The SDK has no public way to them."""
    return context._tool_invocations


def _calls_before(context: agents.RunContextWrapper[Any], call_id: str) -> list[str]:
    return list(takewhile(lambda other: other != call_id, _calls_of(context)))


def _is_approved(context: agents.RunContextWrapper[Any], call_id: str) -> bool:
    """Tell whether a person has approved this very call. `is_tool_approved` also counts an "always" for another."""
    return any(call_id in answers.approved for answers in context._approvals.values())


def _is_decided(context: agents.RunContextWrapper[Any], call_id: str) -> bool:
    return _is_approved(context, call_id) or any(call_id in answers.rejected for answers in context._approvals.values())


def _always(context: agents.RunContextWrapper[Any], call_id: str, decision: bool) -> list[Any]:
    """List the SDK's records that give this decision for every call of a call's tool."""
    call = _calls_of(context).get(call_id)
    wanted = decision, call and call.approval_scope
    return [each for each in context._approvals.values() if (each.default_decision, each.sticky_scope) == wanted]


def _take_back_always(context: agents.RunContextWrapper[Any], call_id: str) -> bool:
    """Have the SDK ask about the tool's later calls again, and tell whether this one was approved with "always"."""
    records = _always(context, call_id, decision=True)
    for record in records:
        record.default_decision = None
    return any(call_id in record.approved for record in records)


def _follows_always_rejected(context: agents.RunContextWrapper[Any], call_id: str) -> bool:
    """Tell whether the SDK has rejected an earlier call of this turn by itself, without handing it over."""
    of_this_turn = (other for other in _calls_before(context, call_id) if not _calls_of(context)[other].completed)
    return any(_always(context, other, decision=False) and not _is_decided(context, other) for other in of_this_turn)


def _content(result: ToolResult) -> Any:
    text, files = text_and_files(result)
    media = [
        agents.ToolOutputFileContent(file_data=data_url(file), filename=file["name"] or "file.pdf")
        if file["media_type"] == PDF
        else agents.ToolOutputImage(image_url=data_url(file))
        for file in files
    ]
    return [agents.ToolOutputText(text=text), *media] if media else text
