"""Pieces of SQL that the journal's modules share."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

_CHUNK = 500


class Prepared:
    """A statement that every call or step runs. Its values and columns must be plain text and numbers.

    On SQLite it goes straight to the driver, since SQLAlchemy's work would cost several times the database's own.
    """

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._texts: dict[tuple[str, ...], str] = {}

    def execute(self, connection: sa.Connection, values: Mapping[str, Any], *more: Mapping[str, Any]) -> Any:
        """Run it once for each set of values, and give the cursor."""
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, [values, *more] if more else values)
        names = tuple(values)
        text = self._texts.get(names)
        if text is None:
            compiled = self._statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=list(names))
            text = self._texts[names] = str(compiled)
        driver: Any = connection.connection.driver_connection
        return driver.executemany(text, [values, *more]) if more else driver.execute(text, values)


@cache
def insert_if_absent(table: sa.Table, dialect: str) -> sa.Insert:
    """Build an insert that leaves a row which is there as it is."""
    statement: sa.Insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table).on_conflict_do_nothing()
    return statement


def matching(table: sa.Table, **equal: str | None) -> list[sa.ColumnElement[bool]]:
    """Build a condition for each filter that is given."""
    return [table.c[name] == value for name, value in given_filters(equal).items()]


def given_filters(equal: Mapping[str, str | None]) -> dict[str, str]:
    """Keep the filters that are given, as the text that their columns hold."""
    return {name: printable(str(value)) for name, value in equal.items() if value is not None}


def chunks(keys: Iterable[Any]) -> Iterator[list[Any]]:
    """Split values for `IN`, since a statement takes only so many."""
    values = list(keys)
    return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))


def printable(text: str) -> str:
    """Replace what a text column cannot hold, such as a NUL or half a character."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "\ufffd" for letter in text)
