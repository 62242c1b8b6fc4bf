"""toolrail tools in the OpenAI Agents SDK."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from secrets import token_hex
from typing import Any, Unpack

from toolrail.calls import ToolCall, ToolResult
from toolrail.execution import FrameworkAnswer, Origin, key_of
from toolrail.formats.attachments import PDF, data_url
from toolrail.integrations.bridge import Bridge, Who, function_of, text_and_files
from toolrail.runtime.backends import LOOP
from toolrail.schema.names import tool_alias
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.utils.extras import needs_extra
from toolrail.utils.identity_key import IdentityKey

with needs_extra("openai-agents"):
    import agents
    from agents.tool_context import ToolContext


PATIENCE_SECONDS = 10.0
"""How long the application's hooks may hold a call up before the later writes of its turn are refused."""

_MAX_RUNS = 1024
_MAX_CALLS = 10_000
_NEVER_CAME = "an earlier call of this turn has not run. Send this one again if it is still needed"


def to_openai_agents(tools: Tools, **who: Unpack[Who]) -> list[agents.Tool]:
    """Make tools for `Agent(tools=...)`.

    `caller`, `tenant`, `deps` and `allowed_tools` are as for `ToolExecutor.execute`, or functions of the run's
    `context`. Unless the executor has an approver, a call that needs approval is one of the run's `interruptions`.

    If the framework makes a call again, toolrail recognises it by the provider's ids and the arguments. If two of one
    caller's runs are paused at once on the same call id and arguments, only the first to resume makes the call. If
    different calls of one response share an id, the SDK raises and none runs.

    If a hook or a guardrail holds a call for 10 seconds, the turn's later writes are refused. Of a response that was
    cut off, only calls with broken JSON are refused. A tool outside `allowed_tools` is not offered.
    """
    bridge = Bridge(tools, who)
    runs, queue = _Runs(bridge), _Queue()
    return [_function_tool(tool, bridge, runs, queue) for tool in bridge.executor]


def _function_tool(tool: Tool[..., Any], bridge: Bridge, runs: "_Runs", queue: "_Queue") -> agents.FunctionTool:
    spec, calls, is_alone = function_of(tool, bridge.executor), bridge.calls, bridge.runs_alone(tool.name)
    may_ask = calls.may_ask(tool.name)

    async def needs_approval(context: agents.RunContextWrapper[Any], arguments: JsonObject, call_id: str) -> bool:
        with queue.present(context, call_id, is_alone):
            await queue.wait_for_earlier(context, call_id, is_alone=True)
            origin = await runs.origin(context, call_id)
            request = await calls.request_for(ToolCall(call_id, tool.name, arguments), origin, LOOP)
            if request:
                await runs.remember(context, call_id, origin)
                queue.leave(context, call_id)
        return request is not None

    def take_place(data: agents.ToolInputGuardrailData) -> agents.ToolGuardrailFunctionOutput:
        if not may_ask or _is_approved(data.context):  # Otherwise `needs_approval` has seen to it.
            queue.join(data.context, data.context.tool_call_id, is_alone)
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
        origin = await runs.origin(context, call.id)
        if is_alone and not is_next:
            return await calls.not_run(call, origin, LOOP, _NEVER_CAME)
        if not _is_approved(context):
            return await calls.run(call, origin, LOOP)
        # The SDK resumes with some of a turn's requests answered, and asks again about the rest.
        pauses = await bridge.executor.store.access(LOOP, partial(calls.pauses, origin))
        if is_alone and any(token and not _is_decided(context, bridge, other) for other, token in pauses.items()):
            return await calls.not_run(call, origin, LOOP)
        refusal = await calls.record(call, origin, FrameworkAnswer(True), LOOP)
        return await calls.run(call, origin, LOOP, refusal)

    return agents.FunctionTool(
        spec["name"],
        spec["description"],
        spec["parameters"],
        invoke,
        strict_json_schema=False,
        is_enabled=lambda context, _: bridge.allows(tool.name, context.context),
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
        return self._places.setdefault((IdentityKey(context.usage), call_id), _Place(is_alone))

    def leave(self, context: agents.RunContextWrapper[Any], call_id: str) -> None:
        place = self._places.pop((IdentityKey(context.usage), call_id), None)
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
            place = self._places.get((IdentityKey(context.usage), earlier))
            if place and (is_alone or place.is_alone) and not _calls_of(context)[earlier].completed:
                while not await LOOP.wait(place.ended, PATIENCE_SECONDS):
                    if not place.is_present:
                        return False
        return True


class _Runs:
    """This gives each run a name that lasts through its pauses, which the SDK does not.

    In one process a run is known by its `Usage` object. A saved state has only the ids of its calls, so a call that
    pauses leaves the run's name in the store.
    """

    def __init__(self, bridge: Bridge) -> None:
        self._bridge, self._store = bridge, bridge.executor.store
        self._names: dict[IdentityKey, str] = {}

    async def origin(self, context: agents.RunContextWrapper[Any], call_id: str) -> Origin:
        origin, usage = self._bridge.origin(context.context), IdentityKey(context.usage)
        run = self._names.pop(usage, None) or await self._store.access(LOOP, partial(self._name, context, origin))
        run = self._names.setdefault(usage, run)
        if len(self._names) > _MAX_RUNS:
            self._names.pop(next(iter(self._names)), None)
        earlier = dict.fromkeys(_calls_before(context, call_id))
        # The SDK lists all of a turn's calls before it starts one, so the last of them names the turn.
        turn = key_of(run, next(reversed(_calls_of(context)), call_id))
        key = key_of(run, self._mark(context, call_id))
        return replace(origin, exchange=run, turn=turn, place=call_id, earlier=earlier, key=key)

    async def remember(self, context: agents.RunContextWrapper[Any], call_id: str, origin: Origin) -> None:
        mark, name = self._mark(context, call_id), {key_of(origin.caller, origin.tenant): origin.exchange}
        await self._store.access(LOOP, partial(self._store.marks.update, mark, lambda names: (names or {}) | name))

    def _name(self, context: agents.RunContextWrapper[Any], origin: Origin) -> str:
        """Name a run that is new to this process. It blocks."""
        decided = [call_id for call_id in _calls_of(context) if _is_decided(context, self._bridge, call_id)]
        marks = [self._mark(context, call_id) for call_id in decided]
        for names in filter(None, map(self._store.marks.get, reversed(marks))):
            # Ids may repeat between callers. Somebody else's run is found too, so that its approval is seen not to fit.
            return str(names.get(key_of(origin.caller, origin.tenant)) or min(names.values()))
        # Without a stored name, resuming one state twice must still lead to the same keys.
        return marks[0] if marks else token_hex(16)

    def _mark(self, context: agents.RunContextWrapper[Any], call_id: str) -> str:
        call = _calls_of(context).get(call_id)
        return f"run-of-{key_of(call_id, call and call.fingerprint)}"


def _calls_of(context: agents.RunContextWrapper[Any]) -> dict[str, Any]:
    """Give the run's calls so far, by id and in the model's order. The SDK has no public way to them."""
    return context._tool_invocations


def _calls_before(context: agents.RunContextWrapper[Any], call_id: str) -> list[str]:
    return list(takewhile(lambda other: other != call_id, _calls_of(context)))


def _is_approved(context: ToolContext[Any]) -> bool:
    return context.is_tool_approved(context.qualified_tool_name, context.tool_call_id) is True


def _is_decided(context: agents.RunContextWrapper[Any], bridge: Bridge, call_id: str) -> bool:
    names = (tool_alias(tool.name) for tool in bridge.executor if bridge.calls.may_ask(tool.name))
    return any(context.is_tool_approved(name, call_id) is not None for name in names)


def _content(result: ToolResult) -> Any:
    text, files = text_and_files(result)
    media = [
        agents.ToolOutputFileContent(file_data=data_url(file), filename=file["name"] or "file.pdf")
        if file["media_type"] == PDF
        else agents.ToolOutputImage(image_url=data_url(file))
        for file in files
    ]
    return [agents.ToolOutputText(text=text), *media] if media else text
