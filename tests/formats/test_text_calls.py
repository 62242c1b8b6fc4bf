# ruff: noqa: RUF001
import json

import pytest

from toolrail.calls import ToolCall
from toolrail.formats import read_text_calls
from toolrail.messages import Reply
from toolrail.spec import ToolSpec

MARKUP = [
    '<tool_call>\n{"name": "pay", "arguments": {"to": " Ann"}}\n</tool_call>',
    '<tool_call>{"parameters": {"to": " Ann"}, "name": "pay"}</tool_call>',
    "<tool_call>\n<function=pay>\n<parameter=to>\n Ann\n</parameter>\n</function>\n</tool_call>",
    '<function=pay>{"to": " Ann"}</function>',
    '<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{"to": " Ann"}<|call|>',
    '<|start|>assistant to=functions.pay<|channel|>commentary json<|message|>{"to": " Ann"}<|call|>',
    "<tool_call>pay\n<arg_key>to</arg_key>\n<arg_value> Ann</arg_value>\n</tool_call>",
    '<｜DSML｜function_calls><｜DSML｜invoke name="pay">\n<｜DSML｜parameter name="to" string="true"> Ann'
    "</｜DSML｜parameter>\n</｜DSML｜invoke></｜DSML｜function_calls>",
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>pay<｜tool▁sep｜>{"to": " Ann"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    '<｜tool▁call▁begin｜>function<｜tool▁sep｜>pay\n```json\n{"to": " Ann"}\n```<｜tool▁call▁end｜>',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.pay:0<|tool_call_argument_begin|>{"to": " Ann"}'
    "<|tool_call_end|><|tool_calls_section_end|>",
    '[TOOL_CALLS][{"name": "pay", "arguments": {"to": " Ann"}}]',
    '[TOOL_CALLS]pay[CALL_ID]a1b2c3d4e[ARGS]{"to": " Ann"}',
    '<|python_tag|>{"name": "pay", "parameters": {"to": " Ann"}}',
]
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PROPERTIES = {"to": TEXT, "n": NUMBER, "cents": NUMBER, "note": {"anyOf": [TEXT, {"type": "null"}]}}
TOOLS = [ToolSpec("pay", "", {"type": "object", "properties": PROPERTIES, "required": ["cents"]})]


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


@pytest.mark.parametrize(
    "thought",
    [
        "Maybe {}, but no.</think>",
        "<think>Hm.</think><think>Maybe {}</think>",
        "[THINK]Maybe {}[/THINK]",
        "<|channel|>analysis<|message|>Maybe {}<|end|>",
        "◁think▷{}◁/think▷",
    ],
)
@pytest.mark.parametrize("markup", MARKUP)
def test_a_call_drafted_in_thought_is_no_call_wherever_the_draft_breaks_off(markup, thought):
    for end in range(len(markup) + 1):
        drafted = thought.format(markup[:end])
        assert not read_text_calls(Reply(drafted + "Which one?")).calls
    reply = read_text_calls(Reply(drafted + markup.replace("Ann", "Bob")))
    assert (list(map(parsed, reply.calls)), reply.stop) == ([("pay", {"to": " Bob"})], "end")


@pytest.mark.parametrize(
    ("key", "value", "arguments"),
    [
        ("note", "None", {"note": None}),
        ("note", "null", {"note": None}),
        ("note", "", {"note": ""}),
        ("to", "None", {"to": "None"}),
        ("n", "", {}),
        ("cents", "", {"cents": ""}),
    ],
)
def test_the_schema_says_what_none_and_an_empty_tag_mean(key, value, arguments):
    qwen = f"<function=pay>\n<parameter={key}>\n{value}\n</parameter>\n</function>"
    glm = f"<tool_call>pay<arg_key>{key}</arg_key><arg_value>{value}</arg_value></tool_call>"
    assert list(map(parsed, read_text_calls(Reply(qwen + glm), TOOLS).calls)) == [("pay", arguments)] * 2


@pytest.mark.parametrize("text", ['{"name": "pay", "parameters": {"to": "Ann"}}', '[pay(to="Ann")]'])
def test_an_unmarked_call_counts_only_as_the_whole_text_and_of_a_known_tool(text):
    assert list(map(parsed, read_text_calls(Reply(f" {text}\n"), TOOLS).calls)) == [("pay", {"to": "Ann"})]
    for other in (f"Write {text}", text.replace("pay", "ann"), text[:-1]):
        assert not read_text_calls(Reply(other), TOOLS).calls


def test_markup_inside_a_json_string_stays_text():
    note = "</tool_call></think><function=pay></function>"
    reply = read_text_calls(Reply(f"<tool_call>{json.dumps({'name': 'log', 'arguments': {'note': note}})}</tool_call>"))
    assert list(map(parsed, reply.calls)) == [("log", {"note": note})]


def test_a_call_never_takes_the_arguments_of_the_next():
    (call,) = read_text_calls(Reply('[TOOL_CALLS]close[ARGS][TOOL_CALLS]pay[ARGS]{"to": "Ann"}')).calls
    assert call == ToolCall("", "close", '[TOOL_CALLS]pay[ARGS]{"to": "Ann"}')


def test_a_model_that_drafts_without_end_makes_no_call():
    assert not read_text_calls(Reply('<tool_call>{"</think>' * 5000 + MARKUP[0])).calls


def test_harmony_needs_no_stop_token():
    reply = read_text_calls(Reply(MARKUP[5].removesuffix("<|call|>")))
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
