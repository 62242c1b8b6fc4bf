from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field

from toolrail import DefinitionError, Injected, ToolContext, ToolError, tool
from toolrail.schema.signatures.parameters import hidden_parameters
from toolrail.schema.signatures.signature import of_model, of_schema


def act(context: ToolContext, /, db: "Injected[Unknown]", odd: "1 / 0", bare, user: Injected[str] = "guest", **rest):  # noqa: F821
    pass


def test_hidden_parameters_are_read_whatever_the_others_are():
    signature = of_schema({"properties": {"odd": {}}}, act)
    assert (signature.needs, signature.injected["user"]) == (("db",), "guest")
    assert signature.contexts == signature.positional == ("context",)
    assert list(hidden_parameters(partial(act, db=1)).injected) == ["user"]
    assert hidden_parameters(dict).injected == {}


@pytest.mark.parametrize("name", ["context", "db", "bare"])
def test_an_open_schema_lets_no_hidden_name_through(name):
    check = of_schema({"additionalProperties": True}, partial(act, bare=1)).validator.check
    assert check({"other": 1}, [])[1] == {"other": 1}
    with pytest.raises(ToolError, match=f"{name} cannot be set"):
        check({name: 1}, [])


def test_a_schema_cannot_offer_a_hidden_name():
    class Aliased(BaseModel):
        user: str = Field(alias="who")

    with pytest.raises(DefinitionError, match="'user'"):
        of_model(Aliased, act)
    with pytest.raises(DefinitionError, match="'db'"):
        of_schema({"allOf": [{"properties": {"db": {}}}]}, act)
    assert of_model(Aliased).injected == {}


class Query(BaseModel):
    user_id: Injected[int]


class Keywords(TypedDict):
    user_id: Injected[int]


class Row(NamedTuple):
    user_id: Injected[int] | None


@dataclass
class Job:
    user_id: "ToolContext"


class Outer(BaseModel):
    later: "list[Later]"


class Later(BaseModel):
    user_id: Injected[int] = 0


def unpacked(**keywords: Unpack[Keywords]): ...
def nested(outer: Outer): ...
def typed_dict(keywords: Keywords): ...
def named_tuple(row: Row): ...
def listed(user_id: list[Injected[int]]): ...
def any_keyword(**rest: Injected[int]): ...


@pytest.mark.parametrize("thing", [Query, Job, Outer, unpacked, nested, typed_dict, named_tuple, listed, any_keyword])
def test_a_marker_anywhere_but_on_a_parameter_fails_at_definition(thing):
    with pytest.raises(DefinitionError, match=r"'(user_id|\*\*)' of \w+ uses Injected or ToolContext"):
        tool(thing)
