"""Failures: their kinds, and which are tried again."""

import asyncio
import socket
from email.utils import formatdate
from time import time

import httpx2
import pytest

from tests.models.asking import Listener, model_on, respond
from tests.providers import replies, sdks
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say, chat_chunk
from tests.providers.sdks import NATIVE
from toolrail import Agent, Fallback, ModelDelayed, ProviderError, ReasoningDelta, ToolExecutor, make_model
from toolrail.models import PROVIDERS
from toolrail.testing import ScriptedModel

START = next(replies.anthropic_events(replies.anthropic(Say())))
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def failure(status, message="No.", headers=None):
    return Raw({"error": {"code": status, "message": message}, "message": message}, status, headers or {})


def with_choice(**fields):
    whole = replies.chat(Say("Half"))
    whole["choices"][0] |= fields
    return whole


@pytest.mark.parametrize(
    ("status", "message", "kind", "tries"),
    [
        (429, "Too many tokens, please wait.", "rate_limit", 3),
        (529, "Overloaded", "overloaded", 3),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "context_length", 1),
        (402, "No.", "quota", 1),
        (401, "No.", "authentication", 1),
        (400, "No.", "request", 1),
    ],
)
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.slow
def test_an_http_error_has_a_kind_and_is_retried_if_it_may_pass(provider, status, message, kind, tries):
    with Loopback([failure(status, message)] * 9) as server, pytest.raises(ProviderError) as caught:
        respond(model_on(provider, server))
    assert (caught.value.kind, len(server.requests)) == (kind, tries)


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 128000 tokens.",
        "Your input exceeds the context window of this model.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Input is too long for requested model.",
        "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
        "the input length exceeds the context length",
        "prompt tokens (140000) exceed model maximum (131072)",
        "`inputs` tokens + `max_new_tokens` must be <= 8192",
    ],
)
def test_a_full_window_in_each_providers_words(words):
    with Loopback([failure(400, words)]) as server, pytest.raises(ProviderError) as caught:
        respond(model_on("openai-chat", server))
    assert (caught.value.kind, caught.value.status) == ("context_length", 400)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.slow
def test_nobody_listening_is_a_failed_connection(provider, waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = type("Server", (), {"url": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        with pytest.raises(ProviderError) as caught:
            respond(model_on(provider, server))
    assert caught.value.kind == "connection" or (provider == "litellm" and caught.value.is_transient)
    assert len(waits) == 2


AFTER_200 = {
    "an overloaded event": ("anthropic", [START, OVERLOADED]),
    "an error in the body": ("openai-chat", {"error": {"code": 429, "message": "Rate limited upstream"}}),
    "an error in a chunk": ("openai-chat", [chat_chunk({}), {"error": {"code": 502, "message": "Gone"}}]),
    "an error in the choice": ("openai-chat", with_choice(finish_reason="error", error={"message": "Gone"})),
    "no resources": ("openai-chat", with_choice(finish_reason="insufficient_system_resource")),
    "a failed response": ("openai", {"output": [], "status": "failed", "error": {"code": "server_error"}}),
    "an exception event": (
        "bedrock",
        [{"messageStart": {"role": "assistant"}}, {"throttlingException": {"message": "Wait"}}],
    ),
    "an error line": ("ollama", [{"error": "the runner has stopped"}]),
    "an empty stream": ("openai-chat", []),
}


@pytest.mark.parametrize(("provider", "body"), AFTER_200.values(), ids=AFTER_200)
def test_an_error_after_http_200_is_retried(provider, body):
    fields = Listener().fields if isinstance(body, list) else {}
    with Loopback([Raw(body), "Whole."]) as server:
        assert respond(model_on(provider, server), **fields).text == "Whole."


def test_a_refusal_after_http_200_is_not():
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}
    with Loopback([Raw([START, error]), "Whole."]) as server, pytest.raises(ProviderError) as caught:
        respond(model_on("anthropic", server), **Listener().fields)
    assert (caught.value.kind, len(server.requests)) == ("request", 1)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stream_that_ends_early_is_retried_and_nothing_is_heard_twice(provider):
    listener, text = Listener(), "The total is 42 euros, as of today."
    with Loopback([Say(text, reasoning="Add it up.", events=-4), Say(text, reasoning="Add it up.")]) as server:
        reply = respond(model_on(provider, server), **listener.fields)
    assert (reply.text, reply.stop, listener.heard, len(server.requests)) == (text, "end", text, 2)
    assert {type(event) for event in listener.events} == {ReasoningDelta, ModelDelayed}
    assert "".join(event.text for event in listener.events if event.type == "reasoning") == "Add it up."


@pytest.mark.parametrize("second", ["The total was 7.", "The", "No."])
def test_text_that_the_next_try_does_not_repeat_is_retracted(second):
    listener = Listener()
    with Loopback([Say("The total is 42 euros.", events=-3), second]) as server:
        respond(model_on("openai-chat", server), **listener.fields)
    assert listener.shown == second
    assert listener.heard.count("The") == 1


@pytest.mark.parametrize("provider", NATIVE)
def test_a_connection_that_drops_mid_answer_is_retried(provider):
    service = {"openai-chat": "chat", "openai": "responses"}.get(provider, provider)
    events = list(getattr(replies, f"{service}_events")(getattr(replies, service)(Say("Half of it all."))))
    with Loopback([Raw(events[:2], drops=True), "Whole."]) as server:
        assert respond(model_on(provider, server), **Listener().fields).text == "Whole."


def test_a_stream_that_never_ends_well_is_a_failure_and_not_a_cut_off_turn():
    with Loopback([Say("Half of it.", events=2)] * 3) as server, pytest.raises(ProviderError, match="ended before"):
        respond(model_on("openai-chat", server), **Listener().fields)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_retry_after_is_honoured(provider, waits):
    with Loopback([failure(429, headers={"Retry-After": "7"}), "Hi."]) as server:
        respond(model_on(provider, server))
    assert waits == [7]


def test_other_ways_to_say_when(waits):
    delay = {"error": {"code": 429, "message": "Quota.", "details": [{"retryDelay": "30s"}]}}
    date = failure(503, headers={"Retry-After": formatdate(time() + 100, usegmt=True)})
    with Loopback([Raw(delay, 429), date, "Hi."]) as server:
        respond(model_on("gemini", server))
    assert waits[0] == 30
    assert 30 < waits[1] <= 100


def test_a_long_wait_is_left_to_the_caller():
    with Loopback([failure(429, headers={"Retry-After": "3600"})]) as server, pytest.raises(ProviderError) as caught:
        respond(model_on("openai", server))
    assert (caught.value.retry_after, len(server.requests)) == (3600, 1)


def test_the_users_client_keeps_its_own_policy_until_an_answer_begins():
    with Loopback([Raw([START, OVERLOADED]), failure(529), "Hi."]) as server, pytest.raises(ProviderError, match="529"):
        client = sdks.anthropic_client(server.url).with_options(max_retries=0)
        respond(make_model("anthropic:m", client=client), **Listener().fields)
    assert len(server.requests) == 2


def coded(code, status):
    """An error with this code: as an HTTP error, or as a response that fails after some text."""
    error = {"code": code, "message": "Stopped."}
    if status != 200:
        return Raw({"error": error}, status)
    failed = {"type": "response.failed", "response": {"status": "failed", "output": [], "error": error}}
    return Raw([{"type": "response.output_text.delta", "delta": "First, I"}, failed])


@pytest.mark.parametrize("status", [200, 400, 403, 500])
@pytest.mark.parametrize(
    "code", ["misalignment_policy_violation", "cyber_policy", "image_content_policy_violation", "PROHIBITED_CONTENT"]
)
def test_a_safety_stop_ends_the_run_and_is_neither_retried_nor_passed_on(code, status, tmp_path):
    with Loopback([coded(code, status), "Again."]) as server:
        model = Fallback(model_on("openai", server), ScriptedModel(["Instead."]))
        agent = Agent(model, ToolExecutor([], journal=tmp_path / "journal.db"))
        with pytest.raises(ProviderError) as caught:
            list(agent.stream("Go."))
        assert agent.resume(caught.value.run.id).status == "refused"
    assert (caught.value.kind, caught.value.code, len(server.requests)) == ("refused", code, 1)


@pytest.mark.parametrize("code", ["data_residency_mismatch", "a_stop_of_next_year"])
def test_a_failure_with_a_code_that_names_no_outage_is_final(code):
    with Loopback([coded(code, 200), "Again."]) as server, pytest.raises(ProviderError) as caught:
        respond(Fallback(model_on("openai", server), ScriptedModel(["Instead."])), **Listener().fields)
    assert (caught.value.kind, caught.value.code, len(server.requests)) == ("request", code, 1)


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", coded("insufficient_quota", 429)),
        ("openai", coded("project_spend_limit_exceeded", 200)),
        ("anthropic", failure(400, "Your credit balance is too low to access the API.")),
        ("anthropic", failure(400, "You have reached your specified workspace API usage limits.")),
        ("openai-chat", failure(402)),
        ("openai-chat", failure(403, "Key limit exceeded (total limit).")),
        ("openai-chat", failure(412, "The account is suspended, possibly due to reaching the monthly spending limit.")),
    ],
)
def test_an_empty_balance_is_not_retried_and_the_next_model_answers(provider, answer):
    listener = Listener()
    with Loopback([answer, "Again."]) as server:
        respond(Fallback(model_on(provider, server), ScriptedModel(["Instead."])), **listener.fields)
    assert (listener.shown, len(server.requests)) == ("Instead.", 1)
    assert [event.reason for event in listener.events if event.type == "model_delayed"] == ["fallback"]


def test_a_provider_that_says_not_to_retry_is_obeyed():
    with Loopback([failure(500, headers={"x-should-retry": "false"}), "Hi."]) as server, pytest.raises(ProviderError):
        respond(model_on("openai", server))


def test_a_call_that_ollama_cannot_parse_is_malformed():
    with Loopback([Raw({"error": "error parsing tool call: raw='{'"}, 500), "Hi."]) as server:
        assert respond(model_on("ollama", server)).stop == "malformed"


def test_a_retry_is_announced_without_the_providers_words():
    with Loopback([failure(429, "key sk-123", {"Retry-After": "7"}), "Hi."]) as server:
        first, *_ = Agent(model_on("openai", server)).stream("Hello.")
    assert first == ModelDelayed("retry", "The model is busy or unavailable. Trying again in 7 seconds.")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("provider", [*NATIVE, "ollama"])
@pytest.mark.slow
def test_a_model_that_falls_silent_is_asked_once_more_and_then_given_up(provider, streamed):
    service = {"openai-chat": "chat", "openai": "responses"}.get(provider, provider)
    whole = getattr(replies, service)(Say("Half of it all."))
    events = list(getattr(replies, f"{service}_events")(whole))[:2]
    silent = Raw(events, pauses=(0, 600)) if streamed else Raw(whole, pauses=(600,))
    with Loopback(["Warm.", silent, silent, "Never."]) as server:
        model = model_on(provider, server)
        respond(model)
        with pytest.raises(ProviderError, match=r"sent nothing for 0\.3 seconds") as caught:
            respond(model, timeout=0.3, **(Listener().fields if streamed else {}))
    assert caught.value.kind == "connection"
    assert "Never." in server.turns


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic", "ollama"])
def test_so_is_one_that_outlasts_the_sdks_own_limit(provider):
    tries = []
    with Loopback([Raw({}, pauses=(600,))] * 3) as server, pytest.raises(ProviderError):
        model = model_on(provider, server)
        send = model.send
        model.send = lambda *arguments: tries.append(1) or send(*arguments)
        respond(model, settings={"timeout": httpx2.Timeout(60, read=0.05)})
    assert len(tries) == 2


def test_a_stream_has_a_limit_by_default_and_the_agent_can_set_it(monkeypatch):
    monkeypatch.setattr("toolrail.models.adapter.STREAM_SILENCE", 0.1)
    with Loopback([Raw([START], pauses=(600,))] * 2) as server:
        agent = Agent(model_on("anthropic", server, max_retries=0))
        with pytest.raises(ProviderError, match=r"0\.1 seconds"):
            list(agent.stream("Hello."))
        with pytest.raises(ProviderError, match=r"0\.2 seconds"):
            list(agent.replace(model_timeout=0.2).stream("Hello."))


@pytest.mark.slow
def test_pings_show_that_a_model_is_alive():
    events = [{"type": "ping"}] * 15 + list(replies.anthropic_events(replies.anthropic(Say("Thought through."))))
    pauses = tuple(0.2 if event["type"] == "ping" else 0 for event in events)
    with Loopback([Raw(events, pauses=pauses)]) as server:
        assert respond(model_on("anthropic", server), timeout=2, **Listener().fields).text == "Thought through."


def test_whoever_streams_is_told_of_a_silent_model(monkeypatch):
    class Hangs:
        async def respond(self, request):
            await asyncio.Event().wait()

    monkeypatch.setattr("toolrail.agent.context_window.requester._SLOW_AFTER", 0.01)
    events = Agent(Hangs()).stream("Hello.")
    assert [next(events).reason, next(events).reason] == ["slow", "slow"]
    events.close()
