"""A field with `repr=False` never reaches the model, wherever its object is and whoever writes it."""

import json
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from functools import cached_property
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import attrs
import jsonschema_rs
import pydantic
import pytest
import sqlmodel
from pydantic import (
    BaseModel,
    Field,
    InstanceOf,
    Json,
    PlainSerializer,
    PlainValidator,
    RootModel,
    SecretStr,
    SerializeAsAny,
    SkipValidation,
    WrapSerializer,
    computed_field,
    create_model,
    field_serializer,
    model_serializer,
)
from typing_extensions import TypedDict

from toolrail.rendering import materialize, render
from toolrail.rendering.held import holds_only_declared
from toolrail.schema.signatures.signature import output_schema
from toolrail.utils.sensitive import MASK

T = TypeVar("T")
ANN = {"name": "ann"}


def read(output):
    return json.loads(render(materialize(output), sys.maxsize)[0])


def holding(kind, value, **config):
    return create_model("Holder", __config__={"arbitrary_types_allowed": True, **config}, held=(kind, ...))(held=value)


class Login(BaseModel, frozen=True):
    name: str = "ann"
    digest: str = Field("private", repr=False, alias="passwordDigest")

    @computed_field(repr=False)
    def session(self) -> str:
        return "private"


class Deferred(BaseModel, frozen=True, defer_build=True):
    name: str = "ann"
    digest: Annotated[str, Field(repr=False)] = "private"


@pydantic.dataclasses.dataclass(frozen=True)
class Checked:
    name: str = "ann"
    digest: str = Field("private", repr=False)


@dataclass(frozen=True, slots=True)
class Plain:
    name: str = "ann"
    digest: str = field(default="private", repr=False)
    salt: Annotated[str, Field(repr=False)] = "private"


@attrs.frozen
class Attributed:
    name: str = "ann"
    digest: str = attrs.field(default="private", repr=False)


class Stored(sqlmodel.SQLModel, table=True):
    name: str = sqlmodel.Field("ann", primary_key=True)
    digest: str = sqlmodel.Field("private", repr=False)


class Computed(BaseModel, frozen=True, polymorphic_serialization=True):
    name: str = "ann"

    @computed_field(repr=False)
    @cached_property
    def digest(self) -> str:
        return "private"


@dataclass(frozen=True, slots=True)
class PlainComputed:
    name: str = "ann"

    @computed_field(repr=False)
    def digest(self) -> str:
        return "private"


class Box(BaseModel, Generic[T]):
    item: T


class Pair(NamedTuple):
    item: Any


class Open(TypedDict):
    __pydantic_config__ = {"extra": "allow"}  # noqa: RUF012


CLASSES = [Login, Deferred, Checked, Plain, Attributed, Computed, PlainComputed]


@pytest.mark.parametrize("cls", [Login, Checked, Plain, Stored, PlainComputed])
def test_the_output_schema_leaves_it_out_as_the_result_does(cls):
    for kind, value, expected in [
        (cls, cls(), ANN),
        (dict[str, list[cls | None]], {"a": [None, cls()]}, {"a": [None, ANN]}),
        (RootModel[tuple[cls]], RootModel[tuple[cls]]((cls(),)), [ANN]),
        (Any, [cls()], [ANN]),
    ]:
        holder = holding(kind, value)
        assert read(value) == read(holder)["held"] == expected
        assert jsonschema_rs.is_valid(output_schema(type(holder)), {"held": expected})
        assert "digest" not in str(output_schema(type(holder))).lower()


def test_it_stays_hidden_in_a_set_among_extras_and_beside_broken_text():
    class Team(BaseModel, extra="allow"):
        members: set[Login]

    team = Team(members={Login()}, guest=Login().model_copy(update={"name": "Ren\udce9"}))
    assert read(team) == {"members": [ANN], "guest": {"name": "Ren?"}}


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda item: {item}, [ANN]),
        (lambda item: [frozenset({(item, 1)})], [[[ANN, 1]]]),
        (lambda item: deque([item]), [ANN]),
        (lambda item: iter([item]), [ANN]),
        (lambda item: OrderedDict(a=item).values(), [ANN]),
        (lambda item: {item: 1}, {'{"name":"ann"}': 1}),
        (lambda item: {(item, 2): 1}, {'{"name":"ann"},2': 1}),
        (lambda item: Box(item={item}), {"item": [ANN]}),
        (lambda item: RootModel({item}), [ANN]),
        (Pair, {"item": ANN}),
    ],
)
def test_it_is_hidden_in_any_container_whose_type_is_not_declared(cls, wrap, expected):
    assert read(wrap(cls())) == expected
    assert read(holding(Any, wrap(cls()))) == {"held": expected}
    assert read(holding(Open, {"extra": wrap(cls())})) == {"held": {"extra": expected}}
    assert read(create_model("Open", __config__={"extra": "allow"})(extra=wrap(cls()))) == {"extra": expected}


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    ("declare", "wrap", "expected"),
    [
        (lambda cls: frozenset[cls], lambda item: {item}, [ANN]),
        (lambda cls: deque[cls], lambda item: [item], [ANN]),
        (lambda cls: Sequence[cls], lambda item: [item], [ANN]),
        (lambda cls: Iterable[cls], lambda item: iter([item]), [ANN]),
        (lambda cls: dict[cls, int], lambda item: {item: 1}, {'{"name":"ann"}': 1}),
        (lambda cls: dict[cls | None, int], lambda item: {item: 1}, {'{"name":"ann"}': 1}),
        (lambda cls: int | cls | None, lambda item: item, ANN),
        (lambda cls: SerializeAsAny[cls], lambda item: item, ANN),
        (lambda cls: SkipValidation[cls], lambda item: item, ANN),
        (lambda cls: InstanceOf[cls], lambda item: item, ANN),
        (lambda cls: Annotated[cls, PlainValidator(lambda item: item)], lambda item: item, ANN),
        (lambda cls: Annotated[set[cls], PlainSerializer(list)], lambda item: {item}, [ANN]),
        (lambda cls: Annotated[cls, WrapSerializer(lambda item, write: [write(item)])], lambda item: item, [ANN]),
        (lambda cls: Annotated[int, PlainSerializer(lambda _: cls())], lambda _: 1, ANN),
        (lambda cls: Annotated[cls, PlainSerializer(lambda item: item.digest)], lambda item: item, MASK),
        (lambda _: Annotated[Any, PlainSerializer(lambda item: item.a.digest)], lambda a: SimpleNamespace(a=a), MASK),
    ],
)
def test_it_is_hidden_however_its_place_is_declared(cls, declare, wrap, expected):
    assert read(holding(declare(cls), wrap(cls()))) == {"held": expected}


@pytest.mark.parametrize("is_polymorphic", [False, True])
def test_a_subclass_hides_its_bases_field_even_if_it_is_defined_late(is_polymorphic):
    class Person(BaseModel, polymorphic_serialization=is_polymorphic):
        name: str = "ann"
        phone: str = Field("555", serialization_alias="Phone")

    class Team(BaseModel):
        members: list[Person]

    assert read(Team(members=[Person()])) == {"members": [ANN | {"Phone": "555"}]}

    class Witness(Person):
        phone: str = Field("private", repr=False)
        town: str = "Oslo"

    witness = ANN | {"town": "Oslo"} if is_polymorphic else ANN
    assert read([Team(members=[Witness(), Person()])] * 20) == [{"members": [witness, ANN | {"Phone": "555"}]}] * 20
    assert read(holding(Person | Witness, Witness())) == {"held": ANN | {"town": "Oslo"}}


def test_a_dataclass_or_a_table_hides_its_bases_field_too():
    @dataclass
    class Person:
        name: str = "ann"
        phone: str = "555"

    @dataclass
    class Witness(Person):
        phone: str = field(default="private", repr=False)

    class Row(sqlmodel.SQLModel):
        name: str = sqlmodel.Field("ann", primary_key=True)
        phone: str = "555"

    class WitnessRow(Row, table=True):
        phone: str = sqlmodel.Field("private", repr=False)

    assert read(holding(Person, Witness())) == read(holding(Row, WitnessRow())) == {"held": ANN}


def test_it_is_hidden_in_a_collection_of_another_kind_than_was_declared():
    for declared in list[Login], tuple[Login, ...], set[Login] | None:
        for assigned in [Login()], (Login(),), {Login()}:
            assert read(holding(declared, []).model_copy(update={"held": assigned})) == {"held": [ANN]}


@dataclass
class Underscored:
    _token: str = "private"


@pytest.mark.parametrize("cls", [Login, Deferred, Computed, Underscored])
@pytest.mark.parametrize(
    "kind",
    [
        *(str, int | None, dict[str, str], list[str], Sequence[str], Json, Callable, Box[int], Login | date, date),
        *(Literal["a"], list[Literal["a"]], dict[str, Literal[1, "a"]], Literal["a"] | None),
    ],
)
@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [value], lambda value: {"a": value}])
def test_it_is_masked_in_a_field_that_was_assigned_another_type(cls, kind, wrap):
    holder = create_model("Holder", held=(kind, ...), other=(int, 1)).model_construct(held=wrap(cls()))
    text = json.dumps(read([holder]))
    assert ("private" in text, '"other": 1' in text) == (False, True)


class Shown(BaseModel):
    token: str = "public"


class Closed(BaseModel):
    token: str = Field("private", repr=False)


class Tree(BaseModel):
    kind: Literal["tree"] = "tree"
    leaf: Shown = Shown()
    children: list["Tree"] = []


@pytest.mark.parametrize("name", ["kind", "leaf"])
@pytest.mark.parametrize("depth", [0, 1, 20])
@pytest.mark.parametrize("wrap", [lambda tree: tree, lambda tree: [tree] * 20, pydantic.RootModel[Tree]])
def test_so_it_is_at_any_depth_and_where_the_declared_class_shows_a_field_of_that_name(name, depth, wrap):
    tree = Tree().model_copy(update={name: Closed()})
    for _ in range(depth):
        tree = Tree(children=[Tree(), tree])
    text = json.dumps(read(wrap(tree)))
    assert ("private" in text, '"children": []' in text) == (False, True)


@pytest.mark.parametrize("kind", [Shown, str, dict[str, str], list[int], Literal["a"], Tree])
@pytest.mark.parametrize("give", [Closed, lambda: [Closed()], lambda: iter([Closed()])])
def test_so_it_is_in_what_a_computed_field_gives(kind, give):
    class Holder(BaseModel):
        other: int = 1

        @pydantic.computed_field(return_type=kind)
        def held(self):
            return give()

    text = json.dumps(read([Holder()]))
    assert ("private" in text, '"other": 1' in text) == (False, True)


def test_so_it_is_under_a_model_that_only_looks_like_the_declared_one():
    lookalike = create_model("Lookalike", kind=(str, "tree"), leaf=(str, ""), children=(list[int], []))
    tree = Tree().model_copy(update={"children": [lookalike.model_construct(leaf=Closed())]})
    assert "private" not in json.dumps(read(tree))


def test_looking_for_it_ends_in_a_tree_whose_children_hold_their_parent():
    parent = Tree()
    parent.children += [Tree(children=[parent]) for _ in range(30)]
    assert holds_only_declared(parent)
    parent.children[-1].leaf = Closed()
    assert not holds_only_declared(parent)


def test_a_serializer_reads_a_mask_in_the_keys_and_values_of_any_mapping():
    peek = Annotated[Any, PlainSerializer(lambda logins: repr([vars(each) for each in (*logins, *logins.values())]))]
    text = read(holding(peek, MappingProxyType({Login(): Login()})))["held"]
    assert ("private" in text, text.count("ann")) == (False, 2)


def test_it_is_hidden_in_a_key_that_follows_a_plain_one():
    @dataclass(frozen=True)
    class Card:
        number: str = field(default="private", repr=False)

        def __str__(self):
            return self.number

    assert read({"first": 1, Card(): 2}) == {"first": 1, "{}": 2}


def test_a_hidden_root_is_masked():
    class Token(RootModel[str]):
        root: str = Field(repr=False)

    assert read([Token("private"), holding(Token, "private")]) == [MASK, {"held": MASK}]


class Card(BaseModel):
    holder: str = "ann"
    number: str = Field("private-4242", repr=False)
    expires: date = Field(date(2030, 1, 1), repr=False)
    cents: int = Field(250, exclude=True)
    login: Login = Login()

    @computed_field
    def last_four(self) -> str:
        return self.number[-4:]


def card_with(**serializers):
    return type("OwnCard", (Card,), {"__module__": __name__, **serializers})()


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    ("serializer", "expected"),
    [
        (lambda self: {"by": self.holder, "no": self.number}, {"by": "ann", "no": MASK}),
        (lambda self: [f"{self.holder}:{self.number:>20}", self.expires.isoformat()], [f"ann:{MASK}", MASK]),
        (lambda self: [self.login, self.login.digest], [ANN, MASK]),
        (lambda self: [vars(self)["number"], self.cents / 100], [MASK, 2.5]),
    ],
)
def test_a_models_own_serializer_reads_a_mask(serializer, expected):
    card = card_with(write=model_serializer(serializer))
    assert read(card) == read(holding(Any, card))["held"] == read(holding(type(card), card))["held"] == expected
    assert card.number == "private-4242"


def test_computed_fields_keep_their_values_beside_serializers():
    card = card_with(
        write=model_serializer(mode="wrap")(lambda self, write: write(self) | {"no": self.number}),
        write_holder=field_serializer("holder")(lambda self, holder: f"{holder} {self.number}"),
    )
    assert read(card) == {"holder": f"ann {MASK}", "login": ANN, "last_four": "4242", "no": MASK}


def test_a_serializer_that_asks_about_a_hidden_value_is_not_given_a_wrong_answer(caplog):
    card = card_with(write=model_serializer(lambda self: {"has_number": bool(self.number)}))
    assert read([card, 1]) == ["[The tool ran, but this OwnCard could not be shown.]", 1]
    assert "computed field" in caplog.text


def computed_with(**members):
    return type("Own", (Computed,), {"__module__": __name__, **members})()


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_models_own_serializers_read_a_mask_for_a_computed_field(is_cached):
    model = computed_with(
        write=model_serializer(mode="wrap")(lambda self, write: write(self) | {"all": vars(self)}),
        write_name=field_serializer("name")(lambda self, name: f"{self.name} {self.digest}"),
    )
    assert not is_cached or model.digest == "private"
    assert read(model) == {"name": f"ann {MASK}", "all": {"name": "ann", "digest": MASK}}


@pytest.mark.parametrize("serializer", [lambda self: self.token, lambda self: self.model_copy().digest])
def test_a_serializer_cannot_reach_a_computed_field_through_a_property_or_a_method(serializer, caplog):
    model = computed_with(token=property(lambda self: self.digest), write=model_serializer(serializer))
    assert read([model, 1]) == ["[The tool ran, but this Own could not be shown.]", 1]
    assert "has a computed field with repr=False" in caplog.text


def test_all_else_is_written_as_pydantic_writes_it():
    class Cat(BaseModel):
        kind: str = "cat"

    class Tree(BaseModel, ser_json_timedelta="float", ser_json_bytes="hex"):
        pin: str = Field("private", exclude=True)
        path: PurePosixPath = PurePosixPath("/a")
        key: SecretStr = SecretStr("private")
        site: pydantic.HttpUrl = pydantic.HttpUrl("https://shop.example/")
        blob: bytes = b"\xff"
        days: dict[date, tuple[int, float]] = {date(2030, 1, 1): (1, 2.5)}
        colours: dict[Enum("Colour", {"RED": "red"}), int] = Field({"red": 1}, validate_default=True)
        pairs: dict[tuple[int, str], int] = {(1, "a"): 1}
        day: Annotated[date | None, PlainSerializer(lambda day: day.year, when_used="json-unless-none")] = None
        pet: Box[int] | Cat = Field(Cat(), alias="Pet")
        type: str = "a field"
        serialization: str = "another"
        children: list["Tree"] = []

    tree = Tree(children=[Tree(day=date(2030, 1, 1), Pet=Box[int](item=1))])
    assert read(tree) == json.loads(tree.model_dump_json(by_alias=True))


def test_opaque_enums_go_by_name_in_a_model():
    level = Enum("Level", "LOW HIGH")
    assert read(holding(dict[level, list[level | Login]], {1: [2, Login()]})) == {"held": {"LOW": ["HIGH", ANN]}}
    assert read(holding(level, 2, use_enum_values=True)) == {"held": 2}
