"""The fast path changes how fast a call is checked, and nothing else."""

import enum
import json
from collections.abc import Sequence
from dataclasses import field, make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Union
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    WithJsonSchema,
    create_model,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from toolrail import ToolError, tool
from toolrail.schema.validation.conform import Conformer

Colour = enum.Enum("Colour", {"RED": "red", "A": "a"})
Level = enum.Enum("Level", "LOW HIGH")

SOUND = {
    str: ["a", "7", "", "2030-01-31"],
    int: [1, 0, 10**30],
    float: [1.5, 1],
    bool: [True],
    date: ["2030-01-31"],
    datetime: ["2030-01-31T09:30:00Z", "2030-01-31 09:30"],
    time: ["09:30"],
    timedelta: ["PT1H"],
    Decimal: ["1.10", 1.1, 1],
    UUID: ["12345678-1234-5678-1234-567812345678"],
    Colour: ["red"],
    Level: ["LOW", 1],
    Literal["a", "b"]: ["a"],
    Literal[0, 1]: [1],
    Any: [1, "a", None, 1.5, [1]],
    Annotated[int, Field(gt=0)]: [1, 0],
    Annotated[int, AfterValidator(abs)]: [-1],
    Annotated[str, BeforeValidator(str)]: ["a"],
    Annotated[str, WithJsonSchema({"enum": ["b"]})]: ["a", "b"],
}
ODD = [None, True, 1, 1.0, 10**400, "OVERFLOW", "1", "0", "86400", "true", "RED", " a", [], {}, [1, 1], {"z": 1}]
ODD += ["2030-01-31", "2030-01-31T00:00:00Z"]
CONFIGS = [{}, {}, {"extra": "allow"}, {"validate_by_name": True}, {"strict": True}, {"str_strip_whitespace": True}]


@st.composite
def kinds(draw, depth=3):
    """Draw a type, and a strategy for what is sent for it: mostly sound values, and sometimes odd ones."""
    inner = kinds(depth - 1)
    form = draw(st.sampled_from([scalar, scalar, record, record, collection, union] if depth else [scalar]))
    kind, sound = form(draw, inner)
    return kind, st.integers(0, 9).flatmap(lambda roll: st.sampled_from(ODD) if roll == 9 else sound)


def scalar(draw, _):
    kind = draw(st.sampled_from(list(SOUND)))
    return kind, st.sampled_from(SOUND[kind])


def collection(draw, inner):
    kind, values = draw(inner)
    container = draw(st.sampled_from([list, Sequence, set, tuple, dict]))
    if container is dict:
        return dict[draw(st.sampled_from([str, str, int])), kind], st.dictionaries(st.sampled_from(["1", "01"]), values)
    return container[(kind, ...) if container is tuple else kind], st.lists(values, max_size=2)


def union(draw, inner):
    (left, lefts), (right, rights) = draw(inner), draw(inner | st.just((None, st.none())))
    return Union[left, right], lefts | rights  # noqa: UP007


def record(draw, inner):
    members = draw(st.dictionaries(st.sampled_from("abc"), inner, min_size=1, max_size=2))
    types = {name: kind for name, (kind, _) in members.items()}
    sent = {name: values for name, (_, values) in members.items()}
    maybe = {"z": st.just(1)} if draw(st.integers(0, 3)) == 3 else {}
    match draw(st.sampled_from(["model", "model", "dataclass", "typed dict", "root"])):
        case "dataclass":
            last = "z", int, field(default=0, init=draw(st.booleans()))
            kind = make_dataclass("Record", [*types.items(), last], namespace={"__pydantic_config__": {}})
            return kind, st.fixed_dictionaries(sent, optional=maybe)
        case "typed dict":
            return TypedDict("Record", types), st.fixed_dictionaries(sent, optional=maybe)
        case "root":
            return RootModel[types[min(types)]], sent[min(types)]
    tag = draw(st.sampled_from("xy"))
    extras = [
        {},
        {"tag": (Literal[tag], tag)},
        {"z": (SkipJsonSchema[int], 0)},
        {"z": (int, Field(0, alias="tag"))},
        {"y": (int, Field(0, validation_alias=AliasChoices("tag", "z")))},
    ]
    extra = draw(st.sampled_from(extras))
    maybe |= {"tag": st.sampled_from([tag, 1])} if extra else {}
    model = create_model("Record", __config__=draw(st.sampled_from(CONFIGS)), **types, **extra)
    return model, st.fixed_dictionaries(sent, optional=maybe)


def validator_of(kind):
    def take(value: kind, mode: Literal["a"] = Field("a"), note: str = ""): ...

    return tool(take).signature.validator


def verdict(validator, text):
    repairs = []
    try:
        return repr(validator.check(text, repairs)), repairs
    except ToolError as error:
        return error.message


@settings(max_examples=250)
@given(kinds(), st.data())
def test_a_call_fares_the_same_without_the_fast_path(drawn, data):
    kind, values = drawn
    quick, full = validator_of(kind), validator_of(kind)
    full._fast_path = None
    for value in data.draw(st.lists(values, min_size=4, max_size=4)):
        text = json.dumps({"value": value}).replace('"OVERFLOW"', "1e999")
        assert verdict(quick, text) == verdict(full, text)


@pytest.mark.parametrize("kind", SOUND)
def test_each_odd_value_fares_the_same_in_a_model(kind):
    row = create_model("Row", a=kind)
    quick, full = validator_of(row), validator_of(row)
    full._fast_path = None
    for value in ODD + [value for values in SOUND.values() for value in values]:
        text = json.dumps({"value": {"a": value}}).replace('"OVERFLOW"', "1e999")
        assert verdict(quick, text) == verdict(full, text)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (set[int], [1, 1]),
        (create_model("Row", __config__={"validate_by_name": True}, a=(int, Field(0, alias="b"))), {"a": 1}),
        (create_model("Row", a=(int, Field(0, alias="b"))), {"a": 1, "b": 1}),
        (create_model("Row", a=(int, Field(0, validation_alias=AliasChoices("b", "c")))), {"c": 1}),
        (create_model("Row", a=(SkipJsonSchema[int], 0), b=(int, 0)), {"a": 1}),
        (make_dataclass("Row", [("a", int, field(default=0, init=False))]), {"a": True}),
    ],
)
def test_what_pydantic_takes_and_the_schema_does_not_is_refused(kind, value):
    with pytest.raises(ToolError, match="Invalid arguments"):
        validator_of(kind).check({"value": value}, [])


Card = create_model("Card", kind=(Literal["card"], "card"), until=date)
Cash = create_model("Cash", kind=(Literal["cash"], "cash"), until=str)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((kind, SOUND[kind][0]) for kind in list(SOUND)[:-2]),
        (dict[str, Any], {"a": 1}),
        (set[int], [1, 2]),
        (Sequence[int] | str | None, [1]),
        (Card | Cash, {"kind": "cash", "until": "2030-01-31"}),
        (Annotated[Card | Cash, Field(discriminator="kind")], {"kind": "card", "until": "2030-01-31"}),
    ],
)
def test_a_sound_call_of_a_usual_type_is_not_walked_in_python(kind, value, monkeypatch):
    monkeypatch.delattr(Conformer, "fit")
    sent = {"value": [{"a": value}]}
    assert validator_of(list[create_model("Row", a=kind)]).check(sent, [])[0] == sent


def test_a_recursive_type_keeps_its_limit_on_nesting():
    class Tree(BaseModel):
        below: "Tree | None" = None

    assert "nested deeper" in verdict(validator_of(Tree), '{"value": ' + '{"below": ' * 70 + "null" + "}" * 71)
