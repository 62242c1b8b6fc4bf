"""What a run's messages tell of untrusted text, and what they tell the next agent.

Exposure is kept in the store, under the conversation's scope. But a history may be handed to an agent that has another
store, and other tools, which say nothing of who wrote the results in it. So the messages carry the exposure too: each
result that may hold outsiders' text, and each turn of the model after one, since its words may repeat that text.
Whatever part of a history is passed on, outsiders' text then comes with a mark. All that uses the store blocks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.note import answered_calls
from toolrail.agent.state.run_state import RunState
from toolrail.calls import ToolCall, ToolResult
from toolrail.execution.call import Call, with_details
from toolrail.execution.context import RunContext
from toolrail.execution.knowledge import Knowledge, Watch, values_in
from toolrail.execution.policies.untrusted import learn_result
from toolrail.execution.settings import ExecutorSettings
from toolrail.formats.attachments import content_part, text_of, with_text_files_read
from toolrail.journal.serialization import output_of
from toolrail.transcript import AssistantMessage


def may_need_watch(state: RunState, context: RunContext, is_new: bool) -> bool:
    """Tell, without asking the store, whether a run could have anything to do with untrusted text."""
    return context.watch is not None or not is_new or state.task > 0 or "untrusted" in state.messages[-1]


def watch_for(state: RunState, catalog: ToolCatalog, context: RunContext, is_new: bool) -> Watch | None:
    """Say how a run is to be watched, if at all. For a new run, take in its prompts and its history. It blocks."""
    knowledge = Knowledge(context.store, state.scope, Watch())
    was_watched = (not is_new or state.start.scope is not None) and knowledge.was_watched()
    is_marked = any("untrusted" in message or "exposed_by" in message for message in state.messages)
    # A history in a provider's format has no marks, and may be another agent's.
    may_be_handed_over = state.given > 0 and context.root.derive(_has_guarded_tools)
    if not (was_watched or context.watch or is_marked or may_be_handed_over):
        return None
    if is_new or not was_watched:
        # A history may have been added to elsewhere, so it is read each time. A stored conversation is read once.
        is_read = was_watched and state.start.previous is not None
        earlier = [] if is_read else state.messages[: state.task]
        knowledge.learn_text(state.start.system_prompt or "")
        _take_in_history(knowledge, earlier, catalog, was_watched)
        _take_in_prompt(knowledge, state.messages[state.task])
        if state.results or state.finished:  # It began before any tool was declared untrusted.
            knowledge.expose("results that came before anything was declared untrusted")
        knowledge.begin()
    return Watch()


def mark_turn(message: AssistantMessage, context: RunContext) -> None:
    """Mark a turn that the model has written after reading outsiders' text."""
    exposure = Knowledge(context.store, context.scope, Watch()).exposure()
    if exposure:
        message["exposed_by"] = exposure.source


def marked_results(
    results: Mapping[int, ToolResult], calls: Sequence[Call], context: RunContext
) -> dict[int, ToolResult]:
    """Give, with their marks, those of a turn's results that may hold outsiders' text."""
    knowledge = Knowledge(context.store, context.scope, Watch())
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


def _has_guarded_tools(settings: ExecutorSettings) -> bool:
    return any(tool.options.after_untrusted is not None for tool in settings.all_tools())


def _take_in_prompt(knowledge: Knowledge, message: Mapping[str, Any]) -> None:
    content = message["content"]
    outsiders = message.get("untrusted", [])
    for position, part in enumerate([content_part(content)] if isinstance(content, str) else content):
        if not isinstance(outsiders, list) or position in outsiders:  # Any other mark covers the whole message.
            knowledge.see([text_of(with_text_files_read({"role": "user", "content": [part]})["content"])])
            knowledge.expose("a part of the user's message")
        else:
            knowledge.learn_text(text_of([part]))


def _take_in_history(knowledge: Knowledge, messages: Sequence[Any], catalog: ToolCatalog, was_watched: bool) -> None:
    """Learn from a history as far as its first untrusted text. After that, only records can say what is trusted."""
    calls = {position: entry["function"] for position, _, entry in answered_calls(messages)}
    is_clean, source = True, None
    for position, message in enumerate(messages):
        is_marked = "untrusted" in message or "exposed_by" in message
        if is_marked:
            source = source or str(message.get("exposed_by") or "a part of the user's message")[:200]
        if message["role"] == "tool":
            function = calls[position]
            tool = catalog.route(ToolCall("", function["name"], function["arguments"])).tool
            is_opaque = tool.has_children or not (tool.is_known or message.get("is_error"))
            # The mark counts for more than a trusted tool that has the same name here.
            may_teach = tool.options.untrusted or not (is_marked or is_opaque or tool.is_composite)
            if is_clean and may_teach and not message.get("is_error"):
                output = output_of(text_of(message["content"]), is_json=True)
                learn_result(knowledge, tool, output)
                knowledge.see(values_in(output))
            # Where the scope was watched, its state says what a script or an inner agent has read.
            if tool.options.untrusted or (is_opaque and not was_watched):
                source = source or f"a result of {function['name'][:100]}"
            is_clean = is_clean and not (tool.options.untrusted or is_opaque)
        elif message["role"] != "assistant" and (is_clean or "untrusted" in message):
            _take_in_prompt(knowledge, message)
        is_clean = is_clean and not is_marked
    if source:
        knowledge.expose(source)
