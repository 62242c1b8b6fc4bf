"""Random types, each with a way to make a value and the JSON that a model would send for it."""

import dataclasses
import datetime
import enum
import inspect
import uuid
from collections.abc import Callable
from decimal import Decimal
from itertools import count
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict


@dataclasses.dataclass
class Style:
    """How the definition on offer wants values written."""

    nulls: bool = False
    pairs: bool = False
    renames: frozenset = frozenset()


@dataclasses.dataclass
class Kind:
    hint: Any
    make: Callable
    """(rng, style) -> (Python value, JSON value)"""
    json_type: str
    nullable: bool = False
    recursive: bool = False


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Tree(BaseModel):
    label: str
    children: list["Tree"]
    weight: int = 1


ALIASES = {"Content-Type": "Content_Type", "$top": "_top", "2fa": "_2fa"}
NAMES = ["a", "key", "value", "item_0", "title", "type", "properties", "default", "description", "required"]
TEXTS = ["", "7", "null", "a b", '{"a": 1}', "é\n中"]
_numbers = count()


def _one_of(hint, json_type, values, to_json=lambda value: value):
    return Kind(hint, lambda rng, style: ((value := rng.choice(values)), to_json(value)), json_type)


KEYS = [
    _one_of(str, "string", TEXTS),
    _one_of(int, "number", [0, -3, 2**40]),
    _one_of(Colour, "string", list(Colour), lambda member: member.value),
    _one_of(datetime.date, "string", [datetime.date(2030, 1, 31)], str),
    _one_of(uuid.UUID, "string", [uuid.UUID(int=7)], str),
    _one_of(Annotated[str, Field(pattern="^[a-z]+$", max_length=3)], "string", ["abc", "z"]),
]
SCALARS = [
    *KEYS,
    _one_of(float, "number", [0.5, -1e20]),
    _one_of(bool, "boolean", [True, False]),
    _one_of(Level, "string", list(Level), lambda level: level.name),
    _one_of(Literal["x", "y"], "string", ["x", "y"]),
    _one_of(Literal[1, "one"], "mixed", [1, "one"]),
    _one_of(Decimal, "mixed", [Decimal("19.99"), Decimal("0.1000000000000000000001")], str),
    _one_of(Annotated[int, Field(gt=0, le=10, multiple_of=2)], "number", [2, 10]),
    _one_of(
        datetime.datetime, "string", [datetime.datetime(2030, 1, 31, 9, tzinfo=datetime.UTC)], lambda t: t.isoformat()
    ),
]


def random_kind(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(SCALARS)
    builder = rng.choice([_list, _set, _map, _map, _tuple, _optional, _union, _tagged, _record, _record, _tree])
    return builder(rng, depth - 1)


def _unzip(pairs):
    return [value for value, _ in pairs], [wire for _, wire in pairs]


def _list(rng, depth):
    item = random_kind(rng, depth)

    def make(rng, style):
        return _unzip([item.make(rng, style) for _ in range(rng.randrange(3))])

    return Kind(list[item.hint], make, "array", recursive=item.recursive)


def _set(rng, depth):
    item, container = rng.choice(KEYS), rng.choice([set, frozenset])

    def make(rng, style):
        members = dict(item.make(rng, style) for _ in range(rng.randrange(3)))
        return container(members), list(members.values())

    return Kind(container[item.hint], make, "array")


def _map(rng, depth):
    key, item = rng.choice(KEYS), random_kind(rng, depth)

    def make(rng, style):
        keys = dict(key.make(rng, style) for _ in range(rng.randrange(3)))
        values, wires = _unzip([item.make(rng, style) for _ in keys])
        wire = dict(zip(map(str, keys.values()), wires, strict=True))
        pairs = [{"key": name, "value": each} for name, each in wire.items()]
        return dict(zip(keys, values, strict=True)), pairs if style.pairs else wire

    return Kind(dict[key.hint, item.hint], make, "object", recursive=item.recursive)


def _tuple(rng, depth):
    members = [random_kind(rng, depth) for _ in range(rng.randint(1, 3))]

    def make(rng, style):
        values, wires = _unzip([member.make(rng, style) for member in members])
        return tuple(values), {f"item_{index}": wire for index, wire in enumerate(wires)} if style.pairs else wires

    return Kind(tuple[*(m.hint for m in members)], make, "array", recursive=any(m.recursive for m in members))


def _optional(rng, depth):
    inner = random_kind(rng, depth)

    def make(rng, style):
        return (None, None) if rng.random() < 0.4 else inner.make(rng, style)

    return Kind(inner.hint | None, make, inner.json_type, True, inner.recursive)


def _either(left, right, json_type):
    def make(rng, style):
        return rng.choice([left, right]).make(rng, style)

    return Kind(
        left.hint | right.hint, make, json_type, left.nullable or right.nullable, left.recursive or right.recursive
    )


def _union(rng, depth):
    """Of members that plain JSON tells apart; of `list | set`, not even pydantic could say which was meant."""
    left, right = random_kind(rng, depth), random_kind(rng, depth)
    types = {left.json_type, right.json_type}
    return left if len(types) == 1 or "mixed" in types else _either(left, right, "mixed")


def _tagged(rng, depth):
    fields = random_fields(rng, depth)
    return _either(_model(fields, "cat"), _model(fields, "dog"), "object")


def _tree(rng, depth):
    def make(rng, style, levels=2):
        children, wires = _unzip([make(rng, style, levels - 1) for _ in range(rng.randint(0, levels))])
        return Tree(label="t", children=children), {"label": "t", "children": wires} | (
            {"weight": None} if style.nulls else {}
        )

    return Kind(Tree, make, "object", recursive=True)


@dataclasses.dataclass
class Member:
    kind: Kind
    default: Any = inspect.Parameter.empty
    alias: str | None = None

    @property
    def optional(self):
        return self.default is not inspect.Parameter.empty


def random_fields(rng, depth):
    fields = {}
    for name in rng.sample(NAMES, rng.randint(1, 3)):
        kind = random_kind(rng, depth)
        fields[name] = Member(kind)
        if rng.random() < 0.4:
            fields[name].default = None if kind.nullable else kind.make(rng, Style())[0]
    return fields


def make_fields(fields, rng, style):
    """The values given, and their JSON. What has a default is sometimes left out."""
    values, wire = {}, {}
    for name, member in fields.items():
        key = ALIASES[member.alias] if member.alias in style.renames else member.alias or name
        if not member.optional or rng.random() < 0.5:
            values[name], wire[key] = member.kind.make(rng, style)
        elif style.nulls:
            wire[key] = None
    return values, wire


def _recursive(fields):
    return any(member.kind.recursive for member in fields.values())


def _model(fields, tag=None):
    declared = {
        name: (member.kind.hint, Field(member.default if member.optional else ..., alias=member.alias))
        for name, member in fields.items()
    }
    tags = {"kind": tag} if tag else {}
    model = create_model(f"Model{next(_numbers)}", **declared, **dict.fromkeys(tags, (Literal[tag], tag)))

    def make(rng, style):
        values, wire = make_fields(fields, rng, style)
        return model.model_construct(**values), wire | tags

    return Kind(model, make, "object", recursive=_recursive(fields))


def _record(rng, depth):
    fields, name, flavour = random_fields(rng, depth), f"Record{next(_numbers)}", rng.randrange(3)
    if flavour == 0:
        next(iter(fields.values())).alias = rng.choice([None, *ALIASES])
        return _model(fields)
    if flavour == 1:
        declared = [(key, member.kind.hint, _dataclass_field(member)) for key, member in fields.items()]
        record = dataclasses.make_dataclass(name, declared, kw_only=True)
    else:
        for member in fields.values():
            if member.kind.nullable:  # With no default to state, null and absence would look the same.
                member.default = inspect.Parameter.empty
        record = TypedDict(
            name, {k: NotRequired[m.kind.hint] if m.optional else m.kind.hint for k, m in fields.items()}
        )

    def make(rng, style):
        values, wire = make_fields(fields, rng, style)
        return record(**values), wire

    return Kind(record, make, "object", recursive=_recursive(fields))


def _dataclass_field(member):
    if not member.optional:
        return dataclasses.field()
    if member.default is None:
        return dataclasses.field(default=None)
    return dataclasses.field(default_factory=lambda: member.default)


def function_of(fields):
    """A function with these parameters, which returns what it receives."""

    def probe(**received):
        return received

    probe.__signature__ = inspect.Signature(
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=member.default, annotation=member.kind.hint)
        for name, member in fields.items()
    )
    return probe
