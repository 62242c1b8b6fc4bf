"""Chat Completions: OpenAI's own, every compatible server with what it is reported to refuse, and LiteLLM."""

import re
from copy import deepcopy
from itertools import pairwise
from typing import Any

from toolrail.formats import definitions, encode
from toolrail.formats.failures import BOUND_THINKING
from toolrail.formats.history import stand_in_id
from toolrail.formats.wire import without_nulls
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.models.openai import MODES, OpenAIModel
from toolrail.models.request_fields import readable_by, renamed, with_settings
from toolrail.models.workarounds import WITHOUT_REASONING, Workaround, without
from toolrail.spec import JsonObject
from toolrail.utils.extras import needs_extra

_REASONING = "reasoning|thinking_blocks|extra_content|provider_specific_fields"
_NEEDS_REASONING = "reasoning_content.*(passed back|missing)|missing.{0,3}reasoning_content"
_UNKNOWN = "unsupported|not supported|unrecognized|unknown|not permitted|extra_forbidden|unexpected"


def _with_completion_tokens(body: JsonObject) -> JsonObject:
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
            return {**message, "tool_calls": [{**each, "id": short(each["id"])} for each in message["tool_calls"]]}
        return {**message, "tool_call_id": short(message["tool_call_id"])} if "tool_call_id" in message else message

    return {**body, "messages": list(map(changed, body["messages"]))}


def _with_blank_reasoning(body: JsonObject) -> JsonObject:
    return {**body, "messages": [{"reasoning_content": "", **m} if "tool_calls" in m else m for m in body["messages"]]}


_WORKAROUNDS = (
    Workaround("max_completion_tokens", _with_completion_tokens),  # Azure, and gateways to OpenAI
    Workaround("stream_options", without("stream_options")),  # Mistral
    Workaround("role '(user|system)' after role 'tool'", _with_a_turn_after_results),  # Mistral
    Workaround("tool call id.*length of 9", _with_short_ids),  # Mistral
    Workaround(_NEEDS_REASONING, _with_blank_reasoning),  # DeepSeek
    Workaround(f"^(?=.*({_REASONING}))(?=.*({_UNKNOWN}))", WITHOUT_REASONING),  # Groq and others
    Workaround(BOUND_THINKING, WITHOUT_REASONING, lasts=False),  # Claude, through a gateway
)


class ChatModel(OpenAIModel):
    provider = format = "openai-chat"
    workarounds = _WORKAROUNDS

    def tools(self, request: Request) -> list[JsonObject]:
        return definitions(readable_by(self.name, request.tools), self.format, request.strict)

    def body(self, request: Request) -> JsonObject:
        system = [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []
        streaming = {"stream_options": {"include_usage": True}} if request.on_text else {}
        return with_settings(
            {**streaming, **request.settings},
            self.tools(request),
            model=self.name,
            messages=system + encode(request.messages, self.format),
            tool_choice=self.choice(request, MODES, lambda name: {"type": "function", "function": {"name": name}}),
            stream=True if request.on_text else None,
        )

    async def send(self, client: Any, body: JsonObject) -> Any:
        # OpenAI's reasoning models refuse `max_tokens`, and some other servers read nothing else.
        if "max_tokens" in body and self.is_vendors(str(getattr(client, "base_url", ""))):
            body = _with_completion_tokens(body)
        if client is self.users_client:
            return await call(client.chat.completions.create, **body)
        return await self.post(client, "/chat/completions", body)


class LiteLLMModel(ChatModel):
    """Any model that LiteLLM reaches. The user's own client is a `litellm.Router`."""

    provider = "litellm"
    vendor_hosts = None

    @property
    def vendor(self) -> str:
        return self.name.partition("/")[0] if "/" in self.name else "openai"

    def connect(self) -> Any:
        with needs_extra("litellm"):
            import litellm
        return litellm

    @staticmethod
    async def disconnect(client: Any) -> None:
        """LiteLLM's connections are the whole process's, not ours to close."""

    async def send(self, client: Any, body: JsonObject) -> Any:
        # LiteLLM rewrites messages and schemas in place, and ours are shared.
        copies = {key: deepcopy(body[key]) for key in ("messages", "tools") if key in body}
        address = without_nulls({"api_base": self.base_url, "api_key": self.api_key})
        retries = {} if client is self.users_client else {"max_retries": 0}
        return await client.acompletion(**(retries | body | copies | address))
