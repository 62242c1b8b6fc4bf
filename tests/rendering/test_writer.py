import json
import os
import sqlite3
import sys
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from io import BytesIO
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import pytest
from pydantic import BaseModel, Field, SecretStr

from toolrail import Image, UsageError, register_renderer
from toolrail.rendering import as_json, clip, materialize, render


def seen(output):
    return render(output, sys.maxsize)[0]


class Quote(NamedTuple):
    bid: float
    ask: float


class User(BaseModel):
    name: str
    hashed: str = Field("private", exclude=True)
    extra: Any = None


@dataclass
class Account:
    owner: str
    _cache: str = "private"
    pin: str = field(default="private", repr=False)
    salt: Annotated[str, Field(exclude=True)] = "private"


class Opaque:
    def __repr__(self):
        return "private"


@pytest.mark.parametrize(
    ("output", "content"),
    [
        ({"quotes": [Quote(1.5, 2)]}, '{"quotes":[{"bid":1.5,"ask":2}]}'),
        (b"caf\xc3\xa9\n", "café\n"),
        ([bytearray(b"a"), BytesIO(b"b"), b"\0\xff"], '["a","b","AP8="]'),
        (Decimal("1.10"), '"1.10"'),
        (Account("ann"), '{"owner":"ann"}'),
        (SimpleNamespace(a=1, _b=2), '{"a":1}'),
        ((Decimal("1.10"), PurePosixPath("/a"), deque([1]), {2}, None), '["1.10","/a",[1],[2],null]'),
        (defaultdict(list, {date(2030, 1, 2): [Enum("E", {"A": "a"}).A]}), '{"2030-01-02":["a"]}'),
        ([TimeoutError(), KeyError("a")], """["TimeoutError","KeyError: 'a'"]"""),
        (os.terminal_size((80, 24)), '{"columns":80,"lines":24}'),
        ([SecretStr("private")], '["**********"]'),
        (User(name="ann", extra=SimpleNamespace(q=Quote(1, 2))), '{"name":"ann","extra":{"q":{"bid":1,"ask":2}}}'),
        ({"a\udce9": ["b\udce9", 1]}, '{"a?":["b?",1]}'),
    ],
)
def test_what_the_model_reads(output, content):
    assert seen(output) == content


def test_one_odd_value_costs_only_itself_and_no_repr_stands_in(caplog):
    cyclic, loop, odd = User(name="ann"), [], User(name="")
    cyclic.extra, odd.name = cyclic, "Ren\udce9"
    loop.append(loop)
    text = seen({"id": 1, "opaque": Opaque(), "cyclic": cyclic, "loop": loop, "odd": odd})
    assert json.loads(text) == {
        "id": 1,
        "opaque": "[The tool ran, but this Opaque could not be shown.]",
        "cyclic": {"name": "ann", "extra": "[a circular reference]"},
        "loop": ["[a circular reference]"],
        "odd": {"name": "Ren?", "extra": None},
    }
    assert "Opaque" in caplog.text and "register_renderer" in caplog.text


def test_any_depth_gives_valid_json():
    value = []
    for _ in range(5000):
        value = [value]
    assert json.loads(as_json(value))


def test_a_registered_renderer_wins_for_subclasses_and_at_any_depth():
    class Page(dict): ...

    class LastPage(Page): ...

    class Chart: ...

    assert seen(LastPage(a=1)) == '{"a":1}'
    register_renderer(Page, lambda page: f"{len(page)} entry")
    register_renderer(Chart)(lambda chart: Image(b"png"))
    assert seen(LastPage(a=1)) == "1 entry"
    assert [file.data for file in render({"in": [User(name="", extra=Chart())]}, 1000)[1]] == [b"png"]
    with pytest.raises(UsageError, match="takes a class"):
        register_renderer(lambda page: "")


ROWS = [{"id": n, "note": 'a "b" ], {'} for n in range(500)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"n": 1, "page": {"rows": rows}, "next": "x"}])
def test_a_cap_cuts_between_rows_and_counts_them(wrap, indent):
    text = clip(json.dumps(wrap(ROWS), indent=indent), 1000)
    body, _, notice = text.rpartition("\n")
    count = body.count('"id"')
    assert 900 < len(text) <= 1000
    assert json.loads(body) == wrap(ROWS[:count])
    assert f"first {count} of 500 rows" in notice


@pytest.mark.parametrize(
    "odd_row",
    [{"id": 0}, {"id": '},{"id":'}, {"id": "},{"}, {"id": [{"id": 1}, {"id": 2}]}, {"other": [1]}, None, "}"],
)
def test_flat_rows_are_cut_and_counted_as_any_others_are(odd_row):
    rows = [{"id": n} if n != 3 else odd_row for n in range(50)]
    for limit in range(120, 150):
        text = clip(as_json(rows), limit)
        body, _, notice = text.rpartition("\n")
        kept = json.loads(body)
        assert kept == rows[: len(kept)] and f"first {len(kept)} of 50 rows" in notice
        assert limit - 12 < len(text) <= limit


def test_a_map_is_cut_between_entries_and_numbers_keep_their_digits():
    text = "{" + ",".join(f'"k{n}":1.10' for n in range(500)) + "}"
    assert clip(text, 100).startswith('{"k0":1.10,"k1":1.10,"k2":1.10}\n')


@pytest.mark.parametrize("text", [json.dumps(["x" * 5000, 1]), "[INFO] " * 500, json.dumps({"a": 1, "b": "x" * 5000})])
def test_text_without_rows_that_fit_keeps_both_ends(text):
    cut = clip(text, 300)
    assert cut.startswith(text[:200]) and cut.endswith(text[-100:])


def test_lazy_parts_are_read_once_for_everybody():
    class Report(BaseModel):
        numbers: Iterable[int]

    connection = sqlite3.connect(":memory:")
    lazy = {"rows": connection.execute("SELECT 1"), "in": [Quote(map(abs, [-1]), 2), Report(numbers=iter([3]))]}
    output = materialize(lazy)
    connection.close()
    assert seen(output) == seen(output) == '{"rows":[[1]],"in":[{"bid":[1],"ask":2},{"numbers":[3]}]}'
    assert materialize(output) is output
