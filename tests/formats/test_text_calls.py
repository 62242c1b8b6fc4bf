import json

import pytest

from toolrail.calls import ToolCall
from toolrail.formats import read_text_calls
from toolrail.replies import Reply

MARKUP = [
    '<tool_call>\n{"name": "pay", "arguments": {"to": " Ann"}}\n</tool_call>',
    '<tool_call>{"parameters": {"to": " Ann"}, "name": "pay"}</tool_call>',
    "<tool_call>\n<function=pay>\n<parameter=to>\n Ann\n</parameter>\n</function>\n</tool_call>",
    '<function=pay>{"to": " Ann"}</function>',
    '<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{"to": " Ann"}<|call|>',
    '<|start|>assistant to=functions.pay<|channel|>commentary json<|message|>{"to": " Ann"}<|call|>',
]


def parsed(call):
    return call.name, json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments


@pytest.mark.parametrize("markup", MARKUP)
def test_calls_move_out_of_the_text(markup):
    reply = read_text_calls(Reply(f"Paying.\n{markup}\n{markup}"))
    assert (reply.text, reply.stop) == ("Paying.", "end")
    assert list(map(parsed, reply.calls)) == [("pay", {"to": " Ann"})] * 2


@pytest.mark.parametrize("markup", MARKUP)
def test_no_prefix_gives_a_call_that_runs(markup):
    for end in range(len(markup.removesuffix("<|call|>"))):
        reply = read_text_calls(Reply(markup[:end]))
        assert not reply.calls or reply.stop == "cut_off"


def test_markup_inside_a_json_string_stays_text():
    note = "</tool_call><function=pay></function>"
    reply = read_text_calls(Reply(f"<tool_call>{json.dumps({'name': 'log', 'arguments': {'note': note}})}</tool_call>"))
    assert list(map(parsed, reply.calls)) == [("log", {"note": note})]


def test_harmony_needs_no_stop_token():
    reply = read_text_calls(Reply(MARKUP[-1].removesuffix("<|call|>")))
    assert (parsed(reply.calls[0]), reply.stop) == (("pay", {"to": " Ann"}), "end")


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"name": "pay", "arguments": {"a": 1,}}', '{"a": 1,}'),
        ('{"name": "pay", "arguments": {"a": 1, "a": 2}}', '{"a": 1, "a": 2}'),
        ('{"name": "pay", "args": {"a": 1}}', '{"name": "pay", "args": {"a": 1}}'),
    ],
)
def test_doubtful_arguments_are_left_for_dispatch_to_judge(body, arguments):
    assert read_text_calls(Reply(f"<tool_call>{body}</tool_call>")).calls == [ToolCall("", "pay", arguments)]


@pytest.mark.parametrize(
    "reply",
    [Reply("No calls <here>."), Reply(f"<think>{MARKUP[0]}</think>No."), Reply(MARKUP[0], [ToolCall("c", "log")])],
)
def test_other_replies_are_left_alone(reply):
    assert read_text_calls(reply) is reply


def test_a_native_copy_cannot_bring_the_markup_back():
    reasoning = {"format": "openai-chat", "data": {"reasoning_content": "Hm."}}
    blocks = {"format": "anthropic", "data": [{"type": "text", "text": MARKUP[0]}]}
    assert [read_text_calls(Reply(MARKUP[0], native=native)).native for native in (reasoning, blocks)] == [
        reasoning,
        None,
    ]
