"""Showing that the audit has not been edited, against a file that is kept where its editor cannot reach.

A chain of hashes would make every commit wait for the one before it, would break at each erasure, and could not say
which event had changed. So nothing is stored with the events. A checkpoint lists each event with two digests: of the
event as it is, and as it would be once erased. Verifying merges that list with the audit, both in the order of ids.
An event may have taken its erased form, or be gone, only if a later event of erasure or pruning accounts for that.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

import sqlalchemy as sa

from toolrail.errors import UsageError
from toolrail.journal import audit
from toolrail.journal.content import blank_event
from toolrail.journal.database import Database
from toolrail.journal.records import AuditEvent
from toolrail.journal.tables import events

OnProgress = Callable[[int, int], object]
"""It is told, now and then, how many events are done, and how many there are."""

WAIT_SECONDS = 2.0
"""How long a checkpoint waits for transactions that have taken ids and have not committed."""

_TITLE = "toolrail checkpoint 1"
_CLOCK_SKEW = 3600
_PROGRESS_EVERY = 5000
_COLUMNS = ("id", "at", "type", "key", "name", "actor", "caller", "tenant", "run_id", "body")
_ALL = sa.select(*(events.c[name] for name in _COLUMNS))
_WRITERS = sa.text("""
    SELECT virtualtransaction FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    WHERE relname = 'toolrail_events' AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
""")


@dataclass(frozen=True, slots=True)
class Verification:
    """How the audit compares with a checkpoint. It is true if nothing has been tampered with."""

    problem: Literal["changed", "removed", "inserted"] | None
    event_id: int | None
    """The first event that has the problem."""
    intact: int
    """How many of the checkpoint's events are unchanged. Like `erased` and `pruned`, it stops at the problem."""
    erased: int
    pruned: int
    newer: int
    """How many events have come since. The checkpoint says nothing of them."""
    removals: Sequence[AuditEvent]
    """The erasures and prunings since. Whoever can write to the database can forge one, so confirm each."""

    def __bool__(self) -> bool:
        return self.problem is None

    def __str__(self) -> str:
        if self.problem:
            return f"Event {self.event_id} has been {self.problem} since the checkpoint."
        counts = f"{self.intact:,} intact, {self.erased:,} erased, {self.pruned:,} pruned, {self.newer:,} newer"
        return f"The audit matches the checkpoint. Events: {counts}."


class _Header(NamedTuple):
    taken: str
    last_id: int
    is_settled: bool
    """Whether every transaction that could commit a lower id had ended."""


class _Line(NamedTuple):
    id: int
    at: float
    digest: str
    erased_digest: str


def write(database: Database, file: TextIO, now: float, on_progress: OnProgress | None) -> str:
    """Write a checkpoint, and give the digest that its last line has."""
    extent = sa.select(sa.func.max(events.c.id), sa.func.count())
    last_id, total = database.read(lambda connection: connection.execute(extent).one())
    taken = datetime.fromtimestamp(now, UTC).isoformat(timespec="seconds")
    header = _Header(taken, last_id or 0, _wait_for_writers(database))
    whole = hashlib.sha256()

    def put(line: str) -> None:
        whole.update(line.encode())
        file.write(f"{line}\n")

    put(f"{_TITLE} {json.dumps(header._asdict())}")
    rows = database.each_row(_ALL.where(events.c.id <= header.last_id), events.c.id)
    for row in _reporting(rows, total, on_progress):
        *facts, body = row
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # Somebody has already broken this one.
            body = blank_event(body)
        put(f"{row.id} {row.at!r} {_digest(row)} {_digest((*facts, body))}")
    file.write(f"sha256 {whole.hexdigest()}\n")
    return whole.hexdigest()


def verify(database: Database, path: str | os.PathLike[str], on_progress: OnProgress | None) -> Verification:
    header, total = _check_file(path)
    after = header.last_id if header.is_settled else 0
    while True:
        removals = database.read(lambda connection: audit.Removals(connection, after))
        lines = _reporting(_events_in(path), total, on_progress)
        result = _compare(header, lines, database.each_row(_ALL, events.c.id), removals)
        # What looks like tampering may be an erasure or a pruning that has committed during the comparison.
        if result or database.read(lambda connection: audit.Removals(connection, after)).events == removals.events:
            return result


def _compare(header: _Header, lines: Iterator[_Line], rows: Iterator[Any], removals: audit.Removals) -> Verification:
    counts = {"intact": 0, "erased": 0, "pruned": 0, "newer": 0}
    first_pruned, latest, has_spared_any = None, -inf, False
    taken = datetime.fromisoformat(header.taken).timestamp()

    def result(problem: Any = None, event_id: int | None = None) -> Verification:
        return Verification(problem, event_id, **counts, removals=removals.events)

    for line, row in _paired(lines, rows):
        if line is None:
            is_late = row.id <= header.last_id
            is_backdated = not isinstance(row.at, float) or row.at < min(latest, taken) - _CLOCK_SKEW
            if header.is_settled if is_late else is_backdated:
                return result("inserted", row.id)
            counts["newer"] += 1
            continue
        latest = max(latest, line.at)
        is_due_for_pruning = line.at < removals.pruned_before
        if row is None:
            if not is_due_for_pruning:
                return result("removed", line.id)
            first_pruned = first_pruned or line.id
            counts["pruned"] += 1
        else:
            has_spared_any |= is_due_for_pruning
            digest = _digest(row)
            if digest != line.digest and not (digest == line.erased_digest and removals.has_erased(row.id)):
                return result("changed", row.id)
            counts["intact" if digest == line.digest else "erased"] += 1
        if first_pruned and has_spared_any:  # Pruning takes everything before its time. This picked and chose.
            return result("removed", first_pruned)
    return result()


def _paired(lines: Iterator[_Line], rows: Iterator[Any]) -> Iterator[tuple[_Line | None, Any]]:
    """Pair lines with rows by their ids. One that has no partner gets None."""
    row = next(rows, None)
    for line in lines:
        while row is not None and row[0] < line.id:
            yield None, row
            row = next(rows, None)
        if row is not None and row[0] == line.id:
            yield line, row
            row = next(rows, None)
        else:
            yield line, None
    while row is not None:
        yield None, row
        row = next(rows, None)


def _wait_for_writers(database: Database) -> bool:
    """Wait for the transactions that are adding events now, and tell whether they have ended. They never wait for us.

    PostgreSQL hands out an id before the commit, so a lower id can appear after a higher one. SQLite has one writer.
    """

    def writers(connection: sa.Connection) -> set[str]:
        return set(connection.scalars(_WRITERS)) if connection.dialect.name == "postgresql" else set()

    still_open, give_up = database.read(writers), time.monotonic() + WAIT_SECONDS
    while still_open and time.monotonic() < give_up:
        time.sleep(0.01)
        still_open &= database.read(writers)
    return not still_open


def _check_file(path: str | os.PathLike[str]) -> tuple[_Header, int]:
    """Give a checkpoint's header, and count its events. One that was cut short would pass for a smaller one."""
    lines = _lines_of(path)
    first = next(lines, "")
    if not first.startswith(f"{_TITLE} "):
        raise UsageError(f"{path} is not a checkpoint that this toolrail can read: it does not start with {_TITLE!r}.")
    whole, last, count = hashlib.sha256(), first, -1
    for line in lines:
        whole.update(last.encode())
        last, count = line, count + 1
    if last != f"sha256 {whole.hexdigest()}":
        raise UsageError(f"The checkpoint {path} has been cut short or changed: its last line is not its digest.")
    return _Header(**json.loads(first.removeprefix(_TITLE))), count


def _events_in(path: str | os.PathLike[str]) -> Iterator[_Line]:
    for line in _lines_of(path):
        if not line.startswith((_TITLE, "sha256 ")):
            id, at, digest, erased_digest = line.split()
            yield _Line(int(id), float(at), digest, erased_digest)


def _lines_of(path: str | os.PathLike[str]) -> Iterator[str]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            yield from filter(None, map(str.strip, file))
    except OSError as error:
        raise UsageError(f"The checkpoint {path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. If it is a checkpoint, save it as UTF-8.") from None


def _reporting(items: Iterable[Any], total: int, on_progress: OnProgress | None) -> Iterator[Any]:
    for done, item in enumerate(items):
        if on_progress and done % _PROGRESS_EVERY == 0:
            on_progress(done, total)
        yield item
    if on_progress:
        on_progress(total, total)


def _digest(row: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(tuple(row)).encode()).hexdigest()[:24]
