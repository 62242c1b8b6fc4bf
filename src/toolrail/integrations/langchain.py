"""toolrail tools in LangChain and LangGraph.

LangGraph starts all of a turn's calls at once, and runs an interrupted task again from its start. So each call works
out from the graph's state where it stands, under names that are the same on every replay.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from itertools import chain, dropwhile, islice, takewhile
from secrets import token_hex
from typing import Any, Unpack

from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.execution import (
    FrameworkAnswer,
    Latest,
    Origin,
    Trail,
    Trails,
    enclosing,
    hosted_run,
    key_of,
    refused_results,
)
from toolrail.formats.attachments import PDF
from toolrail.integrations.bridge import Bridge, Who, function_of, shown, text_and_files
from toolrail.runtime.backends import LOOP, THREAD, Backend, run_sync
from toolrail.tools.registry import Tools
from toolrail.utils.extras import needs_extra
from toolrail.utils.identity_key import IdentityKey

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.checkpoint.base import CheckpointTuple
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt import ToolRuntime
    from langgraph.pregel import _runner
    from langgraph.pregel._retry import arun_with_retry, run_with_retry
    from langgraph.types import PregelExecutableTask, interrupt

_STOP_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = ("length", "max_tokens", "model_context_window_exceeded", "incomplete")
_MAX_LISTED = 20
"""How far back to look for an invocation that has finished. Each checkpoint holds a whole state."""
_TRIGGERS = ("branch:to:", "__start__", "__pregel_tasks")
"""A checkpoint with a value in such a channel has a node left to run."""
_PATIENCE_SECONDS = 5
"""How long to expect an earlier call that may need approval. LangChain's middleware may have answered it."""


def to_langchain(tools: Tools, **who: Unpack[Who]) -> list[BaseTool]:
    """Make tools for `create_agent` or a `ToolNode`.

    `caller`, `tenant`, `deps` and `allowed_tools` are as for `ToolExecutor.execute`, or functions of the run's
    `context`. Unless the executor has an approver, a call that needs approval interrupts the graph. The answer names
    the key in the interrupt's value: `{"approve": [key]}`, or `{"deny": {key: reason}}`.

    Any other answer decides nothing, and the graph asks again. The value also has the call's `name` and masked
    `arguments`, and any `summary`, `note` and `expires_at`.

    If the framework makes a call again, toolrail recognises it by the thread, the message's id and the call's place, so
    calls that share an id each run once. The order of calls comes from the state's `messages`. A graph without them has
    no order, and needs distinct call ids. A call waits a quarter of a second for an earlier one, so one that
    LangChain's middleware delays for longer loses its place.

    One invocation of a graph is one run, with its subgraphs and the agents that its nodes and tools invoke. Give each
    invocation its own `RunControl`, or none, since toolrail knows a run by it.

    The calls of a response are refused if its metadata shows that it was cut off. A tool outside `allowed_tools` is
    still offered to the model, but its calls are refused.
    """
    bridge = Bridge(tools, who)
    return [
        _Tool(name=spec["name"], description=spec["description"], args_schema=spec["parameters"], bridge=bridge)
        for spec in (function_of(tool, bridge.executor) for tool in bridge.executor)
    ]


class _Tool(BaseTool):
    """With a plain JSON Schema, LangChain checks nothing and drops nothing."""

    bridge: Bridge
    handle_tool_error: bool = True

    @property
    def func(self) -> Any:
        """Where a `ToolNode` looks for the parameters that it is to fill."""
        return self._run

    @property
    def _injected_args_keys(self) -> frozenset[str]:
        return frozenset({"toolrail_runtime"})

    def _run(self, /, toolrail_runtime: ToolRuntime[Any, Any] | None = None, **arguments: Any) -> Any:
        return _content(run_sync(self._answer(arguments, toolrail_runtime, THREAD)))

    async def _arun(self, /, toolrail_runtime: ToolRuntime[Any, Any] | None = None, **arguments: Any) -> Any:
        return _content(await self._answer(arguments, toolrail_runtime, LOOP))

    async def _answer(self, arguments: dict[str, Any], runtime: object, backend: Backend) -> ToolResult:
        if not isinstance(runtime, ToolRuntime):  # Called by hand, outside a graph.
            return await self.bridge.calls.run(ToolCall("", self.name, arguments), self.bridge.origin(None), backend)
        bridge, call = self.bridge, ToolCall(runtime.tool_call_id or "", self.name, arguments)
        turn, is_alone = _Turn.of(runtime), bridge.runs_alone(self.name)
        if turn.is_cut_off:  # LangChain completes broken JSON, so its arguments may look whole.
            return refused_results([call], "cut_off")[0]
        position = turn.position_of(call, bridge)
        origin = turn.origin(call, position, bridge, runtime)
        async with bridge.turns.in_order(
            turn.id or object(), position, is_alone, turn.before(position, bridge), backend
        ):
            is_behind = is_alone and await _is_behind_a_pause(bridge, origin, backend)
            if is_behind and turn.task is None:  # The whole node runs again, and takes its answers in order.
                return await bridge.calls.not_run(call, origin, backend)
            request = await bridge.calls.request_for(call, origin, backend)
            refusal = await bridge.calls.record(call, origin, _ask(call, request, origin), backend) if request else None
            if is_behind:  # This task stays unfinished, with nothing to ask, so it runs again when the graph resumes.
                raise GraphInterrupt
            return await bridge.calls.run(call, origin, backend, refusal)


async def _is_behind_a_pause(bridge: Bridge, origin: Origin, backend: Backend) -> bool:
    """Tell whether an earlier call of the turn waits for a person.

    On a resumption that call starts again at the same time as this one. So a pause that has held this call back
    before says nothing, until the call has either paused anew or been answered.
    """
    store, mark = bridge.executor.store, f"held-{origin.key}"
    may_pause = [place for place, call in origin.earlier.items() if call and bridge.calls.may_ask(call.name)]
    if not may_pause:
        return False
    stale = await store.access(backend, partial(store.marks.get, mark)) or []
    deadline = backend.monotonic() + _PATIENCE_SECONDS
    while True:
        pauses = await store.access(backend, partial(bridge.calls.pauses, origin))
        tokens = list(filter(None, pauses.values()))
        has_new_pause = not set(tokens) <= set(stale)
        are_all_answered = not tokens and pauses.keys() >= set(may_pause)
        if has_new_pause or are_all_answered or backend.monotonic() > deadline:
            break
        await backend.sleep(0.02)
    if tokens:
        await store.access(backend, partial(store.marks.update, mark, lambda _: tokens))
    return bool(tokens)


@dataclass(frozen=True)
class _Turn:
    """The model's message that holds the call, as far as the graph's state shows it."""

    message: AIMessage
    trail: Trail
    id: str | None
    task: int | None
    """Where each call is sent to a task of its own, as in `create_agent`, that task's number."""

    @classmethod
    def of(cls, runtime: ToolRuntime[Any, Any]) -> "_Turn":
        state = runtime.state
        messages = state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", state)
        latest = _latest_first(messages)
        message = next((each for each in latest if isinstance(each, AIMessage)), AIMessage(""))
        info = runtime.execution_info
        trail = _trail(latest, runtime.config)
        # A message's id outlasts a fork of the thread, which a task's does not.
        since = trail.prompt or (info and info.thread_id)
        turn_id = key_of(since, message.id) if message.id else info.task_id if info else None
        path = runtime.config.get("metadata", {}).get("langgraph_path", ())
        return cls(message, trail, turn_id, next((step for step in path if isinstance(step, int)), None))

    @property
    def is_cut_off(self) -> bool:
        return any(str(self.message.response_metadata.get(field)).lower() in _CUT_OFF for field in _STOP_FIELDS)

    def position_of(self, call: ToolCall, bridge: Bridge) -> int | None:
        """Find the call in the message. Its id may repeat, and middleware may have changed the arguments."""
        calls, found = self.message.tool_calls, self._with_id(call.id)
        found = [at for at in found if calls[at]["name"] == call.name] or found
        found = [at for at in found if calls[at]["args"] == call.arguments] or found
        if len(found) < 2:
            return found[0] if found else None
        return self.task if self.task in found else bridge.turns.next_of(self.id, found)

    def origin(self, call: ToolCall, position: int | None, bridge: Bridge, runtime: ToolRuntime[Any, Any]) -> Origin:
        earlier = {
            self._place(at): ToolCall(each["id"] or "", each["name"], each["args"])
            for at, each in enumerate(self.message.tool_calls[: position or 0])
            if bridge.has(each["name"])
        }
        return bridge.origin(
            runtime.context,
            trails=Trails(self.trail),
            turn=self.id,
            place="" if position is None else self._place(position),
            earlier=earlier,
            key=self._key_at(position, call) or token_hex(16),
        )

    def _place(self, position: int) -> str:
        call_id = self.message.tool_calls[position]["id"] or ""
        return f"{call_id}/{self._with_id(call_id).index(position)}"

    def _key_at(self, position: int | None, call: ToolCall) -> str | None:
        """Count it among the calls with its id, so that its key stays if a person takes another out of the message."""
        return self.id and key_of(self.id, call.id, 0 if position is None else self._with_id(call.id).index(position))

    def before(self, position: int | None, bridge: Bridge) -> list[int]:
        """List the positions of our calls that must end before this one starts."""
        names = [call["name"] for call in self.message.tool_calls]
        if position is None:
            return []
        ours = (at for at in range(position) if bridge.has(names[at]))
        return [at for at in ours if bridge.runs_alone(names[at]) or bridge.runs_alone(names[position])]

    def _with_id(self, call_id: str) -> list[int]:
        return [at for at, call in enumerate(self.message.tool_calls) if (call["id"] or "") == call_id]


def _latest_first(messages: object) -> list[Any]:
    return messages[::-1] if isinstance(messages, list) else []


def _trail(latest: Sequence[Any], config: RunnableConfig) -> Trail:
    """Read how the run began from its messages, of which the latest comes first."""
    options = config.get("configurable", {})
    runtime = options.get("__pregel_runtime")
    info = getattr(runtime, "execution_info", None)
    thread = info.thread_id if info else None
    prompt = next((each for each in latest if isinstance(each, HumanMessage)), None)
    unanswered = takewhile(lambda each: each is not prompt and not _is_answer(each), latest)
    ids = [each.id for each in unanswered if isinstance(each, AIMessage) and each.id]
    turns = [key_of(thread, each) for each in ids or [info.task_id if info else token_hex(16)]]
    from_prompt = dropwhile(lambda each: each is not prompt, latest)
    before = next((each for each in from_prompt if not isinstance(each, HumanMessage | SystemMessage)), None)
    answer = before if _is_answer(before) else None
    # LangGraph makes a control for each invocation, and hands it down to the graphs that are invoked inside.
    control = getattr(runtime, "control", None) or object()
    return Trail(
        hosted_run(thread, IdentityKey(control)),
        thread and key_of(thread),
        turn=turns[0],
        leads=turns,
        prompt=key_of(thread, prompt.id) if prompt and prompt.id else None,
        request=key_of(thread, answer.id, prompt.text) if thread and prompt and answer and answer.id else None,
        is_prompt_sure=answer is not None,
        latest=partial(_latest_start, options, thread),
    )


def _is_answer(message: object) -> bool:
    return isinstance(message, AIMessage) and not message.tool_calls


def _latest_start(options: Mapping[str, Any], thread: str | None) -> Latest:
    """Name the checkpoint from which the thread has gone on since it last ran to its end. It blocks."""
    if not (thread and options.get("__pregel_checkpointer")):
        return Latest(was_answered=True)  # Nothing is kept from one invocation to the next.
    for _ in range(3):
        # `InMemorySaver` raises this if a subgraph is saved meanwhile, and so does a checkpointer that cannot list.
        with suppress(RuntimeError):
            return _read_start(options, thread)
    return Latest()


def _read_start(options: Mapping[str, Any], thread: str | None) -> Latest:
    checkpointer = options["__pregel_checkpointer"]
    saves_only_ends = options.get("__pregel_durability") == "exit"
    root = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    saved = list(checkpointer.list(root, filter=None if saves_only_ends else {"source": "input"}, limit=_MAX_LISTED))
    if not (saved or saves_only_ends):  # It is the thread's first run, so any mark is a namesake's.
        return Latest(key_of(thread, "start", None), was_answered=True)
    before_inputs = (checkpointer.get_tuple(each.parent_config) for each in saved if each.parent_config)
    ends = iter(saved) if saves_only_ends else filter(None, before_inputs)
    last_end = list(islice(ends, 1))
    finished = next(filter(_has_finished, chain(last_end, ends)), None)
    # What looks like an answer may be an inner agent's. Only a resumption can bring a message that came later still.
    has_failed = any("__error__" in _written(end) for end in last_end) and not options.get("__pregel_resuming")
    was_answered = False if has_failed else None
    if finished is None and len(saved) == _MAX_LISTED:
        return Latest(None, was_answered)
    start = finished or (None if saves_only_ends else saved[-1])
    return Latest(key_of(thread, "start", start and start.checkpoint["id"]), was_answered)


def _has_finished(end: CheckpointTuple) -> bool:
    left = (value for channel, value in end.checkpoint["channel_values"].items() if channel.startswith(_TRIGGERS))
    return _written(end).isdisjoint({"__interrupt__", "__error__"}) and all(value == [] for value in left)


def _written(end: CheckpointTuple) -> set[str]:
    return {channel for _, channel, _ in end.pending_writes or ()}


def _trail_of_task(task: PregelExecutableTask) -> Trail:
    try:
        messages = task.config["configurable"]["__pregel_read"]("messages")
    except KeyError:
        messages = None
    return _trail(_latest_first(messages), task.config)


@wraps(run_with_retry)
def _run_task(task: PregelExecutableTask, *arguments: Any, **options: Any) -> None:
    with enclosing(partial(_trail_of_task, task)):
        return run_with_retry(task, *arguments, **options)


@wraps(arun_with_retry)
async def _arun_task(task: PregelExecutableTask, *arguments: Any, **options: Any) -> None:
    with enclosing(partial(_trail_of_task, task)):
        return await arun_with_retry(task, *arguments, **options)


vars(_runner).update(run_with_retry=_run_task, arun_with_retry=_arun_task)  # `bridge.py` says why.


def _ask(call: ToolCall, request: PendingCall, origin: Origin) -> FrameworkAnswer:
    """Interrupt the graph until a person has answered.

    LangGraph hands out answers by their order alone, so one counts only if it names this call and its arguments.
    """
    key = key_of(origin.key, call.name, call.arguments)
    while True:
        match interrupt({"key": key, "name": call.name, "arguments": request.arguments, **shown(request)}):
            case {"deny": Mapping() as reasons} if key in reasons:
                return FrameworkAnswer(False, str(reasons[key] or ""))
            case {"approve": [*keys]} if key in keys:
                return FrameworkAnswer(True)


def _content(result: ToolResult) -> str | list[dict[str, Any]]:
    if result.error:
        raise ToolException(result.content)
    text, files = text_and_files(result)
    blocks = [
        {
            "type": "file" if file["media_type"] == PDF else "image",
            "base64": file["data"],
            "mime_type": file["media_type"],
        }
        for file in files
    ]
    return [{"type": "text", "text": text}, *blocks] if blocks else text
