"""Models behind the anthropic SDK."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from toolrail.formats import definitions, encode
from toolrail.formats.anthropic import without_open_server_calls
from toolrail.formats.failures import BOUND_THINKING
from toolrail.formats.wire import without_nulls
from toolrail.models import claude
from toolrail.models.adapter import Adapter
from toolrail.models.base import Request
from toolrail.models.clients import call, only_this_key, post
from toolrail.models.request_fields import has_called, joined, with_settings
from toolrail.models.workarounds import WITHOUT_REASONING, Workaround
from toolrail.spec import JsonObject
from toolrail.utils.digits import read_wire
from toolrail.utils.extras import needs_extra

_MODES = {"required": {"type": "any"}, "none": {"type": "none"}}
_HEADERS = {"workspace_id": "anthropic-workspace-id", "user_profile_id": "anthropic-user-profile-id"}


def _mark(blocks: list[JsonObject]) -> list[JsonObject]:
    return [*blocks[:-1], {**blocks[-1], "cache_control": {"type": "ephemeral"}}]


def _unmark(blocks: list[JsonObject]) -> list[JsonObject]:
    return [without_nulls(block, "cache_control") for block in blocks]


def _cached(body: JsonObject) -> JsonObject:
    """Mark blocks, since Bedrock, Vertex and gateways take that too. The first mark lets other runs share a prefix."""
    if body.get("system"):
        body = {**body, "system": _mark(_blocks(body["system"]))}
    elif "tools" in body:
        body = {**body, "tools": _mark(body["tools"])}
    return {**body, "messages": claude.with_cache_marks(body["messages"], _mark)}


def _uncached(body: JsonObject) -> JsonObject:
    return claude.without_cache_marks(body, _unmark) | ({"tools": _unmark(body["tools"])} if "tools" in body else {})


def _dropping_stale_thinking(body: JsonObject) -> JsonObject:
    thinking = claude.dropping_stale_thinking(body.get("thinking"))
    if thinking is None:
        return body
    return {**body, "thinking": thinking, "betas": [*body.get("betas", ()), claude.BINDING_BETA]}


def _without_container(body: JsonObject) -> JsonObject:
    """Give up what was running in a container that has expired, as one may while a call waits for a person."""
    messages = without_open_server_calls(body["messages"])
    messages = [{**m, "content": [without_nulls(block, "caller") for block in m["content"]]} for m in messages]
    return {**without_nulls(body, "container"), "messages": messages}


class AnthropicModel(Adapter):
    provider = format = "anthropic"
    vendor_hosts = r"api\.anthropic\.com"
    workarounds = (
        Workaround("cache_control|prompt caching", _uncached),
        Workaround(BOUND_THINKING, _dropping_stale_thinking),
        Workaround(f"{BOUND_THINKING}|invalid.{{0,3}}signature", WITHOUT_REASONING, lasts=False),
        Workaround("container", _without_container, lasts=False),
    )

    def connect(self) -> Any:
        with needs_extra("anthropic"):
            import anthropic
        headers = only_this_key(self.api_key, "ANTHROPIC_CUSTOM_HEADERS", anthropic.omit) if self.is_elsewhere else None
        return anthropic.AsyncAnthropic(
            base_url=self.base_url, api_key=self.api_key, default_headers=headers, max_retries=0
        )

    def body(self, request: Request) -> JsonObject:
        settings = request.settings
        max_tokens = settings.get("max_tokens") or claude.default_max_tokens(self.name, settings.get("thinking"))
        body = with_settings(
            {"container": _container(request), **settings, "tool_choice": None},
            definitions(request.tools, self.format, request.strict, not claude.has_raised_strict_caps(self.name)),
            model=self.name,
            max_tokens=max_tokens,
            system=_system(request.system_prompt, settings.get("system")),
            messages=encode(request.messages, self.format),
            tool_choice=self._tool_choice(request),
            stream=True if request.on_text or max_tokens > claude.MOST_TOKENS_UNSTREAMED else None,
        )
        return _cached(body) if request.cache and "cache_control" not in repr(settings) else body

    def _tool_choice(self, request: Request) -> JsonObject | None:
        theirs = request.settings.get("tool_choice")
        ours: JsonObject | None = self.choice(request, _MODES, lambda name: {"type": "tool", "name": name})
        if theirs and not ours:
            ours = {"type": "auto"} if theirs["type"] in ("any", "tool") and has_called(request) else theirs
        return {**without_nulls(theirs, "type", "name"), **ours} if theirs and ours and ours["type"] != "none" else ours

    async def send(self, client: Any, body: JsonObject) -> Any:
        body = _with_headers(body)
        if client is self.users_client:
            return await call(client.messages.create, **_as_arguments(body, client.messages.create))
        from anthropic import AsyncStream

        if body.get("stream"):
            return await post(client, "/v1/messages", body, AsyncStream[object])
        # The SDK would round the numbers in a call's input. What is no JSON, such as a proxy's page, stays text.
        data = await post(client, "/v1/messages", body, None, bytes)
        return read_wire(data) if data.lstrip().startswith(b"{") else data.decode(errors="replace")


def _blocks(system: str | list[JsonObject] | None) -> list[JsonObject]:
    return [{"type": "text", "text": system}] if isinstance(system, str) else list(system or ())


def _system(ours: str | None, theirs: Any) -> Any:
    return joined(ours, theirs) if isinstance(theirs, str | None) else _blocks(ours or None) + _blocks(theirs)


def _container(request: Request) -> str | None:
    """Return the container in which the service is running code. The next request must name it."""
    latest: Mapping[str, Any] = next((m for m in reversed(request.messages) if m["role"] == "assistant"), {})
    container: str | None = latest.get("native", {}).get("metadata", {}).get("container")
    return container


def _with_headers(body: JsonObject) -> JsonObject:
    """Move into the headers those of the SDK's arguments that belong there."""
    headers = {header: body[key] for key, header in _HEADERS.items() if key in body} | body.get("extra_headers", {})
    if body.get("betas"):
        headers["anthropic-beta"] = ",".join(filter(None, [headers.get("anthropic-beta"), *body["betas"]]))
    return without_nulls({**body, "extra_headers": headers or None}, "betas", *_HEADERS)


def _as_arguments(body: JsonObject, create: Callable[..., Any]) -> JsonObject:
    """Move the fields that `create` does not name, such as those of a beta, into `extra_body`."""
    parameters = inspect.signature(create).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return body
    unnamed = {key: value for key, value in body.items() if key not in parameters}
    return without_nulls({**body, "extra_body": unnamed | body.get("extra_body", {}) or None}, *unnamed)
