"""What a run's messages tell of untrusted text, and what they tell the next agent.

Exposure is kept in the store, under the conversation's scope. But a history may be handed to an agent that has another
store, and other tools, which say nothing of who wrote the results in it. So the messages carry the exposure too: each
result that may hold outsiders' text, and each turn of the model after one, since its words may repeat that text.
Whatever part of a history is passed on, outsiders' text then comes with a mark.

The store may know nothing of a history's calls, as after a restart with no journal. They are then put through the
policy's own rules again, so that what they planted stays unknown.

Records that match a history's calls may be another conversation's, so they can only make the policy stricter. Known
values carry over only if the history's latest prompt names the place where they are kept.

All that uses the store blocks.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.conversations.continuation import PastCall, find_past_calls
from toolrail.agent.state.run_state import RunState
from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import Call, with_details
from toolrail.execution.context import RunContext
from toolrail.execution.knowledge import Exposure, Knowledge, Watch
from toolrail.execution.policies.untrusted import plant_arguments, take_in_output, unknown_values
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.formats.attachments import content_part, text_of, with_text_files_read
from toolrail.journal.serialization import output_of
from toolrail.schema.validation.parse import parse_arguments
from toolrail.spec import JsonObject
from toolrail.transcript import AssistantMessage, TextMessage

_IN_A_PROMPT = "a part of the user's message"


class _HistoricCall(NamedTuple):
    """A call in a history, with this agent's tool of that name."""

    name: str
    tool: BoundTool
    sent: JsonObject
    result: Mapping[str, Any]


def may_need_watch(state: RunState, context: RunContext, is_new: bool) -> bool:
    """Tell, without asking the store, whether a run could have anything to do with untrusted text."""
    return context.watch is not None or not is_new or state.task > 0 or "untrusted" in state.messages[-1]


def watch_for(state: RunState, catalog: ToolCatalog, context: RunContext, is_new: bool) -> Watch | None:
    """Say how a run is to be watched, if at all. For a new run, take in its prompts and its history. It blocks."""
    named = _branch_named(state)
    is_guessed = state.given > 0 and named is None
    watch = Watch(branch=named or (state.id if is_guessed else state.scope))
    knowledge = Knowledge(context.store, state.scope, watch)
    was_watched = (not is_new or state.start.scope is not None) and knowledge.was_watched()
    is_marked = any("untrusted" in message or "exposed_by" in message for message in state.messages)
    # A history in a provider's format has no marks, and may be another agent's.
    may_be_handed_over = state.given > 0 and context.root.derive(_has_guarded_tools)
    if not (was_watched or context.watch or is_marked or may_be_handed_over):
        return None
    is_followed = was_watched and not is_guessed
    if is_new or not is_followed:
        earlier, prompt = state.messages[: state.task], cast("TextMessage", state.messages[state.task])
        knowledge.learn_text(state.start.system_prompt or "")
        # A history may have been added to elsewhere, so it is read each time. A stored conversation is read once.
        if not (is_followed and state.start.previous):
            calls = find_past_calls(context.store, earlier, catalog) if was_watched else []
            seen_to = _last_recorded(calls, state.scope) if is_followed else None
            _take_in_history(knowledge, earlier, catalog, seen_to, _exposed_at(knowledge.exposure(), calls))
        _take_in_prompt(knowledge, prompt)
        if state.results or state.finished:  # It began before any tool was declared untrusted.
            knowledge.expose("results that came before anything was declared untrusted")
        knowledge.begin()
        prompt["kept_in"] = [state.scope, watch.branch]
    return watch._replace(has_begun=True)


def mark_turn(message: AssistantMessage, context: RunContext) -> None:
    """Mark a turn that the model has written after reading outsiders' text."""
    exposure = _stored_knowledge(context).exposure()
    if exposure:
        message["exposed_by"] = exposure.source


def marked_results(
    results: Mapping[int, ToolResult], calls: Sequence[Call], context: RunContext
) -> dict[int, ToolResult]:
    """Give, with their marks, those of a turn's results that may hold outsiders' text."""
    knowledge = _stored_knowledge(context)
    marked = {}
    for position, result in results.items():
        call = calls[position]
        if call.tool.options.untrusted and not result.error:
            # A call that was cancelled just as it ended has its result, and the policy has not heard of it.
            knowledge.expose(f"a result of {call.name}", call.key)
        exposure = knowledge.exposure() if call.tool.options.untrusted or call.tool.has_children else None
        if exposure:
            marked[position] = with_details(result, exposed_by=exposure.source)
    return marked


def _stored_knowledge(context: RunContext) -> Knowledge:
    """A mark outlasts this process, so it is not made for an exposure that is only presumed."""
    assert context.watch
    return Knowledge(context.store, context.scope, context.watch._replace(is_blind=False))


def _has_guarded_tools(settings: ExecutorSettings) -> bool:
    return any(tool.options.after_untrusted is not None for tool in settings.all_tools())


def _take_in_prompt(knowledge: Knowledge, message: Mapping[str, Any]) -> None:
    content = message["content"]
    outsiders = message.get("untrusted", [])
    for position, part in enumerate([content_part(content)] if isinstance(content, str) else content):
        if not isinstance(outsiders, list) or position in outsiders:  # Any other mark covers the whole message.
            knowledge.see([text_of(with_text_files_read({"role": "user", "content": [part]})["content"])])
            knowledge.expose(_IN_A_PROMPT)
        else:
            knowledge.learn_text(text_of([part]))


def _branch_named(state: RunState) -> str | None:
    """Give the branch of the latest watched run in these messages, if that run was in this one's scope."""
    for message in reversed(state.messages):
        match message.get("kept_in"):
            case [str(scope), str(branch)]:
                return branch if scope == state.scope else None
    return None


def _exposed_at(exposure: Exposure | None, calls: Sequence[PastCall]) -> int | None:
    """Give the position of the result that has exposed the scope, or the start if the history does not show it."""
    if exposure is None:
        return None
    return next((call.position for call in calls if exposure.key in {each.key for each in call.records}), 0)


def _last_recorded(calls: Sequence[PastCall], scope: str) -> int:
    """Give the position up to which the scope has watched a history itself."""
    return max((call.position for call in calls if scope in {each.scope for each in call.records}), default=-1)


def _take_in_history(
    knowledge: Knowledge, messages: Sequence[Any], catalog: ToolCatalog, seen_to: int | None, exposed_at: int | None
) -> None:
    """Learn from a history. Its branch has watched it up to the position `seen_to`, or never if that is None.

    Whatever the messages show, they count as exposed from the position `exposed_at`.
    """
    source = None
    for position, message in enumerate(messages):
        source = source or _mark_of(message)
        is_exposed = source is not None or (exposed_at is not None and position >= exposed_at)
        if message["role"] == "assistant":
            calls = _calls_at(position, messages, catalog)
            sources = (_source_in(call, was_watched=seen_to is not None) for call in calls)
            source = source or next(filter(None, sources), None)
            if seen_to is None or position > seen_to:
                if (is_exposed or source) and any(call.tool.has_children for call in calls):
                    knowledge.plant_anything()  # A history does not show the writes of a script or an agent.
                _replay(knowledge, calls, may_be_steered=is_exposed)
        # After exposure, a user's message may be outsiders' text that has lost its mark, or a note that quotes some.
        elif message["role"] != "tool" and ("untrusted" in message or not is_exposed):
            _take_in_prompt(knowledge, message)
    if source:
        knowledge.expose(source)


def _calls_at(position: int, messages: Sequence[Any], catalog: ToolCatalog) -> list[_HistoricCall]:
    """List the calls of one turn. Their results follow it at once."""
    functions = {entry["id"]: entry["function"] for entry in messages[position].get("tool_calls", ())}
    calls = []
    for result in messages[position + 1 : position + 1 + len(functions)]:
        function = functions[result["tool_call_id"]]
        route = catalog.route(ToolCall("", function["name"], function["arguments"]))
        try:
            sent = parse_arguments(route.request.arguments, [])
        except ToolError:
            sent = {"arguments": route.request.arguments}
        calls.append(_HistoricCall(function["name"], route.tool, sent, result))
    return calls


def _mark_of(message: Mapping[str, Any]) -> str | None:
    is_marked = "untrusted" in message or "exposed_by" in message
    return str(message.get("exposed_by") or _IN_A_PROMPT)[:200] if is_marked else None


def _source_in(call: _HistoricCall, was_watched: bool) -> str | None:
    """Where the scope was watched, its state says what a script, an inner agent or another agent's tool has read."""
    is_opaque = call.tool.has_children or not (call.tool.is_known or call.result.get("is_error"))
    may_expose = call.tool.options.untrusted or (is_opaque and not was_watched)
    return _mark_of(call.result) or (f"a result of {call.name[:100]}" if may_expose else None)


def _replay(knowledge: Knowledge, calls: Sequence[_HistoricCall], may_be_steered: bool) -> None:
    """Do for one turn what the policy does. Its calls may have run at once, so all its writes come first."""
    own = [call for call in calls if not call.tool.is_composite]
    for call in own:
        if may_be_steered and not call.tool.is_read:
            plant_arguments(knowledge, call.tool, call.sent)
    for call in own:
        # A mark counts for more than a trusted tool that has the same name here.
        may_teach = call.tool.options.untrusted or (call.tool.is_known and not _mark_of(call.result))
        if may_teach and not call.result.get("is_error"):
            steered_by = unknown_values(knowledge, call.tool, call.sent) if may_be_steered else []
            output = output_of(text_of(call.result["content"]), is_json="untrusted" not in call.result)
            take_in_output(knowledge, call.tool, output, steered_by)
