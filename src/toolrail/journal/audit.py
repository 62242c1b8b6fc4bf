"""The record of events. Each is stored in the same commit as the change that it tells of."""

import json
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from math import inf
from typing import Any, TypedDict

import sqlalchemy as sa

from toolrail.journal.database import no_time_limit
from toolrail.journal.lifecycle import TRANSITIONS, Disabled, Enabled, Event, RunCancelled, RunResumed, Skipped
from toolrail.journal.records import AuditEvent, CallRecord
from toolrail.journal.sql import Prepared, matching, printable
from toolrail.journal.tables import events
from toolrail.spec import JsonObject

INSERT = Prepared(events.insert())
_EVENTS: list[type[Event]] = [RunCancelled, RunResumed, Disabled, Enabled]
_EVENTS += (event for row in TRANSITIONS.values() for event in row)
_REMOVALS = ("erased", "pruned")
TYPES = sorted({"skipped", *_REMOVALS, *(event.type for event in _EVENTS if event.type)})
"""Every type that the audit can hold."""

HAS_CONTENT = events.c.type.not_in(_REMOVALS), ~events.c.body.endswith('"erased": true}}')
"""These match the events that an erasure has yet to blank."""


class EventFilter(TypedDict, total=False):
    """Each filter applies only if it is given."""

    until: float | datetime | None
    """Only events before this time."""
    caller: str | None
    """Only this caller's calls."""
    tenant: str | None
    """Only this tenant's calls."""
    by: str | None
    """Only what this person asked for, decided or ordered."""
    name: str | None
    """The tool's."""
    key: str | None
    """Only the call with this key."""
    run_id: str | None
    """Only this run's calls."""


def row_of(event: Event, before: CallRecord, after: CallRecord) -> JsonObject:
    is_repeat = isinstance(event, Skipped) and not event.result["error"]
    return {
        "type": "skipped" if is_repeat else event.type,
        "at": after.updated,
        "key": str(after.key),
        "name": printable(after.name),
        "actor": event.actor(after),
        "caller": after.caller,
        "tenant": after.tenant,
        "run_id": after.run_id,
        "body": json.dumps({"arguments": after.subject.shown, "details": event.details(before)}),
    }


def read(
    connection: sa.Connection, since: float | datetime | None, after: int, limit: int, filters: EventFilter
) -> list[AuditEvent]:
    equal: dict[str, Any] = dict(filters)
    until = equal.pop("until", None)
    equal["actor"] = equal.pop("by", None)
    query = events.select().where(events.c.id > after, *matching(events, **equal))
    if since is not None:
        query = query.where(events.c.at >= _seconds(since))
    if until is not None:
        query = query.where(events.c.at < _seconds(until))
    return [load_event(row) for row in connection.execute(query.order_by(events.c.id).limit(limit))]


def load_event(row: Any) -> AuditEvent:
    body = json.loads(row.body)
    what = row.id, row.type, row.at, row.key, row.name, row.actor, body["arguments"]
    return AuditEvent(*what, row.caller, row.tenant, row.run_id, body["details"])


def log_erasure(
    connection: sa.Connection,
    now: float,
    by: str,
    caller: str | None,
    tenant: str | None,
    details: JsonObject,
    ids: Iterable[int],
) -> None:
    """Add the event of an erasure. Beside its details, it holds the ascending `ids` that were blanked, as ranges."""
    ranges: list[list[int]] = []
    for id in ids:
        if ranges and ranges[-1][1] == id - 1:
            ranges[-1][1] = id
        else:
            ranges.append([id, id])
    row = {"type": "erased", "at": now, "key": "", "name": "", "actor": by, "caller": caller, "tenant": tenant}
    INSERT.execute(connection, row | {"body": json.dumps({"arguments": {}, "details": details, "ranges": ranges})})


def prune(connection: sa.Connection, cutoff: float, now: float, by: str | None) -> int:
    """Delete the events from before `cutoff`, and count them. An event tells of that, if there were any."""
    no_time_limit(connection)
    is_old = events.c.at < cutoff
    count = connection.execute(sa.select(sa.func.count()).where(is_old)).scalar_one()
    if not count:
        return 0
    body = json.dumps({"arguments": {}, "details": {"until": cutoff, "events": count}})
    # It is added first, since SQLite would start its ids again in an empty table.
    INSERT.execute(connection, {"type": "pruned", "at": now, "key": "", "name": "", "actor": by, "body": body})
    return connection.execute(events.delete().where(is_old)).rowcount


class Removals:
    """What the erasures and prunings after some event say that they have done."""

    def __init__(self, connection: sa.Connection, after: int) -> None:
        self.events: list[AuditEvent] = []
        self.pruned_before = -inf
        self._ranges: list[tuple[int, int]] = []
        query = events.select().where(events.c.id > after, events.c.type.in_(_REMOVALS)).order_by(events.c.id)
        for row in connection.execute(query):
            with suppress(ValueError, LookupError, TypeError):  # One that was badly forged accounts for nothing.
                event = load_event(row)
                if event.type == "pruned":
                    self._add_pruning(event)
                else:
                    self._add_erasure(event, json.loads(row.body)["ranges"])
        self._ranges.sort()

    def has_erased(self, id: int) -> bool:
        position = bisect_right(self._ranges, (id, inf))
        return position > 0 and id <= self._ranges[position - 1][1]

    def _add_pruning(self, event: AuditEvent) -> None:
        if event.details["until"] <= event.at and event.details["events"] > 0:
            self.pruned_before = max(self.pruned_before, event.details["until"])
            self.events.append(event)

    def _add_erasure(self, event: AuditEvent, stored: Iterable[tuple[int, int]]) -> None:
        """Its count is what people are shown, so its ranges must come to just that."""
        ranges = [(first, last) for first, last in stored if first <= last]
        if sum(last - first + 1 for first, last in ranges) == event.details["events"]:
            self._ranges += ranges
            self.events.append(event)


def _seconds(moment: float | datetime) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment
