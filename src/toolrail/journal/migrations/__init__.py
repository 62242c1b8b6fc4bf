"""Bringing a journal to the current format, one format at a time and all in one transaction."""

from collections.abc import Callable

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal.migrations import to_format_2, to_format_3
from toolrail.journal.tables import meta, metadata

MIGRATIONS: list[Callable[[sa.Connection], None]] = [to_format_2.migrate, to_format_3.migrate]
"""Item n takes a journal from format n + 1 to n + 2. Only ever append.

A migration names the columns that it reads, since a table may have more by now. It also renames a column that the
release before it uses, so that a process of that release fails and never misreads.
"""


def stored_version(connection: sa.Connection) -> int:
    """Read the journal's format; 0 where there is no journal yet. It only reads, so what it refuses stays untouched."""
    names = sa.inspect(connection).get_table_names(connection.schema_for_object(meta))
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
    """Bring the journal up to date. The engine holds a lock, so that processes which start together do it once."""
    version = stored_version(connection)
    metadata.create_all(connection)  # Only the tables that are missing.
    if version:
        for migration in MIGRATIONS[version - 1 :]:
            migration(connection)
        for table in metadata.sorted_tables:
            for index in table.indexes:
                index.create(connection, checkfirst=True)
    connection.execute(meta.delete())
    connection.execute(meta.insert().values(version=current_version()))
