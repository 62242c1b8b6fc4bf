"""Each provider's real SDK, pointed at a loopback server, and used as its own documentation uses it."""

from collections.abc import Callable
from dataclasses import dataclass

import toolrail


def openai_client(url, sync=True):
    import openai

    return (openai.OpenAI if sync else openai.AsyncOpenAI)(base_url=f"{url}/v1", api_key="x")


def anthropic_client(url, sync=True):
    import anthropic

    return (anthropic.Anthropic if sync else anthropic.AsyncAnthropic)(base_url=url, api_key="x")


def gemini_client(url):
    from google import genai

    return genai.Client(api_key="x", vertexai=False, http_options={"base_url": url})


def bedrock_client(url):
    import boto3

    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x"}
    return boto3.client("bedrock-runtime", endpoint_url=url, region_name="us-east-1", **keys)


def ollama_client(url):
    import ollama

    return ollama.Client(host=url)


def mistral_client(url):
    from mistralai.client import Mistral

    return Mistral(api_key="x", server_url=url)


def ask_chat(client, messages, tools, stream):
    return client.chat.completions.create(model="m", messages=messages, tools=tools, stream=stream)


def ask_responses(client, messages, tools, stream):
    return client.responses.create(model="m", input=messages, tools=tools, stream=stream)


def ask_anthropic(client, messages, tools, stream):
    return client.messages.create(model="m", max_tokens=99, messages=messages, tools=tools, stream=stream)


def ask_gemini(client, messages, tools, stream):
    generate = client.models.generate_content_stream if stream else client.models.generate_content
    return generate(model="m", contents=messages, config={"tools": tools})


def ask_bedrock(client, messages, tools, stream):
    arguments = {"modelId": "m", "messages": messages, "toolConfig": {"tools": tools}}
    return client.converse_stream(**arguments)["stream"] if stream else client.converse(**arguments)


def ask_ollama(client, messages, tools, stream):
    return client.chat(model="m", messages=messages, tools=tools, stream=stream)


def ask_mistral(client, messages, tools, stream):
    return (client.chat.stream if stream else client.chat.complete)(model="m", messages=messages, tools=tools)


def ask_litellm(url, messages, tools, stream):
    import litellm

    return litellm.completion("anthropic/m", messages, tools=tools, stream=stream, api_base=url, api_key="x")


@dataclass
class Sdk:
    format: str
    connect: Callable
    ask: Callable


SDKS = {
    "openai-chat": Sdk("openai-chat", openai_client, ask_chat),
    "openai": Sdk("openai", openai_client, ask_responses),
    "anthropic": Sdk("anthropic", anthropic_client, ask_anthropic),
    "gemini": Sdk("gemini", gemini_client, ask_gemini),
    "bedrock": Sdk("bedrock", bedrock_client, ask_bedrock),
    "ollama": Sdk("ollama", ollama_client, ask_ollama),
    "mistral": Sdk("openai-chat", mistral_client, ask_mistral),
    "litellm": Sdk("litellm", str, ask_litellm),
}
NATIVE = ["openai-chat", "openai", "anthropic", "gemini", "bedrock"]
"""One model provider for each API."""


def address(provider, server):
    """The model's name and `base_url`. LiteLLM is sent to the Anthropic side, so that it has to translate."""
    name = "litellm:anthropic/m" if provider == "litellm" else f"{provider}:m"
    return name, server.url + ("/v1" if provider.startswith("openai") else "")


def agent_on(provider, server, tools=(), **options):
    name, url = address(provider, server)
    return toolrail.Agent(name, list(tools), base_url=url, api_key="x", **options)
