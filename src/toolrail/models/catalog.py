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

    **Providers.** The providers differ in these ways. OpenAI's Responses is sent the whole history each time, unless
    `conversation` is set. Anthropic's `betas` go in the header, and some of its models refuse a forced `tool_choice`.
    Its `max_tokens` defaults to 64,000 from Claude 4.5 on, and otherwise to 8,192 (Claude 3: 4,096) plus any thinking
    budget. Above 8,192, Anthropic and Bedrock turns are always streamed, so that a long one does not time out. For
    `tool_choice="none"`, Bedrock and Ollama are offered no tools, and Bedrock is told earlier calls as text. Ollama
    ignores a forced choice, and takes sampling settings in `options`. A `client` for Ollama is OpenAI's, and uses the
    compatible endpoint, which can neither set the window nor refuse a long prompt. Gemini's Interactions API is not
    read. Qwen, Llama, GLM, DeepSeek, MiniMax, gpt-oss and Nova get nested schemas, since they are reported to misread
    `$ref`.

    **Refusals.** Some refusals are answered by a changed request, with a warning in the log. The request then goes
    without what was refused: thinking after a change of tools or prompt, another server's reasoning, `stream_options`,
    a result's `status`, streaming, cache marks, code in an expired container, or files. DeepSeek gets an empty
    `reasoning_content`, Azure `max_completion_tokens`, and Mistral ids of nine characters. A model that refuses a
    user's message right after results gets a turn of "OK." between them. An outage never changes a request.

    **Clients.** `client` is an `OpenAI` or `AsyncOpenAI` for `openai`, `openai-chat` and `ollama`, and an `Anthropic`
    or `AsyncAnthropic` for `anthropic`. It is a `genai.Client` or its `.aio` for `gemini`, boto3's `bedrock-runtime`
    for `bedrock`, and a `litellm.Router` for `litellm`. Your own client keeps its own retries until an answer begins.

    **Settings.** `settings` are the arguments of the SDK's own call, or the fields of Gemini's config. None removes a
    field, and a system prompt there is added after the agent's. A turn may take over ten minutes only if you raise the
    SDK's `timeout` there. No cache marks are added through LiteLLM, or if `settings` has your own `cache_control`.

    **Keys.** For Bedrock, `api_key` is a Bedrock API key. An address in the SDK's own variable, such as
    `OPENAI_BASE_URL`, gets the SDK's own key. LiteLLM may read more from the environment than the key that toolrail
    sets.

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
