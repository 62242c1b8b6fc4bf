"""`MemoryStore`: the store of an executor that has no journal.

It answers as a journal does, so no rule needs a second path. It differs in two ways. It has no audit. And nobody prunes
it, so it forgets by itself: what has ended goes after a day, or sooner once it takes up too much room. Whatever still
waits, runs or is in doubt stays, together with the rest of its run or batch.

What policies have kept of a scope goes all at once, since a part of it could pass for the whole. Only marks whose loss
makes a policy stricter go sooner.
"""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from toolrail.journal import budgets, lifecycle
from toolrail.journal.budgets import Spent
from toolrail.journal.interface import MAX_ALIKE, States, StepWriter, Store
from toolrail.journal.keys import CALLERS_DAY, EXPENDABLE, is_callers_scope
from toolrail.journal.lifecycle import Change, Event
from toolrail.journal.records import (
    UNFINISHED,
    CallRecord,
    CallState,
    Charge,
    Notice,
    ParentChanged,
    RunRecord,
    Switch,
    flipped,
)
from toolrail.runtime.backends import Backend
from toolrail.spec import JsonObject

T = TypeVar("T")

KEEP_SECONDS = 24 * 3600
MAX_SIZE = 8_000_000
"""About how many bytes it keeps of what has ended."""
MAX_EXPENDABLE = 100_000
"""How many expendable marks of each kind it keeps, besides those of what has not ended."""
_ENTRY_SIZE = 2000
_MARK_SIZE = 200
_STARTING_SECONDS = 60
"""A run writes its first marks before it is stored, so for this long they are kept without it."""

_OPEN = ("waiting", "ready", *UNFINISHED)
_MAY_GO_ON = ("paused", "failed", "max_iterations", "token_budget", "cost_budget", "cut_off")
_INDEXED = ("run_id", "parent", "scope", "request_digest")


@dataclass(slots=True)
class _Run:
    line: dict[str, Any]
    """The fields of its `RunRecord`."""
    written: list[str] = field(default_factory=list)
    unwritten: list[StepWriter] = field(default_factory=list)
    """Most runs end without anybody reading their steps, so those are written only once the run stops half way."""

    def write_steps(self) -> None:
        self.written += [json.dumps(step()) for step in self.unwritten]
        self.unwritten.clear()


class MemoryStore(Store):
    is_journal = is_durable = False

    def __init__(self) -> None:
        self.now = _now
        self._lock = threading.RLock()
        self._calls: dict[str, CallRecord] = {}
        self._index: defaultdict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
        """By a field and its value, the keys of the records that have it, oldest first."""
        self._runs: dict[str, _Run] = {}
        self._accounts: defaultdict[str, dict[str, Spent]] = defaultdict(dict)
        self._room = MAX_SIZE
        """How much more it takes in before it looks for something to forget."""
        self.marks = self._marks = _Marks(self._lock, self._take_room)
        self.switches = _Switches(self._lock)
        self.notices = self._notices = _Notices(self._lock)

    async def access(self, backend: Backend, work: Callable[[], T]) -> T:
        return work()

    # Reading calls

    def call(self, key: str) -> CallRecord | None:
        return self._calls.get(key)

    def calls(
        self, *, states: Collection[CallState] = (), with_texts: bool = False, **equal: str | None
    ) -> list[CallRecord]:
        given = {name: value for name, value in equal.items() if value is not None}
        indexed = [(name, given[name]) for name in _INDEXED if name in given]
        with self._lock:
            candidates = self._find(*indexed[0]) if indexed else list(self._calls.values())
        in_states = (record for record in candidates if not states or record.state in states)
        return [record for record in in_states if all(getattr(record, name) == given[name] for name in given)]

    def keys_of_run(self, run_id: str) -> set[str]:
        return {record.key for record in self._find("run_id", run_id)}

    def calls_by_key(self, keys: Iterable[str]) -> dict[str, CallRecord]:
        return {record.key: record for record in map(self._calls.get, keys) if record}

    def calls_by_request(self, digests: Iterable[str]) -> list[CallRecord]:
        found = [record for digest in digests for record in self._find("request_digest", digest)]
        return sorted(found, key=attrgetter("created"))

    def alike_in_scope(self, name: str, action: str, scope: str, exchange: str | None) -> list[CallRecord]:
        with self._lock:
            keys = [*self._index.get(("unsettled", scope, action), ())]
            keys += self._index.get(("exchange", exchange or "", action), ())
            found = [self._calls[key] for key in dict.fromkeys(keys)]
        return sorted(found, key=attrgetter("created"))

    def alike_anywhere(
        self, action: str, since: float, scope: str | None = None, states: States = (), limit: int = MAX_ALIKE
    ) -> list[CallRecord]:
        alike = (record for record in self._find("action", action) if scope in (None, record.scope))
        current = (record for record in alike if record.state in _OPEN or record.updated >= since)
        wanted = (record for record in current if not states or record.state in states)
        return sorted(wanted, key=lambda record: record.updated)[-limit:]

    def latest_in_scope(self, scope: str) -> CallRecord | None:
        return next((record for record in reversed(self.calls(scope=scope)) if record.request_digest), None)

    def last_ordinal(self, scope: str, action: str) -> int:
        return max((record.ordinal or 0 for record in self._sent_in(scope, action)), default=0)

    def _sent_in(self, scope: str | None, action: str) -> list[CallRecord]:
        alike = (record for record in self._find("action", action) if record.scope == scope)
        return [record for record in alike if record.subject.identity and record.subject.identity.action == action]

    def pending(self, *, limit: int | None = None, offset: int = 0, **equal: str | None) -> list[CallRecord]:
        self.list_lost_claims()
        now = self.now()
        waiting = [
            each
            for each in self.calls(states=(), with_texts=False, **equal)
            if each.waits_until > now or each.is_in_doubt(now)
        ]
        return waiting[offset:][:limit]

    def budget_left(self, charge: Charge) -> Decimal:
        with self._lock:
            return budgets.left(charge, self._accounts.get(charge.account, {}))

    def _find(self, *field_and_value: str) -> list[CallRecord]:
        with self._lock:
            return [self._calls[key] for key in self._index.get(field_and_value, ())]

    # Changing calls

    def apply_all(self, changes: Sequence[Change], guard: CallRecord | None = None) -> list[CallRecord] | None:
        with self._lock:
            if guard and not self._is_current(guard):
                raise ParentChanged
            for before, _ in changes:
                if not self._is_current(before):
                    return None
            now = self.now()
            revisions = lifecycle.revise(changes, now)
            if any(self._is_ordinal_taken(revision.after) for revision in revisions):
                return None
            for revision in revisions:
                if self.switches.may_be_off() and revision.starts_try:
                    revision.require_switched_on(self.switches.read())
            self._spend(revisions)
            for revision in revisions:
                self._keep(revision.after)
                if revision.starts_to_wait:
                    self._notices.post(Notice.of(revision.after, now))
            self._tidy()
            return [revision.after for revision in revisions]

    def list_lost_claims(self) -> None:
        for record in self.calls(states=["deferred"]):
            if record.is_overdue(self.now()):
                self.apply(record, lifecycle.Expired())

    def log(self, record: CallRecord, event: Event) -> None:
        """There is no audit without a journal."""

    def _is_current(self, record: CallRecord) -> bool:
        stored = self._calls.get(record.key)
        return record.version == (stored.version if stored else 0)

    def _is_ordinal_taken(self, record: CallRecord) -> bool:
        identity = record.subject.identity
        if not (record.ordinal and identity):
            return False
        if is_callers_scope(record.scope):
            alike = self._sent_in(record.scope, identity.action)
        else:
            alike = self._find("exchange", record.exchange or "", identity.action)
        return any(other.ordinal == record.ordinal for other in alike if other.key != record.key)

    def _spend(self, revisions: Sequence[lifecycle.Revision]) -> None:
        """Change copies of the accounts first, so that a claim which does not fit changes nothing."""
        changed: dict[str, dict[str, Spent]] = {}
        revised: dict[str, CallRecord] = {}

        def read_scope(record: CallRecord) -> list[CallRecord]:
            return [revised.get(other.key, other) for other in self.calls(scope=record.scope, name=record.name)]

        for before, after, _ in revisions:
            revised[after.key] = after
            for charge in budgets.changed_accounts(before, after):
                if budgets.is_held_by_another(before, after, charge, partial(read_scope, after)):
                    continue
                account = changed.setdefault(charge.account, dict(self._accounts[charge.account]))
                account[after.name] = budgets.spend(after, charge, account)
        self._accounts.update(changed)

    def _keep(self, record: CallRecord) -> None:
        key, index = record.key, self._index
        if key not in self._calls:
            for name in _INDEXED:
                value = getattr(record, name)
                if value:
                    index[name, value][key] = None
        self._calls[key] = record
        is_unsettled = record.doubted or record.state in UNFINISHED or record.state == "denied"
        for identity in filter(None, (record.subject.identity, record.subject.edited_identity)):
            index["action", identity.action][key] = None
            index["exchange", record.exchange or "", identity.action][key] = None
            unsettled = index["unsettled", record.scope or "", identity.action]
            if is_unsettled:
                unsettled[key] = None
            else:
                unsettled.pop(key, None)
        self._room -= _size_of(record)

    # Runs

    def create_run(self, run_id: str, steps: Sequence[StepWriter], title: str, **origin: Any) -> bool:
        now = self.now()
        line = {"id": run_id, "status": "running", "title": "", "created": now, "updated": now}
        line |= {name: origin.get(name) for name in ("caller", "tenant", "root")}
        with self._lock:
            self._take_room(_ENTRY_SIZE)
            run = _Run(line, unwritten=list(steps))
            return self._runs.setdefault(run_id, run) is run

    def append(
        self, run_id: str, root: str, start: int, steps: Sequence[StepWriter], may_lag: bool = False, **columns: Any
    ) -> bool:
        with self._lock:
            run = self._runs.get(run_id)
            if run is None or (steps and start != len(run.written) + len(run.unwritten)):
                return False
            run.unwritten += steps
            run.line.update(columns, updated=self.now())
            status = run.line["status"]
            if status in _MAY_GO_ON or (status != "running" and (run.written or root != run_id)):
                run.write_steps()
                self._room -= sum(map(len, run.written[start:]))
            elif status != "running":
                run.unwritten.clear()
            return True

    def rewrite_step(self, run_id: str, number: int, step: StepWriter) -> None:
        with self._lock:
            run = self._runs.get(run_id)
            if run and number < len(run.written):
                run.written[number] = json.dumps(step())

    def steps(self, run_id: str, start: int = 0) -> list[JsonObject]:
        with self._lock:
            run = self._runs.get(run_id)
            if run is None or start >= len(run.written) + len(run.unwritten):
                return []
            if not (run.written or run.line["root"]):  # Until it first stops, nobody else may work on it.
                return []
            run.write_steps()
            return [json.loads(step) for step in run.written[start:]]

    def run(self, run_id: str) -> RunRecord | None:
        run = self._runs.get(run_id)
        return RunRecord(**run.line) if run else None

    # Forgetting

    def _take_room(self, size: int) -> None:
        self._room -= size
        self._tidy()

    def _tidy(self) -> None:
        """Forget what has ended, oldest first. It looks only once much has been added, so each call pays little."""
        if self._room > 0:
            return
        groups = self._groups()
        ended = sorted((group for group in groups.values() if not group.is_open), key=attrgetter("updated"))
        size = sum(group.size for group in ended)
        cutoff = self.now() - KEEP_SECONDS
        for group in ended:
            if size > MAX_SIZE / 2 or group.updated < cutoff:
                size -= group.size
                del groups[group.id]
        self._keep_only(groups)
        self._marks.keep_only(self._scopes_of(groups))
        busy = self._scopes_of({group.id for group in groups.values() if group.is_open})
        self._marks.trim(sparing={scope for scope in busy if not is_callers_scope(scope)})  # A caller's never ends.
        self._room = max(MAX_SIZE, sum(group.size for group in groups.values()), self._marks.size())

    def _scopes_of(self, groups: Collection[str]) -> set[str | None]:
        """A run that follows no other is its own scope."""
        return {*groups, *(record.scope for record in self._calls.values() if _group_of(record) in groups)}

    def _groups(self) -> dict[str, "_Group"]:
        groups: dict[str, _Group] = {}
        abandoned_before = self.now() - KEEP_SECONDS
        for run in self._runs.values():
            status, updated = run.line["status"], run.line["updated"]
            is_open = status == "paused" or (status == "running" and updated > abandoned_before)
            _add(groups, _group_of_run(run), _ENTRY_SIZE + sum(map(len, run.written)), updated, is_open)
        for record in self._calls.values():
            is_open = record.waits_until > abandoned_before or record.state in ("ready", "running")
            _add(groups, _group_of(record), _size_of(record), record.updated, is_open)
        return groups

    def _keep_only(self, groups: Collection[str]) -> None:
        self._runs = {run_id: run for run_id, run in self._runs.items() if _group_of_run(run) in groups}
        self._calls = {key: record for key, record in self._calls.items() if _group_of(record) in groups}
        for entry, keys in list(self._index.items()):
            self._index[entry] = {key: None for key in keys if key in self._calls}
            if not self._index[entry]:
                del self._index[entry]
        accounts = {charge.account for record in self._calls.values() for charge in record.charges}
        for account in self._accounts.keys() - accounts:
            del self._accounts[account]
        self._notices.keep_only(self._calls)


@dataclass(slots=True)
class _Group:
    """A run, a batch or a single call, with all that belongs to it. It is forgotten whole or not at all."""

    id: str
    size: int = 0
    updated: float = 0
    is_open: bool = False


def _add(groups: dict[str, _Group], group_id: str, size: int, updated: float, is_open: bool) -> None:
    group = groups.get(group_id, _Group(group_id))
    groups[group_id] = replace(
        group, size=group.size + size, updated=max(group.updated, updated), is_open=group.is_open or is_open
    )


def _group_of(record: CallRecord) -> str:
    return record.run_id or record.batch or record.exchange or record.key


def _group_of_run(run: _Run) -> str:
    return str(run.line["root"] or run.line["id"])


def _size_of(record: CallRecord) -> int:
    if record.result is None:
        return _ENTRY_SIZE
    return _ENTRY_SIZE + len(record.result["content"]) + sum(len(file["data"]) for file in record.result["media"])


def _now() -> float:
    return time.time()


class _Mark(NamedTuple):
    body: str
    """The value as JSON, so that nobody shares it."""
    scope: str | None
    written: float


class _Marks:
    def __init__(self, lock: threading.RLock, take_room: Callable[[int], None]) -> None:
        self._lock, self._take_room = lock, take_room
        self._marks: dict[str, _Mark] = {}

    def get(self, key: str) -> Any:
        mark = self._marks.get(key)
        return json.loads(mark.body) if mark else None

    def update(self, key: str, change: Callable[[Any], Any], *, scope: str | None = None) -> Any:
        with self._lock:
            value = change(self.get(key))
            self._marks[key] = _Mark(json.dumps(value), scope, _now())
            return value

    def add_all(self, keys: Iterable[str], *, scope: str | None) -> None:
        with self._lock:
            before = self.size()
            self._marks.update(dict.fromkeys(keys, _Mark("true", scope, _now())))
            self._take_room(self.size() - before)

    def find_all(self, keys: Iterable[str]) -> set[str]:
        return {key for key in keys if key in self._marks}

    def size(self) -> int:
        return _MARK_SIZE * len(self._marks)

    def keep_only(self, scopes: Collection[str | None]) -> None:
        """Forget the other scopes, unless a mark has just been written in them."""
        now = _now()
        recent = {key: mark for key, mark in self._marks.items() if now - mark.written <= _lifetime_in(mark.scope)}
        in_use = {*scopes, *(mark.scope for mark in recent.values())} - {None}
        self._marks = {key: mark for key, mark in self._marks.items() if key in recent or mark.scope in in_use}

    def trim(self, sparing: Collection[str | None]) -> None:
        """Forget the oldest of the expendable marks."""
        for kind in EXPENDABLE:
            keys = [key for key, mark in self._marks.items() if key.startswith(kind) and mark.scope not in sparing]
            keys.sort(key=lambda key: self._marks[key].written)
            for key in keys[:-MAX_EXPENDABLE]:
                del self._marks[key]


def _lifetime_in(scope: str | None) -> float:
    """Say for how many seconds a mark is kept without a run or a record. A caller may go on though it has neither."""
    if scope is None:
        return KEEP_SECONDS
    return CALLERS_DAY if is_callers_scope(scope) else _STARTING_SECONDS


class _Switches:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self._off: list[Switch] = []

    def may_be_off(self) -> bool:
        return bool(self._off)

    def read(self) -> list[Switch]:
        return self._off

    last_known = read

    def set(self, switch: Switch, is_off: bool) -> bool:
        with self._lock:
            before, self._off = self._off, [Switch(*each) for each in flipped(self._off, switch, is_off)]
            return self._off != before


class _Notices:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self._notices: dict[object, Notice] = {}

    def post(self, notice: Notice) -> None:
        self._notices.setdefault(notice[:3], notice)

    def upcoming(self, tools: Collection[str], limit: int) -> list[Notice]:
        with self._lock:
            ours = [notice for notice in self._notices.values() if notice.name in tools]
        return sorted(ours, key=attrgetter("due"))[:limit]

    def take(self, notice: Notice, retry_in: float) -> bool:
        with self._lock:
            is_free = self._notices.get(notice[:3]) == notice
            if is_free:
                self._notices[notice[:3]] = notice._replace(due=_now() + retry_in, tries=notice.tries + 1)
            return is_free

    def confirm(self, notice: Notice) -> None:
        with self._lock:
            self._notices.pop(notice[:3], None)

    def keep_only(self, keys: Collection[str]) -> None:
        self._notices = {request: notice for request, notice in self._notices.items() if notice.key in keys}
