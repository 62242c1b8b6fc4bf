"""Models behind the openai SDK: Responses, Chat Completions and every server that is compatible with them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from toolrail.errors import ProviderError
from toolrail.formats import definitions, encode, read_text_calls
from toolrail.messages import Reply
from toolrail.models.adapter import Adapter
from toolrail.models.base import Request
from toolrail.models.chat_workarounds import WORKAROUNDS, with_completion_tokens
from toolrail.models.clients import call
from toolrail.models.direct import only_this_key, post
from toolrail.models.open_models import readable_by
from toolrail.models.settings import has_called, joined, renamed, with_settings
from toolrail.spec import JsonObject
from toolrail.utils.extras import needs_extra

_MODES = {"required": "required", "none": "none"}


class _OpenAIModel(Adapter):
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

        return await post(client, path, body, AsyncStream[object], security={"bearer_auth": True})

    def choice(self, request: Request, modes: Mapping[str, Any], named: Callable[[str], Any]) -> Any:
        theirs = request.settings.get("tool_choice")
        is_forced = theirs == "required" or (isinstance(theirs, Mapping) and theirs.get("type") == "function")
        return super().choice(request, modes, named) or ("auto" if is_forced and has_called(request) else None)

    def reply_in(self, error: ProviderError) -> Reply | None:
        return _turn_in(getattr(error.__cause__, "body", None))


class ResponsesModel(_OpenAIModel):
    provider = format = "openai"

    def body(self, request: Request) -> JsonObject:
        settings = request.settings
        return with_settings(
            renamed(settings, "max_tokens", "max_output_tokens"),
            definitions(request.tools, self.format, request.strict),
            model=self.name,
            instructions=joined(request.system_prompt, settings.get("instructions")),
            input=_new_items(request) if settings.get("conversation") else encode(request.messages, self.format),
            tool_choice=self.choice(request, _MODES, lambda name: {"type": "function", "name": name}),
            stream=True if request.on_text or settings.get("background") else None,
        )

    async def send(self, client: Any, body: JsonObject) -> Any:
        if client is self.users_client:
            return await call(client.responses.create, **body)
        return await self.post(client, "/responses", body)


class ChatModel(_OpenAIModel):
    provider = format = "openai-chat"
    workarounds = WORKAROUNDS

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
            tool_choice=self.choice(request, _MODES, lambda name: {"type": "function", "function": {"name": name}}),
            stream=True if request.on_text else None,
        )

    async def send(self, client: Any, body: JsonObject) -> Any:
        # OpenAI's reasoning models refuse `max_tokens`, and some other servers read nothing else.
        if "max_tokens" in body and self.is_vendors(str(getattr(client, "base_url", ""))):
            body = with_completion_tokens(body)
        if client is self.users_client:
            return await call(client.chat.completions.create, **body)
        return await self.post(client, "/chat/completions", body)


def _new_items(request: Request) -> list[JsonObject]:
    """What a conversation on the server does not hold yet: all that follows the model's latest turn."""
    messages = request.messages
    latest = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=None)
    if latest is None:
        return encode(messages, "openai")
    return encode(messages[latest:], "openai")[len(encode([messages[latest]], "openai")) :]


def _turn_in(error: Any) -> Reply | None:
    """Groq answers a call that it finds bad with an HTTP error, and Azure a prompt that it filters."""
    match error:
        case {"code": "content_filter"}:
            return Reply(stop="refusal", reason="content_filter")
        case {"error": dict(inner)}:
            return _turn_in(inner)
        case {"code": "tool_use_failed"}:
            text = (error.get("failed_generation") or "").strip()
            reply = read_text_calls(Reply(f"<tool_call>{text}</tool_call>" if text.startswith("{") else text))
            return replace(reply, stop="malformed", reason="tool_use_failed")
    return None
