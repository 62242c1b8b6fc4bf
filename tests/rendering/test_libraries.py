"""Other libraries' objects, as the model reads them."""

import email
import io
import json
import sqlite3
import subprocess
import sys
from email.message import EmailMessage
from typing import Annotated, Any
from xml.dom import minidom
from xml.etree import ElementTree

import attrs
import httpx2
import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pydantic
import pytest
import sqlalchemy as sa
import sqlmodel
from lxml import etree
from sqlalchemy import orm

from toolrail.rendering import as_plain, register_renderer, render
from toolrail.utils.sensitive import MASK

LONG = "word " * 30


@pytest.mark.parametrize(
    ("output", "plain"),
    [
        (
            pd.DataFrame({"note": [LONG, None], "on": pd.to_datetime(["2030-01-01", None]), "n": [1.5, np.nan]}),
            [{"note": LONG, "on": "2030-01-01T00:00:00", "n": 1.5}, {"note": None, "on": None, "n": None}],
        ),
        (pd.DataFrame({"n": [2**60, 1], "x": [0.5, 1.0]}).query("x < 1"), [{"n": 2**60, "x": 0.5}]),
        (pd.DataFrame({"k": ["a", "a"], "n": [1, 2]}).groupby("k").agg(["sum"]), [{"k": "a", "n.sum": 3}]),
        (pd.DataFrame([[1, 2]], columns=["id", "id"]), [{"id#1": 1, "id#2": 2}]),
        (pd.Series([7, 7, 9]).value_counts(), {"7": 2, "9": 1}),
        (pd.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        ([pd.Series([1, None], dtype="Int64"), pd.NaT, pd.NA], [[1, None], None, None]),
        (pl.DataFrame({"note": [LONG, None]}), [{"note": LONG}, {"note": None}]),
        (pl.DataFrame({"n": [1]}).lazy(), "[The tool ran, but this LazyFrame could not be shown.]"),
        (np.array(["2030-01-01T09:30", "NaT"], "datetime64[ns]"), ["2030-01-01T09:30:00.000000000", None]),
        ({"n": np.int64(3), "ok": np.True_, "x": np.eye(1)}, {"n": 3, "ok": True, "x": [[1.0]]}),
        (np.array([(1, "a")], [("id", int), ("name", "U1")]), [{"id": 1, "name": "a"}]),
        (httpx2.Response(404, json={"a": 1}, headers={"set-cookie": "s=1"}), {"status": 404, "body": {"a": 1}}),
        (
            httpx2.Response(200, content=b"caf\xe9", headers={"content-type": "text/plain; charset=latin-1"}),
            {"status": 200, "body": "café"},
        ),
        (
            httpx2.Response(200, content="imię\nPaweł;Łódź".encode("cp1250"), headers={"content-type": "text/csv"}),
            {
                "status": 200,
                "encoding": "read as cp1250, which is a guess, so some letters may be wrong",
                "body": "imię\nPaweł;Łódź",
            },
        ),
        ([ElementTree.fromstring("<a b='1'>é</a>"), etree.fromstring("<a>é</a>")], ['<a b="1">é</a>', "<a>é</a>"]),
        (minidom.parseString("<a>b</a>").documentElement, "<a>b</a>"),
    ],
)
def test_content(output, plain):
    assert as_plain(output) == plain


def test_a_picture_is_an_image():
    _, (image,) = render({"chart": PIL.Image.new("CMYK", (3, 2))}, 1000)
    assert (image.media_type, PIL.Image.open(io.BytesIO(image.data)).size) == ("image/png", (3, 2))


def test_mail_is_decoded():
    message = EmailMessage()
    message["Subject"], message["Bcc"] = "Café", "private@example.com"
    message.set_content("Très bien", cte="base64")
    message.add_attachment(b"x", "application", "pdf", filename="a.pdf")
    for each in message, email.message_from_bytes(message.as_bytes()):
        assert as_plain(each) == {"subject": "Café", "body": "Très bien\n", "attachments": ["a.pdf"]}


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]
    password_hash: orm.Mapped[str]
    photo: orm.Mapped[str | None] = orm.mapped_column(deferred=True)
    parent_id: orm.Mapped[int | None] = orm.mapped_column(sa.ForeignKey("customer.id"))
    children: orm.Mapped[list["Customer"]] = orm.relationship()


def test_sqlalchemy_gives_columns_and_loads_nothing_else():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(ann := Customer(name="Ann", password_hash="h", photo="p"))
        session.commit()
        assert as_plain(ann) == {"id": 1, "name": "Ann", "password_hash": "**********", "parent_id": None}
        assert {"children", "photo"} <= sa.inspect(ann).unloaded
        assert as_plain(session.execute(sa.select(Customer.id, Customer.name)).all()) == [{"id": 1, "name": "Ann"}]
        session.commit()
    assert (as_plain(ann)["id"], as_plain(ann)["name"]) == (1, "[not loaded]")
    engine.dispose()


def test_sqlmodel_is_not_empty_after_a_commit():
    class Guest(sqlmodel.SQLModel, table=True):
        id: int | None = sqlmodel.Field(default=None, primary_key=True)
        note: str = sqlmodel.Field(exclude=True)

    engine = sa.create_engine("sqlite://")
    Guest.__table__.create(engine)
    with sqlmodel.Session(engine) as session:
        session.add(guest := Guest(note="private"))
        session.commit()
        assert as_plain(guest) == {"id": 1}
        session.commit()
    assert as_plain(guest) == {"id": 1}
    engine.dispose()


class Person(sqlmodel.SQLModel):
    hashed_password: str = sqlmodel.Field(serialization_alias="hash")


class Member(Person, table=True):
    id: int = sqlmodel.Field(primary_key=True)


class Mapped(orm.MappedAsDataclass, orm.DeclarativeBase): ...


class Client(Mapped):
    __tablename__ = "client"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    api_key: orm.Mapped[str]


DUMPING = pydantic.PlainSerializer(lambda row: row.model_dump())


@pytest.mark.parametrize(
    "kind", [Member, Person, Any, int | Member, pydantic.SerializeAsAny[Person], Annotated[Member, DUMPING]]
)
def test_a_rows_secret_column_is_masked_inside_a_model(kind):
    member = Member(id=1, hashed_password="private")
    text = render(pydantic.create_model("Page", items=list[kind])(items=[member]), 1000)[0]
    assert MASK in text
    assert "private" not in text
    assert member.hashed_password == "private"


def test_a_row_reads_the_same_inside_a_model_as_alone():
    class Page(pydantic.BaseModel, arbitrary_types_allowed=True):
        member: Member
        client: Client

    member, client = Member(id=1, hashed_password="private"), Client(1, "private")
    rows = {"member": {"id": 1, "hash": MASK}, "client": {"id": 1, "api_key": MASK}}
    assert as_plain(Page(member=member, client=client)) == as_plain({"member": member, "client": client}) == rows


def test_a_renderer_is_used_inside_a_model():
    class Card(pydantic.BaseModel):
        number: str

    wallet = pydantic.create_model("Wallet", cards=list[Card])(cards=[Card(number="41115500")])
    assert as_plain(wallet) == {"cards": [{"number": "41115500"}]}
    register_renderer(Card, lambda card: card.number[-4:])
    assert as_plain(wallet) == {"cards": ["5500"]}


DJANGO = """
import sys, django
from django.conf import settings
from toolrail.rendering import as_json

assert as_json([object()]) and not {"pandas", "numpy", "PIL", "sqlalchemy", "lxml"} & sys.modules.keys()
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()
from django.db import connection, models

class Order(models.Model):
    total = models.IntegerField()
    parent = models.ForeignKey("self", models.CASCADE, null=True)
    class Meta:
        app_label = "shop"

with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.bulk_create(Order(total=n, parent_id=1) for n in range(30))
print(as_json([Order.objects.all(), Order.objects.defer("total").first()]))
"""


def test_django_gives_every_row_and_no_other_library_is_imported():
    # Django's settings belong to the whole process.
    rows, deferred = json.loads(subprocess.check_output([sys.executable, "-c", DJANGO]))
    assert rows == [{"id": n + 1, "total": n, "parent_id": 1} for n in range(30)]
    assert deferred == {"id": 1, "parent_id": 1}


def test_columns_of_one_name_are_all_kept():
    query, engine = "SELECT 1 AS id, 2 AS id, 3 AS n", sa.create_engine("sqlite://")
    with engine.connect() as connection:
        cursor = connection.connection.cursor()
        cursor.row_factory = sqlite3.Row
        rows = [connection.execute(sa.text(query)).one(), cursor.execute(query).fetchone()]
    engine.dispose()
    assert as_plain(rows) == [{"id#1": 1, "id#2": 2, "n": 3}] * 2


def test_an_attrs_field_is_read_as_its_own_repr_shows_it():
    fields = {"a": attrs.field(), "b": attrs.field(repr="{:.1f}".format), "c": attrs.field(repr=False)}
    assert as_plain(attrs.make_class("Point", fields)(1, 2.04, 3)) == {"a": 1, "b": "2.0"}
