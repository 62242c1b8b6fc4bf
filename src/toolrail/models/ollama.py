"""Models behind Ollama's own API. Its compatible one cannot set the window, and cuts a long prompt in silence."""

import re
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from toolrail.errors import ProviderError
from toolrail.formats import definitions, encode
from toolrail.formats.wire import without_nulls
from toolrail.messages import Reply
from toolrail.models.adapter import Adapter
from toolrail.models.base import Connection, Request
from toolrail.models.openai_chat import ChatModel
from toolrail.models.request_fields import renamed, with_settings
from toolrail.spec import JsonObject
from toolrail.utils.digits import read_wire
from toolrail.utils.extras import needs_extra

_NOT_OPTIONS = re.compile(
    r"options|format|think|keep_alive|stream|tools|truncate|shift|(top_)?logprobs|timeout|extra_\w+"
)
"""The settings that are fields of the request. Ollama reads all others only inside `options`."""


def ollama_model(name: str, connection: Connection) -> Adapter:
    if connection.client is not None:
        return _ThroughOpenAIClient(name, connection)
    root = (connection.base_url or "http://127.0.0.1:11434").rstrip("/").removesuffix("/v1")
    return OllamaModel(name, replace(connection, base_url=root))


class OllamaModel(Adapter):
    """It speaks plain HTTP, since Ollama's SDK drops most of a schema, and the ids of calls."""

    provider = format = "ollama"

    def connect(self) -> Any:
        with needs_extra("ollama"):
            import httpx2
        headers = {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"}
        return httpx2.AsyncClient(base_url=self.base_url or "", headers=headers, timeout=httpx2.Timeout(600, connect=5))

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.aclose()

    def reply_in(self, error: ProviderError) -> Reply | None:
        return _unparsed_call(error) or super().reply_in(error)

    def body(self, request: Request) -> JsonObject:
        settings = renamed(request.settings, "max_tokens", "num_predict")
        options = {key: settings.pop(key) for key in list(settings) if not _NOT_OPTIONS.fullmatch(key)}
        system = [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []
        return with_settings(
            # Ollama then reports a full window, where it would discard the start of the prompt.
            {"truncate": False, "shift": False, **settings},
            _tools(request),
            model=self.name,
            messages=system + encode(request.messages, self.format),
            options=without_nulls({**settings.get("options", {}), **options}) or None,
            stream=bool(request.on_text or settings.get("stream")),
        )

    async def send(self, client: Any, body: JsonObject) -> Any:
        content = to_json(without_nulls(body, "extra_body", "extra_headers", "timeout") | body.get("extra_body", {}))
        headers, timeout = body.get("extra_headers"), body.get("timeout", client.timeout)
        asked = client.build_request("POST", "/api/chat", content=content, headers=headers, timeout=timeout)
        response = await client.send(asked, stream=body["stream"])
        if not response.is_success:
            from httpx2 import HTTPStatusError

            await response.aread()
            raise HTTPStatusError(f"{response.status_code} {response.text}", request=asked, response=response)
        return _lines(response) if body["stream"] else read_wire(response.content)


class _ThroughOpenAIClient(ChatModel):
    provider = "ollama"

    def tools(self, request: Request) -> list[JsonObject]:
        return _tools(request)

    def choice(self, *_: Any) -> None:
        return None

    def reply_in(self, error: ProviderError) -> Reply | None:
        return _unparsed_call(error) or super().reply_in(error)


def _unparsed_call(error: ProviderError) -> Reply | None:
    """Ollama answers HTTP 500 when it cannot parse the call that the model wrote."""
    return Reply(stop="malformed", reason="unparsed_tool_call") if "error parsing tool call" in str(error) else None


def _tools(request: Request) -> list[JsonObject]:
    """Ollama has no `tool_choice`: the only way to say "none" is to offer no tools."""
    return [] if request.tool_choice == "none" else definitions(request.tools, "ollama", request.strict)


async def _lines(response: Any) -> AsyncIterator[JsonObject]:
    pending = b""
    try:
        async for data in response.aiter_bytes():  # Not `aiter_lines`, which also breaks at U+0085 inside a string.
            *lines, pending = (pending + data).split(b"\n")
            for line in filter(None, lines):
                yield read_wire(line)
        if pending.strip():
            yield read_wire(pending)
    finally:
        await response.aclose()
