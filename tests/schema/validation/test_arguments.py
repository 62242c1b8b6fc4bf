import json
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from tests.support import chat_response
from toolrail import process_response


class Options(BaseModel):
    dry_run: bool = False


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")


class Dog(BaseModel):
    age: int = Field(ge=0)


def pay(
    cents: int = 0,
    note: str = "",
    limit: int = 10,
    tags: list[str] = (),
    options: Options | None = None,
    loose: Loose | None = None,
    when: datetime | None = None,
    price: Decimal = Decimal(0),
    rate: float = 0.0,
    level: Literal[0, 1] = 0,
    pet: Dog | Options | None = None,
    label: int | str = 0,
    by_day: dict[date, int] | None = None,
    moment: datetime | str = "",
    anything: Any = None,
    day: date | None = None,
):
    return {name: value for name, value in locals().items() if value != DEFAULTS[name]}


DEFAULTS = dict(zip(pay.__annotations__, pay.__defaults__, strict=True))


def flat(cents: int = 0, note: str = "", rate: float = 0.0):
    return {name: value for name, value in locals().items() if value}


def send(arguments, function=pay, **response):
    return process_response(chat_response((function.__name__, arguments), **response), [function])[0]


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("", {}),
        ("null", {}),
        (None, {}),
        ({"cents": 7}, {"cents": 7}),
        ('{"label": "7"}', {"label": "7"}),
        ('{"day": "2030-01-31"}', {"day": date(2030, 1, 31)}),
        ('{"note": "```{\'a\': True,}```"}', {"note": "```{'a': True,}```"}),
        ('{"note": "[1, 2]"}', {"note": "[1, 2]"}),
        ('{"price": 12345678901234567.89}', {"price": Decimal("12345678901234567.89")}),
        ('{"anything": [1.5, {"a": null}]}', {"anything": [1.5, {"a": None}]}),
        ('{"loose": {"any": 1}}', {"loose": Loose(any=1)}),
    ],
)
def test_what_is_valid_is_not_touched(sent, received):
    result = send(sent)
    assert (result.output, list(result.repairs)) == (received, [])


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ('{"cents": "7"}', {"cents": 7}),
        ('{"cents": 7.0}', {"cents": 7}),
        ('{"limit": null}', {}),
        ('```json\n{"note": "a ``` b"}\n```', {"note": "a ``` b"}),
        ('{"note": "a,}", "tags": ["x",],}', {"note": "a,}", "tags": ["x"]}),
        (
            "{'note': 'True \\'é\\' \"😀\"', 'options': {'dry_run': True}}",
            {"note": "True 'é' \"😀\"", "options": Options(dry_run=True)},
        ),
        ("{'tags': ('a',), 'when': None}", {"tags": ["a"]}),
        ('{"note": "a\nb\\\\n"}', {"note": "a\nb\\n"}),
        (json.dumps('{"note": "C:\\\\new"}'), {"note": "C:\\new"}),
        (
            '{"tags": "[\\"a\\"]", "options": "{\\"dry_run\\": \\"true\\"}"}',
            {"tags": ["a"], "options": Options(dry_run=True)},
        ),
        ('{"cents": 1}{"cents": 1}', {"cents": 1}),
        ('{"options": "null"}', {}),
        ('{"when": "2030-01-31"}', {"when": datetime(2030, 1, 31)}),
        ('{"day": "2030-01-31T00:00:00Z"}', {"day": date(2030, 1, 31)}),
    ],
)
def test_repairs(sent, received):
    result = send(sent)
    assert result.output == received
    assert result.repairs


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ('{"cents": 12', "cut off"),
        ("{'note': 'ab", "cut off"),
        ('```json\n{"cents": 12}', "cut off"),
        ('{"options": {"dryrun": true}}', "options.dryrun: unknown name. Did you mean dry_run?"),
        ('{"cent": 1}', "Did you mean cents"),
        ('{"cents": true}', "cents: expected integer, got true"),
        ('{"cents": "1,000"}', "cents: expected integer"),
        ('{"cents": "007"}', "cents: expected integer"),
        ('{"cents": 1.5}', "cents: expected integer"),
        ('{"cents": 1e30}', "cents: expected integer"),
        ('{"level": true}', "level: expected one of 0, 1"),
        ('{"note": 7}', "note: expected string"),
        ('{"when": "2024"}', "when: expected a date-time"),
        ('{"when": 2024}', "when: expected a date-time"),
        ('{"moment": "2024"}', "text or a time"),
        ('{"by_day": {"0": 1}}', "expected a key"),
        ('{"pet": {"age": -1}}', "pet"),
        ('{"rate": NaN}', "NaN"),
        ('{"rate": "NaN"}', "rate"),
        ('{"rate": 1e999}', "rate"),
        ({"anything": float("nan")}, "NaN"),
        ('{"cents": 1, "cents": 2}', "duplicate key"),
        ("{'cents': 1, 'cents': 2}", "duplicate key"),
        ('{"cents": 1}{"cents": 2}', "exactly one"),
        ("{'note': 'C:\\dir'}", "backslash"),
        ("[1]", "one JSON object"),
        ("{,}", "not valid JSON"),
    ],
)
def test_a_wrong_call_never_runs(sent, said):
    result = send(sent)
    assert (result.error.type, result.output) == ("validation", None)
    assert said in result.content


@pytest.mark.parametrize("sent", ['{"cents": true}', '{"rate": 1e999}', '{"rate": true}', '{"cent": 1}', '{"note": 1}'])
def test_plain_scalars_are_checked_as_strictly(sent):
    assert send(sent, flat).error.type == "validation"


def test_limits():
    def nested(depth):
        return '{"anything": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert send(nested(64)).error is None
    for sent in nested(65), nested(100_000), '{"note": "%s"}' % ("é" * 2**21 + "x"), {"note": "x" * 2**22}:
        result = send(sent)
        assert result.error.type == "validation"
        assert len(result.content) < 100


def test_an_error_is_brief_and_names_the_constraint():
    def f(values: list[Annotated[int, Field(le=5)]]): ...

    content = send({"values": [9] * 10_000}, f).content
    assert "values[0]: Input should be less than or equal to 5; got 9" in content
    assert len(content) < 500


def test_no_call_of_a_cut_off_response_runs():
    result = send('{"cents": 12}', finish_reason="length")
    assert result.output is None
    assert "cut off" in result.content


def test_an_unknown_tool_gets_the_nearest_names():
    response = chat_response(("PAY", "{}"))
    (result,) = process_response(response, [pay, flat])
    assert result.error.type == "not_found"
    assert "Did you mean pay?" in result.content
    assert process_response(response, [pay], case_insensitive=True)[0].name == "pay"


@given(st.text(st.characters()) | st.text("{}[]()\"',:\\ \n`01.e-nulTrue\ud800"))
def test_no_text_raises_and_the_history_stays_valid(text):
    results = process_response(chat_response(("pay", text)), [pay])
    assert results[0].error is None or (results[0].error.type, results[0].error.reference) == ("validation", None)
    assert isinstance(json.loads(results.to_messages()[0]["tool_calls"][0]["function"]["arguments"]), dict)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
WRITERS = [json.dumps, repr, lambda v: json.dumps(json.dumps(v)), lambda v: f"```json\n{json.dumps(v)}\n```"]


@given(VALUES, st.sampled_from(WRITERS))
def test_a_whole_call_arrives_and_no_prefix_of_it_runs(value, write):
    def echo(anything: Any = "unset"):
        return anything

    text = write({"anything": value})
    assert (send(text, echo).output, send(text, echo).error) == (value, None)
    assert all(send(text[:length], echo).error for length in range(1, len(text)))


@pytest.mark.parametrize("sent", ["``` " * 1200 + "{}" + " ```" * 1200, "\ufeff" * 1200 + "{}"], ids=["fence", "mark"])
def test_one_layer_of_wrapping_is_all_that_is_removed(sent):
    assert send(sent).error.type == "validation"


def test_a_set_drops_no_item_in_silence():
    def order(ids: set[int]):
        return ids

    assert send({"ids": [1, 2]}, order).output == {1, 2}
    assert "ids: has an item twice" in send({"ids": [1, 2, 1]}, order).content


def test_different_repairs_add_up():
    assert send("\ufeff\n```json\n{'cents': 1,}{'cents': 1,}\n```").output == {"cents": 1}
