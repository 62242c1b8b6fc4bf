"""The audit's events as lines of JSON or CSV."""

import csv
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from io import StringIO
from typing import Literal

from toolrail.journal.records import AuditEvent
from toolrail.spec import JsonObject

Format = Literal["jsonl", "csv"]

_COLUMNS = ("id", "at", "type", "key", "name", "by", "caller", "tenant", "run_id", "arguments", "details")
_STARTS_FORMULA = ("=", "+", "-", "@")


def dump_event(event: AuditEvent) -> JsonObject:
    """Give an event as JSON, with its time in ISO 8601."""
    at = datetime.fromtimestamp(event.at, UTC).isoformat(timespec="milliseconds")
    return {name: at if name == "at" else getattr(event, name) for name in _COLUMNS}


def lines(events: Iterable[AuditEvent], format: Format) -> Iterator[str]:
    """Give each event as a line with its ending; for CSV, after a header. No line has a control character."""
    if format == "jsonl":
        yield from (f"{json.dumps(dump_event(event))}\n" for event in events)
        return
    yield _csv_line(_COLUMNS)
    yield from (_csv_line(dump_event(event).values()) for event in events)


def _csv_line(values: Iterable[object]) -> str:
    line = StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> str:
    """Give a value as text that a spreadsheet does not take for a formula."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else "" if value is None else str(value)
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in text)
    return f"'{text}" if text.lstrip().startswith(_STARTS_FORMULA) else text
