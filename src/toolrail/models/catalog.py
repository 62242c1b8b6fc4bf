"""From "provider:name" to a model."""

from importlib import import_module
from typing import Any

from toolrail.errors import UsageError
from toolrail.models.base import Model

_ADAPTERS = {
    "openai": ("openai", "ResponsesModel"),
    "openai-chat": ("openai", "ChatModel"),
    "anthropic": ("anthropic", "AnthropicModel"),
    "gemini": ("gemini", "GeminiModel"),
    "bedrock": ("bedrock", "BedrockModel"),
    "ollama": ("openai", "OllamaModel"),
    "litellm": ("litellm", "LiteLLMModel"),
}
PROVIDERS = tuple(_ADAPTERS)


def make_model(name: str, *, client: Any = None, base_url: str | None = None, api_key: str | None = None) -> Model:
    """The model that "provider:name" names. Needs neither a key nor the network.

    `client` is the user's own SDK client, sync or async, which already has its address and key.
    """
    provider, _, model = name.partition(":")
    if provider not in _ADAPTERS or not model.strip():
        raise UsageError(f'A model is "provider:name", not {name!r}. The providers: {", ".join(PROVIDERS)}.')
    if client is not None and (base_url or api_key):
        raise UsageError("A client has its own address and key: give client=, or base_url= and api_key=, not both.")
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise UsageError("base_url must start with http:// or https://.")
    module, adapter = _ADAPTERS[provider]
    made: Model = getattr(import_module(f"toolrail.models.{module}"), adapter)(model, client, base_url, api_key)
    return made
