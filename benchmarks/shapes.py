"""Large calls and results of many shapes, against the same work by hand: python -m benchmarks.shapes

Each figure is a ratio of CPU times. The two sides take turns in one process, and the least time of each counts.
By hand, a call is pydantic's `model_validate_json`, which drops unknown keys and converts what it can.
"""

import enum
import gc
import json
import random
import sys
import time
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from statistics import median
from typing import Annotated, Any, Literal
from uuid import UUID

from anthropic import beta_tool
from pydantic import Field, create_model
from pydantic_core import to_json

from benchmarks.workloads import Line, cart_of, check_out
from toolrail import ToolCall, ToolExecutor

ROUNDS = 15

Card = create_model("Card", kind=Literal["card"], number=str)
Bank = create_model("Bank", kind=Literal["bank"], iban=str)
FIELDS = {
    "int": (int, 7),
    "bounded int": (Annotated[int, Field(ge=0)], 7),
    "float": (float, 2.5),
    "str": (str, "A-1042"),
    "bool": (bool, True),
    "optional": (str | None, None),
    "literal": (Literal["slow", "fast"], "fast"),
    "enum": (enum.Enum("Currency", {"EUR": "EUR", "USD": "USD"}), "USD"),
    "date": (date, "2030-01-31"),
    "datetime": (datetime, "2030-01-31T09:30:00Z"),
    "uuid": (UUID, "12345678-1234-5678-1234-567812345678"),
    "decimal as text": (Decimal, "12.50"),
    "list": (list[str], ["a", "b", "c"]),
    "tuple": (tuple[float, float], [1.5, 2.5]),
    "dict": (dict[str, int], {"a": 1, "b": 2}),
    "dict of any": (dict[str, Any], {"a": 1, "b": "c"}),
    "model": (Line, {"sku": "A-1", "count": 1, "price": 2.5}),
    "union of scalars": (int | str, "a"),
    "union of models": (Card | Bank, {"kind": "bank", "iban": "DE02"}),
    "tagged union": (Annotated[Card | Bank, Field(discriminator="kind")], {"kind": "bank", "iban": "DE02"}),
}
FULLY_CHECKED = {
    "decimal as a number": (Decimal, 12.5),
    "dict with int keys": (dict[int, int], {"1": 1}),
}
"""Some of the fields that the fast path leaves to the full check."""


def ratio(ours, theirs, repeats=1):
    least = {ours: float("inf"), theirs: float("inf")}
    for _ in range(ROUNDS):
        gc.collect()
        for work in least:
            start = time.process_time()
            for _ in range(repeats):
                work()
            least[work] = min(least[work], time.process_time() - start)
    return least[ours] / least[theirs]


def caller(function, arguments, **options):
    """Give a callable that makes one call through toolrail, with no timeout, since the other side has none."""
    executor = ToolExecutor([function], timeout=None, **options)
    work = partial(executor.execute, ToolCall("c", function.__name__, arguments))
    assert work().error is None
    return work


def rows(fields):
    """Time a call with 1,000 rows, each of which has these fields."""
    row = create_model("Row", **{f"f{place}": kind for place, (kind, _) in enumerate(fields)})
    text = json.dumps({"rows": [{f"f{place}": value for place, (_, value) in enumerate(fields)}] * 1000})
    by_hand = create_model("Arguments", rows=list[row]).model_validate_json

    def load(rows: list[row]) -> int:
        return len(rows)

    return ratio(caller(load, text), lambda: to_json(load(by_hand(text).rows)))


def generated_shapes():
    """Each kind of field beside an id, and then random mixtures, to make 30."""
    mixed = random.Random(0)
    shapes = [["int", name] for name in FIELDS]
    shapes += [mixed.sample(list(FIELDS), mixed.randint(3, 6)) for _ in range(30 - len(shapes))]
    ratios = sorted((rows([FIELDS[name] for name in names]), ", ".join(names)) for names in shapes)
    print(f"a call with 1,000 rows, {len(shapes)} shapes: median {median(each for each, _ in ratios):.2f} x by hand")
    for figure, names in ratios:
        print(f"  {figure:.2f} x  {names}")
    for name, field in FULLY_CHECKED.items():
        print(f"with no fast path, {name}: {rows([FIELDS['int'], field]):.2f} x by hand")


def nested_call(size):
    """The anthropic SDK takes a dict and does not serialise, so json is added on both of its sides."""
    text, peer = cart_of(size), beta_tool(check_out)
    figure = ratio(caller(check_out, text), lambda: json.dumps(peer.call(json.loads(text))), repeats=2000 // size)
    print(f"a call with {size:,} nested models: {1 / figure:.2f} x as fast as the anthropic SDK")


def large_result():
    lines = [Line(sku="A-1", count=count, price=2.5) for count in range(10_000)]

    def stock() -> list[Line]:
        return lines

    for label, options in ("cut to the default cap", {}), ("whole", {"max_content": sys.maxsize}):
        figure = ratio(caller(stock, "{}", **options), lambda: to_json(stock()).decode())
        print(f"a result of 10,000 models, {label}: {figure:.2f} x by hand")


def main():
    gc.freeze()  # Or each collection would be mostly of the imported modules.
    generated_shapes()
    nested_call(3)
    nested_call(2000)
    large_result()


if __name__ == "__main__":
    main()
