"""Pieces of SQL that the journal's modules share."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from itertools import cycle
from typing import Any, TypeAlias

import sqlalchemy as sa
from jiter import from_json
from sqlalchemy.dialects import sqlite

Query: TypeAlias = sa.Select[*tuple[Any, ...]]

_CHUNK = 512
_SQLITE = sqlite.dialect(paramstyle="named")


class Prepared:
    """A statement that every call or step runs. Its values and columns must be plain text, bytes and numbers.

    It goes straight to the driver, since SQLAlchemy's work would cost more than the database's own.
    """

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._texts: dict[tuple[str | None, ...], str] = {}

    def execute(self, connection: sa.Connection, values: Mapping[str, Any], *more: Mapping[str, Any]) -> Any:
        """Run it once for each set of values, and give the cursor. It has no parameters but these."""
        schemas = connection.get_execution_options().get("schema_translate_map")
        form = connection.dialect.name, schemas and schemas[None], *values
        text = self._texts.get(form) or self._texts.setdefault(form, self._compile(connection, schemas, list(values)))
        cursor = connection.connection.cursor()
        try:
            return cursor.executemany(text, [values, *more]) if more else cursor.execute(text, values)
        except connection.dialect.loaded_dbapi.Error as error:
            # SQLAlchemy raises its own error for it. If the server has gone, it also drops the idle connections.
            connection._handle_dbapi_exception(error, text, None, cursor, None)

    def _compile(self, connection: sa.Connection, schemas: object, names: list[str]) -> str:
        dialect = _SQLITE if connection.dialect.name == "sqlite" else connection.dialect
        compiled = self._statement.compile(
            dialect=dialect,
            column_keys=names,
            for_executemany=True,  # Then an insert does not ask for its new id.
            schema_translate_map=schemas,
            render_schema_translate=bool(schemas),
        )
        return str(compiled)


def insert_if_absent(connection: sa.Connection, table: sa.Table, *rows: Mapping[str, Any]) -> None:
    """Insert rows, and leave those that are there as they are."""
    _insert_if_absent(table, connection.dialect.name).execute(connection, *rows)


@cache
def _insert_if_absent(table: sa.Table, dialect: str) -> Prepared:
    return Prepared(import_module(f"sqlalchemy.dialects.{dialect}").insert(table).on_conflict_do_nothing())


def rows_among(connection: sa.Connection, query: Query, column: sa.Column[str], values: Iterable[str]) -> list[Any]:
    """Read the rows of a query that was built once, and whose column has one of these values."""
    rows = []
    for chunk in chunks(values):
        size = 1 << (len(chunk) - 1).bit_length()  # A list is filled up by repeating it, so few statements serve all.
        parameters = {f"value_{place}": value for place, value in zip(range(size), cycle(chunk))}
        rows += _among(query, column, size).execute(connection, parameters).fetchall()
    return rows


@cache
def _among(query: Query, column: sa.Column[str], size: int) -> Prepared:
    return Prepared(query.where(column.in_([sa.bindparam(f"value_{place}") for place in range(size)])))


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


def load_json(body: str) -> Any:
    """Read a stored body. jiter is three times as fast, but it refuses half a character and very deep nesting."""
    try:
        return from_json(body.encode(), cache_mode=False)  # Its cache of strings would outlive an erasure.
    except ValueError:
        return json.loads(body)


def printable(text: str) -> str:
    """Replace what a text column cannot hold, such as a NUL or half a character."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "\ufffd" for letter in text)
