"""Schemas as MCP servers and OpenAPI documents write them."""

import json
from copy import deepcopy

import ollama
import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from tests.schema.dialects.provider import STRICT_FORMATS, call_through, offered, rule_violations, wire_form
from tests.schema.dialects.signatures import Colour, Tree
from toolrail import StrictError, Tool
from toolrail.formats import FORMATS

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
MODES = [(format, False) for format in FORMATS] + [(format, True) for format in STRICT_FORMATS]


def echo(schema):
    return Tool.from_schema("files.read", "Read.", schema, lambda **given: given)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SAYABLE = {
    "no parameters": ({"type": "object", "properties": {}}, {}),
    "root reference": ({"$ref": "#/definitions/A", "definitions": {"A": record(a=TEXT)}}, {"a": "x"}),
    "root allOf": ({"allOf": [record(a=TEXT), record(a={"minLength": 1}, b=NUMBER)]}, {"a": "x", "b": 1}),
    "root rule": (record(a=TEXT) | {"anyOf": [{"required": ["a"]}], "not": {"required": ["b"]}}, {"a": "x"}),
    "type list": (record(a={"type": ["string", "null"], "enum": ["x", None]}), {"a": None}),
    "pointer": (record(a=TEXT, b={"$ref": "#/properties/a", "description": "B"}), {"a": "x", "b": "y"}),
    "escaped pointer": (record(a={"$ref": "#/$defs/x~1y"}) | {"$defs": {"x/y": NUMBER}}, {"a": 1}),
    "oneOf": (record(a={"type": "object", "oneOf": [record(b=TEXT), record(c=TEXT)]}), {"a": {"c": "x"}}),
    "untyped enum": (record(a={"enum": [1, "x", 2.5, True]}), {"a": 2.5}),
    "forbidden property": (record(a=TEXT) | {"properties": {"a": TEXT, "b": False}}, {"a": "x"}),
    "keyword names": (record(type=TEXT, properties=record(items=NUMBER)), {"type": "x", "properties": {"items": 1}}),
}
UNSAYABLE = {
    "root union": ({"oneOf": [record(kind={"const": "a"}, a=TEXT), record(b=NUMBER)]}, {"b": 1}),
    "free root": ({"type": "object"}, {"a": 1}),
    "boolean schema": (record(a=True), {"a": [1]}),
    "free map": (record(a={"type": "object"}), {"a": {"b": 1}}),
    "untyped list": (record(a={"type": "array"}), {"a": [1]}),
    "conditional property": (record(a=TEXT) | {"if": record(a=TEXT), "then": record(b=TEXT)}, {"a": "x", "b": "y"}),
    "old open tuple": (
        {"$schema": "http://json-schema.org/draft-07/schema#"} | record(a={"type": "array", "items": [TEXT]}),
        {"a": ["x", 1]},
    ),
    "pointer into a root union": (
        {"anyOf": [record(a=TEXT), record(b={"$ref": "#/anyOf/0/properties/a"})]},
        {"b": "x"},
    ),
}


def assert_round_trip(schema, arguments, format, strict):
    tool = echo(schema)
    before = deepcopy(tool.spec.parameters)
    offer = offered(tool, format, strict)
    assert tool.spec.parameters == before
    assert not rule_violations(offer)
    validator = Draft202012Validator if strict else validator_for(offer.schema)
    validator(offer.schema).validate(arguments)
    assert call_through(tool, offer, arguments).output == arguments


@pytest.mark.parametrize("name", SAYABLE)
def test_a_schema_goes_out_in_every_mode(name):
    for format, strict in MODES:
        assert_round_trip(*SAYABLE[name], format, strict)


@pytest.mark.parametrize("name", UNSAYABLE)
def test_what_strict_cannot_say_goes_out_without_it(name):
    with pytest.raises(StrictError, match="strict=False"):
        offered(echo(UNSAYABLE[name][0]), "openai", strict=True)
    for format in FORMATS:
        assert_round_trip(*UNSAYABLE[name], format, None)


def test_a_root_union_is_said_in_words_and_enforced():
    tool = echo(UNSAYABLE["root union"][0])
    offer = offered(tool, "anthropic")
    assert offer.schema["description"] == '(send one of: {kind: "a", a} or {b})'
    assert call_through(tool, offer, {"kind": "a"}).error.type == "validation"


def test_gemini_gets_each_cycle_under_an_optional_property():
    folders = {"$ref": "#/$defs/Folders"}
    definitions = {
        "Folders": {"type": "array", "items": {"$ref": "#/$defs/Folder"}},
        "Folder": record(a=folders, b=folders),
    }
    tool = echo(record(top={"$ref": "#/$defs/Folder"}) | {"$defs": definitions})
    offer = offered(tool, "gemini", strict=True)
    assert not rule_violations(offer)
    assert offer.schema["required"] == ["top"]
    assert "b: required" in call_through(tool, offer, {"top": {"a": []}}).error.message


def test_recursion_through_the_root():
    schema = record(name=TEXT, parts={"type": "array", "items": {"$ref": "#"}})
    for format in ("openai", "gemini"):
        assert_round_trip(schema, {"name": "a", "parts": [{"name": "b", "parts": []}]}, format, True)


@pytest.mark.parametrize(("format", "strict"), MODES)
def test_refused_names_come_back_without_collisions(format, strict):
    schema = record(
        **{"a-b": TEXT, "a b": TEXT, "城市": TEXT, "x" * 65: TEXT, "body": record(a_b=TEXT, **{"$top": TEXT})}
    )
    arguments = {"a-b": "1", "a b": "2", "城市": "3", "x" * 65: "4", "body": {"a_b": "5", "$top": "6"}}
    tool = echo(schema)
    offer = offered(tool, format, strict)
    wire = wire_form(arguments, schema, offer)
    assert not rule_violations(offer)
    assert "城市" in json.dumps(offer.schema, ensure_ascii=False)
    Draft202012Validator(offer.schema).validate(wire)
    assert call_through(tool, offer, wire).output == arguments


def test_a_name_that_the_provider_takes_is_left_alone():
    tool = echo(record(**{"Content-Type": TEXT}))
    assert list(offered(tool, "anthropic").schema["properties"]) == ["Content-Type"]
    assert list(offered(tool, "gemini").schema["properties"]) == ["Content_Type"]


@pytest.mark.parametrize(("format", "strict"), MODES)
def test_references_that_double_twenty_times_stay_small(format, strict):
    levels = {f"L{n}": record(a={"$ref": f"#/$defs/L{n + 1}"}, b={"$ref": f"#/$defs/L{n + 1}"}) for n in range(20)}
    tool = echo(record(x={"$ref": "#/$defs/L0"}) | {"$defs": levels | {"L20": TEXT}})
    assert len(json.dumps(offered(tool, format, strict).schema)) < 40_000


def test_ollamas_sdk_drops_nothing_and_the_model_is_told_everything():
    def plant(tree: Tree, colour: Colour | None = None, size: tuple[int, str] = (1, "m"), **tags: float): ...

    schema = offered(plant, "ollama").schema
    kept = ollama.Tool.Function.Parameters.model_validate(schema).model_dump(exclude_none=True)
    assert kept == schema
    tree, colour, size = kept["properties"].values()
    assert tree["type"] == "object"
    for words in ('"label":{"type":"string"}', "#/$defs/Tree is {", 'additionalProperties: {"type":"number"}'):
        assert words in tree["description"]
    assert (colour["type"], colour["enum"]) == (["string", "null"], ["red", "green", None])
    assert 'prefixItems: [{"type":"integer"},{"type":"string"}]' in size["description"]
