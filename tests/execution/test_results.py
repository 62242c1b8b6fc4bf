import json
import sqlite3
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict

from tests.support import call, chat_response
from toolrail import Image, ToolError, ToolExecutor, process_response, tool


def result_of(output, **options):
    return ToolExecutor({"f": lambda: output}, **options).execute(call("f"))


class Reading(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")
    value: float


@pytest.mark.parametrize(
    ("output", "content"),
    [
        (0, "0"),
        ([], "[]"),
        (False, "false"),
        (None, "null"),
        ("", ""),
        ('say "é"', 'say "é"'),
        ({"day": date(2030, 1, 2), "x": float("nan")}, '{"day":"2030-01-02","x":"NaN"}'),
        (Reading(value=float("inf")), '{"value":"Infinity"}'),
        (b"\xff", "_w=="),
        (iter([1, 2]), "[1,2]"),
        ("a\ud800", "a?"),
    ],
)
def test_what_the_model_sees(output, content):
    assert result_of(output).content == content


def test_database_rows_are_objects():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    assert result_of(connection.execute("SELECT 1 AS a").fetchall()).content == '[{"a":1}]'
    connection.close()


def test_an_output_that_is_not_json_is_still_a_success():
    loop = []
    loop.append(loop)
    result = result_of(loop)
    assert (result.error, json.loads(result.content)) == (None, ["[a circular reference]"])


def test_a_long_result_keeps_its_start_and_its_end():
    text = "start" + "x" * 100_000 + "end"
    result = result_of(text)
    assert result.output == text
    assert result.content.startswith("start") and result.content.endswith("end") and "truncated" in result.content
    assert 50_000 < len(result.content) < 50_100
    assert len(result_of(text, max_content=100).content) < 200


def test_files_are_taken_out_at_any_depth():
    image = Image(b"png")
    result = result_of({"charts": [image]})
    assert list(result.media) == [image]
    assert "image/png" in result.content


def test_generators_are_consumed(execute_all):
    def numbers():
        yield 1

    async def letters():
        yield "a"

    def wrapped():
        return letters()

    for timeout in 5, None:
        executor = ToolExecutor([numbers, letters, wrapped], timeout=timeout)
        results = execute_all(executor, [call("numbers"), call("letters"), call("wrapped")])
        assert [result.output for result in results] == [[1], ["a"], ["a"]]


def test_an_unexpected_exception_is_hidden_from_the_model_and_not_from_the_log(caplog):
    def f():
        raise ValueError("password=hunter2")

    (result,) = process_response(chat_response(("f", "{}")), [f])
    assert result.error.type == "execution"
    assert "ValueError" in result.content and "hunter2" not in result.content
    assert result.error.reference in result.content and result.error.reference in caplog.text
    assert "hunter2" in caplog.text and "hunter2" in str(result.error.__cause__)
    assert "hunter2" in process_response(chat_response(("f", "{}")), [f], show_errors=ValueError)[0].content


def test_a_tool_that_exits_is_a_failure_like_any_other(execute_all):
    def leave():
        raise SystemExit(1)

    async def aleave():
        raise SystemExit(1)

    for timeout in 5, None:
        executor = ToolExecutor([leave, aleave], timeout=timeout)
        results = [execute_all(executor, [call(name)])[0] for name in ("leave", "aleave")]
        assert [result.error.type for result in results] == ["execution"] * 2


def test_messages_for_the_next_request():
    def f():
        raise ToolError("No such order.")

    results = process_response(chat_response(("f", '{"a": 1'), ("f", "{}")), [tool(f)])
    turn, first, second = results.to_messages()
    assert turn["tool_calls"][0]["function"]["arguments"] == "{}"
    assert first == results[0].to_message()
    assert second == {"role": "tool", "tool_call_id": "call_1", "content": "Error (execution): No such order."}
