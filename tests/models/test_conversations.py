"""Whole conversations through each real SDK. The server refuses a history that its service would refuse."""

import asyncio
import json

import pytest

from tests.providers import replies
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say
from tests.providers.sdks import NATIVE, SDKS, agent_on, openai_client
from toolrail import (
    ToolCall,
    ToolError,
    aassemble_stream,
    aprocess_response,
    assemble_stream,
    get_tool_defs,
    process_response,
    tool,
)
from toolrail.formats import encode
from toolrail.models import PROVIDERS

BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


class Bank:
    def __init__(self):
        self.paid = []
        self.tools = [self.pay, self.close]

    def pay(self, cents: int) -> str:
        """Pay out."""
        self.paid.append(cents)
        return f"Paid {cents}."

    @tool(effect="read")
    def close(self) -> str:
        """Ask whether the account can be closed."""
        raise ToolError("The account is frozen.")


def script(tag="a"):
    calls = [
        ToolCall(f"{tag}1", "pay", {"cents": 5}),
        ToolCall(f"{tag}2", "close"),
        ToolCall(f"{tag}3", "pay", {"cents": 7}),
    ]
    return [Say("On it.", calls, reasoning="Pay, then close."), "Paid, but not closed."]


def as_mistral_says(say, stream):
    """Reasoning is a part of the content, and streamed calls come whole, with no index."""
    whole = replies.chat(Say(calls=say.calls))
    message = whole["choices"][0]["message"]
    thought = [{"type": "text", "text": say.reasoning}]
    message["content"] = [{"type": "thinking", "thinking": thought, "signature": replies.SIGNATURE}]
    return Raw([replies.chat_chunk(message, "tool_calls"), "[DONE]"] if stream else whole)


def run_on(agent, stream, **options):
    return list(agent.stream("Pay and close.", **options))[-1].run if stream else agent.run("Pay and close.", **options)


def assert_told_in_order(request):
    text = json.dumps(request.body)
    assert text.index("Pay, then close.") < text.index("Paid 5.") < text.index("frozen") < text.index("Paid 7.")
    assert "c2tpcF90aG91Z2h0" not in text  # Gemini's placeholder must not replace a real signature.


@BOTH_WAYS
@pytest.mark.parametrize("provider", PROVIDERS)
def test_our_loop(provider, stream):
    bank = Bank()
    with Loopback(script()) as server:
        run = run_on(agent_on(provider, server, bank.tools), stream)
    assert (run.output, bank.paid, run.usage.total_tokens) == ("Paid, but not closed.", [5, 7], 260)
    assert json.loads(json.dumps(run.messages)) == run.messages
    assert_told_in_order(server.requests[1])


@BOTH_WAYS
@pytest.mark.parametrize("name", SDKS)
def test_the_users_own_loop(name, stream):
    sdk, bank, turns = SDKS[name], Bank(), script()
    if name == "mistral":
        turns[0] = as_mistral_says(turns[0], stream)
    messages = encode([{"role": "user", "content": "Pay and close."}], sdk.format)
    with Loopback(turns) as server:
        client = sdk.connect(server.url)
        for failures in ([False, True, False], []):
            response = sdk.ask(client, messages, get_tool_defs(bank.tools, sdk.format), stream)
            results = process_response(assemble_stream(response) if stream else response, bank.tools)
            assert [bool(result.error) for result in results] == failures
            messages += results.to_messages()
    assert bank.paid == [5, 7]
    assert "Paid, but not closed." in str(messages[-1])
    assert name in ("gemini", "ollama") or replies.SIGNATURE in json.dumps(server.requests[1].body)
    assert_told_in_order(server.requests[1])


def test_the_users_own_async_stream():
    async def step(url):
        async with openai_client(url, sync=False) as client:
            stream = await client.responses.create(model="m", input=[], stream=True)
            await aprocess_response(await aassemble_stream(stream), bank.tools)

    bank = Bank()
    with Loopback(script()) as server:
        asyncio.run(step(server.url))
    assert bank.paid == [5, 7]


@pytest.mark.parametrize("order", [NATIVE, NATIVE[::-1]], ids=["forwards", "backwards"])
def test_a_history_goes_on_with_every_other_provider_and_back(order):
    bank, history = Bank(), []
    with Loopback() as server:
        for step, provider in enumerate([*order, order[0]]):
            server.turns = script(f"s{step}_")
            run = agent_on(provider, server, bank.tools).run("Again.", history=history)
            history = json.loads(json.dumps(run.messages))
            assert json.dumps(server.requests[-1].body).count("Paid 7.") == step + 1


@pytest.mark.parametrize("provider", NATIVE)
def test_strict_tools_are_accepted(provider):
    bank = Bank()
    with Loopback(script()) as server:
        agent_on(provider, server, bank.tools, strict=True).run("Pay and close.")
    assert ("VALIDATED" if provider == "gemini" else '"strict": true') in json.dumps(server.requests[0].body)
    assert bank.paid == [5, 7]


@pytest.mark.parametrize("provider", NATIVE)
def test_bad_ids_and_made_up_names_do_not_get_the_next_request_refused(provider):
    bank = Bank()
    calls = [ToolCall("x", "pay", {"cents": 5}), ToolCall("", "pay", {"cents": 7}), ToolCall("x", "no such tool!")]
    with Loopback([calls, "Done."]) as server:
        assert agent_on(provider, server, bank.tools).run("Pay.").output == "Done."
    assert bank.paid == [5, 7]


@pytest.mark.parametrize("events", [3, -4])
@pytest.mark.parametrize("provider", NATIVE)
def test_a_stream_that_ends_early_runs_nothing_and_is_asked_for_again(provider, events):
    bank, turn = Bank(), script()[0]
    turn.events = events
    with Loopback([turn, "Sorry."]) as server:
        agent = agent_on(provider, server, bank.tools)
        assert run_on(agent, stream=True).output == "Sorry."
    assert bank.paid == []


def test_a_paused_turn_is_sent_back_as_it_is():
    search = [{"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rates"}}]
    with Loopback([Raw({**replies.anthropic(Say(stop="pause_turn")), "content": search}), "Found."]) as server:
        assert agent_on("anthropic", server, Bank().tools).run("Look.").output == "Found."
    assert server.requests[1].body["messages"][-1] == {"role": "assistant", "content": search}


@pytest.mark.parametrize(
    ("provider", "turn"),
    [
        ("anthropic", Say(calls=[ToolCall("c", "pay", {"cents": 5})], stop="schema_enforcement_failed")),
        ("gemini", Say(stop="MALFORMED_FUNCTION_CALL")),
        ("bedrock", Say(stop="malformed_tool_use")),
        ("openai-chat", Raw({"error": {"code": "tool_use_failed", "failed_generation": '<function=pay>{"c'}}, 400)),
    ],
)
def test_the_loop_goes_on_after_a_malformed_turn(provider, turn):
    bank = Bank()
    with Loopback([turn, "Sorry."]) as server:
        assert agent_on(provider, server, bank.tools).run("Pay.").output == "Sorry."
    assert bank.paid == []


@pytest.mark.parametrize("text_calls", [False, True])
def test_calls_in_text_run_only_on_request(text_calls):
    bank = Bank()
    with Loopback(["<function=pay><parameter=cents>5</parameter></function>", "Done."]) as server:
        agent_on("openai-chat", server, bank.tools, text_calls=text_calls).run("Pay.")
    assert bank.paid == ([5] if text_calls else [])
