"""From "provider:name" to a model."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from toolrail.errors import UsageError
from toolrail.models.base import Connection, Model
from toolrail.models.retries import MAX_RETRIES
from toolrail.utils.checks import require

_ADAPTERS = {
    "openai": ("openai", "ResponsesModel"),
    "openai-chat": ("openai_chat", "ChatModel"),
    "anthropic": ("anthropic", "AnthropicModel"),
    "gemini": ("gemini", "GeminiModel"),
    "bedrock": ("bedrock", "BedrockModel"),
    "ollama": ("ollama", "ollama_model"),
    "litellm": ("openai_chat", "LiteLLMModel"),
}
PROVIDERS = tuple(_ADAPTERS)


def make_model(
    name: str,
    *,
    client: Any = None,
    base_url: str | None = None,
    api_key: str | None = None,
    settings: Mapping[str, Any] | None = None,
    max_retries: int = MAX_RETRIES,
) -> Model:
    """Make the model that "provider:name" names. It needs neither a key nor the network.

    Args:
        client: Your own SDK client, sync or async, which already has its address and key.
        base_url: The address of a compatible server or a gateway. The vendor's own key is not sent there.
        api_key: The key to send, in place of the one that the SDK finds.
        settings: The provider's own request fields. They go over those of the agent.
        max_retries: How often a turn is asked for again, when the provider is busy or the answer breaks off.
    """
    provider, _, model = name.partition(":") if isinstance(name, str) else ("", "", "")
    if provider not in _ADAPTERS or not model.strip():
        raise UsageError(f'A model is "provider:name", not {name!r}. The providers: {", ".join(PROVIDERS)}.')
    if client is not None and (base_url or api_key):
        raise UsageError("A client has its own address and key: give client=, or base_url= and api_key=, not both.")
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise UsageError("base_url must start with http:// or https://.")
    require(isinstance(settings, Mapping | None), "settings is a mapping of the provider's request fields")
    require(type(max_retries) is int and max_retries >= 0, "max_retries must be a whole number, 0 or more")
    connection = Connection(client, base_url, api_key, dict(settings or {}), max_retries)
    module, adapter = _ADAPTERS[provider]
    made: Model = getattr(import_module(f"toolrail.models.{module}"), adapter)(model, connection)
    return made


def at_address(model: Model, base_url: str) -> Model:
    """Return the same built-in model, with its settings, on another server. Its key and its client stay behind."""
    from toolrail.models.adapter import Adapter

    if not isinstance(model, Adapter):
        raise UsageError('base_url goes with a model named "provider:name".')
    old = model.connection
    return make_model(model.full_name, base_url=base_url, settings=old.settings, max_retries=old.max_retries)


def as_model(model: str | Model, **connection: Any) -> Model:
    """Return the model of that name, or the object itself."""
    if isinstance(model, str):
        return make_model(model, **connection)
    require(isinstance(model, Model), 'A model is "provider:name", or an object with an async respond(request)')
    require(not any(connection.values()), 'client, base_url and api_key go with a model named "provider:name"')
    return model
