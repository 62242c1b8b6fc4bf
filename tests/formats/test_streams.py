import json
from copy import deepcopy

import pytest

from tests.providers import replies
from tests.providers.replies import Say, chat_chunk
from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, UsageError
from toolrail.formats import StreamAssembler, assemble_stream, read_response

SERVICES = ["chat", "responses", "anthropic", "gemini", "bedrock", "ollama"]
TURN = Say("On it, at once.", [ToolCall("a", "pay", {"cents": 5, "to": "}{"}), ToolCall("b", "log")], "Let me think.")
A, B = '{"n": 1}', '{"n": 2}'


def events_of(service):
    whole = getattr(replies, service)(TURN)
    if service == "bedrock":
        whole["output"]["message"]["content"][1]["reasoningContent"]["redactedContent"] = b"\xff\x00"
    return whole, [event for event in getattr(replies, f"{service}_events")(whole) if event != "[DONE]"]


@pytest.mark.parametrize("service", SERVICES)
def test_a_stream_reads_like_the_whole_response(service):
    whole, events = events_of(service)
    assembler, before = StreamAssembler(), deepcopy(events)
    assert "".join(map(assembler.add, events)) == TURN.text
    assert read_response(assembler.response()) == read_response(whole)
    assert events == before


@pytest.mark.parametrize("service", SERVICES)
def test_a_stream_that_ends_anywhere_before_its_stop_reason_is_cut_off(service):
    _, events = events_of(service)
    after_reason = 1 if service in ("chat", "anthropic", "bedrock") else 0
    for end in range(1, len(events) - after_reason):
        assert read_response(assemble_stream(events[:end]))[1].stop == "cut_off"


def piece(index=None, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


QUIRKS = {
    "no index": ([piece(None, "a", "f", '{"n"'), piece(arguments=": 1}"), piece(None, "b", "f", B)], [A, B]),
    "no index and no id": ([piece(name="f", arguments=A), piece(name="f", arguments=A)], [A, A]),
    "index reused with a new id": ([piece(0, "a", "f", A), piece(0, "b", "f", ""), piece(0, arguments=B)], [A, B]),
    "index reused with no id": ([piece(0, None, "f", A), piece(0, None, "f", ""), piece(0, arguments=B)], [A, B]),
    "identical calls with their own ids": ([piece(0, "a", "f", A), piece(0, "b", "f", A)], [A, A]),
    "index from 1": ([piece(1, "a", "f", A), piece(2, "b", "f", B)], [A, B]),
    "one id twice": ([piece(0, "a", "f", A), piece(1, "a", "f", B)], [A, B]),
    "interleaved": ([piece(0, "a", "f"), piece(1, "b", "f"), piece(0, arguments=A), piece(1, arguments=B)], [A, B]),
    "arguments before the name": ([piece(0, arguments=A), piece(0, "a", "f")], [A]),
    "id and name on each piece": (
        [piece(0, "a", "f", '{"n": '), piece(0, "a", "f", "1}"), piece(0, "a", "f", "")],
        [A],
    ),
    "a new id on each piece": ([piece(0, "a", "f", '{"n": '), piece(0, "b", None, "1}")], [A]),
    "sent again whole at the end": (
        [piece(0, "a", "f", '{"n":'), piece(0, arguments=" 1}"), piece(0, "a", "f", A)],
        [A],
    ),
    "arguments as an object": ([piece(0, "a", "f", {"n": 1})], [A]),
    "growing snapshots": ([piece(0, "a", "f", '{"n"'), piece(0, arguments='{"n": '), piece(0, arguments=A)], [A]),
    "a repeated header, empty at first": ([piece(0, "a", "f", {}), piece(0, "a", "f", {"n": 1})], [A]),
    "a repeated header, empty at last": ([piece(0, "a", "f", A), piece(0, "a", "f", "{}")], [A]),
    "a repeated name, empty at first": ([piece(name="f", arguments="{}"), piece(name="f", arguments=A)], [A]),
    "an empty object before the pieces": (
        [piece(0, "a", "f", "{}"), piece(0, arguments='{"n"'), piece(0, arguments=": 1}")],
        [A],
    ),
    "snapshots as objects": ([piece(0, None, "f", {"n": n}) for n in (1, 12, 125)], ['{"n": 125}']),
    "a repeated header that contradicts itself": ([piece(0, "a", "f", A), piece(0, "a", "f", B)], [A + B]),
    "pieces that begin alike": (
        [piece(0, "a", "f", '{"n":'), piece(0, arguments='{"n":1}'), piece(0, arguments="}")],
        ['{"n":{"n":1}}'],
    ),
    "null arguments": ([piece(0, "a", "f")], [""]),
    "two objects in one call": ([piece(0, "a", "f", A), piece(0, arguments=B)], [A + B]),
}


@pytest.mark.parametrize(("pieces", "arguments"), QUIRKS.values(), ids=QUIRKS)
def test_quirks_of_compatible_servers(pieces, arguments):
    chunks = [chat_chunk({"tool_calls": [piece]}) for piece in pieces] + [chat_chunk({}, "stop")]
    _, reply = read_response(assemble_stream(chunks))
    assert [(call.name, call.arguments) for call in reply.calls] == [("f", text) for text in arguments]
    assert reply.stop == "end"


@pytest.mark.parametrize("service", ["anthropic", "gemini", "ollama"])
def test_snapshots_are_one_call_in_other_formats_too(service):
    snapshots = [{}, {"to": "An"}, {"to": "Ann", "cents": 5}]
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "f"}}
    chunk = {
        "anthropic": lambda args: {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"partial_json": json.dumps(args)},
        },
        "gemini": lambda args: {
            "candidates": [{"content": {"parts": [{"functionCall": {"id": "a", "name": "f", "args": args}}]}}]
        },
        "ollama": lambda args: {
            "done": False,
            "message": {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": args}}]},
        },
    }[service]
    reply = read_response(assemble_stream([start] * (service == "anthropic") + list(map(chunk, snapshots))))[1]
    assert [call.arguments for call in reply.calls] == snapshots[-1:]


def test_nothing_of_a_broken_responses_stream_refers_to_what_the_service_did_not_keep():
    native = read_response(assemble_stream(events_of("responses")[1][:-1]))[1].native
    assert not [item for item in native["data"] if "id" in item or item["type"] == "reasoning"]


def test_a_closing_usage_chunk_ends_a_stream_that_gives_no_reason_and_running_totals_do_not():
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 9}
    running = [{**chat_chunk({"content": "x"}), "usage": usage}] * 2
    _, reply = read_response(assemble_stream(running))
    assert (reply.stop, reply.usage.total_tokens) == ("cut_off", 9)
    assert read_response(assemble_stream([*running, {"choices": [], "usage": usage}]))[1].stop == "end"


def test_mistrals_thinking_is_joined():
    thoughts = [{"type": "thinking", "thinking": [{"type": "text", "text": text}]} for text in ("H", "m.")]
    chunks = [chat_chunk({"content": content}) for content in ([thoughts[0]], [thoughts[1]], "Hi", ".")]
    _, reply = read_response(assemble_stream({"data": chunk} for chunk in chunks))
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    assert (reply.text, reply.native["data"]) == ("Hi.", {"content": [thought, {"type": "text", "text": "Hi."}]})


@pytest.mark.parametrize("text", ['{"a": 1, "b": "unfin', '{"a": 1, "a": 2}', '{"a": NaN}'])
def test_doubtful_streamed_input_reaches_dispatch_as_text(text):
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "f", "input": {}}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": text}},
    ]
    response = json.loads(json.dumps(assemble_stream(events), allow_nan=False))
    assert read_response(response)[1].calls[0].arguments == text


@pytest.mark.parametrize(
    ("first", "error"),
    [
        (chat_chunk({}), {"error": {"message": "overloaded"}}),
        ({"type": "response.created"}, {"type": "error", "message": "overloaded"}),
        ({"messageStart": {}}, {"throttlingException": {"message": "overloaded"}}),
    ],
)
def test_an_error_event_is_raised(first, error):
    with pytest.raises(ProviderError, match="overloaded"):
        assemble_stream([first, error])


def test_what_is_no_stream_is_refused():
    with pytest.raises(UsageError, match="known stream"):
        assemble_stream([b"data: {}"])
    with pytest.raises(ProviderError, match="first chunk"):
        assemble_stream([])
