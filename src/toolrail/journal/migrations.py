"""Bringing a journal to the current format."""

import json
from collections.abc import Callable
from math import inf
from typing import Any

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal.tables import calls, marks, meta, metadata, runs
from toolrail.spec import JsonObject

_PAGE = 1000


def _to_format_2(connection: sa.Connection) -> None:
    """Each table loses a column name that format 1 uses, so a process of that release fails and never misreads."""
    for statement in (
        "ALTER TABLE toolrail_calls RENAME COLUMN revision TO version",
        "ALTER TABLE toolrail_steps RENAME COLUMN position TO number",
        "ALTER TABLE toolrail_runs DROP COLUMN pending",
        "DROP INDEX toolrail_calls_by_run",  # It is made anew, with another column.
    ):
        connection.exec_driver_sql(statement)
    _add_columns(connection, runs, "tenant", "answers", "answers_seen", "wake_at")
    _add_columns(connection, calls, "name", "tenant", "parent", "expires_at", "pending")
    metadata.create_all(connection)
    last = ""
    while rows := connection.execute(calls.select().where(calls.c.key > last).order_by(calls.c.key).limit(_PAGE)).all():
        for row in rows:
            _upgrade_call(connection, row, json.loads(row.body))
        last = rows[-1].key
    for index in calls.indexes:
        index.create(connection, checkfirst=True)
    # Any of them may have had an answer since it paused, so each gets one look.
    connection.execute(runs.update().where(runs.c.status == "paused").values(answers=1))


def _add_columns(connection: sa.Connection, table: sa.Table, *names: str) -> None:
    for name in names:
        column = sa.schema.CreateColumn(table.c[name]).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {column}")


def _upgrade_call(connection: sa.Connection, row: Any, old: JsonObject) -> None:
    if not (old["name"] or row.run_id):  # A batch's fingerprint, MCP's bookmarks, or a framework's "was asked".
        key, value = (f"batch/{row.key}", old["definition"]) if row.batch else (row.key, old["arguments"])
        mark = {"key": key, "batch": row.batch, "version": 1, "updated": row.updated, "body": json.dumps(value)}
        connection.execute(marks.insert(), mark)
        connection.execute(calls.delete().where(calls.c.key == row.key))
        return
    state, was_asked = row.state, row.state in ("waiting", "denied") or old["approved"]
    if state == "ready" and old["result"]:
        state = "failed"
    elif state == "ready" and not old["approved"] and old["round"] == 1:
        state = "delegated"
    was_settled = old["decided_by"] and state != "waiting"
    verdict = "denied" if state == "denied" else "approved" if old["approved"] else "settled" if was_settled else None
    terms = {"people": 1, "not_caller": False, "editable": [], "summary": "", "note": "", "outline": {}}
    body = {name: old[name] for name in ("sent", "arguments", "definition", "round", "approved", "doubted", "result")}
    body |= {
        "generated": old["made"],
        "edits": {},
        "shown": old["defaults"] | old["arguments"],
        "terms": terms if was_asked else None,
        "verdicts": [[verdict, old["decided_by"], row.updated, old["round"], old["reason"]]] if verdict else [],
        "claim": ["", old["owner"], old["deadline"], 1] if old["owner"] else None,
        "charges": [],
        "is_charged": False,
        "answer": None,
    }
    name = "".join(letter for letter in old["name"] if letter.isprintable())
    pending = inf if state in ("waiting", "unknown") else 0
    change = {"name": name, "state": state, "pending": pending, "body": json.dumps(body)}
    connection.execute(calls.update().where(calls.c.key == row.key).values(change))


MIGRATIONS: list[Callable[[sa.Connection], None]] = [_to_format_2]
"""Item n takes a journal from format n + 1 to n + 2. Only ever append.

Before a table changes, give the migrations that use it a copy of its old definition.
"""


def stored_version(connection: sa.Connection) -> int:
    """Read the journal's format; 0 where there is no journal yet. It only reads, so what it refuses stays untouched."""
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
