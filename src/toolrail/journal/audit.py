"""The append-only record of events. Each is stored in the same commit as the change that it tells of."""

import json
from datetime import datetime
from typing import Any, TypedDict

import sqlalchemy as sa

from toolrail.journal.lifecycle import TRANSITIONS, Disabled, Enabled, Event, RunCancelled, RunResumed, Skipped
from toolrail.journal.records import AuditEvent, CallRecord
from toolrail.journal.sql import Prepared, matching, printable
from toolrail.journal.tables import events
from toolrail.spec import JsonObject

INSERT = Prepared(events.insert())
_EVENTS: list[type[Event]] = [RunCancelled, RunResumed, Disabled, Enabled]
_EVENTS += (event for row in TRANSITIONS.values() for event in row)
TYPES = sorted({"skipped", *(event.type for event in _EVENTS if event.type)})
"""Every type that the audit can hold."""


class EventFilter(TypedDict, total=False):
    """Each filter applies only if it is given."""

    until: float | datetime | None
    caller: str | None
    tenant: str | None
    name: str | None
    """The tool's."""
    key: str | None
    run_id: str | None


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


def _seconds(moment: float | datetime) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment
