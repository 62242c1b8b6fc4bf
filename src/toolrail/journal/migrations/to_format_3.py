"""Format 3 tells each record its conversation and its identity, and each sum of spending its budgets.

An identity takes the tool to work out, and a migration has no tools. So an older record has none, and its `action`
column has the tool's name. A call of that tool finds it by that name, and compares the arguments itself.
"""

import json
from math import inf
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.journal.keys import request_digest
from toolrail.journal.migrations.tools import add_columns, each_row
from toolrail.journal.tables import calls, links, marks, runs, spending, steps
from toolrail.spec import JsonObject

_SUBJECT = ("sent", "generated", "edits", "arguments", "shown", "definition")
_TERMS = ("people", "not_caller", "editable", "summary", "note", "outline", "deps")


class _Place(NamedTuple):
    scope: str | None
    exchange: str | None


def migrate(connection: sa.Connection) -> None:
    connection.exec_driver_sql("ALTER TABLE toolrail_calls RENAME COLUMN expires_at TO expires")
    add_columns(connection, calls, "scope", "exchange", "request_digest", "action", "edited_action")
    add_columns(connection, calls, "doubted", "ordinal", "standing")
    add_columns(connection, marks, "scope")
    add_columns(connection, spending, "budgets")
    places = _place_runs(connection)
    for row in each_row(connection, calls, "key", "name", "state", "run_id", "batch", "body"):
        alone = row.run_id or row.batch
        _upgrade_call(connection, row, places.get(row.run_id, _Place(alone, alone)))
    for row in each_row(connection, runs, "id", "root"):
        if row.root is None:
            _name_requests(connection, row.id)


def _place_runs(connection: sa.Connection) -> dict[str, _Place]:
    """Give each run that follows another the scope of that one, and its exchange too if that had no answer."""
    earlier = runs.alias()
    query = sa.select(links.c.run_id, links.c.previous, earlier.c.status).join(
        earlier, earlier.c.id == links.c.previous
    )
    followers = {row.run_id: row for row in connection.execute(query)}
    places: dict[str, _Place] = {}
    for run_id in followers:
        unplaced = []
        while run_id in followers and run_id not in places:
            unplaced.append(followers[run_id])
            run_id = followers[run_id].previous
        for row in reversed(unplaced):
            scope, exchange = places.get(row.previous, _Place(row.previous, row.previous))
            places[row.run_id] = _Place(scope, row.run_id if row.status == "completed" else exchange)
    for run_id, place in places.items():
        first = steps.c.run_id == run_id, steps.c.number == 0
        start = json.loads(connection.execute(sa.select(steps.c.body).where(*first)).scalar_one())
        connection.execute(steps.update().where(*first).values(body=json.dumps(start | place._asdict())))
    return places


def _upgrade_call(connection: sa.Connection, row: Any, place: _Place) -> None:
    body: JsonObject = json.loads(row.body)
    doubted, result, claim = body.pop("doubted"), body["result"], body["claim"]
    body["subject"] = {name: body.pop(name) for name in _SUBJECT}
    body["terms"] = body["terms"] and [body["terms"].get(name, ()) for name in _TERMS]
    if row.state == "done" and claim and result and not result["error"]:
        body["is_charged"] = True  # Format 1 did not say so.
    if row.state == "done" and not (claim or body["is_charged"]) and result and result.get("notes"):
        body["repeats"] = row.key  # Which call it repeated was not kept.
    change = {"body": json.dumps(body), "doubted": int(doubted), **place._asdict()}
    if row.state != "waiting":  # A call that waits gets its identity when it starts.
        change["action"] = row.name
    if row.state == "expired" and doubted and claim and claim[3]:
        change["pending"] = inf  # A write whose result never came is now listed.
    connection.execute(calls.update().where(calls.c.key == row.key).values(change))


def _name_requests(connection: sa.Connection, run_id: str) -> None:
    """Let a history that was saved before the upgrade find the records of its calls."""
    query = sa.select(steps.c.body).where(steps.c.run_id == run_id).order_by(steps.c.number)
    turns = [step for step in map(json.loads, connection.execute(query).scalars()) if step["type"] == "turn"]
    for number, turn in enumerate(turns, 1):
        with_secrets = dict(turn.get("masked", ()))
        for position, entry in enumerate(turn["message"].get("tool_calls", ())):
            arguments = None if position in with_secrets else entry["function"]["arguments"]
            digest = request_digest(entry["id"], entry["function"]["name"], arguments)
            is_call = calls.c.key == f"{run_id}:{number}:{position}"
            connection.execute(calls.update().where(is_call).values(request_digest=digest))
