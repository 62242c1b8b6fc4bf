"""`Journal`: the store that keeps calls and runs in SQL, with the audit and all that a service asks of them."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TextIO, TypeVar, Unpack

import sqlalchemy as sa

from toolrail.errors import JournalError, UsageError
from toolrail.journal import (
    audit,
    call_rows,
    checkpoints,
    conversations,
    erasure,
    pruning,
    receipts,
    run_rows,
    spending,
    texts,
)
from toolrail.journal.audit import EventFilter
from toolrail.journal.conversations import Conversations, Link
from toolrail.journal.database import Conflict, Database
from toolrail.journal.interface import MAX_ALIKE, States, StepWriter, Store
from toolrail.journal.leases import Leases
from toolrail.journal.lifecycle import Change, Event, Expired
from toolrail.journal.marks import Marks
from toolrail.journal.notices import Notices
from toolrail.journal.recent import Recent
from toolrail.journal.records import AuditEvent, CallRecord, CallState, Charge, RunRecord
from toolrail.journal.search import Search
from toolrail.journal.sql import given_filters, matching, printable
from toolrail.journal.switches import Switches
from toolrail.journal.tables import IS_PENDING, calls, meta, runs
from toolrail.journal.tallies import Tallies
from toolrail.runtime.backends import Backend
from toolrail.spec import JsonObject
from toolrail.utils.checks import require, require_known_options, require_name

T = TypeVar("T")

DEFAULT_PATH = "toolrail.db"
KEEP_SECONDS = 7 * 24 * 3600
RECOVERY_SECONDS = 3600
"""Whoever comes back for a transaction in doubt settles it. People are told of it only if nobody has in this time."""
_PAGE = 1000


class Journal(Store):
    """Runs, calls and decisions, in a SQLite file or a database at a URL. Safe from any thread.

    Methods block, and raise `JournalError` while the database is away.

    A write does not start if the journal's file has been deleted. If the database goes away during a write, the result
    is kept until it is back.

    The format is 3, as the table `toolrail_meta` says. Bodies are JSON, never pickle. An older journal is migrated when
    it is opened, once, under a lock. A newer one, or a SQLite file that belongs to something else, is refused
    untouched. Only its owner can read a SQLite journal's file.

    Text over 512 characters is stored once, however many records have it. Text over 8 million characters is cut, and a
    result's file of over 50 MB is not stored. Once a secret argument is no longer needed, only a salted scrypt hash of
    it is kept, which tells it from other secrets.

    In PostgreSQL, a new journal is in the schema `toolrail`, unless the URL names another. An existing journal on the
    role's `search_path` is not moved. A role that may neither create a schema nor create tables in `toolrail` uses its
    own default schema. Alembic sees the tables if they are in the application's own schema, if it has
    `include_schemas=True`, or if the role itself is called `toolrail`.

    Args:
        location: A path or a URL. None keeps it in memory, which survives nothing.
        clock: Gives the time, as `time.time` does, for all that is stored and all that expires.
    """

    is_journal = True
    marks: Marks

    def __init__(self, location: str | os.PathLike[str] | None, *, clock: Callable[[], float] | None = None) -> None:
        self._database = Database(location)
        self.is_durable = location is not None
        self.now = clock or (lambda: time.time())
        self.recent = Recent()
        self.marks = Marks(self._database, self.now)
        self.switches = Switches(self._database, self.marks, self.now)
        self.conversations = Conversations(self._database)
        self.notices = Notices(self._database, self.now)
        self.leases = Leases(self._database, self.now)
        self.search = Search(self._database, self.now)
        self.tallies = Tallies(self._database, self.now)

    def close(self) -> None:
        """Close the connections. A later use opens new ones."""
        self.recent.forget()
        self._database.close()

    def check(self) -> None:
        """Raise unless the database answers."""
        self._database.read(lambda connection: connection.execute(meta.select()).all())

    def events(
        self, since: float | datetime | None = None, *, after: int = 0, **filters: Unpack[EventFilter]
    ) -> Iterator[AuditEvent]:
        """Iterate over who asked, decided and ran what, oldest first.

        `since` is a datetime or seconds since the epoch, and `after` the id of the last event that you have.
        """
        require_known_options("events()", filters, EventFilter.__annotations__)
        for moment in since, filters.get("until"):
            require(isinstance(moment, int | float | datetime | None), "A time is a datetime, or seconds since 1970")
        return self._events(since, after, filters)

    def prune(self, older_than: float = KEEP_SECONDS) -> tuple[int, int]:
        """Delete the runs and keys that ended `older_than` seconds ago, and count each. Their events stay.

        It spares whatever is paused, failed, under way or unsettled, so cancel a failed run to let it go. A batch or a
        conversation is deleted only as a whole. An MCP caller that has read untrusted text stays exposed for its day.

        A transaction's receipt goes at once if it is in the journal's own PostgreSQL database. Otherwise a worker,
        `recover()` or the service deletes it within a minute, or else its tool's next calls do, 500 at a time. If an
        old key is spared although its call has ended, its receipt stays, but the result in it is deleted.
        """
        cutoff = self._ago(older_than)
        counts = self._database.transact(partial(pruning.prune, cutoff=cutoff, now=self.now()))
        self.recent.forget()
        receipts.prune(self, self._database, cutoff)
        return counts

    def prune_events(self, older_than: float, *, by: str | None = None) -> int:
        """Delete the events of `older_than` seconds ago and more, and count them. A new event says who did so."""
        if by is not None:
            require_name("by", by)
        return self._database.transact(partial(audit.prune, cutoff=self._ago(older_than), now=self.now(), by=by))

    def erase(
        self,
        *,
        caller: str | None = None,
        tenant: str | None = None,
        conversation: str | None = None,
        containing: str | None = None,
        by: str,
        dry_run: bool = False,
    ) -> erasure.Erasure:
        """Remove the content of conversations and calls for good. Who did what and when stays, with keys and sums.

        All the filters that are given must hold. It raises `UsageError`, and erases nothing, if there is no filter or
        if anything that matches still waits or runs.

        A caller's name that several tenants have needs `tenant` too, and a conversation's name that several callers
        have needs `caller`. Once a conversation has been pruned, only the other filters find its events. `containing`
        searches text files, but not pictures or compressed files, such as most PDFs.

        A failed run is cancelled, and a call that could have been tried again under its key is closed. An erased run
        still opens, with `[erased]` for its text, but it cannot be resumed or undone. A new message to an erased
        conversation starts with no history, and without the `system_prompt=` that the conversation had.

        Titles, summaries, errors, notices and standing approvals go too, and so do the results in the receipts of
        transactions. A receipt outside the journal's own database is emptied later: within a minute by a worker,
        `recover()` or the service, or else by its tool's next calls. Of what policies kept, only two things stay: that
        the conversation has read untrusted text, and hashes by which an outsider's value is still distrusted. The
        `erased` event has the counts, and the caller and tenant if you gave them. It never has the text that you
        searched for.

        On SQLite, erasure fails with a message if another process keeps a transaction open. Run it again then, on the
        command line with `--yes`.

        Args:
            caller: This caller's conversations and calls.
            tenant: This tenant's conversations and calls.
            conversation: The conversation of this name.
            containing: Each whole conversation or call that holds this text, in any case.
            by: Who orders it, for the audit.
            dry_run: Only say what would be erased.
        """
        selection = erasure.Selection(caller, tenant, conversation, containing)
        erased = erasure.erase(self._database, selection, by, self.now(), dry_run)
        if not dry_run:
            receipts.prune(self, self._database, self.now())
            self.recent.forget()
            erasure.wipe(self._database)
        return erased

    def checkpoint(
        self, file: str | os.PathLike[str] | TextIO, *, on_progress: checkpoints.OnProgress | None = None
    ) -> str:
        """Write a digest of each event so far to a new file, or to an open one, and give the digest of that file.

        `on_progress(done, total)` is called now and then.

        The file takes about 70 bytes an event. Its last line is the digest of the rest, which is short enough to sign
        or to publish.

        On PostgreSQL it waits two seconds for transactions that are adding events. If one is still open then, the
        file's first line has `"is_settled": false`, and events in the gaps between its ids count as newer.
        """
        if not isinstance(file, str | os.PathLike):
            return checkpoints.write(self._database, file, self.now(), on_progress)
        try:
            with Path(file).expanduser().open("x", encoding="utf-8") as opened:  # An older one is evidence.
                return self.checkpoint(opened, on_progress=on_progress)
        except OSError as error:
            raise UsageError(f"The checkpoint {file} cannot be written: {error.strerror}.") from error

    def verify(
        self, path: str | os.PathLike[str], *, on_progress: checkpoints.OnProgress | None = None
    ) -> checkpoints.Verification:
        """Compare the audit with a checkpoint's file, and name the first event that was changed, removed or inserted.

        `on_progress(done, total)` is called now and then.

        An added event with a new id counts as newer, unless it is dated more than an hour before the checkpoint's
        latest. A forged erasure can blank events, but cannot put in other content or change who did what. A forged
        pruning must take every event before its time.
        """
        return checkpoints.verify(self._database, path, on_progress)

    def _ago(self, seconds: float) -> float:
        require(isinstance(seconds, int | float) and seconds >= 0, "older_than is a number of seconds, 0 or more")
        return self.now() - seconds

    # The rest is toolrail's own. `Store` explains it.

    async def access(self, backend: Backend, work: Callable[[], T]) -> T:
        return await backend.blocking(work)

    def call(self, key: str) -> CallRecord | None:
        return self._database.read(partial(call_rows.read_one, key=printable(str(key))))

    def calls(
        self, *, states: Collection[CallState] = (), with_texts: bool = False, **equal: str | None
    ) -> list[CallRecord]:
        return self._calls_where(given_filters(equal), states, with_texts)

    def keys_of_run(self, run_id: str) -> set[str]:
        return self._database.read(partial(call_rows.read_keys, run_id=printable(run_id)))

    def calls_by_key(self, keys: Iterable[str]) -> dict[str, CallRecord]:
        return {record.key: record for record in self._calls_among(calls.c.key, keys)}

    def calls_by_request(self, digests: Iterable[str]) -> list[CallRecord]:
        return sorted(self._calls_among(calls.c.request_digest, digests), key=attrgetter("created"))

    def alike_in_scope(self, name: str, action: str, scope: str, exchange: str | None) -> list[CallRecord]:
        return self._database.read(
            lambda connection: call_rows.read_alike_in_scope(connection, name, action, scope, exchange)
        )

    def alike_anywhere(
        self, action: str, since: float, scope: str | None = None, states: States = (), limit: int = MAX_ALIKE
    ) -> list[CallRecord]:
        return self._database.read(
            lambda connection: call_rows.read_alike_anywhere(connection, action, since, scope, states, limit)
        )

    def latest_in_scope(self, scope: str) -> CallRecord | None:
        query = calls.select().where(calls.c.scope == scope, calls.c.request_digest.is_not(None))
        return next(iter(self._calls(query.order_by(calls.c.created.desc(), calls.c.key.desc()).limit(1))), None)

    def last_ordinal(self, scope: str, action: str) -> int:
        query = sa.select(sa.func.max(calls.c.ordinal)).where(calls.c.scope == scope, calls.c.action == action)
        return self._database.read(lambda connection: connection.execute(query).scalar()) or 0

    def pending(self, *, limit: int | None = None, offset: int = 0, **equal: str | None) -> list[CallRecord]:
        self.list_lost_claims()
        query = calls.select().where(*self._is_pending(**equal)).order_by(calls.c.created, calls.c.key)
        return self._calls(query.limit(limit).offset(offset))

    def count_pending(self, *, run_id: str | None = None) -> int:
        query = sa.select(sa.func.count()).select_from(calls).where(*self._is_pending(run_id=run_id))
        return self._database.read(lambda connection: connection.execute(query).scalar_one())

    def list_lost_claims(self) -> None:
        now = self.now()
        for record in self._calls_where({"pending": 0}, ["running", "unknown"], with_texts=False):
            awaits_recovery = record.awaits_receipt and now < record.updated + RECOVERY_SECONDS
            if record.is_in_doubt(now) and not awaits_recovery:
                self._database.transact(partial(call_rows.list_as_pending, record=record, now=now))
        has_lapsed = sa.text(IS_PENDING), calls.c.pending <= now, calls.c.state == "deferred"
        for record in self._calls(calls.select().where(*has_lapsed)):
            self.apply(record, Expired())

    def apply_all(self, changes: Sequence[Change], guard: CallRecord | None = None) -> list[CallRecord] | None:
        def write(connection: sa.Connection) -> list[CallRecord]:
            if guard:
                call_rows.require_unchanged(connection, guard)
            return call_rows.write(connection, changes, self.now())

        try:
            return self._database.transact(write)
        except Conflict:
            record = changes[0][0]
            if record.run_id and not record.version and not self.run(record.run_id):
                raise JournalError(f"Run {record.run_id} has been pruned.") from None
            return None

    def log(self, record: CallRecord, event: Event) -> None:
        row = audit.row_of(event, record, record._replace(updated=self.now()))
        self._database.transact(lambda connection: audit.INSERT.execute(connection, row))

    def budget_left(self, charge: Charge) -> Decimal:
        return self._database.read(partial(spending.left, charge=charge))

    def text(self, text_id: str) -> str | None:
        return self._database.read(lambda connection: texts.read(connection, [text_id])).get(text_id)

    def create_run(self, run_id: str, steps: Sequence[StepWriter], title: str, **origin: Any) -> bool:
        now, bodies = self.now(), [step() for step in steps]
        link: Link | None = origin.pop("link", None)
        title = run_rows.title_of(title)

        def write(connection: sa.Connection) -> None:
            row = {"id": run_id, "status": "running", "title": title, "created": now, "updated": now}
            run_rows.INSERT.execute(connection, row | origin)
            run_rows.write_steps(connection, run_id, origin.get("root") or run_id, 0, bodies, now)
            if link:
                conversations.write(connection, run_id, link, origin.get("caller"), origin.get("tenant"))

        return self._unless_conflict(write)

    def append(
        self, run_id: str, root: str, start: int, steps: Sequence[StepWriter], may_lag: bool = False, **columns: Any
    ) -> bool:
        bodies = [step() for step in steps]

        def write(connection: sa.Connection) -> None:
            if bodies:
                run_rows.write_steps(connection, run_id, root, start, bodies, self.now())
            run_rows.UPDATE.execute(connection, {"wanted": run_id, "updated": self.now(), **columns})

        return self._unless_conflict(write, may_lag)

    def rewrite_step(self, run_id: str, number: int, step: StepWriter) -> None:
        self._database.transact(partial(run_rows.rewrite_step, run_id=run_id, number=number, body=step()))

    def steps(self, run_id: str, start: int = 0) -> list[JsonObject]:
        return self._database.read(partial(run_rows.read_steps, run_id=printable(run_id), start=start))

    def run(self, run_id: str) -> RunRecord | None:
        return self._database.read(partial(run_rows.read_one, run_id=printable(str(run_id))))

    def runs(self, *, after: RunRecord | None = None, limit: int = 50, **equal: str | None) -> list[RunRecord]:
        """List runs, newest first, without agents' runs as tools. `after` is the last item of the page before."""
        query = run_rows.ALL.where(runs.c.root.is_(None), *matching(runs, **equal))
        if after:
            query = query.where(sa.tuple_(runs.c.created, runs.c.id) < (after.created, after.id))
        return self._runs(query.order_by(runs.c.created.desc(), runs.c.id.desc()).limit(limit))

    def runs_under_way(self, caller: str, prompt: str, since: float) -> list[RunRecord]:
        """List a caller's running runs whose prompt begins as this one does, and that have changed since a time."""
        return self._database.read(partial(run_rows.read_under_way, caller=caller, prompt=prompt, since=since))

    def resumable(self) -> list[RunRecord]:
        """List the runs that are under way, perhaps in a process that has died, or are paused and due."""
        is_due = (runs.c.answers > runs.c.answers_seen) | (runs.c.wake_at <= self.now())
        has_work = (runs.c.status == "running") | ((runs.c.status == "paused") & is_due)
        return self._runs(run_rows.ALL.where(runs.c.root.is_(None), has_work).order_by(runs.c.created))

    def _events(self, since: float | datetime | None, after: int, filters: EventFilter) -> Iterator[AuditEvent]:
        while True:
            page = self._database.read(partial(audit.read, since=since, after=after, limit=_PAGE, filters=filters))
            if not page:
                return
            yield from page
            after = page[-1].id

    def _is_pending(self, **equal: str | None) -> list[Any]:
        return [sa.text(IS_PENDING), calls.c.pending > self.now(), *matching(calls, **equal)]

    def _calls(self, query: sa.Select[*tuple[Any, ...]]) -> list[CallRecord]:
        return self._database.read(lambda connection: call_rows.read(connection, query))

    def _calls_where(self, equal: Mapping[str, object], states: Collection[str], with_texts: bool) -> list[CallRecord]:
        return self._database.read(
            lambda connection: call_rows.read_where(connection, equal, states, with_texts, self.recent)
        )

    def _calls_among(self, column: sa.Column[str], values: Iterable[str]) -> list[CallRecord]:
        wanted = [printable(str(value)) for value in values]
        return self._database.read(partial(call_rows.read_among, column=column, values=wanted)) if wanted else []

    def _runs(self, query: sa.Select[*tuple[Any, ...]]) -> list[RunRecord]:
        return self._database.read(lambda connection: run_rows.read(connection, query))

    def _unless_conflict(self, write: Callable[[sa.Connection], None], may_lag: bool = False) -> bool:
        try:
            self._database.transact(write, may_lag=may_lag)
        except Conflict:
            return False
        return True
