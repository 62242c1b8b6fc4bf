"""Models behind the google-genai SDK. Settings are fields of its `GenerateContentConfig`."""

from typing import Any

from toolrail.extras import needs_extra
from toolrail.formats import definitions, encode
from toolrail.models.adapter import Adapter, renamed, with_settings
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.spec import JsonObject

_MODES = {"required": {"mode": "ANY"}, "none": {"mode": "NONE"}}


class GeminiModel(Adapter):
    format = "gemini"
    vendor_hosts = r"(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com"

    def connect(self) -> Any:
        with needs_extra("gemini"):
            import google.genai
        return google.genai.Client(
            api_key=self.api_key,
            vertexai=False if self.is_elsewhere else None,  # Else the environment could bring in Cloud credentials.
            # The SDK's own defaults are to wait for ever and never to retry.
            http_options={"base_url": self.base_url, "timeout": 600_000, "retry_options": {"attempts": 3}},
        )

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.aio.aclose()
        client.close()

    def body(self, request: Request) -> JsonObject:
        calling = self.choice(request, _MODES, lambda name: {"mode": "ANY", "allowed_function_names": [name]})
        if calling is None and request.strict and request.tools:
            calling = {"mode": "VALIDATED"}
        config = with_settings(
            renamed(request.settings, "max_tokens", "max_output_tokens"),
            definitions(request.tools, self.format, request.strict),
            system_instruction=request.system_prompt or None,
            tool_config=calling and {"function_calling_config": calling},
            automatic_function_calling={"disable": True},
        )
        return {"model": self.name, "contents": encode(request.messages, self.format), "config": config}

    async def send(self, client: Any, body: JsonObject, stream: bool) -> Any:
        models = client.models if client is self.users_client else client.aio.models
        return await call(models.generate_content_stream if stream else models.generate_content, **body)
