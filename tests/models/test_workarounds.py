"""Servers that refuse what others take."""

import json

import pytest

from tests.formats.test_history import ASK, PAY, PNG, result, turn
from tests.models.asking import Listener, model_on, respond
from tests.providers import quirks, replies, sdks
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say, chat_chunk
from tests.providers.sdks import NATIVE
from toolrail import ProviderError, ToolCall, make_model
from toolrail.formats import read_response
from toolrail.models import PROVIDERS
from toolrail.spec import ToolSpec

CLAUDE = "claude-opus-5-6"
FAILED = [ASK, turn("call_1"), result("call_1", "No.", is_error=True), {"role": "user", "content": "Well?"}]


def thought(service):
    native = read_response(getattr(replies, service)(Say(calls=[ToolCall("a", "pay")], reasoning="Hm.")))[1].native
    return [ASK, turn("a", native=native), result("a")]


@pytest.mark.parametrize(
    ("provider", "quirk", "history"),
    [
        ("anthropic", quirks.no_cache_marks, FAILED),
        ("bedrock", quirks.no_cache_marks, FAILED),
        ("bedrock", quirks.bedrock_writer, FAILED),
        ("bedrock", quirks.bedrock_without_streams, FAILED),
        ("openai-chat", quirks.azure, FAILED),
        ("openai-chat", quirks.mistral, FAILED),
        ("openai-chat", quirks.deepseek, FAILED),
        ("openai-chat", quirks.groq, thought("chat")),
    ],
)
def test_a_known_refusal_is_met_and_then_avoided(provider, quirk, history):
    listener = Listener()
    with Loopback(["One.", "Two."], also=[quirk]) as server:
        model = model_on(provider, server, name=CLAUDE, settings={"max_tokens": 99})
        respond(model, history, tools=[PAY], **listener.fields)
        asked = len(server.requests)
        respond(model, history, tools=[PAY], **listener.fields)
    assert (listener.heard, len(server.requests)) == ("One.Two.", asked + 1)
    assert asked > 1


def test_an_azure_client_gets_its_name_for_the_cap():
    from openai import AzureOpenAI

    with Loopback(["Hi."], also=[quirks.azure]) as server:
        client = AzureOpenAI(azure_endpoint=server.url, api_key="x", api_version="2024-10-21")
        respond(make_model("openai-chat:m", client=client), settings={"max_tokens": 99})
    assert server.requests[-1].body["max_completion_tokens"] == 99


@pytest.mark.parametrize("thinking", [None, {"type": "enabled", "budget_tokens": 2000}])
@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "litellm"])
def test_thinking_that_is_bound_to_other_tools_does_not_strand_a_run(provider, thinking):
    settings = (
        {"additionalModelRequestFields": {"thinking": thinking}} if provider == "bedrock" else {"thinking": thinking}
    )
    edited = ToolSpec("pay", "Pay out.", PAY.parameters)
    with Loopback(
        [Say(calls=[ToolCall("a", "pay")], reasoning="Hm."), "Paid."], also=[quirks.bound_thinking()]
    ) as server:
        name = "anthropic/claude-sonnet-4-5" if provider == "litellm" else CLAUDE
        model = model_on(provider, server, name=name, settings=settings if thinking else {})
        history = [ASK, turn("a", native=respond(model, tools=[PAY]).native), result("a")]
        server.signed.clear()
        assert respond(model, history, tools=[edited]).text == "Paid."
    assert len(server.requests) == 3
    assert ("drop_block" in str(server.requests[-1].body)) == (not thinking and provider != "litellm")


def test_signatures_from_the_other_gemini_give_way_to_the_placeholder():
    with Loopback(["Hi."], also=[quirks.vertex]) as server:
        assert respond(model_on("gemini", server), thought("gemini"), tools=[PAY]).text == "Hi."


@pytest.mark.parametrize("provider", [*NATIVE, "ollama"])
def test_a_refused_image_becomes_a_note_and_the_others_stay(provider):
    bad = {**PNG, "data": "QkFE" * 9, "name": "scan.png"}
    history = [ASK, turn("a"), result("a", media=[PNG]), turn("b"), result("b", media=[bad])]
    with Loopback(["One.", "Two."], also=[quirks.cannot_read(bad["data"])]) as server:
        model = model_on(provider, server)
        respond(model, history, tools=[PAY])
        respond(model, [*history, ASK], tools=[PAY])
    assert len(server.requests) == 3
    text = json.dumps(server.requests[-1].body)
    assert PNG["data"] in text
    assert "scan.png (image/png) is not shown: the provider refused it" in text


def test_a_change_that_did_not_help_is_forgotten():
    refusal = Raw({"error": {"message": "stream_options: no"}}, 400)
    with Loopback([refusal, refusal, "Hi."]) as server:
        model = model_on("openai-chat", server)
        with pytest.raises(ProviderError):
            respond(model, **Listener().fields)
        respond(model, **Listener().fields)
    assert ["stream_options" in request.body for request in server.requests] == [True, False, True]


@pytest.mark.parametrize("provider", [*PROVIDERS, "own client"])
def test_a_lone_surrogate_anywhere_leaves_a_valid_body(provider):
    tool = ToolSpec("pay", "Pay \ud83d.", PAY.parameters)
    with Loopback(["Hi."]) as server:
        own = provider == "own client"
        model = make_model("openai:m", client=sdks.openai_client(server.url)) if own else model_on(provider, server)
        respond(model, [ASK, turn("a"), result("a", "caf\udce9")], tools=[tool], system_prompt="\udce9")
    assert "caf" in json.dumps(server.requests[-1].body, ensure_ascii=False).encode().decode()


def test_an_emoji_that_two_chunks_split_is_whole():
    listener, chunks = Listener(), [chat_chunk({"content": "a\ud83d"}), chat_chunk({"content": "\ude00\ude00"}, "stop")]
    with Loopback([Raw(chunks)]) as server:
        reply = respond(model_on("openai-chat", server), **listener.fields)
    assert reply.text == listener.heard == "a\U0001f600\ufffd"


@pytest.mark.parametrize("own_client", [False, True])
def test_a_gateway_that_does_not_stream_is_read_all_the_same(own_client):
    listener = Listener()
    with Loopback([Raw(replies.anthropic(Say("Whole.")))]) as server:
        connection = {"client": sdks.anthropic_client(server.url)} if own_client else {"base_url": server.url}
        assert respond(make_model(f"anthropic:{CLAUDE}", **connection), **listener.fields).text == "Whole."
    assert listener.heard == "Whole."


def test_azures_filter_is_a_refusal():
    with Loopback([Raw({"error": {"code": "content_filter", "message": "Filtered."}}, 400)]) as server:
        assert respond(model_on("openai-chat", server)).stop == "refusal"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("name", "reason", "stop"),
    [
        ("gemini/gemini-2.5-pro", "MAX_TOKENS", "cut_off"),
        ("gemini/gemini-2.5-pro", "MALFORMED_FUNCTION_CALL", "malformed"),
        ("gemini/gemini-2.5-pro", "STOP", "end"),
        ("anthropic/m", "pause_turn", "pause"),
    ],
)
def test_through_litellm_the_providers_own_reason_counts(name, reason, stop, streamed):
    with Loopback([Say(calls=[ToolCall("a", "pay", {"cents": 5})], stop=reason)]) as server:
        reply = respond(model_on("litellm", server, name=name), **(Listener().fields if streamed else {}))
    assert reply.stop == stop
