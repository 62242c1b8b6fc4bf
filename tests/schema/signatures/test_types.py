"""Types that were written with no thought of toolrail."""

import enum
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from socket import socket
from typing import Annotated, Generic, NamedTuple, SupportsInt, TypeVar

import jsonschema_rs
import pydantic
import pytest
import sqlmodel
from pydantic import BaseModel, Field, Secret, SkipValidation, create_model

from tests.schema.support import Priority, parameters, run
from toolrail import DefinitionError, Later, get_tool_defs, tool
from toolrail.rendering import render
from toolrail.schema.signatures.signature import output_schema


class Visit(sqlmodel.SQLModel, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    day: date
    guests: int = sqlmodel.Field(gt=0)
    priority: Priority = Priority.LOW


def book(visits: list[Visit]):
    return visits[0]


def test_a_table_arrives_with_its_declared_types_and_can_be_stored():
    sent = {"day": "2030-01-02", "guests": 2, "priority": "URGENT"}
    engine = sqlmodel.create_engine("sqlite://")
    Visit.__table__.create(engine)
    for visit in run(book, visits=[sent]).output, run(Visit, **sent).output:
        assert visit.model_dump(exclude_unset=True) == sent | {"day": date(2030, 1, 2), "priority": Priority.URGENT}
        with sqlmodel.Session(engine) as session:
            session.add(visit)
            session.commit()
            assert visit.id
    engine.dispose()


@pytest.mark.parametrize("sent", [{"day": "tuesday", "guests": 1}, {"day": "2030-01-02", "guests": 0}])
def test_a_table_is_validated(sent):
    assert run(book, visits=[sent]).error.type == run(Visit, **sent).error.type == "validation"


def test_the_schema_holds_whatever_a_class_does_itself():
    class Trusting(BaseModel):
        count: int = Field(gt=0)
        priority: Priority = Priority.LOW

        def __init__(self, **fields):
            super().__init__(**fields | {"count": 1})

    def f(value: Trusting):
        return value.priority

    def g(count: SkipValidation[Annotated[int, Field(gt=0)]]): ...

    assert run(f, value={"count": 0}).error.type == run(g, count=0).error.type == "validation"
    assert run(f, value={"count": 1, "priority": 2}).output is Priority.URGENT


def test_a_union_offers_the_members_that_json_can_hold():
    @dataclass
    class Entry:
        value: int | memoryview

    def keep(value: str | memoryview, more: dict[str, Entry | Callable | socket] | None = None):
        return value, more

    assert parameters(keep)["properties"]["value"] == {"type": "string"}
    assert run(keep, value="a", more={"b": {"value": 1}}).output == ("a", {"b": Entry(1)})
    assert run(keep, value=1).error.type == "validation"


@pytest.mark.parametrize("kind", [memoryview | None, memoryview | socket, list[socket], any, SupportsInt])
def test_a_type_of_which_json_holds_nothing_fails_at_definition(kind):
    def keep(value: kind): ...

    with pytest.raises(DefinitionError, match=r"'value'.*cannot send"):
        tool(keep)


def test_opaque_enums_go_by_name_and_take_values_too():
    Shape = enum.Enum("Shape", {"ROUND": object(), "FLAT": (1, 2)})

    def f(one: Priority = Priority.LOW, counts: dict[Priority, int] | None = None, shape: Shape = Shape.FLAT):
        return one, counts, shape

    schema = parameters(f)
    assert schema["$defs"]["Priority"] == {"type": "string", "enum": ["LOW", "URGENT"]}
    assert (schema["properties"]["one"]["default"], parameters(Visit)["properties"]["priority"]["default"]) == (
        "LOW",
    ) * 2
    by_name, by_value = run(f, one="URGENT", counts={"LOW": 1}), run(f, one=2, counts={"1": 1})
    assert by_name.output == by_value.output == (Priority.URGENT, {Priority.LOW: 1}, Shape.FLAT)
    assert (len(by_name.repairs), len(by_value.repairs)) == (0, 2)
    assert run(f, shape="ROUND").output[2] is Shape.ROUND
    for wrong in {"one": True}, {"one": 3}, {"counts": {"1": 1, "LOW": 2}}:
        assert run(f, **wrong).error.type == "validation"


def test_secret_defaults_are_used_and_never_shown(monkeypatch):
    monkeypatch.setenv("SHOP_ACCOUNT", "acct-" + "HIDDEN" * 2)
    monkeypatch.setenv("STAGE", "production")

    class Settings(BaseModel):
        dbPassword: str = "HIDDEN"

    def f(
        settings: Settings,
        api_key: str = "HIDDEN",
        account: str = os.environ["SHOP_ACCOUNT"],
        url: str = "postgresql://ann:HIDDEN@db/shop",
        headers: dict[str, str] = {"Authorization": "HIDDEN"},  # noqa: B006
        stage: str = "production",
        max_tokens: int = 9,
    ) -> Settings:
        return api_key, settings.dbPassword

    shown = json.dumps([get_tool_defs([f], "openai"), get_tool_defs([f], "mcp"), tool(f).signature.output_schema])
    assert "HIDDEN" not in shown and "toolrail" not in shown
    assert [node.get("default") for node in parameters(f)["properties"].values()][-2:] == ["production", 9]
    assert run(f, settings={}).output == ("HIDDEN", "HIDDEN")
    validator = tool(f).signature.validator
    assert not validator.factory_fields  # Or they would be stored as part of the call.
    assert validator.masked({"api_key": "HIDDEN", "url": "other"}) == {"api_key": "**********", "url": "other"}


def test_a_generic_secret_is_masked():
    """This rests on the name of a private function of pydantic's, `_serialize_secret`."""

    def f(pin: Secret[int]): ...

    assert tool(f).signature.validator.masked({"pin": 1234}) == {"pin": "**********"}
    assert parameters(f)["properties"] == {"pin": {"type": "integer"}}


def test_an_integer_default_does_not_rule_out_fractions():
    def f(discount=0):
        return discount

    assert [repr(run(f, discount=sent).output) for sent in (0.15, 2, 2.0)] == ["0.15", "2", "2"]
    assert run(f, discount=True).error.type == "validation"


def test_classes_that_share_a_name_or_are_generic_keep_their_own_definitions():
    T = TypeVar("T")

    class Box(BaseModel, Generic[T]):
        item: T

    def twins(a: create_model("Item", x=(int, ...)), b: create_model("Item", y=(str, ...))): ...
    def boxes(a: Box[int], b: Box[str]): ...

    assert run(twins, a={"x": 1}, b={"y": ""}).error is run(boxes, a={"item": 1}, b={"item": ""}).error is None
    assert list(parameters(boxes)["$defs"]) == ["Box_int_", "Box_str_"]


def test_the_output_schema_of_a_named_tuple_is_what_the_model_reads():
    class Quote(NamedTuple):
        bid: float

    def f() -> Quote: ...

    assert tool(f).signature.output_schema["properties"] == {"bid": {"type": "number"}}


def test_later_is_no_part_of_the_output_schema():
    def either() -> int | Later: ...
    def only() -> Later: ...

    assert [tool(each).signature.output_schema for each in (either, only)] == [{"type": "integer"}, None]


def test_every_conversion_is_listed():
    def f(counts: dict[str, int], pair: tuple[int]): ...

    assert run(f, counts=[], pair={"item_0": 1.0}).repairs == [
        "counts: read key-value pairs as an object",
        "pair[0]: read a whole number as an integer",
        "pair: read numbered items as an array",
    ]


def test_classes_beside_an_opaque_enum_are_built_as_pydantic_builds_them():
    @pydantic.dataclasses.dataclass(slots=True, frozen=True)
    class Step:
        priority: Priority

    class Job(BaseModel, frozen=True):
        steps: pydantic.RootModel[list[Step]]
        priority: Priority = Priority.LOW
        _seen: list = pydantic.PrivateAttr(default_factory=list)

    ready = Job(steps=[])

    def f(job: Job, other: Annotated[Job, pydantic.BeforeValidator(lambda _: ready)]):
        return job, other

    job, other = run(f, job={"steps": [{"priority": "URGENT"}]}, other={"steps": []}).output
    assert (job, job._seen, job.model_fields_set) == (Job(steps=[Step(Priority.URGENT)]), [], {"steps"})
    assert other is ready


def test_an_enum_takes_names_behind_shared_and_recursive_definitions():
    class Leaf(BaseModel):
        first: Priority
        second: Priority

    class Tree(BaseModel):
        left: Leaf | None = None
        right: Leaf | None = None
        below: list["Tree"] = []

    class Forest(BaseModel):
        tree: Tree

    leaf = {"first": "LOW", "second": "URGENT"}
    assert run(Forest, tree={"below": [{"right": leaf}]}).output.tree.below[0].right.second is Priority.URGENT


def test_a_result_has_the_names_that_the_schema_offers():
    class Ticket(BaseModel):
        priority: Priority = Field(serialization_alias="rank")
        earlier: list[Priority | None]
        allowed: set[Priority]
        counts: dict[Priority, int]
        own: Annotated[Priority, pydantic.PlainSerializer(lambda _: "mine", str, when_used="json")]

    class Raw(BaseModel, use_enum_values=True):
        priority: Priority

    low = Priority.LOW
    ticket = Ticket(priority=low, earlier=[low, None], allowed={low}, counts={low: 1}, own=low)
    for kind, value, read in [
        (Priority, low, "LOW"),
        (dict[str, list[Priority]], {"a": [low]}, {"a": ["LOW"]}),
        (dict[Priority, int], {low: 1}, {"LOW": 1}),
        (
            Ticket,
            ticket,
            {"rank": "LOW", "earlier": ["LOW", None], "allowed": ["LOW"], "counts": {"LOW": 1}, "own": "mine"},
        ),
        (Raw, Raw(priority=low), {"priority": 1}),
        (
            Visit,
            Visit(id=1, day=date(2030, 1, 2), guests=1),
            {"id": 1, "day": "2030-01-02", "guests": 1, "priority": "LOW"},
        ),
    ]:
        assert json.loads(render(value, 1000)[0]) == read
        assert jsonschema_rs.is_valid(output_schema(kind), read)
