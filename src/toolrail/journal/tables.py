"""The journal's tables, and the migrations that lead to them."""

from collections.abc import Callable

import sqlalchemy as sa

from toolrail.errors import JournalError

metadata = sa.MetaData()

meta = sa.Table("toolrail_meta", metadata, sa.Column("version", sa.Integer, nullable=False))

runs = sa.Table(
    "toolrail_runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("caller", sa.Text),
    sa.Column("root", sa.Text),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("pending", sa.Text, nullable=False),  # The keys that a paused run waits for, as JSON.
    sa.Index("toolrail_runs_by_age", "created", "id"),
    sa.Index("toolrail_runs_by_caller", "caller", "created", "id"),
    sa.Index("toolrail_runs_by_status", "status", "created", "id"),
)

steps = sa.Table(
    "toolrail_steps",
    metadata,
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

calls = sa.Table(
    "toolrail_calls",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE")),
    sa.Column("caller", sa.Text),
    sa.Column("batch", sa.Text),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("toolrail_calls_by_run", "run_id"),
    sa.Index("toolrail_calls_by_state", "state", "created"),
)

MIGRATIONS: list[Callable[[sa.Connection], None]] = []
"""Item n takes tables and JSON bodies from version n + 1 to n + 2. Only ever append."""


def stored_version(connection: sa.Connection) -> int:
    """0 where there is no journal yet. Only reads, so what it refuses stays untouched."""
    names = sa.inspect(connection).get_table_names()
    if meta.name not in names:
        if names and connection.dialect.name == "sqlite":
            raise JournalError("This database belongs to something else. Give the journal a file of its own.")
        return 0
    version: int = connection.execute(sa.select(meta.c.version)).scalar_one()
    if version > current_version():
        raise JournalError(f"This journal has format {version}, from a newer toolrail. Upgrade to open it.")
    return version


def current_version() -> int:
    return len(MIGRATIONS) + 1


def migrate(connection: sa.Connection) -> None:
    """Bring the journal up to date, under a lock so that processes which start together do it once."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(int.from_bytes(b"toolrail"))))
    if version := stored_version(connection):
        for migration in MIGRATIONS[version - 1 :]:
            migration(connection)
    else:
        metadata.create_all(connection)
    connection.execute(meta.delete())
    connection.execute(meta.insert().values(version=current_version()))
