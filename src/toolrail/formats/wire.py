"""Small pieces that every codec needs to read what a provider sent."""

from collections.abc import Mapping
from typing import Any

import jiter

from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, UsageError
from toolrail.replies import Stop
from toolrail.spec import JsonObject

_STOPS: dict[Stop, str] = {
    "end": "stop end_turn stop_sequence tool_calls tool_call tool_use function_call eos eos_token complete",
    "refusal": "refusal content_filter content_filtered guardrail_intervened safety recitation language blocklist "
    "prohibited_content spii model_armor image_safety image_prohibited_content image_recitation",
    "malformed": "schema_enforcement_failed malformed_function_call malformed_response unexpected_tool_call "
    "too_many_tool_calls malformed_model_output malformed_tool_use",
    "pause": "pause_turn",
}
_STOP_BY_REASON = {reason: stop for stop, reasons in _STOPS.items() for reason in reasons.split()}


def stop_for(reason: str | None) -> Stop:
    """One table serves all, as gateways pass reasons through. Calls run only on a reason known to mean "finished"."""
    return _STOP_BY_REASON.get((reason or "").lower(), "cut_off")


def plain(value: Any) -> JsonObject:
    """An SDK's object as a dict; an empty one for what is neither."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        dumped: JsonObject = value.model_dump(by_alias=True, exclude_none=True, warnings=False)
        return dumped
    return {}


def present(fields: JsonObject, *dropped: str) -> JsonObject:
    """Without the nulls that SDKs add to a dump, which services refuse, and without the `dropped` keys."""
    return {key: value for key, value in fields.items() if value is not None and key not in dropped}


def count(fields: JsonObject | None, key: str) -> int:
    return (fields or {}).get(key) or 0


def read_call(id: Any, name: str | None, arguments: Any) -> ToolCall:
    """A call as it came, less the control tokens that gpt-oss glues to a name."""
    return ToolCall(str(id or ""), (name or "").partition("<|")[0].strip(), arguments)


def streamed_input(pieces: list[str]) -> JsonObject | str:
    """Streamed arguments as an object. Anything doubtful stays text, for dispatch to judge."""
    text = "".join(pieces)
    try:
        value = jiter.from_json(text.encode() or b"{}", allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError:
        return text
    return value if isinstance(value, dict) else text


def reported(error: Any) -> ProviderError:
    """For an error that came in the body of a successful HTTP response."""
    message = error.get("message", error) if isinstance(error, Mapping) else error
    return ProviderError(f"The provider reported an error: {message}")


def not_a_function_call(kind: str) -> UsageError:
    return UsageError(
        f"The response holds a {kind!r} call, which needs an answer, and toolrail runs only function calls. "
        "Answer it yourself, and pass a copy of the response without it."
    )
