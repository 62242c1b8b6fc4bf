"""Reading and writing runs. Each step's number is written once, so of two processes only one advances a run."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from toolrail.journal import texts
from toolrail.journal.records import RunRecord
from toolrail.journal.sql import Prepared, load_json
from toolrail.journal.tables import IS_CALLERS_RUN_UNDER_WAY, runs, steps
from toolrail.spec import JsonObject

ALL = sa.select(*(runs.c[field.name] for field in fields(RunRecord)))
INSERT = Prepared(runs.insert())
UPDATE = Prepared(runs.update().where(runs.c.id == sa.bindparam("wanted")))
_INSERT_STEP = Prepared(steps.insert())
_BY_ID = Prepared(ALL.where(runs.c.id == sa.bindparam("wanted")))
_UNDER_WAY = Prepared(
    ALL.where(
        sa.text(IS_CALLERS_RUN_UNDER_WAY),
        runs.c.caller == sa.bindparam("caller"),
        runs.c.title == sa.bindparam("title"),
        runs.c.updated >= sa.bindparam("since"),
        runs.c.root.is_(None),
    )
)
_STEPS = Prepared(
    sa.select(steps.c.body)
    .where(steps.c.run_id == sa.bindparam("wanted"), steps.c.number >= sa.bindparam("start"))
    .order_by(steps.c.number)
)


def read(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[RunRecord]:
    return [RunRecord(*row) for row in connection.execute(query)]


def read_one(connection: sa.Connection, run_id: str) -> RunRecord | None:
    rows = _BY_ID.execute(connection, {"wanted": run_id}).fetchall()
    return RunRecord(*rows[0]) if rows else None


def read_under_way(connection: sa.Connection, caller: str, prompt: str, since: float) -> list[RunRecord]:
    values = {"caller": caller, "title": title_of(prompt), "since": since}
    return [RunRecord(*row) for row in _UNDER_WAY.execute(connection, values).fetchall()]


def title_of(prompt: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in prompt[:120])


def read_steps(connection: sa.Connection, run_id: str, start: int) -> list[JsonObject]:
    return load_bodies(connection, (body for (body,) in _STEPS.execute(connection, {"wanted": run_id, "start": start})))


def load_bodies(connection: sa.Connection, stored: Iterable[str]) -> list[JsonObject]:
    bodies = list(map(load_json, stored))
    texts.restore(connection, (result for body in bodies if "results" in body for result in body["results"].values()))
    return bodies


def rewrite_step(connection: sa.Connection, run_id: str, number: int, body: JsonObject) -> None:
    """Replace a step that has no results. It keeps its time."""
    place = steps.c.run_id == run_id, steps.c.number == number
    for (stored,) in connection.execute(sa.select(steps.c.body).where(*place)).all():
        connection.execute(steps.update().where(*place).values(body=json.dumps(json.loads(stored) | body)))


def write_steps(
    connection: sa.Connection, run_id: str, root: str, start: int, bodies: Sequence[JsonObject], now: float
) -> None:
    """Store steps from number `start` on, each with its time. The outermost run, `root`, owns their long texts."""
    long_texts, rows = texts.Texts(root), []
    for number, body in enumerate(bodies, start):
        if "results" in body:
            body = body | {"results": {place: long_texts.extract(each) for place, each in body["results"].items()}}
        rows.append({"run_id": run_id, "number": number, "body": json.dumps(body | {"at": now})})
    _INSERT_STEP.execute(connection, *rows)
    long_texts.store(connection)
