"""For random signatures and values, in every format: the provider takes the schema, and the function gets the value."""

import random
from collections import Counter
from copy import deepcopy

import pytest
from jsonschema import Draft202012Validator

from tests.schema.dialects.provider import STRICT_FORMATS, call_through, offered, rule_violations
from tests.schema.dialects.signatures import ALIASES, Style, function_of, make_fields, random_fields
from toolrail import StrictError, tool
from toolrail.formats import FORMATS

SIGNATURES = 120
MODES = [(format, False) for format in FORMATS] + [(format, True) for format in STRICT_FORMATS]
RENAMES = {"anthropic": frozenset({"$top"}), "bedrock": frozenset(ALIASES), "gemini": frozenset(ALIASES)}


@pytest.fixture(scope="module")
def signatures():
    generated = [random_fields(random.Random(seed), depth=3) for seed in range(SIGNATURES)]
    return [(fields, tool(function_of(fields))) for fields in generated]


def style_of(offer):
    return Style(
        nulls=offer.strict and offer.dialect == "openai",
        pairs=offer.strict and offer.dialect != "gemini",
        renames=RENAMES.get(offer.dialect, frozenset()),
    )


def excuse(error, fields, format):
    """The only reasons for which a generated signature may be refused."""
    if "recursive" in str(error):
        assert format in ("anthropic", "bedrock") and any(member.kind.recursive for member in fields.values())
        return "recursion"
    assert "told apart" in str(error) or "at most" in str(error)
    return "other"


@pytest.mark.parametrize(("format", "strict"), MODES)
def test_the_function_receives_the_value_back(signatures, format, strict):
    refusals = Counter()
    for seed, (fields, probe) in enumerate(signatures):
        before = deepcopy(probe.spec.parameters)
        try:
            offer = offered(probe, format, strict)
        except StrictError as error:
            assert strict
            refusals[excuse(error, fields, format)] += 1
            continue
        assert probe.spec.parameters == before
        assert offer.strict == strict
        assert not rule_violations(offer), seed
        validator, rng = Draft202012Validator(offer.schema), random.Random(seed)
        defaults = {name: member.default for name, member in fields.items() if member.optional}
        for _ in range(3):
            values, wire = make_fields(fields, rng, style_of(offer))
            assert validator.is_valid(wire), (seed, wire)
            result = call_through(probe, offer, wire)
            assert result.error is None, (seed, wire)
            assert result.output == defaults | values, (seed, wire)
    assert refusals["other"] < SIGNATURES / 10
