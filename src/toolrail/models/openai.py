"""The Responses API, and what it shares with Chat Completions: the openai SDK."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from toolrail.errors import ProviderError
from toolrail.formats import definitions, encode, read_text_calls
from toolrail.messages import Reply
from toolrail.models.adapter import Adapter
from toolrail.models.base import Request
from toolrail.models.clients import call, only_this_key, post
from toolrail.models.prices import with_cost_in_header
from toolrail.models.request_fields import has_called, joined, renamed, with_settings
from toolrail.models.workarounds import WITHOUT_REASONING, Workaround
from toolrail.spec import JsonObject
from toolrail.utils.extras import needs_extra

MODES = {"required": "required", "none": "none"}
_RAW_RESPONSE = {"X-Stainless-Raw-Response": "true"}
"""This is what the SDK's `with_raw_response` sets."""
_FOREIGN_REASONING = r"encrypted.content|item_conflict|item with id \S+ not found"
"""Reasoning and the ids of items are good only for the account and the region that made them."""


class OpenAIModel(Adapter):
    vendor_hosts: ClassVar[str | None] = r"([\w-]+\.)?api\.openai\.com"

    def connect(self) -> Any:
        with needs_extra("openai"):
            import openai
        headers = None
        if self.is_elsewhere:
            others = ("OpenAI-Organization", "OpenAI-Project")
            headers = only_this_key(self.api_key, "OPENAI_CUSTOM_HEADERS", openai.omit, *others)
        return openai.AsyncOpenAI(base_url=self.base_url, api_key=self.api_key, default_headers=headers, max_retries=0)

    async def post(self, client: Any, path: str, body: JsonObject) -> Any:
        from openai import AsyncStream

        send = partial(post, client, path, stream_cls=AsyncStream[object], security={"bearer_auth": True})
        if body.get("stream") or not self.is_elsewhere:
            return await send(body=body)
        # A gateway may state the cost in a header, which the SDK gives only with the raw response.
        raw = await send(body=body | {"extra_headers": {**(body.get("extra_headers") or {}), **_RAW_RESPONSE}})
        return with_cost_in_header(raw.parse(), raw.headers)

    def choice(self, request: Request, modes: Mapping[str, Any], named: Callable[[str], Any]) -> Any:
        theirs = request.settings.get("tool_choice")
        is_forced = theirs == "required" or (isinstance(theirs, Mapping) and theirs.get("type") == "function")
        return super().choice(request, modes, named) or ("auto" if is_forced and has_called(request) else None)

    def reply_in(self, error: ProviderError) -> Reply | None:
        if error.code != "tool_use_failed":  # Groq answers a call that it finds bad with an HTTP error.
            return super().reply_in(error)
        body = getattr(error.__cause__, "body", None) or {}
        text = (body.get("error", body).get("failed_generation") or "").strip()
        reply = read_text_calls(Reply(f"<tool_call>{text}</tool_call>" if text.startswith("{") else text))
        return replace(reply, stop="malformed", reason=error.code)


class ResponsesModel(OpenAIModel):
    provider = format = "openai"
    workarounds = (Workaround(_FOREIGN_REASONING, WITHOUT_REASONING, lasts=False),)

    def body(self, request: Request) -> JsonObject:
        settings = request.settings
        return with_settings(
            renamed(settings, "max_tokens", "max_output_tokens"),
            definitions(request.tools, self.format, request.strict),
            model=self.name,
            instructions=joined(request.system_prompt, settings.get("instructions")),
            input=_new_items(request) if settings.get("conversation") else encode(request.messages, self.format),
            tool_choice=self.choice(request, MODES, lambda name: {"type": "function", "name": name}),
            stream=True if request.on_text or settings.get("background") else None,
        )

    async def send(self, client: Any, body: JsonObject) -> Any:
        if client is self.users_client:
            return await call(client.responses.create, **body)
        return await self.post(client, "/responses", body)


def _new_items(request: Request) -> list[JsonObject]:
    """Return what a conversation on the server does not hold yet: all that follows the model's latest turn."""
    messages = request.messages
    latest = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=None)
    if latest is None:
        return encode(messages, "openai")
    return encode(messages[latest:], "openai")[len(encode([messages[latest]], "openai")) :]
