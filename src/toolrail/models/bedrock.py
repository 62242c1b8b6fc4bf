"""Models behind boto3's Converse API."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from toolrail.formats import definitions, encode
from toolrail.formats.attachments import split, text_of
from toolrail.formats.failures import BOUND_THINKING
from toolrail.formats.wire import without_nulls
from toolrail.models import claude
from toolrail.models.adapter import Adapter
from toolrail.models.base import Request
from toolrail.models.clients import call
from toolrail.models.request_fields import has_called, readable_by
from toolrail.models.workarounds import WITHOUT_REASONING, Workaround, without
from toolrail.spec import JsonObject
from toolrail.transcript import Message
from toolrail.utils.escaping import well_formed
from toolrail.utils.extras import needs_extra

_INFERENCE = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP"}
_MODEL_FIELDS = "additionalModelRequestFields"
_CACHES = r"claude-(?!v2|instant|3-(haiku|sonnet|opus)|3-5-sonnet)|amazon\.nova"


def _mark(blocks: list[JsonObject]) -> list[JsonObject]:
    return [*blocks, {"cachePoint": {"type": "default"}}]


def _unmark(blocks: list[JsonObject]) -> list[JsonObject]:
    return [block for block in blocks if "cachePoint" not in block]


def _with_tools(body: JsonObject, change: claude.ChangeBlocks) -> JsonObject:
    config = body.get("toolConfig")
    return {**body, "toolConfig": {**config, "tools": change(config["tools"])}} if config else body


def _cached(body: JsonObject) -> JsonObject:
    """Add cache points. The first lets other runs share a prefix. Nova takes none among tools or after a result."""
    is_claude = "claude" in body["modelId"]

    def mark_message(blocks: list[JsonObject]) -> list[JsonObject]:
        return _mark(blocks) if is_claude or "toolResult" not in blocks[-1] else blocks

    if "system" in body:
        body = {**body, "system": _mark(body["system"])}
    elif is_claude:
        body = _with_tools(body, _mark)
    return {**body, "messages": claude.with_cache_marks(body["messages"], mark_message)}


def _uncached(body: JsonObject) -> JsonObject:
    return _with_tools(claude.without_cache_marks(body, _unmark), _unmark)


def _dropping_stale_thinking(body: JsonObject) -> JsonObject:
    fields = body.get(_MODEL_FIELDS, {})
    thinking = claude.dropping_stale_thinking(fields.get("thinking"))
    if thinking is None:
        return body
    betas = [*fields.get("anthropic_beta", ()), claude.BINDING_BETA]
    return {**body, _MODEL_FIELDS: {**fields, "thinking": thinking, "anthropic_beta": betas}}


def _with_results_alone(body: JsonObject) -> JsonObject:
    messages = []
    for message in body["messages"]:
        results = [block for block in message["content"] if "toolResult" in block]
        rest = message["content"][len(results) :]
        if message["role"] == "user" and results and _unmark(rest):
            messages += [{"role": "user", "content": results}, {"role": "assistant", "content": [{"text": "OK."}]}]
            message = {"role": "user", "content": rest}
        messages.append(message)
    return {**body, "messages": messages}


def _without_status(body: JsonObject) -> JsonObject:
    def changed(block: JsonObject) -> JsonObject:
        return {"toolResult": without_nulls(block["toolResult"], "status")} if "toolResult" in block else block

    return {**body, "messages": [{**m, "content": list(map(changed, m["content"]))} for m in body["messages"]]}


class BedrockModel(Adapter):
    provider = format = "bedrock"
    vendor_hosts = r"(vpce-[\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d+\.((vpce\.)?amazonaws\.com|api\.aws)"
    workarounds = (
        Workaround("cachePoint|prompt caching", _uncached),
        Workaround(BOUND_THINKING, _dropping_stale_thinking),
        Workaround(f"{BOUND_THINKING}|signature|reasoning.?content", WITHOUT_REASONING, lasts=False),
        Workaround("tool result blocks cannot be provided in the same turn", _with_results_alone),  # Llama and others
        Workaround("status field", _without_status),  # Writer
        Workaround("InvokeModelWithResponseStream|in streaming mode", without("stream")),
    )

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
            config=Config(
                read_timeout=600,
                max_pool_connections=100,
                retries={"total_max_attempts": 1},
                signature_version=UNSIGNED if key else None,
            ),
        )
        if key:  # A Bedrock API key. With it, AWS credentials are neither looked for nor sent.
            client.meta.events.register(
                "before-send", lambda request, **_: request.headers.update(Authorization=f"Bearer {key}")
            )
        return client

    def body(self, request: Request) -> JsonObject:
        settings, tool_config = request.settings, self._tool_config(request)
        ours = {name: settings.get(key) for key, name in _INFERENCE.items()}
        inference = {**settings.get("inferenceConfig", {}), **without_nulls(ours)}
        if claude.is_current(self.name):  # Bedrock's own default is 4,096.
            thinking = settings.get(_MODEL_FIELDS, {}).get("thinking")
            inference.setdefault("maxTokens", claude.default_max_tokens(self.name, thinking))
        system = [{"text": request.system_prompt}] if request.system_prompt else []
        fields = {
            "modelId": self.name,
            "system": system + [block for block in settings.get("system") or () if block not in system] or None,
            "messages": encode(request.messages if tool_config else list(_as_prose(request.messages)), self.format),
            "toolConfig": tool_config,
            "inferenceConfig": inference or None,
            "stream": bool(request.on_text) or inference.get("maxTokens", 0) > claude.MOST_TOKENS_UNSTREAMED,
        }
        body = without_nulls({**settings, **fields}, "tools", *_INFERENCE)
        caches = request.cache and re.search(_CACHES, self.name) and "cachePoint" not in repr(settings)
        return _cached(body) if caches else body

    def _tool_config(self, request: Request) -> JsonObject | None:
        """Build `toolConfig`. Converse has no choice of "none": the only way to say it is to offer no tools."""
        theirs = request.settings.get("toolConfig") or {}
        tools = definitions(readable_by(self.name, request.tools), self.format, request.strict)
        tools += [*(request.settings.get("tools") or ()), *theirs.get("tools", ())]
        if not tools or request.tool_choice == "none":
            return None
        choice = self.choice(request, {"required": {"any": {}}}, lambda name: {"tool": {"name": name}})
        return without_nulls(
            {"tools": tools, "toolChoice": choice or (None if has_called(request) else theirs.get("toolChoice"))}
        )

    async def send(self, client: Any, body: JsonObject) -> Any:
        # boto3 would send a lone surrogate, for the service to refuse.
        arguments = well_formed(without_nulls(body, "stream"))
        if body.get("stream"):
            return (await call(client.converse_stream, **arguments))["stream"]
        return await call(client.converse, **arguments)


def _as_prose(messages: Sequence[Message]) -> Iterator[Message]:
    """Tell calls and results in text: Converse refuses them as blocks in a request that offers no tools."""
    for message in messages:
        if message["role"] == "tool":
            yield {"role": "user", "content": f"[Result of {message['tool_call_id']}] {split(message)[0]}"}
        elif message["role"] == "assistant" and message.get("tool_calls"):
            calls = [
                f"[Call {entry['id']}] {entry['function']['name']} {entry['function']['arguments']}"
                for entry in message["tool_calls"]
            ]
            yield {"role": "assistant", "content": "\n".join([text_of(message.get("content")), *calls]).strip()}
        else:
            yield message
