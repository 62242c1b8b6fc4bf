"""Small pieces that every codec needs to read what a provider sent."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.calls import ToolCall
from toolrail.errors import UsageError
from toolrail.formats.failures import reported
from toolrail.messages import ProviderToolUsed, ReasoningDelta, Stop
from toolrail.spec import JsonObject
from toolrail.utils.digits import exact_json, has_long_number

Piece = str | ReasoningDelta | ProviderToolUsed
"""What a chunk adds to a stream. A string is text."""

_STOPS: dict[Stop, str] = {
    "end": "stop end_turn stop_sequence tool_calls tool_call tool_use function_call eos eos_token complete",
    "refusal": "refusal content_filter content_filtered guardrail_intervened safety recitation language blocklist "
    "prohibited_content spii model_armor image_safety image_prohibited_content image_recitation escalation "
    "pup_limited_disabled sensitive error_toxic",
    "malformed": "schema_enforcement_failed malformed_function_call malformed_response unexpected_tool_call "
    "too_many_tool_calls malformed_model_output malformed_tool_use",
    "pause": "pause_turn compaction",
}
_STOP_BY_REASON = {reason: stop for stop, reasons in _STOPS.items() for reason in reasons.split()}
_FAILURES = {"error", "network_error", "insufficient_system_resource", "server_timeout"}


def stop_for(reason: str | None) -> Stop:
    """One table serves all, as gateways pass reasons through. Calls run only on a reason known to mean "finished"."""
    word = (reason or "").lower()
    if word in _FAILURES:
        raise reported(f"the turn ended with {reason}")
    if word == "missing_thought_signature":
        raise reported({"code": 400, "message": "a thought signature is missing"})
    return _STOP_BY_REASON.get(word, "cut_off")


def as_dict(value: Any) -> JsonObject:
    """Return an SDK's object or a mapping as a dict. Anything else gives an empty one."""
    if hasattr(value, "model_dump") and not isinstance(value, (type, dict)):
        dumped: JsonObject = value.model_dump(by_alias=True, exclude_none=True, warnings=False)
        return dumped
    return dict(value) if isinstance(value, Mapping) else {}


def without_nulls(fields: JsonObject, *dropped: str) -> JsonObject:
    """Copy `fields` without nulls, which SDKs add and services refuse, and without the `dropped` keys."""
    return {key: value for key, value in fields.items() if value is not None and key not in dropped}


def count(fields: JsonObject | None, key: str) -> int:
    return (fields and fields.get(key)) or 0


def read_call(id: Any, name: str | None, arguments: Any) -> ToolCall:
    """Return a call as it came, less the control tokens that gpt-oss glues to a name."""
    if has_long_number(arguments):  # Only as text do its digits reach the validator, the journal and a recording.
        arguments = exact_json(arguments)
    return ToolCall(str(id or ""), (name or "").partition("<|")[0].strip(), arguments)


def only_one(alternatives: Sequence[JsonObject]) -> JsonObject:
    """Return a response's one choice or candidate. Of several alternatives, we cannot know which should run."""
    if len(alternatives) > 1:
        raise UsageError(
            f"The response holds {len(alternatives)} alternatives. Pass a copy that holds only the one to run."
        )
    return alternatives[0] if alternatives else {}


def provider_tool(name: Any, arguments: Any) -> ProviderToolUsed:
    return ProviderToolUsed(str(name), arguments if isinstance(arguments, dict) else {})


def reasoning(text: Any) -> list[Piece]:
    return [ReasoningDelta(text)] if text and isinstance(text, str) else []


def not_a_function_call(kind: str) -> UsageError:
    return UsageError(
        f"The response holds a {kind!r} call, which needs an answer, and toolrail runs only function calls. "
        "Answer it yourself, and pass a copy of the response without it."
    )
