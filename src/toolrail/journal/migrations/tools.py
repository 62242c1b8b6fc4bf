"""What migrations share."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

_PAGE = 1000


def add_columns(connection: sa.Connection, table: sa.Table, *names: str) -> None:
    """Add columns as they are defined today. A table that an older journal lacked has just been made with them."""
    present = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
    for name in names:
        if name not in present:
            column = sa.schema.CreateColumn(table.c[name]).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {column}")


def each_row(connection: sa.Connection, table: sa.Table, key: str, *names: str) -> Iterator[Any]:
    """Read these columns of every row, a page at a time, so that the rows may be changed meanwhile."""
    query = sa.select(*(table.c[name] for name in (key, *names))).order_by(table.c[key]).limit(_PAGE)
    rows = connection.execute(query).all()
    while rows:
        yield from rows
        rows = connection.execute(query.where(table.c[key] > rows[-1][0])).all()
