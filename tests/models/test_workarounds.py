"""Servers that refuse what others take."""

import json
from contextlib import suppress

import pytest

from tests.formats.test_history import ASK, PAY, PNG, result, turn
from tests.models.asking import Listener, model_on, respond
from tests.models.test_retries import failure
from tests.providers import quirks, replies, sdks
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say, chat_chunk
from tests.providers.rules import found
from tests.providers.sdks import NATIVE
from toolrail import Agent, Fallback, File, ProviderError, ToolCall, make_model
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


@pytest.mark.parametrize(
    "first", [failure(503, "The vision backend cannot take images now."), failure(404, "No model llama3.2-vision.")]
)
def test_neither_an_outage_nor_a_models_name_costs_an_image(first):
    with Loopback([first, "Hi."]) as server, suppress(ProviderError):
        respond(model_on("ollama", server, name="llama3.2-vision"), [ASK, turn("a"), result("a", media=[PNG])])
    assert all(PNG["data"] in json.dumps(request.body) for request in server.requests)


def test_a_local_model_that_cannot_see_says_so_with_http_500():
    with Loopback([failure(500, "image input is not supported - hint: provide the mmproj"), "Hi."]) as server:
        respond(model_on("openai-chat", server), [ASK, turn("a"), result("a", media=[PNG])])
    assert "the provider refused it" in json.dumps(server.requests[1].body)


@pytest.mark.parametrize(
    ("most", "words"),
    [
        (4, "image dimensions exceed max allowed size for many-image requests: 2000 pixels"),
        (1, "At most 1 image(s) may be provided in one request."),
        (4, "Request contains 5 images, exceeding the maximum of 4 allowed per request"),
        (4, "Image count 5 exceeds limit 4 per request."),
    ],
)
def test_when_there_are_too_many_images_the_oldest_go_and_only_from_that_history(most, words):
    shots = [{**PNG, "data": f"QUJD{number}AAA"} for number in range(9)]
    history = [ASK]
    with Loopback(["Seen."] * 10, also=[quirks.few_images(most, words)]) as server:
        model = model_on("anthropic", server)
        for number, shot in enumerate(shots):
            history += [turn(f"c{number}"), result(f"c{number}", media=[shot])]
            respond(model, history, tools=[PAY])
            assert shot["data"] in json.dumps(server.requests[-1].body)
        respond(model, history[:3], tools=[PAY])
    assert shots[0]["data"] in json.dumps(server.requests[-1].body)
    assert len(server.requests) == 11


@pytest.mark.parametrize("provider", [*NATIVE, "ollama"])
def test_one_servers_reasoning_is_never_sent_to_another(provider):
    thinks = Say(calls=[ToolCall("a", "pay")], reasoning="A private thought.")
    with Loopback([thinks, failure(503)]) as first, Loopback(["Paid."]) as second:
        model = Fallback(model_on(provider, first, max_retries=0), model_on(provider, second))
        assert Agent(model, {"pay": lambda: 1}).run("Pay.").output == "Paid."
    (request,) = second.requests
    assert "A private thought." in json.dumps(first.requests[1].body)
    assert "A private thought." not in json.dumps(request.body)
    assert replies.SIGNATURE not in json.dumps(request.body)


def test_reasoning_of_another_account_at_the_same_address_is_left_out():
    with Loopback(["Hi."], also=[quirks.another_account]) as server:
        assert respond(model_on("openai", server), thought("responses"), tools=[PAY]).text == "Hi."


SHEET = File(b"PK\x03\x04", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "q3.xlsx")


@pytest.mark.parametrize("prompt", [["Sum this up.", SHEET], [File(b"%PDF-1.7")], ["", SHEET]])
def test_bedrock_takes_a_document_wherever_it_stands(prompt):
    with Loopback(["Read."]) as server:
        Agent(model_on("bedrock", server, name=CLAUDE)).run(prompt)
    (request,) = server.requests
    assert found(request.body, "document")


def test_nova_gets_no_cache_point_after_a_result():
    with Loopback(["Hi."], also=[quirks.nova]) as server:
        respond(model_on("bedrock", server, name="amazon.nova-pro"), [ASK, turn("a"), result("a")], tools=[PAY])
    (request,) = server.requests
    assert found(request.body, "cachePoint")
