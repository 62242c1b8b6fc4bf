"""Models behind the anthropic SDK."""

from typing import Any

from toolrail.extras import needs_extra
from toolrail.formats import definitions, encode
from toolrail.models.adapter import Adapter, with_settings
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.models.direct import only_this_key, post
from toolrail.spec import JsonObject

DEFAULT_MAX_TOKENS = 8192
_MOST_TOKENS_UNSTREAMED = 21_333  # Past this a turn may outlast a connection, and the SDK insists on a stream.
_MODES = {"required": {"type": "any"}, "none": {"type": "none"}}


class AnthropicModel(Adapter):
    format = "anthropic"
    vendor_hosts = r"api\.anthropic\.com"

    def connect(self) -> Any:
        with needs_extra("anthropic"):
            import anthropic
        headers = only_this_key(self.api_key, "ANTHROPIC_CUSTOM_HEADERS", anthropic.omit) if self.is_elsewhere else None
        return anthropic.AsyncAnthropic(base_url=self.base_url, api_key=self.api_key, default_headers=headers)

    def body(self, request: Request) -> JsonObject:
        thinking_budget = (request.settings.get("thinking") or {}).get("budget_tokens", 0)
        return with_settings(
            request.settings,
            definitions(request.tools, self.format, request.strict),
            model=self.name,
            max_tokens=request.settings.get("max_tokens") or DEFAULT_MAX_TOKENS + thinking_budget,
            system=request.system_prompt or None,
            messages=encode(request.messages, self.format),
            tool_choice=self.choice(request, _MODES, lambda name: {"type": "tool", "name": name}),
        )

    def must_stream(self, body: JsonObject) -> bool:
        return bool(body["max_tokens"] > _MOST_TOKENS_UNSTREAMED)

    async def send(self, client: Any, body: JsonObject, stream: bool) -> Any:
        body = {**body, "stream": stream}
        if client is self.users_client:
            return await call(client.messages.create, **body)
        from anthropic import AsyncStream

        return await post(client, "/v1/messages", body, AsyncStream[object] if stream else None)
