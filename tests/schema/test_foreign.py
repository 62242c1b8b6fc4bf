"""JSON Schemas that were written elsewhere."""

import pytest

from tests.schema.support import run
from toolrail import DefinitionError, Tool, get_tool_defs


def from_schema(**schema):
    return Tool.from_schema("f", "", schema, lambda **sent: sent)


def test_a_value_may_fit_two_branches():
    email, phone = ({"properties": {name: {"type": "string"}}, "required": [name]} for name in ("email", "phone"))
    reach, both = from_schema(properties={"by": {"anyOf": [email, phone]}}), {"email": "a", "phone": "1"}
    assert run(reach, by=both).output == {"by": both}
    assert run(reach, by=both | {"fax": "1"}).error and run(reach, by=both | {"phone": 1}).error
    assert run(from_schema(properties={"by": {"oneOf": [email, phone]}}), by=both).error


@pytest.mark.parametrize("reference", ["#age", "person.json#/properties/n", "https://example.com/s/person.json#years"])
def test_anchors_and_ids_resolve_inside_the_schema(reference):
    age = {"type": "integer", "minimum": 0}
    person = {"$id": "person.json", "properties": {"n": {"$anchor": "years", **age}, "m": {"$ref": "#/properties/n"}}}
    schema = {"$id": "https://example.com/s/root.json", "$defs": {"Age": {"$anchor": "age", **age}, "Person": person}}
    made = from_schema(**schema, properties={"age": {"$ref": reference}})
    assert (run(made, age="3").output, run(made, age=-1).error.type) == ({"age": 3}, "validation")
    assert get_tool_defs([made], "openai")[0]["strict"]


@pytest.mark.parametrize(
    "broken",
    [{"$ref": "#nowhere"}, {"$ref": "other.json"}, {"minimum": "one"}, {"$dynamicRef": "#"}, {"$recursiveRef": "#"}],
)
def test_a_broken_schema_names_the_property(broken):
    with pytest.raises(DefinitionError, match="#/properties/age"):
        from_schema(properties={"age": broken})


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_what_providers_refuse_is_rewritten_and_still_enforced(draft):
    pair = {"type": "array", "items": [{"type": "string", "pattern": r"^\p{L}+$"}], "additionalItems": False}
    made = from_schema(**draft, properties={"a": pair, "b": {"$ref": "#/properties/a"}})
    (sent,) = get_tool_defs([made], "anthropic")
    assert sent["input_schema"]["properties"]["b"] == {"$ref": "#/$defs/a"}
    assert sent["input_schema"]["$defs"]["a"]["prefixItems"][0].keys() == {"type", "description"}
    assert run(made, b=["Zoë"]).output == {"b": ["Zoë"]}
    assert run(made, b=["1"]).error and run(made, b=["a", "b"]).error


def test_a_member_may_extend_its_own_union():
    cat = {"allOf": [{"$ref": "#/$defs/Pet"}, {"properties": {"lives": {"type": "integer"}}}]}
    pet = {"properties": {"name": {"type": "string"}}, "anyOf": [{"$ref": "#/$defs/Cat"}]}
    made = from_schema(properties={"pet": {"$ref": "#/$defs/Pet"}}, **{"$defs": {"Pet": pet, "Cat": cat}})
    assert run(made, pet={"name": "Tom", "lives": "9"}).output == {"pet": {"name": "Tom", "lives": 9}}


def test_an_offset_may_lack_its_colon():
    made = from_schema(properties={"at": {"type": "string", "format": "date-time"}})
    assert run(made, at="2030-01-31T09:30:00.000+0000").output == {"at": "2030-01-31T09:30:00.000+0000"}
    assert run(made, at="2030-01-32T09:30:00+0000").error


@pytest.mark.parametrize(
    "node", [{"format": "date"}, {"anyOf": [{"type": "string", "format": "date"}, {"type": "integer"}]}]
)
def test_digits_for_a_date_do_not_become_a_number(node):
    made = Tool.from_schema("f", "", {"properties": {"day": node}}, lambda day: day)
    assert run(made, day="20300131").error.type == "validation"
    assert run(made, day=20300131).output == 20300131
