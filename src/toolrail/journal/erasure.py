"""Removing a person's or a customer's content, while the record of who did what stays.

Deleting the rows will not do: a key that is gone is a new key, so a retry would pay again. Nor will striking out one
text, since a model repeats what it has read in other words. So rows are blanked in place, and always a whole *group*:
a conversation with all its runs, calls and events, or a call outside any run with the calls that it made.

The search reads a page at a time, and holds no lock. One transaction then blanks what was found, or nothing at all.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.calls import ToolResult
from toolrail.errors import JournalError, ToolError, UsageError
from toolrail.journal import audit, call_rows, lifecycle, switches, texts
from toolrail.journal.content import ERASED, Finder, blank_event, blank_record, blank_step, content_of
from toolrail.journal.database import Conflict, Database, no_time_limit
from toolrail.journal.keys import CallKey, state_key
from toolrail.journal.records import UNFINISHED, UNSTARTED, CallRecord, Switch
from toolrail.journal.serialization import dump_record, dump_result, load_record
from toolrail.journal.sql import chunks, matching
from toolrail.journal.tables import calls, events, links, marks, notices, runs, steps
from toolrail.journal.tables import texts as long_texts
from toolrail.utils.checks import require, require_name

Owner = tuple[str | None, str | None]
"""A caller and a tenant."""

_CHANGED = "Nothing was erased, because a conversation has just changed. Try again."
_NO_EFFECT = dump_result(ToolResult("", "", error=ToolError("", type="cancelled")))


class Selection(NamedTuple):
    """What to erase. All the filters that are given must hold."""

    caller: str | None
    tenant: str | None
    conversation: str | None
    containing: str | None

    def check(self) -> None:
        given = {name: value for name, value in self._asdict().items() if value is not None}
        require(given, "Say what to erase: give a caller, a tenant, a conversation, or a text that it contains")
        for name, value in given.items():
            require(isinstance(value, str) and value.strip(), f"{name} must be a text that is not empty")

    def owned(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        return matching(table, caller=self.caller, tenant=self.tenant)


@dataclass(frozen=True, slots=True)
class Erasure:
    """What `Journal.erase` has removed, or in a dry run would remove. It is false if that is nothing."""

    runs: Sequence[str]
    """The ids of the runs."""
    calls: Sequence[str]
    """The keys of the calls."""
    events: int
    owners: Sequence[Owner]
    """Each caller and tenant whose content it is."""
    unfinished: Sequence[str]
    """The runs and calls among them that still wait or run. While there are any, nothing is erased."""
    receipts: int
    """How many of the calls were transactions. `Journal.erase` says when their receipts are emptied."""

    def __bool__(self) -> bool:
        return bool(self.runs or self.calls or self.events)

    def require_finished(self) -> None:
        """Raise if anything still waits or runs."""
        if self.unfinished:
            names = ", ".join(self.unfinished[:5]) + (", ..." if len(self.unfinished) > 5 else "")
            advice = "Let them end, or deny, settle or cancel them"
            raise UsageError(f"Nothing was erased, because these still wait or run: {names}. {advice}.")


@dataclass(slots=True)
class _Group:
    """Rows that are erased together."""

    runs: list[str] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    """Those of its calls and events that are not yet erased."""
    switch_events: list[int] = field(default_factory=list)
    """These go by their ids, since they all have one key."""
    owners: set[Owner] = field(default_factory=set)
    scopes: set[str] = field(default_factory=set)
    is_named: bool = False
    has_text: bool = False


def erase(database: Database, selection: Selection, by: str, now: float, dry_run: bool) -> Erasure:
    """Blank the rows that are selected, or in a dry run only list them."""
    selection.check()
    require_name("by", by)
    found = _Search(database, selection).run()
    if dry_run:
        return database.read(lambda connection: _Eraser(connection, selection, found, now).survey())
    try:
        return database.transact(lambda connection: _Eraser(connection, selection, found, now).erase(by))
    except Conflict:
        raise UsageError(_CHANGED) from None


def wipe(database: Database) -> None:
    """Get rid of the copies that outlast a row. Pruning leaves those too, and so does an erasure that was cut short."""
    try:
        database.wipe_free_space()
    except JournalError as error:
        advice = "The content is erased, but its bytes are still in the files: erase it again when that is mended."
        raise JournalError(f"{str(error).rstrip('.')}. {advice}") from error


class _Search:
    """Sorts the rows of a caller and a tenant into groups, and picks those that the other filters ask for."""

    def __init__(self, database: Database, selection: Selection) -> None:
        self._database, self._selection = database, selection
        self._finder = Finder(selection.containing, self._long_text) if selection.containing else None
        self._groups: dict[tuple[str, str], _Group] = {}
        self._of_run: dict[str, _Group] = {}
        self._of_call: dict[str, _Group] = {}

    def run(self) -> _Group:
        """Give all that is to be erased, as one group."""
        self._sort_calls(calls.c.run_id.is_(None))  # An agent's run as a tool joins the group of such a call.
        self._sort_runs()
        self._sort_calls(calls.c.run_id.is_not(None))
        self._sort_events()
        selection, found = self._selection, _Group()
        for group in self._groups.values():
            if (group.is_named or not selection.conversation) and (group.has_text or not selection.containing):
                found.runs += group.runs
                found.keys |= group.keys
                found.switch_events += group.switch_events
                found.owners |= group.owners
                found.scopes |= group.scopes
        if selection.caller or selection.conversation:  # A name means somebody else in each tenant.
            require(len({tenant for _, tenant in found.owners}) < 2, "Several tenants have that name. Give the tenant")
        if selection.conversation:
            require(len(found.owners) < 2, "Several callers have a conversation of that name. Give the caller")
        return found

    def _sort_runs(self) -> None:
        first_step = (steps.c.run_id == runs.c.id) & (steps.c.number == 0)
        query = sa.select(runs, steps.c.body).join(steps, first_step).where(*self._selection.owned(runs))
        is_inner = runs.c.root.is_not(None) & (runs.c.root != runs.c.id)
        for kind in ~is_inner, is_inner:  # An inner agent's run joins the group of its root, which must come first.
            for row in self._database.each_row(query.where(kind), runs.c.id):
                start = json.loads(row.body)
                if start.get("is_erased"):
                    continue
                if row.root == row.id:
                    group = self._place(None, CallKey.of_sub_run(row.id))
                elif row.root:
                    group = self._place(row.root, row.id)
                else:
                    scope = start.get("scope") or row.id
                    group = self._group("run", scope)
                    group.scopes.add(scope)
                self._of_run[row.id] = group
                group.runs.append(row.id)
                group.is_named |= start.get("conversation") == self._selection.conversation
                self._take(group, row, [row.title, self._steps_of(row.id) if self._finder else None])

    def _sort_calls(self, kind: sa.ColumnElement[bool]) -> None:
        for row in self._database.each_row(calls.select().where(kind, *self._selection.owned(calls)), calls.c.key):
            record = load_record({column.key: row._mapping[column] for column in calls.c}, json.loads(row.body))
            if not record.subject.is_erased:
                # A parent's key is the start of its calls' keys, so it has been placed by now.
                group = self._of_call[row.key] = self._place(row.run_id, row.parent or row.key)
                group.keys.add(row.key)
                group.scopes.update(filter(None, [row.scope]))
                self._take(group, row, content_of(record))

    def _sort_events(self) -> None:
        query = events.select().where(*self._selection.owned(events), *audit.HAS_CONTENT)
        for row in self._database.each_row(query, events.c.id):
            if row.type in (lifecycle.Disabled.type, lifecycle.Enabled.type):
                group = self._group("switch", str(row.id))
                group.switch_events.append(row.id)
            else:
                group = self._place(row.run_id, row.key)
                group.keys.add(row.key)
            self._take(group, row, json.loads(row.body) if self._finder else None)

    def _place(self, run_id: str | None, key: str) -> _Group:
        """Find a row's group. The audit outlives its runs and calls, so those may be gone."""
        if run_id:
            return self._of_run.get(run_id) or self._group("run", run_id)
        return self._of_call.get(key) or self._group("call", key)

    def _group(self, kind: str, name: str) -> _Group:
        return self._groups.setdefault((kind, name), _Group())

    def _take(self, group: _Group, row: Any, content: Any) -> None:
        group.owners.add((row.caller, row.tenant))
        group.has_text = group.has_text or bool(self._finder and self._finder.is_in(content))

    def _steps_of(self, run_id: str) -> list[Any]:
        query = sa.select(steps.c.body).where(steps.c.run_id == run_id)
        return self._database.read(lambda connection: list(map(json.loads, connection.scalars(query))))

    def _long_text(self, text_id: str) -> str:
        return self._database.read(partial(texts.read, ids=[text_id])).get(text_id, "")


class _Eraser:
    """Reads the rows that were found once more, since they may have changed, and blanks them."""

    def __init__(self, connection: sa.Connection, selection: Selection, found: _Group, now: float) -> None:
        self._connection, self._selection, self._found, self._now = connection, selection, found, now
        self._keys: list[str] = []
        self._event_ids: list[int] = []

    def survey(self) -> Erasure:
        found, receipts = self._found, 0
        is_under_way = runs.c.status.in_(["running", "paused"]), runs.c.root.is_(None)
        unfinished = self._select(runs.c.id, runs.c.id, found.runs, *is_under_way)
        for record in self._records():
            self._keys.append(str(record.key))
            receipts += bool(record.claim and record.claim.receipt and record.has_succeeded)
            if _is_unfinished(record, self._now):
                unfinished.append(record.ticket)
        with_content = *self._selection.owned(events), *audit.HAS_CONTENT
        self._event_ids = self._select(events.c.id, events.c.key, found.keys, *with_content)
        self._event_ids += self._select(events.c.id, events.c.id, found.switch_events, *with_content)
        owners = sorted(found.owners, key=repr)
        return Erasure(sorted(found.runs), sorted(self._keys), len(self._event_ids), owners, unfinished, receipts)

    def erase(self, by: str) -> Erasure:
        no_time_limit(self._connection)
        self._lock()
        erasure = self.survey()
        erasure.require_finished()
        switches.replace_reasons(self._connection, self._is_selected, ERASED, self._now)
        if erasure:
            for run_id in self._found.runs:
                self._blank_run(run_id)
            for record in self._records():
                self._blank_call(record)
            self._blank_events()
            self._delete_the_rest()
            self._log(erasure, by)
        return erasure

    def _lock(self) -> None:
        """Hold the runs and calls still. Raises `Conflict` if a run has new calls, is followed, or was pruned."""
        found = self._found
        for column, values in (runs.c.id, found.runs), (calls.c.key, found.keys):
            for chunk in chunks(sorted(values)):
                self._connection.execute(sa.select(column).where(column.in_(chunk)).with_for_update()).all()
        now_there = self._select(runs.c.id, runs.c.id, found.runs)
        now_there += self._select(links.c.run_id, links.c.previous, found.runs)
        has_new_calls = not found.keys.issuperset(self._select(calls.c.key, calls.c.run_id, found.runs))
        if has_new_calls or set(now_there) != set(found.runs):
            raise Conflict

    def _is_selected(self, switch: Switch) -> bool:
        caller, tenant, conversation, containing = self._selection
        has_text = containing is None or Finder(containing, str).is_in(switch.reason)
        return has_text and tenant in (None, switch.tenant) and not (caller or conversation)

    def _blank_run(self, run_id: str) -> None:
        """Blank its steps, and add one. That takes the number which a process that still has the run would write."""
        execute, of_run = self._connection.execute, steps.c.run_id == run_id
        stored = execute(sa.select(steps.c.number, steps.c.body).where(of_run).order_by(steps.c.number)).all()
        rows = [{"at": number, "body": json.dumps(blank_step(json.loads(body)))} for number, body in stored]
        execute(steps.update().where(of_run, steps.c.number == sa.bindparam("at")), rows)
        status = execute(sa.select(runs.c.status).where(runs.c.id == run_id)).scalar_one()
        last: dict[str, Any] = {"type": "superseded", "at": self._now}
        if status in ("running", "paused", "failed"):
            status = "cancelled"
            last |= {"type": "halt", "status": status, "output": "", "pending": []}
        execute(steps.insert(), {"run_id": run_id, "number": len(stored), "body": json.dumps(last)})
        execute(runs.update().where(runs.c.id == run_id).values(title=ERASED, status=status))

    def _blank_call(self, record: CallRecord) -> None:
        if record.state in UNSTARTED:  # Its arguments are going, so its key must never start it.
            refusal = lifecycle.Skipped(record.result or _NO_EFFECT)
            record = lifecycle.advance(record, lifecycle.Expired() if record.is_overdue(self._now) else refusal, 0)
        body = json.dumps(dump_record(blank_record(record)))
        change = {"body": body, "state": record.state, "pending": 0, "version": record.version + 1}
        if record.standing:  # It was given for a conversation that is now gone.
            change["standing"] = "revoked"
        self._connection.execute(calls.update().where(calls.c.key == str(record.key)), change)

    def _blank_events(self) -> None:
        for chunk in chunks(self._event_ids):
            stored = self._connection.execute(sa.select(events.c.id, events.c.body).where(events.c.id.in_(chunk)))
            rows = [{"wanted": id, "body": blank_event(body)} for id, body in stored]
            self._connection.execute(events.update().where(events.c.id == sa.bindparam("wanted")), rows)

    def _delete_the_rest(self) -> None:
        found = self._found
        self._delete(long_texts.c.run_id, found.runs)
        self._delete(long_texts.c.call_key, self._keys)
        self._delete(notices.c.key, self._keys)
        # A scope can be used again. Its client may still hold outsiders' text, and its tools the values that they
        # planted, so the marks that say so must stay.
        warnings = (marks.c.key.startswith(state_key("", name)) for name in ("exposure", "planted"))
        self._delete(marks.c.scope, found.scopes, ~sa.or_(*warnings))
        # Journal format 2 kept the arguments of an MCP client's open calls in a mark, under the ends of their keys.
        gone = {key.rpartition("@")[2] for key in found.keys}
        bookmarks = sa.select(marks.c.key, marks.c.body).where(marks.c.key.startswith("mcp-bookmarks-"))
        for key, body in self._connection.execute(bookmarks).all():
            kept = {name: entry for name, entry in json.loads(body).items() if name not in gone}
            self._connection.execute(marks.update().where(marks.c.key == key).values(body=json.dumps(kept)))

    def _log(self, erasure: Erasure, by: str) -> None:
        selection = self._selection
        filters = [name for name, value in selection._asdict().items() if value is not None]
        details = {"filters": filters, "runs": len(erasure.runs), "calls": len(erasure.calls), "events": erasure.events}
        audit.log_erasure(
            self._connection, self._now, by, selection.caller, selection.tenant, details, sorted(self._event_ids)
        )

    def _records(self) -> Iterator[CallRecord]:
        for chunk in chunks(sorted(self._found.keys)):
            query = calls.select().where(calls.c.key.in_(chunk), *self._selection.owned(calls))
            yield from (record for record in call_rows.read(self._connection, query) if not record.subject.is_erased)

    def _select(self, wanted: sa.Column[Any], column: sa.Column[Any], values: Collection[Any], *also: Any) -> list[Any]:
        queries = (sa.select(wanted).where(column.in_(chunk), *also) for chunk in chunks(values))
        return [value for query in queries for value in self._connection.scalars(query)]

    def _delete(self, column: sa.Column[str], values: Collection[str], *also: Any) -> None:
        for chunk in chunks(values):
            self._connection.execute(column.table.delete().where(column.in_(chunk), *also))


def _is_unfinished(record: CallRecord, now: float) -> bool:
    if record.state in ("waiting", "ready"):
        return not record.is_overdue(now)
    return record.state in UNFINISHED or record.waits_until == inf
