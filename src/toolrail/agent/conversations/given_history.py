"""The history that a user brings to a run."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from toolrail.calls import ToolCall
from toolrail.errors import UsageError
from toolrail.execution.model_turns import normalize_reply
from toolrail.messages import Reply
from toolrail.transcript import Message, showing_marks


def read_history(history: Iterable[Mapping[str, Any]]) -> tuple[list[str], list[Message]]:
    """Give the leading system prompts, and a private copy of the rest with valid ids and arguments."""
    try:
        given = from_json(to_json(list(map(showing_marks, history)), exclude_none=True))
    except (TypeError, ValueError) as error:
        raise UsageError("history must be a list of messages, such as run.messages.") from error
    prompts: list[str] = []
    messages: list[Message] = []
    used_ids: set[str] = set()
    unanswered: list[tuple[str, str]] = []  # The id as given, and as repaired.
    for position, message in enumerate(given):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("system", "developer", "user", "assistant", "tool") or (
            role != "assistant" and "content" not in message
        ):
            raise UsageError(f"history[{position}] is not a message of run.messages or of Chat Completions.")
        if role == "tool":
            answered = next((ids for ids in unanswered if ids[0] == (message.get("tool_call_id") or "")), None)
            if answered is None:
                raise UsageError(f"history[{position}] is the result of no call before it.")
            unanswered.remove(answered)
            message["tool_call_id"] = answered[1]
        elif unanswered:
            break
        elif role == "assistant":
            unanswered = _normalize_calls(message, used_ids)
        elif role != "user" and not messages and isinstance(message["content"], str) and "untrusted" not in message:
            prompts.append(message["content"])
            continue
        messages.append(message)
    if unanswered:
        raise UsageError(f"The call {unanswered[0][0]!r} in history has no result. Every call needs one.")
    return prompts, messages


def _normalize_calls(message: dict[str, Any], used_ids: set[str]) -> list[tuple[str, str]]:
    message.setdefault("content", None)
    try:
        entries = message.pop("tool_calls", None) or ()
        sent = [ToolCall(e.get("id") or "", e["function"]["name"], e["function"].get("arguments")) for e in entries]
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError("A tool call in history is not of Chat Completions' shape.") from error
    turn, calls = normalize_reply(Reply(calls=sent), used_ids)
    if calls:
        message["tool_calls"] = turn["tool_calls"]
    return [(given.id, repaired.id) for given, repaired in zip(sent, calls, strict=True)]
