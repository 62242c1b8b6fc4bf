"""The adapters, through the real SDKs: requests, keys, clients and failures."""

import asyncio
import gc
import json

import pytest

from tests.formats.test_history import ASK, PAY, result, turn
from tests.models.asking import model_on, respond, seen
from tests.providers import sdks
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say, chat_chunk
from tests.providers.sdks import NATIVE
from tests.support import eventually
from toolrail.errors import ProviderError, UsageError
from toolrail.models import PROVIDERS, Request, make_model
from toolrail.schema.names import tool_alias
from toolrail.spec import ToolSpec
from toolrail.transcript import Usage


async def ignore(text):
    pass


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("gpt", {}, "provider:name"),
        ("openai:", {}, "provider:name"),
        ("llama3:8b", {}, "ollama"),
        ("openai:m", {"base_url": "localhost:8080"}, "http://"),
        ("openai:m", {"client": object(), "api_key": "x"}, "not both"),
    ],
)
def test_a_wrong_model_gets_advice(name, options, advice):
    with pytest.raises(UsageError, match=advice):
        make_model(name, **options)


def test_a_name_may_hold_colons():
    with Loopback(["Hi."]) as server:
        respond(make_model("ollama:qwen3:8b", base_url=server.url))
    assert (server.requests[0].path, server.requests[0].body["model"]) == ("/api/chat", "qwen3:8b")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_system_prompt_and_max_tokens_arrive_and_no_tools_means_no_key(provider):
    text = json.dumps(seen(provider, system_prompt="Be brief.", settings={"max_tokens": 777}, tool_choice="none").body)
    assert "Be brief." in text
    assert "777" in text
    assert "tool" not in text


@pytest.mark.parametrize(
    ("provider", "choice", "expected"),
    [
        ("openai-chat", "required", '"tool_choice": "required"'),
        ("openai-chat", "a.b", f'"tool_choice": {{"type": "function", "function": {{"name": "{tool_alias("a.b")}"}}}}'),
        ("openai", "a.b", f'"tool_choice": {{"type": "function", "name": "{tool_alias("a.b")}"}}'),
        ("anthropic", "required", '"tool_choice": {"type": "any"}'),
        ("anthropic", "none", '"tool_choice": {"type": "none"}'),
        ("anthropic", "a.b", f'"tool_choice": {{"type": "tool", "name": "{tool_alias("a.b")}"}}'),
        ("gemini", "none", '"mode": "NONE"'),
        ("gemini", "a.b", '["a.b"]'),
        ("bedrock", "required", '"toolChoice": {"any": {}}'),
        ("bedrock", "a.b", f'"toolChoice": {{"tool": {{"name": "{tool_alias("a.b")}"}}}}'),
    ],
)
def test_tool_choice(provider, choice, expected):
    assert expected in json.dumps(seen(provider, tools=[ToolSpec("a.b", "", PAY.parameters)], tool_choice=choice).body)


@pytest.mark.parametrize("provider", ["bedrock", "ollama"])
def test_without_a_choice_of_none_no_tools_are_offered(provider):
    body = seen(provider, messages=[ASK, turn("a"), result("a", "Paid 5.")], tools=[PAY], tool_choice="none").body
    assert not {"tools", "toolConfig"} & set(body)
    assert "Paid 5." in str(body)


def test_settings_are_read_as_the_sdk_reads_them():
    search = {"type": "web_search"}
    settings = {"extra_body": {"top_k": 3}, "extra_headers": {"X-Team": "a"}, "timeout": 9, "tools": [search]}
    request = seen("openai", tools=[PAY], settings=settings)
    assert set(request.body) == {"model", "input", "tools", "top_k"}
    assert (request.body["tools"][1], request.headers["x-team"]) == (search, "a")
    assert request.headers["content-type"] == "application/json"


def test_a_long_anthropic_turn_is_streamed():
    assert seen("anthropic", settings={"max_tokens": 64_000}).body["stream"] is True


@pytest.mark.parametrize("on_text", [None, ignore], ids=["plain", "streamed"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_usage_means_the_same_everywhere(provider, on_text):
    with Loopback(["Hi."]) as server:
        usage = respond(model_on(provider, server), on_text=on_text).usage
    cached, written = (0 if provider == "ollama" else 40), (10 if provider in ("anthropic", "litellm") else 0)
    assert usage == Usage(100, 30, cached, usage.reasoning_tokens, written)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_vendors_credentials_never_go_to_another_address(provider, monkeypatch):
    names = """OPENAI_API_KEY OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN
        GOOGLE_API_KEY GEMINI_API_KEY AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN
        AWS_BEARER_TOKEN_BEDROCK"""
    for name in names.split():
        monkeypatch.setenv(name, "dummy-for-the-vendor")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: dummy-for-the-vendor\nauthorization: Bearer dummy-for-the-vendor")
    monkeypatch.delenv("TOOLRAIL_MODEL_API_KEY", raising=False)
    assert "for-the-vendor" not in str(seen(provider, api_key=None).headers)
    monkeypatch.setenv("TOOLRAIL_MODEL_API_KEY", "dummy-for-this-server")
    assert "for-this-server" in str(seen(provider, api_key=None).headers)


@pytest.mark.parametrize(
    ("name", "url", "elsewhere"),
    [
        ("openai:m", "https://eu.api.openai.com/v1", False),
        ("openai:m", "http://api.openai.com/v1", True),
        ("openai:m", "https://api.openai.com.example.com/v1", True),
        ("anthropic:m", "https://api.openai.com", True),
        ("bedrock:m", "https://bedrock-runtime.eu-west-1.amazonaws.com", False),
        ("bedrock:m", "https://bedrock-runtime.s3.amazonaws.com", True),
        ("ollama:m", None, True),
    ],
)
def test_which_addresses_are_the_vendors_own(name, url, elsewhere):
    assert make_model(name, base_url=url).is_elsewhere is elsewhere


def test_a_missing_key_is_a_provider_error_when_asked(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_ADMIN_KEY", raising=False)
    with Loopback() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = make_model("openai:m")
        with pytest.raises(ProviderError, match="OPENAI_API_KEY"):
            respond(model)


@pytest.mark.parametrize("on_text", [None, ignore], ids=["plain", "streamed"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_refused_request_is_a_provider_error_with_its_cause(provider, on_text):
    with Loopback() as server, pytest.raises(ProviderError, match="no more turns") as caught:
        respond(model_on(provider, server), on_text=on_text)
    assert not type(caught.value.__cause__).__module__.startswith(("toolrail", "builtins"))


def test_the_listeners_own_error_is_not_blamed_on_the_provider():
    async def fail(text):
        raise KeyError(text)

    with Loopback(["Hi."]) as server, pytest.raises(KeyError):
        respond(model_on("openai-chat", server), on_text=fail)


@pytest.mark.parametrize("provider", NATIVE)
def test_a_loop_reuses_its_connection_and_closes_it_at_its_end(provider):
    async def twice():
        return [(await model.respond(Request([ASK]))).text for _ in range(2)]

    with Loopback("abcd") as server:
        model = model_on(provider, server)
        assert asyncio.run(twice()) + asyncio.run(twice()) == list("abcd")
        assert len({request.port for request in server.requests}) == 2
        assert eventually(lambda: not server.connections)


def test_a_dropped_model_closes_its_connection_on_a_loop_that_lives_on(recwarn):
    async def use_and_drop():
        model = model_on("openai", server)
        model.cycle = model
        await model.respond(Request([ASK]))
        del model
        gc.collect()
        return await asyncio.to_thread(eventually, lambda: not server.connections)

    gc.collect()
    recwarn.clear()
    with Loopback(["Hi."]) as server:
        assert asyncio.run(use_and_drop())
    assert not [warning for warning in recwarn if warning.category is ResourceWarning]


CLIENTS = {
    "openai-chat sync": sdks.openai_client,
    "openai-chat async": lambda url: sdks.openai_client(url, sync=False),
    "openai sync": sdks.openai_client,
    "openai async": lambda url: sdks.openai_client(url, sync=False),
    "anthropic sync": sdks.anthropic_client,
    "anthropic async": lambda url: sdks.anthropic_client(url, sync=False),
    "gemini sync": sdks.gemini_client,
    "gemini async": sdks.gemini_client,
    "bedrock sync": sdks.bedrock_client,
}


@pytest.mark.parametrize("kind", CLIENTS)
def test_the_users_own_client(kind):
    async def both_ways(model):
        plain = await model.respond(Request([ASK], [PAY]))
        await model.respond(Request([ASK], [PAY], on_text=note))
        return plain.text

    async def note(text):
        pieces.append(text)

    pieces = []
    with Loopback(["Plain.", "In pieces."]) as server:
        client = CLIENTS[kind](server.url)
        model = make_model(f"{kind.split()[0]}:m", client=client.aio if kind == "gemini async" else client)
        assert asyncio.run(both_ways(model)) == "Plain."
    assert pieces == ["In pi", "eces."]


def test_a_litellm_router_is_a_client():
    from litellm import Router

    with Loopback(["Hi."]) as server:
        target = {"model": "anthropic/m", "api_base": server.url, "api_key": "x"}
        router = Router([{"model_name": "desk", "litellm_params": target}])
        assert respond(make_model("litellm:desk", client=router)).text == "Hi."


@pytest.mark.parametrize(
    ("generation", "names"),
    [('<function=pay>{"cents": "x"}</function>', ["pay"]), ('{"name": "pay", "arguments": {"c', ["pay"]), (None, [])],
)
@pytest.mark.parametrize("on_text", [None, ignore], ids=["plain", "streamed"])
def test_groqs_failed_call_is_a_malformed_turn(generation, names, on_text):
    error = {"error": {"message": "Failed.", "code": "tool_use_failed", "failed_generation": generation}}
    with Loopback([Raw([chat_chunk({}), error]) if on_text else Raw(error, 400)]) as server:
        reply = respond(model_on("openai-chat", server), tools=[PAY], on_text=on_text)
    assert (reply.stop, [call.name for call in reply.calls]) == ("malformed", names)


@pytest.mark.parametrize("provider", NATIVE)
def test_an_empty_turn_is_an_empty_reply(provider):
    with Loopback([Say()]) as server:
        reply = respond(model_on(provider, server))
    assert (reply.text, list(reply.calls), reply.stop, reply.native) == ("", [], "end", None)
