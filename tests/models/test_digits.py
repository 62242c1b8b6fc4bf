"""A decimal keeps every digit between the wire and the tool."""

import json
from decimal import Decimal

import pytest

from tests.models.asking import Listener, model_on, respond
from tests.providers import loopback, replies
from tests.providers.loopback import Loopback
from toolrail import Agent, Reply, ToolCall, ToolExecutor, assemble_stream, process_response, tool
from toolrail.formats.text_calls import read_text_calls
from toolrail.testing import RecordingModel, ReplayModel, ScriptedModel

ETHER = "-0.123456789012345678"
CALL = ToolCall("call12345", "pay", {"ether": 0.5})


def pay(ether: Decimal):
    return ether


@pytest.fixture(autouse=True)
def _long_on_the_wire(monkeypatch):
    """The scripted services write floats, so the long number is put into their text."""

    def lengthened(service, body):
        content_type, data = encoded(service, body)
        return content_type, data.replace(b": 0.5}", f": {ETHER}}}".encode())

    encoded, pieces = loopback._encoded, replies._pieces
    monkeypatch.setattr(loopback, "_encoded", lengthened)
    monkeypatch.setattr(replies, "_pieces", lambda text: pieces(text.replace("0.5", ETHER)))


def paid(reply):
    return ToolExecutor([pay]).execute(reply.calls[0]).output


@pytest.mark.parametrize(
    ("provider", "streams"),
    [
        *((name, streams) for name in ("openai", "openai-chat", "anthropic", "ollama") for streams in (False, True)),
        ("bedrock", True),
    ],
)
def test_from_a_provider(provider, streams):
    with Loopback([[CALL]]) as server:
        reply = respond(model_on(provider, server), tools=[tool(pay).spec], **Listener().fields if streams else {})
    assert paid(reply) == Decimal(ETHER)


def test_from_an_assembled_stream_which_can_still_be_sent_back():
    response = assemble_stream(replies.anthropic_events(replies.anthropic(replies.Say(calls=[CALL]))))
    assert process_response(response, [pay])[0].output == Decimal(ETHER)
    assert json.loads(json.dumps(response))["content"][-1]["input"] == {"ether": float(ETHER)}


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "pay", "arguments": {"ether": N}}</tool_call>',
        '[TOOL_CALLS][{"name": "pay", "arguments": {"ether": N}}]',
        '{"name": "pay", "parameters": {"ether": N}}',
        "<tool_call><function=pay><parameter=ether>N</parameter></function></tool_call>",
        "[pay(ether=N)]",
    ],
)
def test_from_a_call_that_is_written_as_text(text):
    assert paid(read_text_calls(Reply(text.replace("N", ETHER)), [tool(pay).spec])) == Decimal(ETHER)


def test_through_a_recording_and_a_journal(tmp_path):
    def output(model, name):
        def agent():
            return Agent(model, ToolExecutor([tool(pay, approve=True)], journal=tmp_path / name))

        run = agent().run("Pay.")
        return agent().resume(run.id, approve=[run.pending[0].key]).results[0].content

    with Loopback([[CALL], "Done."]) as server:
        assert ETHER in output(RecordingModel(model_on("anthropic", server), tmp_path / "turns.json"), "first.db")
    assert ETHER in output(ReplayModel(tmp_path / "turns.json"), "second.db")


def test_in_a_final_answer_that_is_written_as_text():
    assert Agent(ScriptedModel([ETHER]), [], output_type=Decimal).run("How much?").output == Decimal(ETHER)
