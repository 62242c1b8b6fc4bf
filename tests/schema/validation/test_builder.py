"""Nothing that a model sends is dropped, put off or turned into something else."""

import enum
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, Json, PositiveInt, StringConstraints

from tests.support import chat_response
from toolrail import DefinitionError, FuncInfo, get_tool_defs, process_response


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Report(BaseModel):
    model_config = ConfigDict(strict=True)

    total: float = 0
    rates: dict[float, date] = {}
    sizes: dict[Size, Size] = {}
    type: Iterable[PositiveInt] = ()
    parts: list["Report"] = []


def taking(kind):
    def take(value):
        return [value]

    take.__annotations__ = {"value": kind}
    return take


def send(kind, text):
    return process_response(chat_response(("take", f'{{"value": {text}}}')), [taking(kind)])[0]


@pytest.mark.parametrize(
    ("kind", "sent", "said"),
    [
        (Iterable[PositiveInt], "[5, -1]", "greater than 0"),
        (Report, '{"parts": [{"type": [5, -1]}]}', "greater than 0"),
        (dict[float, int], '{"1": 1, "1.0": 2}', "two keys"),
        (dict[bool, int], '{"yes": 1, "true": 2}', "two keys"),
        (dict[int | None, int], '{"1": 1, "01": 2}', "two keys"),
        (dict[date, int], '{"2024-01-01": 1, "2024-01-01T00:00:00": 2}', "two keys"),
        (dict[Annotated[str, StringConstraints(to_lower=True)], int], '{"a": 1, "A": 2}', "two keys"),
        (Mapping[Decimal, int], '{"1": 1, "1.0": 2}', "two keys"),
        (Counter[float], '{"1": 1, "1.0": 2}', "two keys"),
        (OrderedDict[float, int], '{"1": 1, "1.0": 2}', "two keys"),
        (defaultdict[float, int], '{"1": 1, "1.0": 2}', "two keys"),
        (Report, '{"rates": {"1": "2024-01-01", "1.0": "2024-01-02"}}', "two keys"),
        (Report, '{"rates": {"inf": "2024-01-01"}}', "finite"),
        (Report, '{"total": 1' + "0" * 400 + "}", "expected number"),
        (dict[Literal[1, 2], int], '{"3": 1}', "1 or 2"),
        (Json[list[int]], '"[true]"', "expected integer"),
        (Json[list[int]], '"[\\"1\\"]"', "exactly"),
        (Json[list[float]], '"[NaN]"', "valid JSON"),
    ],
)
def test_refused_before_the_tool_runs(kind, sent, said):
    result = send(kind, sent)
    assert result.error.type == "validation"
    assert said in result.content


@pytest.mark.parametrize(
    ("kind", "sent", "received"),
    [
        (Iterable[PositiveInt], "[5, 1]", [5, 1]),
        (dict[float, int], '{"1": 1, "1.5": 2}', {1.0: 1, 1.5: 2}),
        (Counter[float], '{"1": 2}', Counter({1.0: 2})),
        (defaultdict[float, int], '{"1": 2}', defaultdict(int, {1.0: 2})),
        (dict[bool, int], '{"true": 1}', {True: 1}),
        (dict[Size, str], '{"1": "a"}', {Size.SMALL: "a"}),
        (dict[Size, str], '[{"key": 1, "value": "a"}]', {Size.SMALL: "a"}),
        (dict[Literal[1, 2], str] | int, '[{"key": "2", "value": "a"}]', {2: "a"}),
        (
            Report,
            '{"rates": {"1": "2024-01-01"}, "sizes": {"2": 1}}',
            Report(rates={1.0: date(2024, 1, 1)}, sizes={Size.LARGE: Size.SMALL}),
        ),
        (int, "1" + "0" * 400, 10**400),
        (Json[list[int]], '"[1]"', [1]),
    ],
)
def test_received(kind, sent, received):
    (value,) = send(kind, sent).output
    assert (value, type(value)) == (received, type(received))


def test_a_model_as_the_tool_is_checked_as_closely():
    (result,) = process_response(chat_response(("Report", '{"type": [1, 0]}')), [Report])
    assert result.error.type == "validation"


def test_keys_are_described_as_the_text_that_they_are():
    keys = Literal[1, 2]
    (plain,) = get_tool_defs([taking(dict[keys, str])], "mcp")
    assert plain["inputSchema"]["properties"]["value"]["propertyNames"] == {"enum": ["1", "2"]}
    (strict,) = get_tool_defs([taking(dict[keys, str])], "openai", strict=True)
    assert strict["parameters"]["properties"]["value"]["items"]["properties"]["key"]["enum"] == ["1", "2"]


def test_an_alias_path_is_refused_unless_the_field_can_be_set_another_way():
    class Buried(BaseModel):
        a: int = Field(0, validation_alias=AliasPath("p", 0))

    class ByName(Buried, validate_by_name=True):
        pass

    class ByChoice(BaseModel):
        a: int = Field(0, validation_alias=AliasChoices(AliasPath("p", 0), "b"))

    for thing in Buried, taking(list[Buried]):
        with pytest.raises(DefinitionError, match="AliasPath"):
            FuncInfo.from_func(thing)
    assert send(ByName, '{"a": 5}').output[0].a == send(ByChoice, '{"b": 5}').output[0].a == 5


def test_a_pattern_that_looks_ahead_needs_compiling():
    with pytest.raises(DefinitionError, match=r"'value'.*re\.compile"):
        FuncInfo.from_func(taking(Annotated[str, Field(pattern="^(?!a)")]))
    compiled = Annotated[str, Field(pattern=re.compile("^(?!a)"))]
    assert (send(compiled, '"b"').output, send(compiled, '"a"').error.type) == (["b"], "validation")
