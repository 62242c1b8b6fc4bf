"""What servers that speak Chat Completions are reported to refuse."""

import re
from itertools import pairwise

from toolrail.formats.attachments import text_of
from toolrail.formats.history import stand_in_id
from toolrail.formats.wire import present
from toolrail.models import claude
from toolrail.models.settings import renamed
from toolrail.models.workarounds import Workaround, without
from toolrail.spec import JsonObject

_REASONING = "reasoning|thinking_blocks|extra_content|provider_specific_fields"
_NEEDS_REASONING = "reasoning_content.*(passed back|missing)|missing.{0,3}reasoning_content"
_UNKNOWN = "unsupported|not supported|unrecognized|unknown|not permitted|extra_forbidden|unexpected"


def with_completion_tokens(body: JsonObject) -> JsonObject:
    return renamed(body, "max_tokens", "max_completion_tokens")


def _with_a_turn_after_results(body: JsonObject) -> JsonObject:
    messages = body["messages"][:1]
    for before, message in pairwise(body["messages"]):
        if before["role"] == "tool" and message["role"] in ("user", "system"):
            messages.append({"role": "assistant", "content": "OK."})
        messages.append(message)
    return {**body, "messages": messages}


def _with_short_ids(body: JsonObject) -> JsonObject:
    def short(id: str) -> str:
        return id if re.fullmatch("[A-Za-z0-9]{9}", id) else stand_in_id(id)

    def changed(message: JsonObject) -> JsonObject:
        if "tool_calls" in message:
            return {**message, "tool_calls": [{**call, "id": short(call["id"])} for call in message["tool_calls"]]}
        return {**message, "tool_call_id": short(message["tool_call_id"])} if "tool_call_id" in message else message

    return {**body, "messages": list(map(changed, body["messages"]))}


def _with_blank_reasoning(body: JsonObject) -> JsonObject:
    return {**body, "messages": [{"reasoning_content": "", **m} if "tool_calls" in m else m for m in body["messages"]]}


def _without_reasoning(body: JsonObject) -> JsonObject:
    """The model's turns with only the fields that every server knows."""

    def bare(turn: JsonObject) -> JsonObject:
        calls = [{key: call[key] for key in ("id", "type", "function")} for call in turn.get("tool_calls", ())]
        content = text_of(turn.get("content")) or None
        return {"role": "assistant", "content": content, **present({"tool_calls": calls or None})}

    return {**body, "messages": [bare(m) if m["role"] == "assistant" else m for m in body["messages"]]}


WORKAROUNDS = (
    Workaround("max_completion_tokens", with_completion_tokens),  # Azure, and gateways to OpenAI
    Workaround("stream_options", without("stream_options")),  # Mistral
    Workaround("role '(user|system)' after role 'tool'", _with_a_turn_after_results),  # Mistral
    Workaround("tool call id.*length of 9", _with_short_ids),  # Mistral
    Workaround(_NEEDS_REASONING, _with_blank_reasoning),  # DeepSeek
    Workaround(f"^(?=.*({_REASONING}))(?=.*({_UNKNOWN}))", _without_reasoning),  # Groq, after another server's turn
    Workaround(claude.BOUND_THINKING, _without_reasoning, lasts=False),  # Claude, through a gateway
)
