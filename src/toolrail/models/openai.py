"""Models behind the openai SDK: Responses, Chat Completions and every server that is compatible with them."""

from dataclasses import replace
from typing import Any, ClassVar

from toolrail.errors import ProviderError
from toolrail.extras import needs_extra
from toolrail.formats import definitions, encode, read_text_calls
from toolrail.models.adapter import Adapter, renamed, with_settings
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.models.direct import only_this_key, post
from toolrail.replies import Reply
from toolrail.spec import JsonObject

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
        return openai.AsyncOpenAI(base_url=self.base_url, api_key=self.api_key, default_headers=headers)

    async def post(self, client: Any, path: str, body: JsonObject, stream: bool) -> Any:
        from openai import AsyncStream

        return await post(client, path, body, AsyncStream[object] if stream else None, security={"bearer_auth": True})


class ResponsesModel(_OpenAIModel):
    format = "openai"

    def body(self, request: Request) -> JsonObject:
        return with_settings(
            renamed(request.settings, "max_tokens", "max_output_tokens"),
            definitions(request.tools, self.format, request.strict),
            model=self.name,
            instructions=request.system_prompt or None,
            input=encode(request.messages, self.format),
            tool_choice=self.choice(request, _MODES, lambda name: {"type": "function", "name": name}),
            stream=True if request.on_text else None,
        )

    async def send(self, client: Any, body: JsonObject, stream: bool) -> Any:
        if client is self.users_client:
            return await call(client.responses.create, **body)
        return await self.post(client, "/responses", body, stream)


class ChatModel(_OpenAIModel):
    format = "openai-chat"

    def tools(self, request: Request) -> list[JsonObject]:
        return definitions(request.tools, self.format, request.strict)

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

    async def send(self, client: Any, body: JsonObject, stream: bool) -> Any:
        # OpenAI's reasoning models refuse `max_tokens`, and some other servers read nothing else.
        if "max_tokens" in body and self.is_vendors(str(getattr(client, "base_url", ""))):
            body = renamed(body, "max_tokens", "max_completion_tokens")
        if client is self.users_client:
            return await call(client.chat.completions.create, **body)
        return await self.post(client, "/chat/completions", body, stream)

    async def respond(self, request: Request) -> Reply:
        try:
            return await super().respond(request)
        except ProviderError as error:
            if reply := _rejected_call(getattr(error.__cause__, "body", None)):
                return reply
            raise


class OllamaModel(ChatModel):
    """Through Ollama's compatible endpoint, which has no `tool_choice` and keeps as little of a schema as its own."""

    vendor_hosts = None

    def __init__(self, name: str, client: Any, base_url: str | None, api_key: str | None) -> None:
        root = (base_url or "http://127.0.0.1:11434").rstrip("/").removesuffix("/v1")
        super().__init__(name, client, f"{root}/v1", api_key)

    def tools(self, request: Request) -> list[JsonObject]:
        return definitions(request.tools, "ollama", request.strict)

    def body(self, request: Request) -> JsonObject:
        return super().body(replace(request, tools=()) if request.tool_choice == "none" else request)


def _rejected_call(error: Any) -> Reply | None:
    """Groq checks a call itself, and answers a bad one with an HTTP error. The model can still try again."""
    match error:
        case {"error": dict(inner)}:
            return _rejected_call(inner)
        case {"code": "tool_use_failed"}:
            text = (error.get("failed_generation") or "").strip()
            reply = read_text_calls(Reply(f"<tool_call>{text}</tool_call>" if text.startswith("{") else text))
            return replace(reply, stop="malformed")
    return None
