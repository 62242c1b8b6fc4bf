"""Pieces of SQL that the journal's modules share."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import islice
from typing import Any

import sqlalchemy as sa

_CHUNK = 500


@cache
def insert_if_absent(table: sa.Table, dialect: str) -> sa.Insert:
    """Build an insert that leaves a row which is there as it is."""
    statement: sa.Insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table).on_conflict_do_nothing()
    return statement


def matching(table: sa.Table, **equal: str | None) -> list[sa.ColumnElement[bool]]:
    """Build a condition for each filter that is given."""
    return [table.c[name] == printable(value) for name, value in equal.items() if value is not None]


def chunks(keys: Iterable[Any]) -> Iterator[list[Any]]:
    """Split values for `IN`, since a statement takes only so many."""
    remaining = iter(keys)
    while chunk := list(islice(remaining, _CHUNK)):
        yield chunk


def printable(text: str) -> str:
    """Replace what a text column cannot hold, such as a NUL or half a character."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "\ufffd" for letter in text)
