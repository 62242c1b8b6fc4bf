"""Neutral history going out, checked by each service's rules and by its SDK."""

import json
from base64 import b64decode, b64encode
from copy import deepcopy

import pytest

from tests.providers import replies
from tests.providers.loopback import Loopback
from tests.providers.replies import Say
from tests.providers.sdks import NATIVE, SDKS
from toolrail.calls import ToolCall
from toolrail.errors import UsageError
from toolrail.formats import definitions, encode, encode_result, read_response
from toolrail.formats.attachments import content_part
from toolrail.media import File, Image
from toolrail.spec import ToolSpec

PAY = ToolSpec("pay", "Pay.", {"type": "object", "properties": {}})
ASK = {"role": "user", "content": "Pay."}
PNG = {"media_type": "image/png", "data": b64encode(b"\x89PNG" + bytes(299)).decode(), "name": None}
PDF = {"media_type": "application/pdf", "data": b64encode(b"%PDF-1.7 ").decode(), "name": "a.b?.pdf"}
CSV = {"media_type": "text/csv", "data": b64encode("\ufeffcaf\u00e9,1".encode()).decode(), "name": "t.csv"}
ZIP = {"media_type": "application/zip", "data": b64encode(b"PK-zipped").decode(), "name": "x.zip"}


def turn(*ids, name="pay", **fields):
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": '{"cents": 5}'}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls, **fields}


def result(id, content="done", **fields):
    return {"role": "tool", "tool_call_id": id, "content": content, **fields}


def sent(name, messages):
    """The request, as text, that the service accepted from its SDK."""
    sdk, before = SDKS[name], deepcopy(messages)
    with Loopback(["Fine."]) as server:
        client = sdk.connect(server.url)
        sdk.ask(client, encode(messages, sdk.format), definitions([PAY], sdk.format), False)
    assert messages == before
    return json.dumps(server.requests[0].body, ensure_ascii=False)


@pytest.mark.parametrize("name", [*NATIVE, "ollama"])
def test_an_untidy_foreign_history_is_accepted(name):
    odd = "functions.pay:0/" + "x" * 70
    history = [
        ASK,
        {"role": "assistant", "content": None},
        {"role": "user", "content": [{"type": "text", "text": "Well?"}]},
        {"role": "assistant", "content": "Yes.", "tool_calls": []},
        turn(odd, "call_0", name="made up!", content=" "),
        result(odd, ""),
        result("call_0", "failed", is_error=True),
        {"role": "system", "content": "Be brief."},
        turn("c2", native={"format": "elsewhere", "data": "SECRET"}),
        result("c2"),
        ASK,
    ]
    text = sent(name, history)
    assert all(words in text for words in ("Well?", "Yes.", "failed", "Be brief."))
    assert "SECRET" not in text
    assert text == sent(name, history)


@pytest.mark.parametrize("name", ["openai", "anthropic", "bedrock"])
def test_an_id_repeated_in_a_later_turn_is_replaced(name):
    assert sent(name, [ASK, turn("call_0"), result("call_0"), turn("call_0"), result("call_0")]).count("call_0") == 2


def test_results_go_in_the_order_of_the_calls():
    parts = encode([turn("a", "b"), result("b", "second"), result("a", "first")], "gemini")[-1]["parts"]
    assert [part["functionResponse"]["response"]["output"] for part in parts] == ["first", "second"]


def test_a_result_without_its_call_is_an_error():
    with pytest.raises(UsageError, match="'b'"):
        encode([turn("a"), result("b")], "anthropic")


def test_a_providers_own_long_id_and_per_call_fields_go_back():
    id, extra = "call_1__thought__" + "x" * 90, {"google": {"thought_signature": "s"}}
    response = replies.chat(Say(calls=[ToolCall(id, "pay")]))
    assert encode([turn(id, native=read_response(response)[1].native), result(id)], "litellm") == [turn(id), result(id)]
    response["choices"][0]["message"]["tool_calls"][0]["extra_content"] = extra
    (message,) = encode([turn("c", native=read_response(response)[1].native)], "litellm")
    assert message["tool_calls"] == [{**turn("c")["tool_calls"][0], "extra_content": extra}]


def test_gemini_gets_an_id_back_only_if_it_gave_one():
    response = replies.gemini(Say(calls=[ToolCall("", "pay")] * 2))
    response["candidates"][0]["content"]["parts"][1]["functionCall"]["id"] = "given"
    history = [
        turn("madeup123", "given", native=read_response(response)[1].native),
        result("madeup123"),
        result("given"),
    ]
    calls, results = (content["parts"] for content in encode(history, "gemini"))
    assert [part["functionCall"].get("id") for part in calls] == [None, "given"]
    assert [part["functionResponse"].get("id") for part in results] == [None, "given"]
    assert [part.get("thoughtSignature") for part in calls] == [replies.SIGNATURE, None]


def test_reasoning_that_nothing_followed_is_not_sent_back():
    native = read_response(replies.responses(Say(reasoning="Hm.", stop="max_output_tokens")))[1].native
    assert encode([turn(native=native)], "openai") == []


@pytest.mark.parametrize("name", [*NATIVE, "ollama"])
def test_media_travels_natively_or_is_told(name):
    text = sent(name, [ASK, turn("a", "b"), result("a", media=[PNG, PDF, CSV, ZIP]), result("b")])
    assert PNG["data"] in text
    assert "a.b?.pdf (application/pdf) is not shown" in text if name == "ollama" else PDF["data"] in text
    assert "\\ncafé,1" in text
    assert "x.zip (application/zip) is not shown" in text
    assert ZIP["data"] not in text


@pytest.mark.parametrize("name", [*NATIVE, "ollama"])
def test_a_users_image_crosses_formats(name):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG['data']}"}}
    assert PNG["data"] in sent(name, [{"role": "user", "content": [{"type": "text", "text": "See."}, image]}])


@pytest.mark.parametrize("name", [*NATIVE, "ollama"])
def test_a_users_attachments_travel_natively_or_are_told(name):
    files = [File(b64decode(file["data"]), file["media_type"], file["name"]) for file in (PNG, CSV, ZIP)]
    text = sent(name, [{"role": "user", "content": list(map(content_part, ["See.", *files]))}])
    assert all(words in text for words in ("See.", PNG["data"], "\\ncafé,1", "x.zip (application/zip) is not shown"))


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
def test_an_image_past_the_providers_limit_is_told(name):
    large = {**PNG, "data": "AAAA" * 2_000_000}
    text = sent(name, [ASK, turn("a"), result("a", media=[large, PNG])])
    assert "is not shown: it has 6 MB, and the provider takes 3." in text
    assert PNG["data"] in text


def test_past_the_count_of_images_the_oldest_go_in_large_steps():
    history, shown = [ASK], []
    for number in range(32):
        history += [turn(f"c{number}"), result(f"c{number}", media=[PNG])]
        shown.append(str(encode(history, "bedrock")).count("'image'"))
    assert shown == [*range(1, 21), *range(11, 21), 11, 12]
    assert sent("bedrock", history).rindex("is not shown") < sent("bedrock", history).index(PNG["data"])


def test_an_image_has_the_type_that_its_bytes_say():
    assert [Image(data).media_type for data in (b"\xff\xd8\xff\xe0", b"RIFF\n\0\0\0WEBP", b"?")] == [
        "image/jpeg",
        "image/webp",
        "image/png",
    ]


def test_a_part_that_cannot_cross_is_an_error():
    with pytest.raises(UsageError, match="input_audio"):
        encode([{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}], "gemini")


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("openai-chat", result("b", "no")),
        ("openai", {"type": "function_call_output", "call_id": "b", "output": "no"}),
        (
            "anthropic",
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": True}],
            },
        ),
        ("gemini", {"role": "user", "parts": [{"functionResponse": {"name": "pay", "response": {"error": "no"}}}]}),
        (
            "bedrock",
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "b", "content": [{"text": "no"}], "status": "error"}}],
            },
        ),
        ("ollama", result("b", "no", tool_name="pay")),
        ("mcp", {"content": [{"type": "text", "text": "no"}], "isError": True}),
    ],
)
def test_one_result_alone(format, expected):
    assert encode_result(result("b", "no", is_error=True), turn("a", "b"), format) == expected


def test_one_chat_result_says_that_its_image_is_missing():
    message = encode_result(result("a", media=[PNG]), turn("a"), "openai-chat")
    assert message == result("a", "done\n\n[A file of type image/png is not shown: this message cannot carry it.]")


def test_mcp_results_fit_the_sdk():
    from mcp_types import CallToolResult

    parsed = CallToolResult.model_validate(encode_result(result("a", media=[PNG, PDF]), turn("a"), "mcp"))
    assert [block.type for block in parsed.content] == ["text", "image", "resource"]
