import re
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Union

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypeAliasType, TypedDict

from tests.schema.dialects.provider import STRICT_FORMATS, call_through, offered, rule_violations
from tests.schema.dialects.signatures import Kind, Member, Tree, function_of
from toolrail import StrictError, get_tool_defs, tool


def taking(hint, *default):
    """A tool with one parameter, `x`."""
    return tool(function_of({"x": Member(Kind(hint, None, ""), *default)}))


def send(probe, format, value):
    offer = offered(probe, format, strict=True)
    assert not rule_violations(offer)
    Draft202012Validator(offer.schema).validate({"x": value})
    return call_through(probe, offer, {"x": value})


class Patch(TypedDict):
    note: NotRequired[str | None]


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class Card(BaseModel):
    number: str
    cvc: int = 0


class Bank(BaseModel):
    iban: str
    bic: str = ""


class Voucher(BaseModel):
    number: str
    cvc: int | None


class Point(NamedTuple):
    x: int
    y: int = 2


Nested = TypeAliasType("Nested", "int | list[Nested]")


def test_the_wire_forms():
    def plan(stock: dict[str, int], at: tuple[int, str], limit: Annotated[int, "Most rows."] = 10): ...

    closed = {"type": "object", "additionalProperties": False}
    pair = {"properties": {"key": {"type": "string"}, "value": {"type": "integer"}}, "required": ["key", "value"]}
    members = {"item_0": {"type": "integer"}, "item_1": {"type": "string"}}
    assert offered(plan, "openai").schema == closed | {
        "properties": {
            "stock": {"type": "array", "items": closed | pair},
            "at": closed | {"properties": members, "required": ["item_0", "item_1"]},
            "limit": {
                "anyOf": [{"type": "integer"}, {"type": "null"}],
                "description": "Most rows. (default: 10) (null for the default)",
            },
        },
        "required": ["stock", "at", "limit"],
    }


def test_null_stays_none_where_the_type_admits_it_and_the_default_is_stated():
    probe = taking(int | None, 5)
    assert "default: 5" in offered(probe, "openai").schema["properties"]["x"]["description"]
    assert send(probe, "openai", None).output == {"x": None}


@pytest.mark.parametrize(
    ("hint", "format", "words", "bad"),
    [
        (Annotated[int, Field(le=100)], "anthropic", "maximum: 100", 101),
        (Annotated[int, Field(gt=0)], "gemini", "exclusiveMinimum: 0", 0),
        (Annotated[str, Field(max_length=2)], "openai", "maxLength: 2", "abc"),
        (Annotated[list[int], Field(min_length=2)], "bedrock", "minItems: 2", [1]),
        (Annotated[str, Field(pattern=re.compile("^(?!a)"))], "openai", "(?!a)", "a"),
        (Annotated[str, Field(pattern=r"^\d{100}$")], "anthropic", "{100}", "1"),
        (Annotated[dict[str, int], Field(min_length=1)], "openai", "minProperties: 1", []),
        (Literal[True], "gemini", "const: true", False),
    ],
)
def test_a_constraint_that_the_subset_lacks_is_said_and_enforced(hint, format, words, bad):
    probe = taking(hint)
    assert words in offered(probe, format, strict=True).schema["properties"]["x"]["description"]
    assert send(probe, format, bad).error.type == "validation"


@pytest.mark.parametrize(
    ("hint", "format", "message"),
    [
        (Any, "openai", "`x` .* any value"),
        (dict[str, list[Any]], "anthropic", r"`x\[\*\]\[\]` .* any value"),
        (list[Patch], "openai", r"`x\[\].note` .* null and leaving it out"),
        (Loose, "bedrock", "`x` .* not listed"),
        (dict[str, int] | list[int], "openai", "`x` .* told apart"),
        (list[dict[str, int]] | list[list[int]], "anthropic", "`x` .* told apart"),
        (dict[str, int] | tuple[int, int], "openai", "`x` .* told apart"),
        (Card | Voucher, "openai", "`x` .* told apart"),
        (Tree, "anthropic", r"`x.children\[\]` .* recursive"),
        (Nested, "gemini", "recursive"),
        (int, "ollama", "ollama has no strict mode"),
        (int, "mcp", "mcp has no strict mode"),
    ],
)
def test_a_loss_is_refused_by_name_and_the_default_still_works(hint, format, message):
    with pytest.raises(StrictError, match=f"probe: .*{message}"):
        offered(taking(hint), format, strict=True)
    offer = offered(taking(hint), format)
    assert not offer.strict and not rule_violations(offer)


@pytest.mark.parametrize(
    ("hint", "format", "wire", "value"),
    [
        (Card | Bank, "openai", {"iban": "DE", "bic": None}, Bank(iban="DE")),
        (tuple[int, int] | list[str], "openai", {"item_0": 1, "item_1": 2}, (1, 2)),
        (dict[str, int] | Card, "anthropic", [{"key": "cvc", "value": 1}], {"cvc": 1}),
        (Patch, "anthropic", {}, {}),
        (Patch, "anthropic", {"note": None}, {"note": None}),
        (Point, "openai", {"item_0": 1, "item_1": 2}, Point(1)),
        (tuple[()], "openai", [], ()),
        (Nested, "openai", [1, [[2]]], [1, [[2]]]),
        (dict[str, Any], "gemini", {"a": [None]}, {"a": [None]}),
    ],
)
def test_what_can_be_said_comes_back(hint, format, wire, value):
    assert send(taking(hint), format, wire).output == {"x": value}


def test_a_key_given_twice_in_a_map_does_not_run():
    pairs = [{"key": "a", "value": 1}, {"key": "a", "value": 2}]
    assert "twice" in send(taking(dict[str, int]), "openai", pairs).error.message


@pytest.mark.parametrize("format", STRICT_FORMATS)
def test_a_tag_is_always_required(format):
    cat, dog = (create_model(name, kind=(Literal[name], name)) for name in ("Cat", "Dog"))
    probe = taking(cat | dog)
    assert not Draft202012Validator(offered(probe, format, strict=True).schema).is_valid({"x": {}})
    assert send(probe, format, {"kind": "Dog"}).output == {"x": dog()}


def copies(probe, number):
    return {f"tool_{index}": probe for index in range(number)}


@pytest.mark.parametrize(
    ("format", "probe", "most", "what"),
    [
        ("anthropic", taking(int), 20, "strict tools"),
        ("bedrock", taking(int), 20, "strict tools"),
        ("anthropic", taking(Card, Card(number="1")), 12, "optional parameters"),
        ("anthropic", taking(int | str), 16, "unions"),
    ],
)
def test_a_request_past_a_cap_is_refused(format, probe, most, what):
    assert len(get_tool_defs(copies(probe, most), format, strict=True)) == most
    with pytest.raises(StrictError, match=what):
        get_tool_defs(copies(probe, most + 1), format, strict=True)


def lists(levels):
    return list[lists(levels - 1)] if levels else int


@pytest.mark.parametrize(
    ("within", "past"), [(lists(9), lists(10)), (Literal[*range(1000)], Literal[*range(1001)])], ids=["depth", "enum"]
)
def test_past_its_size_caps_a_tool_goes_to_responses_without_strict(within, past):
    assert offered(taking(within), "openai").strict
    assert not offered(taking(past), "openai").strict


def test_a_large_discriminated_union():
    members = [create_model(f"Event{n}", kind=(Literal[f"e{n}"], ...), size=(int, 0)) for n in range(500)]
    probe = taking(Annotated[Union[*members], Field(discriminator="kind")])
    assert send(probe, "openai", {"kind": "e499", "size": None}).output == {"x": members[499](kind="e499")}
