"""Reading and writing calls' records. A write is a unique insert, or is conditional on the version that was read."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from math import inf
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from toolrail.journal import audit, marks, notices, spending, switches, texts
from toolrail.journal.database import Conflict
from toolrail.journal.lifecycle import Change, revise
from toolrail.journal.recent import MIN_ITEMS, Recent
from toolrail.journal.records import CallRecord, KeyTaken, ParentChanged
from toolrail.journal.serialization import CHANGING_COLUMNS, FIXED_COLUMNS, dump_record, load_record
from toolrail.journal.sql import Prepared, Query, load_json, printable, rows_among
from toolrail.journal.tables import calls, runs
from toolrail.utils.sensitive import MASK

_COLUMNS = [column.key for column in calls.c]
_BODY = _COLUMNS.index("body")
_ALL = calls.select()
_STAMPS = sa.select(calls.c.key, calls.c.version, calls.c.updated)
"""They name one state of one record. The version alone would not, since a key that was pruned can be used again."""
_stamp_of = itemgetter(*map(_COLUMNS.index, _STAMPS.selected_columns.keys()))
_BY_KEY = Prepared(_ALL.where(calls.c.key == sa.bindparam("wanted")))
_KEYS = Prepared(sa.select(calls.c.key).where(calls.c.run_id == sa.bindparam("wanted")))
_INSERT = Prepared(calls.insert())
_UPDATE = Prepared(calls.update().where(calls.c.key == sa.bindparam("wanted"), calls.c.version == sa.bindparam("seen")))
_COUNT_ANSWER = Prepared(
    runs.update().where(runs.c.id == sa.bindparam("wanted")).values(answers=runs.c.answers + sa.text("1"))
)
_VERSION = Prepared(sa.select(calls.c.version).where(calls.c.key == sa.bindparam("wanted")).with_for_update(read=True))


def _alike_in_scope() -> sa.CompoundSelect[Any]:
    """Join two queries, since a database that is given one with `OR` may choose to read the whole scope."""
    is_unsettled = sa.text("(doubted > 0 OR state IN ('running', 'delegated', 'deferred', 'unknown', 'denied'))")
    is_wanted = sa.or_(is_unsettled, calls.c.exchange == sa.bindparam("exchange"))
    action, scope = sa.bindparam("action", type_=sa.Text), sa.bindparam("scope", type_=sa.Text)
    as_sent = calls.select().where(calls.c.scope == scope, calls.c.action.in_([action, sa.bindparam("name")]))
    # The scope is compared as an expression here, so that the small index of edited calls is the one in use.
    as_edited = calls.select().where(calls.c.edited_action == action, calls.c.scope + sa.text("''") == scope)
    return sa.union_all(as_sent.where(is_wanted), as_edited.where(is_wanted)).order_by("created", "key")


@cache
def _alike_anywhere(has_scope: bool, states: tuple[str, ...]) -> Prepared:
    action = sa.bindparam("action", type_=sa.Text)
    is_current = sa.or_(sa.text("(pending > 0 OR state = 'ready')"), calls.c.updated >= sa.bindparam("since"))
    query = calls.select().where((calls.c.action == action) | (calls.c.edited_action == action), is_current)
    if has_scope:
        query = query.where(calls.c.scope == sa.bindparam("scope", type_=sa.Text))
    if states:  # As an expression, so that the index of actions is the one in use.
        query = query.where((calls.c.state + sa.text("''")).in_(list(map(sa.bindparam, states))))
    return Prepared(query.order_by(calls.c.updated.desc()).suffix_with(sa.text("LIMIT :limit")))


_ALIKE_IN_SCOPE = Prepared(_alike_in_scope())


def read(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[CallRecord]:
    return _records(connection, connection.execute(query).all(), with_texts=False)


def read_one(connection: sa.Connection, key: str) -> CallRecord | None:
    rows = _BY_KEY.execute(connection, {"wanted": key}).fetchall()
    return _records(connection, rows, with_texts=True)[0] if rows else None


def read_among(connection: sa.Connection, column: sa.Column[str], values: Sequence[str]) -> list[CallRecord]:
    return _records(connection, rows_among(connection, _ALL, column, values), with_texts=False)


def read_keys(connection: sa.Connection, run_id: str) -> set[str]:
    return {key for (key,) in _KEYS.execute(connection, {"wanted": run_id}).fetchall()}


def read_where(
    connection: sa.Connection, equal: Mapping[str, object], states: Collection[str], with_texts: bool, recent: Recent
) -> list[CallRecord]:
    """Read, oldest first, the records whose columns have these values, in any of `states` if there are any.

    Each resume lists its calls several times, and few of them have changed since the last. Only those are read whole.
    """

    def select(query: Query) -> Any:
        values = {**equal, **{state: state for state in states}}
        return _where(query, tuple(equal), tuple(states)).execute(connection, values).fetchall()

    def decode(rows: Sequence[Any], listed: int) -> dict[Any, CallRecord]:
        records = dict(zip(map(_stamp_of, rows), _records(connection, rows, with_texts), strict=True))
        if listed >= MIN_ITEMS:
            sizes = {_stamp_of(row): len(row[_BODY]) for row in rows if _is_plain(row[_BODY])}
            recent.keep({stamp: records[stamp] for stamp in sizes}, sum(sizes.values()))
        return records

    known = recent.values
    if known:
        stamps = select(_STAMPS)
        changed = [stamp[0] for stamp in stamps if stamp not in known]
        fresh = decode(rows_among(connection, _ALL, calls.c.key, changed), len(stamps))
        records: list[Any] = [known.get(stamp) or fresh.get(stamp) for stamp in stamps]
        if all(records):  # Otherwise one has changed between the two reads, and a list must be of one moment.
            return records
    rows = select(_ALL)
    return list(decode(rows, len(rows)).values())


def _is_plain(body: str) -> bool:
    """Tell whether a record has no secret and refers to no text."""
    return MASK not in body and '"length"' not in body


@cache
def _where(query: Query, columns: tuple[str, ...], states: tuple[str, ...]) -> Prepared:
    query = query.where(*(calls.c[name] == sa.bindparam(name) for name in columns))
    if states:
        # As an expression the state has no index. SQLite would choose that one, and read every other run's calls too.
        state = calls.c.state if {"run_id", "parent", "scope"}.isdisjoint(columns) else calls.c.state + sa.text("''")
        query = query.where(state.in_(list(map(sa.bindparam, states))))
    return Prepared(query.order_by(calls.c.created, calls.c.key))


def _records(connection: sa.Connection, found: Sequence[Sequence[Any]], with_texts: bool) -> list[CallRecord]:
    rows = [dict(zip(_COLUMNS, row, strict=True)) for row in found]
    bodies = [load_json(row["body"]) for row in rows]
    if with_texts:
        texts.restore(connection, (body[name] for body in bodies for name in ("result", "answer")))
    return list(map(load_record, rows, bodies))


def read_alike_in_scope(
    connection: sa.Connection, name: str, action: str, scope: str, exchange: str | None
) -> list[CallRecord]:
    values = {"name": printable(name), "action": action, "scope": scope, "exchange": exchange}
    return _records(connection, _ALIKE_IN_SCOPE.execute(connection, values).fetchall(), with_texts=False)


def read_alike_anywhere(
    connection: sa.Connection, action: str, since: float, scope: str | None, states: tuple[str, ...], limit: int
) -> list[CallRecord]:
    values = {"action": action, "since": since, "scope": scope, "limit": limit} | {state: state for state in states}
    rows = _alike_anywhere(scope is not None, states).execute(connection, values).fetchall()
    return _records(connection, rows[::-1], with_texts=False)


def write(connection: sa.Connection, changes: Sequence[Change], now: float) -> list[CallRecord]:
    """Advance each record by its events, and store it with all that follows from that. Raises `Conflict`."""
    revisions = revise(changes, now)
    for revision in revisions:
        _store(connection, revision.before, revision.after)
        if revision.starts_try:
            revision.require_switched_on(switches.read(connection))
        spending.update(connection, revision.before, revision.after, partial(_read_scope, connection, revision.after))
        if revision.starts_to_wait:
            notices.post(connection, revision.after, now)
    events = [audit.row_of(*step) for revision in revisions for step in revision.steps if step[0].type]
    if events:
        audit.INSERT.execute(connection, *events)
    woken = {revision.after.run_id for revision in revisions if revision.after.run_id and revision.wakes_run}
    for run_id in sorted(woken):
        _COUNT_ANSWER.execute(connection, {"wanted": run_id})
    return [revision.after for revision in revisions]


def _read_scope(connection: sa.Connection, record: CallRecord) -> list[CallRecord]:
    return read(connection, _ALL.where(calls.c.scope == record.scope, calls.c.name == printable(record.name)))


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
    row = {name: getattr(after, name) for name in CHANGING_COLUMNS}
    row |= {"pending": after.waits_until, "doubted": int(after.doubted), "body": json.dumps(body)}
    identity, edited = after.subject.identity, after.subject.edited_identity
    if identity:
        row |= {"action": identity.action, "edited_action": edited and edited.action}
    if not before.version:
        row |= {name: getattr(after, name) for name in FIXED_COLUMNS}
        _INSERT.execute(connection, row | {"key": str(after.key), "name": printable(after.name)})
        if not (after.run_id or after.batch) and marks.is_batch(connection, after.key):
            raise KeyTaken
    elif not _UPDATE.execute(connection, row | {"wanted": str(after.key), "seen": before.version}).rowcount:
        raise Conflict
    long_texts.store(connection)
