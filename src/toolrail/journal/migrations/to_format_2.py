"""Format 2 added the lifecycle's states, terms and verdicts, and moved what is not a call into marks."""

import json
from math import inf
from typing import Any

import sqlalchemy as sa

from toolrail.journal.migrations.tools import add_columns, each_row
from toolrail.journal.tables import calls, marks, runs
from toolrail.spec import JsonObject


def migrate(connection: sa.Connection) -> None:
    for statement in (
        "ALTER TABLE toolrail_calls RENAME COLUMN revision TO version",
        "ALTER TABLE toolrail_calls ADD COLUMN expires_at DOUBLE PRECISION",
        "ALTER TABLE toolrail_steps RENAME COLUMN position TO number",
        "ALTER TABLE toolrail_runs DROP COLUMN pending",
        "DROP INDEX toolrail_calls_by_run",  # It is made anew, with another column.
    ):
        connection.exec_driver_sql(statement)
    add_columns(connection, runs, "tenant", "answers", "answers_seen", "wake_at")
    add_columns(connection, calls, "name", "tenant", "parent", "pending")
    for row in each_row(connection, calls, "key", "state", "run_id", "batch", "updated", "body"):
        _upgrade_call(connection, row, json.loads(row.body))
    # Any of them may have had an answer since it paused, so each gets one look.
    connection.execute(runs.update().where(runs.c.status == "paused").values(answers=1))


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
