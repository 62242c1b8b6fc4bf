from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import SecretStr

from toolrail import ToolCall, ToolExecutor, ToolRegistry, tool
from toolrail.tools.conditions import Conditions


@pytest.mark.parametrize(
    ("schema", "meets", "fails"),
    [
        ({"maximum": 0.3}, [0.3, Decimal("0.30"), -1], ["0.1", Decimal("0.30000000000000000001"), None, True, [9]]),
        ({"pattern": "^a/$"}, ["a/", SecretStr("a/")], ["b", "a/\n", 1, ["b"]]),
        ({"not": {"pattern": "^main"}}, ["a", Path("a")], ["main", Path("main"), ["main"]]),
        ({"items": {"pattern": "@acme$"}}, [[], ["a@acme"], {"a@acme"}], ["eve@evil", ["a@acme", "b"], [["b"]]]),
        ({"type": ["integer", "null"], "maximum": 5}, [None, 5], [6, 1.5]),
        ({"const": False}, [False], [0, "false", None]),
    ],
)
def test_only_a_value_that_is_known_to_fit_meets_a_condition(schema, meets, fails):
    conditions = Conditions({"it": schema})
    assert [value for value in (*meets, *fails) if not conditions.unmet_by({"it": value})] == meets
    assert conditions.unmet_by({}) == "it"


def test_conditions_add_up_until_they_are_lifted_and_cover_defaults():
    @tool(effect="read", allow={"size": {"minimum": 1}})
    def look(size: int = 99):
        return "seen"

    tools = ToolRegistry([look, look.replace("free"), look.replace("shut")])
    wide = {"*": {"allow": {"size": {"maximum": 9}}, "deny": True}}
    tools.apply(
        wide | {"look": {"allow": {"size": {"multipleOf": 2}}, "deny": False}, "free": {"allow": False, "deny": False}}
    )
    cases = [{"size": 0}, {"size": 2}, {"size": 3}, {"size": 10}, {}]
    run = ToolExecutor(tools).execute
    passed = [[case for case in cases if not run(ToolCall("1", each.name, case)).error] for each in tools]
    assert passed == [[{"size": 2}], cases, []]


@pytest.mark.parametrize(
    ("condition", "line", "is_met"),
    [
        ({"properties": {"cents": {"maximum": 5}}}, {"cents": 5}, True),
        ({"properties": {"cents": {"maximum": 5}}}, {"amount": 9}, False),
        ({"properties": {"note": {}}, "additionalProperties": False}, {}, True),
        ({"not": {"properties": {"to": {"const": "eve"}}}}, {"to": "ann"}, True),
        ({"not": {"properties": {"to": {"const": "eve"}}}}, {"recipient": "eve"}, False),
    ],
)
def test_a_field_that_is_missing_meets_no_condition_at_any_depth(condition, line, is_met):
    assert (Conditions({"line": condition}).unmet_by({"line": line}) is None) == is_met
