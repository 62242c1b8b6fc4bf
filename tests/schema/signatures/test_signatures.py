import enum
import functools
import gc
import json
import socket
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field

from tests.support import call
from toolrail import (
    DefinitionError,
    FuncInfo,
    Injected,
    Tool,
    ToolContext,
    ToolExecutor,
    ToolRegistry,
    get_tool_defs,
    tool,
)


def parameters(thing):
    return FuncInfo.from_func(thing).parameters


def run(thing, /, **arguments):
    executor = ToolExecutor({"it": thing})
    return executor.execute(call("it", **arguments))


def get_weather(
    city: str,  # City name
) -> str:  # The sky's state
    """Get the weather."""


def test_the_definition_of_a_plain_function():
    expected = {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": "Get the weather. Return type: string (The sky's state)",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string", "description": "City name"}},
                "required": ["city"],
                "additionalProperties": False,
            },
        },
    }
    info = FuncInfo.from_func("get_weather")
    assert info() == info.to_tool_dict() == json.loads(repr(info)) == expected
    assert get_tool_defs([get_weather]) == [expected]


def test_changing_a_definition_changes_no_later_one():
    get_tool_defs([get_weather])[0]["function"]["parameters"]["properties"].clear()
    assert "city" in get_tool_defs([get_weather])[0]["function"]["parameters"]["properties"]


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    title: Annotated[str, "Its heading"]
    children: list["Tree"] = []


@dataclass
class Point:
    x: int


class Page(TypedDict):
    size: int
    next: NotRequired["Page"]


def test_the_function_receives_the_declared_types():
    def f(
        tree: Tree, point: Point, pages: list[Page], colour: Colour, day: date, price: Decimal, pair: tuple[int, str]
    ):
        return tree, point, pages, colour, day, price, pair

    pages = [{"size": 1, "next": {"size": 2}}]
    tree = {"title": "a", "children": [{"title": "b"}]}
    result = run(f, tree=tree, point={"x": 1}, pages=pages, colour="red", day="2030-01-02", price=19.9, pair=[1, "a"])
    assert result.output == (Tree(**tree), Point(1), pages, Colour.RED, date(2030, 1, 2), Decimal("19.9"), (1, "a"))
    assert parameters(f)["$defs"]["Tree"]["properties"]["title"] == {"type": "string", "description": "Its heading"}
    assert "title" not in parameters(f)["$defs"]["Tree"]


def test_no_parameter_name_is_reserved():
    def f(title: str, type: str, config: str, _id: str, model_config: str, self: str, schema: str):
        return title + type + config + _id + model_config + self + schema

    names = ["title", "type", "config", "_id", "model_config", "self", "schema"]
    assert list(parameters(f)["properties"]) == names
    assert run(f, **dict(zip(names, "abcdefg", strict=True))).output == "abcdefg"


def test_every_kind_of_parameter():
    def f(a: int, b: int = 2, /, c=3, *, d: Annotated[int, Field(ge=0)] = 4, e: int = Field(5, le=9), **rest: int):
        return a, b, c, d, e, rest

    assert run(f, a=1, z=9).output == (1, 2, 3, 4, 5, {"z": 9})
    assert parameters(f)["properties"]["c"] == {"type": "number", "default": 3}
    assert parameters(f)["required"] == ["a"]
    for wrong in {"d": -1}, {"e": 10}, {"z": "x"}, {"c": "x"}:
        assert run(f, a=1, **wrong).error.type == "validation"


def test_unpacked_keywords():
    def f(**options: Unpack[Page]):
        return options

    assert run(f, size=1).output == {"size": 1}
    assert "size" in run(f, sise=1).content


def test_hidden_parameters_cannot_be_set_through_keywords():
    def f(account: str, db: Injected[str], context: ToolContext, **rest: str):
        return account, db, rest

    executor = ToolExecutor([functools.partial(f, account="mine")], deps={"db": "real"})
    assert executor.execute(call("f", note="x")).output == ("mine", "real", {"note": "x"})
    for name in "account", "db", "context":
        assert executor.execute(call("f", **{name: "theirs"})).error.type == "validation"


class Counter:
    """Count things."""

    def __init__(self):
        self.total = 0

    def __call__(self, by: int):
        return by

    @tool(effect="read", cache=60)
    def read(self) -> "Counter":
        return self.total

    @classmethod
    @tool
    def make(cls, size: int):
        return cls.__name__, size

    @tool
    @staticmethod
    def twice(n: int):
        return 2 * n


def test_every_kind_of_tool():
    def add(a: int, b: int):
        return a + b

    one, other = Counter(), Counter()
    other.total = 5
    assert run(functools.partial(add, 1), b=2).output == 3
    assert list(parameters(functools.partial(add, b=1))["properties"]) == ["a"]
    assert run(one, by=4).output == 4
    assert FuncInfo.from_func(one).description == "Count things."
    assert [run(one.read).output, run(other.read).output, other.read()] == [0, 5, 5]
    assert run(Counter.make, size=1).output == ("Counter", 1)
    assert run(one.twice, n=2).output == 4
    assert run(Point, x=1).output == Point(1)
    assert run(Tree, title="a").output == Tree(title="a")
    with pytest.raises(DefinitionError, match="from an instance"):
        ToolRegistry([Counter.read])


def test_a_wrapper_does_not_shed_approval():
    @tool(approve=True)
    def pay(account: str, cents: int):
        return "paid"

    @functools.wraps(pay)
    def logged(*args, **kwargs):
        return pay(*args, **kwargs)

    assert run(functools.partial(pay, "mine"), cents=1).error.type == "permission"
    assert run(logged, account="a", cents=1).error.type == "permission"
    assert pay("a", 1) == "paid"


def test_a_tool_from_a_schema():
    schema = {"type": "object", "properties": {"Content-Type": {"type": "string", "minLength": 2}}}
    made = Tool.from_schema("f", "Do it.", schema, lambda **sent: sent)
    assert run(made, **{"Content-Type": "ab"}).output == {"Content-Type": "ab"}
    assert run(made, **{"Content-Type": "a"}).error.type == "validation"
    assert run(made, other=1).error.type == "validation"
    assert run(Tool.from_schema("f", "", Tree, lambda title, children: children), title="a").output == []


@pytest.mark.parametrize("schema", [{"type": "string"}, {"properties": {"a": {"type": "dict"}}}, {"$ref": "file:///x"}])
def test_a_bad_schema_fails_at_definition(schema):
    with pytest.raises(DefinitionError, match="broken"):
        Tool.from_schema("broken", "", schema, print)


def test_what_cannot_be_described_names_the_parameter_and_the_fix():
    def with_socket(ok: int, link: socket.socket): ...
    def with_callback(then: Callable[[], None]): ...
    def untyped(thing): ...
    def unknown(order: "Missing"): ...  # noqa: F821

    for function, text in [
        (with_socket, "'link'.*Injected"),
        (with_callback, "'then'.*Injected"),
        (untyped, "'thing'.*Annotate"),
        (unknown, "'order'.*Missing"),
    ]:
        with pytest.raises(DefinitionError, match=text):
            tool(function)


def test_postponed_annotations_with_local_types():
    class Local(BaseModel):
        mode: Literal["a"]

    def f(value: "list[Local]", db: "Injected[OnlyForCheckers]" = None):  # noqa: F821
        return value

    assert run(f, value=[{"mode": "a"}]).output == [Local(mode="a")]


def test_a_function_with_no_source():
    scope = {}
    exec("def f(a: int):\n    'Add.'", scope)
    assert FuncInfo.from_func(scope["f"]).description == "Add."


def test_a_schema_is_built_once_and_keeps_nothing_alive():
    def make():
        def f(a: int): ...

        class Model(BaseModel):
            a: int

        return f, Model, Counter()

    things = make()
    assert tool(things[0]).spec is tool(things[0]).spec
    get_tool_defs([*things, things[2].read])
    references = list(map(weakref.ref, things))
    del things
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_the_registry():
    registry = ToolRegistry([get_weather])
    registry.include([get_weather], prefix="old_")
    registry.register(name="echo", description="Echo.", parameters=Point, func=lambda x: x)
    assert [item["function"]["name"] for item in registry.get_schemas()] == ["get_weather", "old_get_weather", "echo"]
    with pytest.raises(ValueError, match="Two tools"):
        registry.include([Point, get_weather])
    assert "Point" not in registry
    with pytest.raises(ValueError, match="Did you mean echo"):
        registry.apply({"ecko": {"approve": True}})


@pytest.mark.parametrize(
    "options",
    [{"effect": "pure"}, {"cache": 5}, {"timeout": 0}, {"rate_limit": "often"}, {"aprove": True}, {"approve": "yes"}],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(ValueError, match=r"(?i)" + next(iter(options)).replace("_", ".")):
        tool(**options)
