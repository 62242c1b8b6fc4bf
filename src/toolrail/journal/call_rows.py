"""Reading and writing calls' records. A write is a unique insert, or is conditional on the version that was read."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import inf
from typing import Any

import sqlalchemy as sa

from toolrail.journal import audit, marks, notices, spending, texts
from toolrail.journal.database import Conflict
from toolrail.journal.lifecycle import Answer, Event, advance
from toolrail.journal.records import CallRecord, KeyTaken, ParentChanged
from toolrail.journal.serialization import dump_record, load_record
from toolrail.journal.sql import Prepared, printable
from toolrail.journal.tables import calls, runs

_COLUMNS = [column.name for column in calls.c]
_BY_KEY = Prepared(calls.select().where(calls.c.key == sa.bindparam("wanted")))
_INSERT = Prepared(calls.insert())
_UPDATE = Prepared(calls.update().where(calls.c.key == sa.bindparam("wanted"), calls.c.version == sa.bindparam("seen")))
_COUNT_ANSWER = runs.update().where(runs.c.id == sa.bindparam("wanted")).values(answers=runs.c.answers + 1)
_VERSION = Prepared(sa.select(calls.c.version).where(calls.c.key == sa.bindparam("wanted")).with_for_update(read=True))
_TICK = 1e-6
"""Records are listed by age, and those of one commit keep their order."""

Change = tuple[CallRecord, Sequence[Event]]


def read(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[CallRecord]:
    return _records(connection, connection.execute(query).all(), with_texts=False)


def read_one(connection: sa.Connection, key: str) -> CallRecord | None:
    rows = _BY_KEY.execute(connection, {"wanted": key}).fetchall()
    return _records(connection, rows, with_texts=True)[0] if rows else None


def read_where(
    connection: sa.Connection, equal: Mapping[str, object], states: Collection[str], with_texts: bool
) -> list[CallRecord]:
    """Read, oldest first, the records whose columns have these values, in any of `states` if there are any."""
    values = {**equal, **{state: state for state in states}}
    return _records(connection, _where(tuple(equal), tuple(states)).execute(connection, values).fetchall(), with_texts)


@cache
def _where(columns: tuple[str, ...], states: tuple[str, ...]) -> Prepared:
    query = calls.select().where(*(calls.c[name] == sa.bindparam(name) for name in columns))
    if states:
        query = query.where(calls.c.state.in_(list(map(sa.bindparam, states))))
    return Prepared(query.order_by(calls.c.created, calls.c.key))


def _records(connection: sa.Connection, found: Sequence[Sequence[Any]], with_texts: bool) -> list[CallRecord]:
    rows = [dict(zip(_COLUMNS, row, strict=True)) for row in found]
    bodies = [json.loads(row["body"]) for row in rows]
    if with_texts:
        texts.restore(connection, (body[name] for body in bodies for name in ("result", "answer")))
    return list(map(load_record, rows, bodies))


def write(connection: sa.Connection, changes: Sequence[Change], now: float) -> list[CallRecord]:
    """Advance each record by its events, and store it with all that follows from that. Raises `Conflict`."""
    records, events, answered_runs = [], [], set()
    for position, (before, happenings) in enumerate(changes):
        after = before if before.version else replace(before, created=now + position * _TICK)
        for event in happenings:
            previous, after = after, advance(after, event, now)
            if event.type:
                events.append(audit.row_of(event, previous, after))
        records.append(after := replace(after, version=before.version + 1))
        _store(connection, before, after)
        if after.charges:
            spending.update(connection, before, after)
        if _waits_until(after) and (not _waits_until(before) or _request(before) != _request(after)):
            notices.post(connection, after, now)
        if after.run_id and _is_news(before, after, happenings, now):
            answered_runs.add(after.run_id)
    if events:
        audit.INSERT.execute(connection, *events)
    for run_id in sorted(answered_runs):
        connection.execute(_COUNT_ANSWER, {"wanted": run_id})
    return records


def require_unchanged(connection: sa.Connection, record: CallRecord) -> None:
    """Raise `ParentChanged` unless the record is as it was read, and keep it so until the commit."""
    row = _VERSION.execute(connection, {"wanted": str(record.key)}).fetchone()
    if not row or row[0] != record.version:
        raise ParentChanged


def list_as_pending(connection: sa.Connection, record: CallRecord, now: float) -> None:
    """Put a claim that has fallen into doubt on the pending list. Its state stays, as its owner may yet report."""
    if _UPDATE.execute(connection, {"wanted": record.key, "seen": record.version, "pending": inf}).rowcount:
        notices.post(connection, record, now)


def _store(connection: sa.Connection, before: CallRecord, after: CallRecord) -> None:
    body, long_texts = dump_record(after), texts.Texts(after.run_id, after.key)
    body["result"], body["answer"] = long_texts.extract(after.result), long_texts.extract(after.answer)
    row = {
        "state": after.state,
        "version": after.version,
        "updated": after.updated,
        "expires_at": after.expires_at,
        "pending": _waits_until(after),
        "body": json.dumps(body),
    }
    if not before.version:
        origin = {"run_id": after.run_id, "caller": after.caller, "tenant": after.tenant, "batch": after.batch}
        new = {"key": str(after.key), "name": printable(after.name), "parent": after.parent, "created": after.created}
        _INSERT.execute(connection, row | origin | new)
        if not (after.run_id or after.batch) and marks.is_batch(connection, after.key):
            raise KeyTaken
    elif not _UPDATE.execute(connection, row | {"wanted": str(after.key), "seen": before.version}).rowcount:
        raise Conflict
    long_texts.store(connection)


def _waits_until(record: CallRecord) -> float:
    if record.state in ("waiting", "deferred"):
        return record.expires_at or inf
    return inf if record.state == "unknown" else 0


def _request(record: CallRecord) -> tuple[str, str]:
    return record.ticket, record.waits_for


def _is_news(before: CallRecord, after: CallRecord, events: Sequence[Event], now: float) -> bool:
    """Tell whether a paused run must look again: somebody has answered, or a call no longer waits as it did."""
    has_stopped_waiting = _waits_until(before) and after.state != before.state
    is_answered = before.version > 0 and (before.answer or any(isinstance(event, Answer) for event in events))
    return bool(has_stopped_waiting or is_answered or before.is_past_deadline(now))
