import json

import pytest

from tests.providers import replies
from tests.providers.loopback import Loopback
from tests.providers.replies import Say
from tests.providers.sdks import SDKS
from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, UsageError
from toolrail.formats import definitions, encode, read_response
from toolrail.spec import ToolSpec

CALL = ToolCall("c1", "pay", {"cents": 5})
SERVICES = ["chat", "responses", "anthropic", "gemini", "bedrock", "ollama"]


def read(service, say):
    return read_response(getattr(replies, service)(say))[1]


@pytest.mark.parametrize(
    ("service", "reason", "stop"),
    [
        ("chat", "stop", "end"),
        ("chat", "length", "cut_off"),
        ("chat", "model_length", "cut_off"),
        ("chat", "content_filter", "refusal"),
        ("responses", "max_output_tokens", "cut_off"),
        ("responses", "content_filter", "refusal"),
        ("anthropic", "max_tokens", "cut_off"),
        ("anthropic", "model_context_window_exceeded", "cut_off"),
        ("anthropic", "refusal", "refusal"),
        ("anthropic", "pause_turn", "pause"),
        ("anthropic", "schema_enforcement_failed", "malformed"),
        ("gemini", "MAX_TOKENS", "cut_off"),
        ("anthropic", "compaction", "pause"),
        ("gemini", "SAFETY", "refusal"),
        ("gemini", "ESCALATION", "refusal"),
        ("gemini", "MALFORMED_FUNCTION_CALL", "malformed"),
        ("bedrock", "max_tokens", "cut_off"),
        ("bedrock", "guardrail_intervened", "refusal"),
        ("bedrock", "malformed_tool_use", "malformed"),
        ("ollama", "length", "cut_off"),
        *[(service, "a_reason_invented_later", "cut_off") for service in SERVICES],
    ],
)
def test_stop_reasons(service, reason, stop):
    reply = read(service, Say(calls=[CALL], stop=reason))
    assert (reply.stop, reply.reason) == (stop, reason)


@pytest.mark.parametrize(("service", "reason"), [("chat", "error"), ("gemini", "MISSING_THOUGHT_SIGNATURE")])
def test_a_reason_that_means_failure_is_raised(service, reason):
    with pytest.raises(ProviderError):
        read(service, Say(calls=[CALL], stop=reason))


def test_commentary_is_not_the_answer():
    def said(text, phase):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    output = [said("I will check.", "commentary"), said("42", "final_answer")]
    whole, half = (read_response({"output": items})[1] for items in (output, output[:1]))
    assert (whole.text, whole.stop, half.text, half.stop) == ("42", "end", "I will check.", "pause")


@pytest.mark.parametrize(("arguments", "stop"), [("{}", "end"), ("", "cut_off")])
def test_with_no_reason_empty_arguments_may_have_been_cut_off(arguments, stop):
    response = replies.chat(Say(calls=[ToolCall("c1", "pay", arguments)]))
    response["choices"][0]["finish_reason"] = None
    assert read_response(response)[1].stop == stop


def test_refusals_that_have_no_stop_reason():
    chat = {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}
    responses = {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}
    gemini = {"promptFeedback": {"blockReason": "SAFETY"}}
    read = [read_response(response)[1] for response in (chat, responses, gemini)]
    assert [(reply.stop, reply.text) for reply in read] == [("refusal", "No."), ("refusal", "No."), ("refusal", "")]


@pytest.mark.parametrize("name", ["openai-chat", "openai", "anthropic", "gemini", "ollama", "mistral"])
def test_an_sdks_object_and_its_dumps_read_alike(name):
    sdk = SDKS[name]
    tools = definitions([ToolSpec("pay", "", {"type": "object", "properties": {}})], sdk.format)
    call = ToolCall("c1", "pay", {"snake_case": None})
    with Loopback([Say("Hi.", [call], reasoning="Hm.")]) as server:
        client = sdk.connect(server.url)
        response = sdk.ask(client, encode([{"role": "user", "content": "Pay."}], sdk.format), tools, False)
    format, reply = read_response(response)
    assert (format, reply.text) == (sdk.format, "Hi.")
    assert reply.calls[0].arguments in (call.arguments, json.dumps(call.arguments))
    assert json.loads(json.dumps(reply.native)) == reply.native
    for dump in (response.model_dump(), response.model_dump(mode="json"), response.model_dump(by_alias=True)):
        assert read_response(dump) == (format, reply)


@pytest.mark.parametrize("service", ["chat", "anthropic", "bedrock", "ollama"])
def test_a_plain_turn_keeps_no_native_copy(service):
    assert read(service, Say("Hi.", [CALL])).native is None


@pytest.mark.parametrize("service", SERVICES)
def test_a_chunk_is_refused(service):
    chunk = next(getattr(replies, f"{service}_events")(getattr(replies, service)(Say("Hi.", [CALL]))))
    with pytest.raises(UsageError, match="assemble_stream"):
        read_response(chunk)


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (replies.chat(Say(calls=[CALL]))["choices"][0]["message"], "bare message"),
        (replies.responses(Say("Hi."))["output"][0], "bare message"),
        ({"role": "assistant", "content": replies.anthropic(Say(calls=[CALL]))["content"]}, "bare message"),
        ({"choices": []}, "no choices"),
        ({"choices": replies.chat(Say(calls=[CALL]))["choices"] * 2}, "2 alternatives"),
        ({"candidates": replies.gemini(Say(calls=[CALL]))["candidates"] * 2}, "2 alternatives"),
        ({"choices": [{"message": {"tool_calls": ["pay"]}}]}, "not well formed"),
        (iter(()), "assemble_stream"),
        ("Hi.", "a str"),
        (None, "known shape"),
        ({"steps": []}, "steps"),
    ],
)
def test_what_is_no_response_is_refused_with_advice(response, advice):
    with pytest.raises(UsageError, match=advice):
        read_response(response)


@pytest.mark.parametrize("fields", [{}, {"output": [], "status": "failed"}])
def test_an_error_in_the_body_is_raised(fields):
    with pytest.raises(ProviderError, match="overloaded"):
        read_response({"error": {"message": "overloaded"}, **fields})


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sql"}}]}}]},
        {"choices": [{"message": {"function_call": {"name": "pay", "arguments": "{}"}}}]},
        {"output": [{"type": "computer_call", "call_id": "c"}]},
        {"output": [{"type": "mcp_approval_request", "id": "c"}]},
        {"output": [{"type": "tool_search_call", "call_id": "c", "execution": "client"}]},
    ],
)
def test_another_kind_of_call_does_not_vanish(response):
    with pytest.raises(UsageError, match="needs an answer"):
        read_response(response)


def test_calls_that_the_service_ran_are_kept_and_not_run():
    shell = [{"type": "shell_call", "call_id": "c"}, {"type": "shell_call_output", "call_id": "c"}]
    search = [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}}]
    for response, kept in [({"output": shell}, shell), ({"content": search, "stop_reason": "pause_turn"}, search)]:
        format, reply = read_response(response)
        assert not reply.calls
        assert reply.native == {"format": format, "data": kept}


def test_control_tokens_are_cut_from_a_name():
    assert read("chat", Say(calls=[ToolCall("c", "pay<|channel|>commentary")])).calls[0].name == "pay"
