"""From a model's reply to a turn that is valid to send again, and the results of calls that never start."""

from collections.abc import Sequence
from random import getrandbits

from jiter import from_json
from pydantic_core import to_json

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.settings import MAX_CONTENT
from toolrail.messages import Reply, Stop
from toolrail.rendering import error_text, replace_surrogates
from toolrail.schema.validation.parse import MAX_BYTES, canonical, invalid, parse_arguments
from toolrail.transcript import AssistantMessage
from toolrail.utils.escaping import well_formed

_NOT_RUN: dict[Stop, str] = {
    "cut_off": "Your response was cut off, so none of its calls ran. Send fewer or shorter calls.",
    "refusal": "The response was stopped by a refusal or a filter, so none of its calls ran.",
    "malformed": "The provider rejected this call as malformed, so it did not run. Send it again, fitting its schema.",
}


def normalize_reply(reply: Reply, used_ids: set[str]) -> tuple[AssistantMessage, list[ToolCall]]:
    """Give the turn for the history, and its calls to run. Each call gets an id that is new to `used_ids`.

    Servers refuse a history with broken arguments, so there they are repaired. What runs is what the model sent.
    """
    calls = []
    for sent in reply.calls:
        call = ToolCall(well_formed(sent.id), well_formed(sent.name), sent.arguments)
        while not call.id or call.id in used_ids:
            call = ToolCall(f"{getrandbits(36):09x}", call.name, call.arguments)  # Mistral takes nine characters.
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
        message["native"] = well_formed(reply.native)
    return message, calls


def find_copies(calls: Sequence[ToolCall]) -> dict[int, int]:
    """Map the position of each call that repeats another's id, tool and arguments to the position of the first."""
    if len(calls) < 2 or len({call.id for call in calls}) == len(calls):
        return {}
    firsts: dict[tuple[str, str, str], int] = {}
    copies = {}
    for position, call in enumerate(calls):
        first = firsts.setdefault((call.id, *_fingerprint(call)), position)
        if call.id and first != position:
            copies[position] = first
    return copies


def _fingerprint(call: ToolCall) -> tuple[str, str]:
    """Give a call's tool and arguments as text that ignores spacing and the order of keys."""
    try:
        return call.name, canonical(parse_arguments(call.arguments, [], decimals=True))
    except ToolError:
        return call.name, repr(call.arguments)


def refused_results(calls: Sequence[ToolCall], stop: Stop) -> list[ToolResult]:
    """Give a result for each call, if the way in which the turn stopped lets none run; else nothing."""
    return [skipped_result(call, invalid(_NOT_RUN[stop])) for call in calls] if stop in _NOT_RUN else []


def skipped_result(call: ToolCall, error: ToolError) -> ToolResult:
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
    except (ToolError, ValueError):
        return "{}"
