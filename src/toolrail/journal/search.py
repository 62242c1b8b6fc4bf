"""What a service asks of the journal: lists as one person may see them, and the calls that need work."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from toolrail.calls import WaitsFor
from toolrail.journal import audit, call_rows, run_rows
from toolrail.journal.database import Database
from toolrail.journal.records import AuditEvent, CallRecord, RunRecord
from toolrail.journal.sql import chunks, matching, printable
from toolrail.journal.tables import IS_DECISION, IS_PENDING, calls, events, runs, steps

Conditions = list[sa.ColumnElement[bool]]

_ASKS_PEOPLE = ("requested", "unknown", "deferred", "settled")


@dataclass(frozen=True, slots=True)
class View:
    """Whose rows a person may see."""

    tenant: str | None
    """None matches only what has no tenant."""
    caller: str | None
    """None matches every caller."""
    or_tools: Collection[str] = ()
    """Other callers' calls of these tools too."""
    every_tenant: bool = False


@dataclass(frozen=True, slots=True)
class Filter:
    """Each field applies only if it is given. People type these, so the case of a name does not matter."""

    text: str | None = None
    caller: str | None = None
    tool: str | None = None
    """It matches the tool's undos too."""
    since: float | None = None
    until: float | None = None
    by: str | None = None
    """Who acted, for events."""


class Search:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    def runs(
        self, view: View, which: Filter, status: str | None, after: RunRecord | None, limit: int
    ) -> list[RunRecord]:
        """List runs, newest first, without agents' runs as tools. `text` is sought in the title and the id."""
        query = run_rows.ALL.where(runs.c.root.is_(None), *_seen(runs, view), *_during(runs.c.created, which))
        query = query.where(*matching(runs, status=status), *_named(runs.c.caller, which.caller))
        query = query.where(*_holding(which.text, runs.c.title, runs.c.id))
        if which.tool:
            query = query.where(_has_called(which.tool))
        if after:
            query = query.where(sa.tuple_(runs.c.created, runs.c.id) < (after.created, after.id))
        query = query.order_by(runs.c.created.desc(), runs.c.id.desc()).limit(limit)
        return self._database.read(lambda connection: run_rows.read(connection, query))

    def calls(
        self, view: View, which: Filter, decided_by: str | None, after: CallRecord | None, limit: int
    ) -> list[CallRecord]:
        """List the calls that were made outside any run, or those that a person decided. The newest comes first."""
        query = calls.select().where(*seen_calls(view), *_during(calls.c.created, which), *_made(calls, which))
        query = query.where(*_holding(which.text, calls.c.key, calls.c.name))
        if decided_by is None:
            query = query.where(calls.c.run_id.is_(None))
        else:
            decided = sa.select(events.c.key).where(sa.text(IS_DECISION), *matching(events, actor=decided_by))
            query = query.where(calls.c.key.in_(decided))
        if after:
            query = query.where(sa.tuple_(calls.c.created, calls.c.key) < (after.created, str(after.key)))
        return self._calls(query.order_by(calls.c.created.desc(), calls.c.key.desc()).limit(limit))

    def pending(
        self, view: View, which: Filter, waits_for: WaitsFor | None, limit: int, offset: int, folded: Collection[str]
    ) -> tuple[list[CallRecord], int]:
        """List a page of the calls that wait, oldest first, and count them all.

        Of the approvals that each `folded` call's own calls wait for, only one is listed and counted.
        """
        # SQLite seeks by the first of the two bounds, and then need not test the second.
        waits: list[Any] = [calls.c.pending > self._clock(), sa.text(IS_PENDING), *seen_calls(view)]
        waits += _made(calls, which) + _waiting_for(waits_for)
        if which.text:
            return self._pending_with_words(waits, which.text, limit, offset, folded)
        page = calls.select().where(*waits).order_by(calls.c.created, calls.c.key).limit(limit).offset(offset)
        count = sa.select(sa.func.count()).select_from(calls).where(*waits)
        total: int = self._database.read(lambda connection: connection.execute(count).scalar_one())
        if folded:
            in_fold = calls.c.parent.in_(folded) & (calls.c.state == "waiting")
            folds = sa.select(sa.func.min(calls.c.key), sa.func.count()).where(*waits, in_fold).group_by(calls.c.parent)
            sizes = self._database.read(lambda connection: dict(connection.execute(folds).all()))
            page = page.where(calls.c.parent.is_(None) | ~in_fold | calls.c.key.in_(sizes))
            total -= sum(sizes.values()) - len(sizes)
        return self._calls(page), total

    def _pending_with_words(
        self, waits: Conditions, text: str, limit: int, offset: int, folded: Collection[str]
    ) -> tuple[list[CallRecord], int]:
        """Search what a person is shown of each call. A search of the stored body would also find its secrets."""
        words = text.casefold().split()
        found: dict[str, CallRecord] = {}
        for record in self._calls(calls.select().where(*waits).order_by(calls.c.created, calls.c.key)):
            call = record.pending
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            shown = f"{call.key} {call.name} {call.caller or ''} {call.summary} {call.note} {arguments}".casefold()
            if all(word in shown for word in words):
                plan = record.parent if call.needs_approval and record.parent in folded else None
                found.setdefault(f"plan {plan}" if plan else record.key, record)
        return list(found.values())[offset : offset + limit], len(found)

    def events(
        self, view: View, which: Filter, after: int | None, limit: int, *, newest_first: bool, **equal: str | None
    ) -> list[AuditEvent]:
        """List events. The columns named in `equal` must have those values."""
        query = events.select().where(*seen_events(view), *_during(events.c.at, which))
        query = query.where(*_made(events, which), *_named(events.c.actor, which.by), *matching(events, **equal))
        if after is not None:
            query = query.where(events.c.id < after if newest_first else events.c.id > after)
        return self._events(query.order_by(events.c.id.desc() if newest_first else events.c.id).limit(limit))

    def decisions(self, keys: Iterable[str]) -> dict[str, list[AuditEvent]]:
        """Give people's answers to these calls by key, oldest first."""
        found: dict[str, list[AuditEvent]] = {}
        for chunk in chunks(map(str, keys)):
            query = events.select().where(events.c.key.in_(chunk), sa.text(IS_DECISION)).order_by(events.c.id)
            for event in self._events(query):
                found.setdefault(event.key, []).append(event)
        return found

    def orders(self, run_id: str) -> list[AuditEvent]:
        """List who cancelled or resumed a run, oldest first."""
        is_order = events.c.type.in_(["run_cancelled", "run_resumed"])
        return self._events(events.select().where(*matching(events, key=run_id), is_order).order_by(events.c.id))

    def titles(self, run_ids: Iterable[str]) -> dict[str, str]:
        def read(connection: sa.Connection) -> dict[str, str]:
            queries = (sa.select(runs.c.id, runs.c.title).where(runs.c.id.in_(chunk)) for chunk in chunks(run_ids))
            return {row.id: row.title for query in queries for row in connection.execute(query)}

        return self._database.read(read)

    def overdue_calls(self) -> list[CallRecord]:
        """List the calls outside any run whose wait has run out."""
        is_over = sa.text(IS_PENDING), calls.c.pending <= self._clock()
        return [record for record in self._calls(calls.select().where(*is_over)) if not record.run_id]

    def unfinished_calls(self) -> list[CallRecord]:
        """List the calls outside any run that may run, or have started."""
        records = self._calls(calls.select().where(calls.c.state.in_(["ready", "running", "delegated"])))
        return [record for record in records if not (record.run_id or record.parent)]

    def last_change_under(self, record: CallRecord) -> float:
        """Give the time when a call, one of its own calls or its agent's run last changed or expired."""
        is_under = (calls.c.parent == str(record.key)) | (calls.c.run_id == record.key.sub_run())
        expired = sa.func.max(calls.c.expires_at).filter(calls.c.expires_at <= self._clock())
        stepped = sa.select(runs.c.updated).where(runs.c.id == record.key.sub_run()).scalar_subquery()
        query = sa.select(sa.func.max(calls.c.updated), expired, stepped).where(is_under)
        times = self._database.read(lambda connection: connection.execute(query).one())
        return max([record.updated, *filter(None, times)])

    def _calls(self, query: sa.Select[*tuple[Any, ...]]) -> list[CallRecord]:
        return self._database.read(lambda connection: call_rows.read(connection, query))

    def _events(self, query: sa.Select[*tuple[Any, ...]]) -> list[AuditEvent]:
        return self._database.read(lambda connection: list(map(audit.load_event, connection.execute(query))))


def seen_calls(view: View) -> Conditions:
    """Match the calls that a view shows."""
    return _seen(calls, view)


def seen_events(view: View) -> Conditions:
    """Match the events that a view shows. Of other callers' calls, those are the ones that were put to people."""
    other = events.alias()
    return _seen(events, view, sa.exists().where(other.c.key == events.c.key, other.c.type.in_(_ASKS_PEOPLE)))


def _seen(table: sa.Table, view: View, *of_others: sa.ColumnElement[bool]) -> Conditions:
    conditions: Conditions = [] if view.every_tenant else [table.c.tenant == view.tenant]
    if view.caller is not None:
        others = [sa.and_(table.c.name.in_(view.or_tools), *of_others)] if view.or_tools else []
        conditions.append(sa.or_(table.c.caller == view.caller, *others))
    return conditions


def _made(table: sa.Table, which: Filter) -> Conditions:
    """Match calls or events by their caller and their tool."""
    tools = [which.tool, f"{which.tool}.undo"] if which.tool else []
    return _named(table.c.caller, which.caller) + _named(table.c.name, *tools)


def _named(column: sa.ColumnElement[str], *names: str | None) -> Conditions:
    """The column must have one of the names, if any is given, in whatever case."""
    given = [printable(name) for name in names if name is not None]
    if not given:
        return []
    if all(name.isascii() for name in given):
        return [sa.func.lower(column).in_([name.lower() for name in given])]
    # `lower` knows only ASCII in SQLite, and in PostgreSQL under some locales.
    return [column.regexp_match(f"^({'|'.join(map(_in_any_case, given))})$")]


def _in_any_case(name: str) -> str:
    """Write a regular expression that spells each letter in both cases."""
    return "".join(f"({re.escape(letter.lower())}|{re.escape(letter.upper())})" for letter in name)


def _waiting_for(what: WaitsFor | None) -> Conditions:
    """Match calls that are on the pending list by what they wait for."""
    if what == "outcome":
        return [calls.c.state.not_in(["waiting", "deferred"])]
    return [calls.c.state == ("waiting" if what == "approval" else "deferred")] if what else []


def _during(time: sa.ColumnElement[float], which: Filter) -> Conditions:
    since = [] if which.since is None else [time >= which.since]
    return since if which.until is None else [*since, time < which.until]


def _holding(text: str | None, *columns: sa.ColumnElement[str]) -> Conditions:
    """Each word must be in one of the columns."""
    words = map(printable, (text or "").split())
    return [sa.or_(*(column.icontains(word, autoescape=True) for column in columns)) for word in words]


def _has_called(tool: str) -> sa.ColumnElement[bool]:
    """A read has no record, so the model's turns are searched too."""
    turn = steps.c.run_id == runs.c.id, steps.c.body.startswith('{"type": "turn"')
    in_turn = sa.exists().where(*turn, steps.c.body.icontains(f'"name": {json.dumps(tool)}, "arg', autoescape=True))
    return sa.exists().where(calls.c.run_id == runs.c.id, *_named(calls.c.name, tool)) | in_turn
