"""Models behind boto3's Converse API."""

from collections.abc import Iterator, Sequence
from typing import Any

from toolrail.extras import needs_extra
from toolrail.formats import definitions, encode
from toolrail.formats.attachments import split, text_of
from toolrail.formats.wire import present
from toolrail.messages import Message
from toolrail.models.adapter import Adapter
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.spec import JsonObject

_INFERENCE = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP"}


class BedrockModel(Adapter):
    format = "bedrock"
    vendor_hosts = r"(vpce-[\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d+\.((vpce\.)?amazonaws\.com|api\.aws)"

    def connect(self) -> Any:
        with needs_extra("bedrock"):
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
        session, key = boto3.Session(), self.api_key
        client = session.client(
            "bedrock-runtime",
            endpoint_url=self.base_url,
            region_name=session.region_name or ("us-east-1" if self.is_elsewhere else None),
            # boto3's own 60 seconds are too few for a long turn, and its 10 connections for a busy service.
            config=Config(read_timeout=600, max_pool_connections=100, signature_version=UNSIGNED if key else None),
        )
        if key:  # A Bedrock API key. With it, AWS credentials are neither looked for nor sent.
            client.meta.events.register(
                "before-send", lambda request, **_: request.headers.update(Authorization=f"Bearer {key}")
            )
        return client

    def body(self, request: Request) -> JsonObject:
        settings, tool_config = request.settings, self._tool_config(request)
        inference = {name: settings.get(key) for key, name in _INFERENCE.items()}
        fields = {
            "modelId": self.name,
            "system": [{"text": request.system_prompt}] if request.system_prompt else None,
            "messages": encode(request.messages if tool_config else list(_as_prose(request.messages)), self.format),
            "toolConfig": tool_config,
            "inferenceConfig": {**settings.get("inferenceConfig", {}), **present(inference)} or None,
        }
        return present({**settings, **present(fields)}, *_INFERENCE)

    def _tool_config(self, request: Request) -> JsonObject | None:
        """Converse has no choice of "none": the only way to say it is to offer no tools."""
        if not request.tools or request.tool_choice == "none":
            return None
        choice = self.choice(request, {"required": {"any": {}}}, lambda name: {"tool": {"name": name}})
        return present({"tools": definitions(request.tools, self.format, request.strict), "toolChoice": choice})

    async def send(self, client: Any, body: JsonObject, stream: bool) -> Any:
        return (await call(client.converse_stream, **body))["stream"] if stream else await call(client.converse, **body)


def _as_prose(messages: Sequence[Message]) -> Iterator[Message]:
    """Calls and results, told in text: Converse refuses them as blocks in a request that offers no tools."""
    for message in messages:
        if message["role"] == "tool":
            yield {"role": "user", "content": f"[Result of {message['tool_call_id']}] {split(message, ())[0]}"}
        elif message["role"] == "assistant" and message.get("tool_calls"):
            calls = [
                f"[Call {entry['id']}] {entry['function']['name']} {entry['function']['arguments']}"
                for entry in message["tool_calls"]
            ]
            yield {"role": "assistant", "content": "\n".join([text_of(message.get("content")), *calls]).strip()}
        else:
            yield message
