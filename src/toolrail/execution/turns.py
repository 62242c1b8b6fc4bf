"""From a model's reply to a turn that is valid to send again."""

from collections.abc import Sequence
from random import choices
from string import ascii_letters, digits

from jiter import from_json
from pydantic_core import to_json

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.rules import MAX_CONTENT
from toolrail.messages import AssistantMessage
from toolrail.rendering import error_text, replace_surrogates
from toolrail.replies import Reply, Stop
from toolrail.schema.validation.parse import MAX_BYTES, invalid, parse_arguments

_NOT_RUN: dict[Stop, str] = {
    "cut_off": "Your response was cut off, so none of its calls ran. Send fewer or shorter calls.",
    "refusal": "The response was stopped by a refusal or a filter, so none of its calls ran.",
    "malformed": "The provider rejected this call as malformed, so it did not run. Send it again, fitting its schema.",
}


def mend(reply: Reply, used_ids: set[str]) -> tuple[AssistantMessage, list[ToolCall]]:
    """The turn for the history, and its calls to run. Each call gets an id that is not in `used_ids`, and joins it.

    Servers refuse a history with broken arguments, so there they are mended. What runs is what the model sent.
    """
    calls = []
    for call in reply.calls:
        if not call.id or call.id in used_ids:
            call = ToolCall("".join(choices(ascii_letters + digits, k=9)), call.name, call.arguments)
        used_ids.add(call.id)
        calls.append(call)
    message: AssistantMessage = {
        "role": "assistant",
        "content": replace_surrogates(reply.text) or (None if calls else ""),
    }
    if calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _valid(call.arguments)}}
            for call in calls
        ]
    if reply.native:
        message["native"] = reply.native
    return message, calls


def refusals(calls: Sequence[ToolCall], stop: Stop) -> list[ToolResult]:
    """A result for each call, if the way in which the turn stopped lets none run; else nothing."""
    return [unrun(call, invalid(_NOT_RUN[stop])) for call in calls] if stop in _NOT_RUN else []


def unrun(call: ToolCall, error: ToolError) -> ToolResult:
    return ToolResult(call.id, call.name, content=error_text(error, MAX_CONTENT), error=error)


def _valid(arguments: object) -> str:
    try:
        if isinstance(arguments, str) and len(arguments) <= MAX_BYTES:
            value = from_json(arguments.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
            if isinstance(value, dict):
                return arguments
    except ValueError:
        pass
    try:
        return to_json(parse_arguments(arguments, []), inf_nan_mode="strings").decode()
    except ToolError:
        return "{}"
