"""Puts a frozen journal, which is a SQLite dump, into an empty SQLite or PostgreSQL database."""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

# Other tables refer to these, so they are filled first.
TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name <> 'toolrail_runs', name <> 'toolrail_calls'"
)
DEFINITIONS = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC"
POSTGRESQL_TYPES = {"DOUBLE": "DOUBLE PRECISION", "BLOB": "BYTEA", "\tid INTEGER": "\tid BIGSERIAL"}


def restore(name, url):
    """Copy the tables, indexes and rows of the dump `name` to the database at `url`."""
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    is_sqlite = engine.dialect.name == "sqlite"
    with closing(sqlite3.connect(":memory:")) as source, engine.begin() as target:
        source.executescript(Path(__file__).with_name(name).read_text(encoding="utf-8"))
        source.row_factory = sqlite3.Row
        for (table,) in source.execute(TABLES):
            for (definition,) in source.execute(DEFINITIONS, [table]):
                target.exec_driver_sql(definition if is_sqlite else for_postgresql(definition))
            rows = [dict(row) for row in source.execute(f"SELECT * FROM {table}")]
            if rows:
                target.execute(sa.table(table, *map(sa.column, rows[0])).insert(), rows)
            if table == "toolrail_events" and not is_sqlite:
                target.exec_driver_sql("SELECT setval('toolrail_events_id_seq', max(id)) FROM toolrail_events")
    if is_sqlite:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")


def for_postgresql(definition):
    for sqlite_type, postgresql_type in POSTGRESQL_TYPES.items():
        definition = definition.replace(sqlite_type, postgresql_type)
    return definition
