"""Models behind the google-genai SDK. Settings are fields of its `GenerateContentConfig`."""

import re
from typing import Any

from toolrail.formats import definitions, encode
from toolrail.formats.wire import as_dict, without_nulls
from toolrail.models.adapter import Adapter
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.models.request_fields import has_called, joined, renamed, with_settings
from toolrail.models.workarounds import WITHOUT_REASONING, Workaround
from toolrail.spec import JsonObject
from toolrail.utils.escaping import well_formed
from toolrail.utils.extras import needs_extra

_MODES = {"required": {"mode": "ANY"}, "none": {"mode": "NONE"}}
_BESIDE_OURS = "include_server_side_tool_invocations"


class GeminiModel(Adapter):
    provider = format = "gemini"
    vendor_hosts = r"(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com"
    # The Gemini API and Vertex refuse each other's signatures.
    workarounds = (Workaround("thought.?signature", WITHOUT_REASONING, lasts=False),)

    def connect(self) -> Any:
        with needs_extra("gemini"):
            import google.genai
        return google.genai.Client(
            api_key=self.api_key,
            vertexai=False if self.is_elsewhere else None,  # Else the environment could bring in Cloud credentials.
            http_options={"base_url": self.base_url, "timeout": 600_000},  # The SDK would wait for ever.
        )

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.aio.aclose()
        client.close()

    def body(self, request: Request) -> JsonObject:
        settings = renamed(request.settings, "max_tokens", "max_output_tokens")
        config = with_settings(
            settings,
            definitions(request.tools, self.format, request.strict),
            system_instruction=_instruction(request.system_prompt, settings.get("system_instruction")),
            tool_config=self._tool_config(request) or None,
            automatic_function_calling={"disable": True},
        )
        contents = encode(request.messages, self.format)
        return {"model": self.name, "contents": contents, "config": config, "stream": bool(request.on_text)}

    def _tool_config(self, request: Request) -> JsonObject:
        theirs = request.settings.get("tool_config") or {}
        config = dict(theirs) if isinstance(theirs, dict) else theirs.model_dump(exclude_none=True)
        calling = as_dict(config.get("function_calling_config"))
        if calling.get("mode") == "ANY" and has_called(request):
            calling = {"mode": "AUTO"}
        if request.strict and request.tools and calling.get("mode", "AUTO") == "AUTO":
            calling["mode"] = "VALIDATED"
        ours = self.choice(request, _MODES, lambda name: {"mode": "ANY", "allowed_function_names": [name]})
        return without_nulls({**config, "function_calling_config": ours or calling or None})

    async def send(self, client: Any, body: JsonObject) -> Any:
        models = client.models if client is self.users_client else client.aio.models
        config = body["config"]
        # Gemini 3 takes its own tools beside ours only with this. Earlier models and Vertex refuse it.
        if len(config.get("tools", ())) > 1 and not (models.vertexai or re.search("gemini-[12]", self.name)):
            config = {**config, "tool_config": {_BESIDE_OURS: True, **config.get("tool_config", {})}}
        generate = models.generate_content_stream if body["stream"] else models.generate_content
        return await call(
            generate, model=body["model"], contents=well_formed(body["contents"]), config=well_formed(config)
        )


def _instruction(ours: str | None, theirs: Any) -> Any:
    if isinstance(theirs, str | None):
        return joined(ours, theirs)
    return [ours, *(theirs if isinstance(theirs, list) else [theirs])] if ours else theirs
