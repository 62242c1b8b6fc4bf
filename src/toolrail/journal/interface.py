"""`Store`: where calls and runs are recorded. `Journal` keeps them in SQL, and `MemoryStore` in dicts.

Everything above this folder is written once, against this interface, so a rule holds the same way with and without
`journal=`. Of two writers to one record or run, one wins and the other is told so.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, Protocol, TypeAlias, TypeVar

from toolrail.journal.keys import CallKey
from toolrail.journal.lifecycle import Change, Event
from toolrail.journal.records import CallRecord, CallState, Charge, Notice, RunRecord, Switch
from toolrail.runtime.backends import Backend
from toolrail.spec import JsonObject

T = TypeVar("T")

StepWriter: TypeAlias = Callable[[], JsonObject]
"""It gives the stored form of a run's step. A store that may never need that form calls it late, or not at all."""

States: TypeAlias = tuple[CallState, ...]

MAX_ALIKE = 100


class MarkStore(Protocol):
    """Small facts that are not calls, each a JSON value under a key."""

    def get(self, key: str) -> Any:
        """Read a mark's value, or None."""

    def update(self, key: str, change: Callable[[Any], Any], *, scope: str | None = None) -> Any:
        """Store `change(value)` atomically, and return it. The value of a new mark is None.

        A mark with a `scope` is kept for as long as a call or a run of that scope is.
        """

    def add_all(self, keys: Iterable[str], *, scope: str | None) -> None:
        """Store marks whose only meaning is that they exist, as the members of a set."""

    def find_all(self, keys: Iterable[str]) -> set[str]:
        """Pick the keys that have a mark."""


class NoticeStore(Protocol):
    """The waits that `on_pending` has yet to be told of. A notice is stored with its wait."""

    def upcoming(self, tools: Collection[str], limit: int) -> list[Notice]:
        """List the undelivered notices of these tools, the earliest due first."""

    def take(self, notice: Notice, retry_in: float) -> bool:
        """Take on a delivery, which is due again unless it is confirmed in time. False if another process has it."""

    def confirm(self, notice: Notice) -> None:
        """Forget a notice that has been delivered."""


class SwitchStore(Protocol):
    """The tools that operators have switched off. `Store.apply_all` refuses a claim of one."""

    def may_be_off(self) -> bool:
        """Tell, without blocking, whether the switches are worth a look."""

    def read(self) -> Sequence[Switch]:
        """List the switches that are off."""

    def last_known(self) -> Sequence[Switch]:
        """Give the same, or what was last seen if the store is away."""

    def set(self, switch: Switch, is_off: bool) -> bool:
        """Throw a switch, and tell whether that has changed it. Switching on wakes the runs that were held."""


class Store(ABC):
    """These methods are toolrail's own. They may block, so a coroutine calls them through `access`."""

    is_journal: bool
    """Whether the user has provided it, so that it can outlast an executor and be shared by several."""
    is_durable: bool
    """Whether it outlasts the process."""
    now: Callable[[], float]
    marks: MarkStore
    notices: NoticeStore
    switches: SwitchStore

    @abstractmethod
    async def access(self, backend: Backend, work: Callable[[], T]) -> T:
        """Call a function that uses this store, off the event loop if the store can block."""

    # Reading calls

    @abstractmethod
    def call(self, key: str) -> CallRecord | None:
        """Read one record, with the long texts of its result."""

    @abstractmethod
    def calls(
        self, *, states: Collection[CallState] = (), with_texts: bool = False, **equal: str | None
    ) -> list[CallRecord]:
        """List, oldest first, the records in these states whose fields, such as `run_id`, have these values.

        Their results can be loaded only `with_texts`, which may be large.
        """

    @abstractmethod
    def keys_of_run(self, run_id: str) -> set[str]:
        """Give the keys of a run's records."""

    @abstractmethod
    def calls_by_key(self, keys: Iterable[str]) -> dict[str, CallRecord]:
        """Read the records that have these keys."""

    @abstractmethod
    def calls_by_request(self, digests: Iterable[str]) -> list[CallRecord]:
        """List, oldest first, the records that have one of these as their `request_digest`."""

    @abstractmethod
    def alike_in_scope(self, name: str, action: str, scope: str, exchange: str | None) -> list[CallRecord]:
        """List, oldest first, the records of a scope that may have this `Identity.action`, before or after an edit.

        It gives those that are or were in doubt, those that were denied, and all of one `exchange`. It includes the
        records of the tool `name` that have no identity.
        """

    @abstractmethod
    def alike_anywhere(
        self, action: str, since: float, scope: str | None = None, states: States = (), limit: int = MAX_ALIKE
    ) -> list[CallRecord]:
        """List the latest records with this `Identity.action` that are open, or have changed since a time.

        The last to have changed comes last. With a `scope` or `states`, it lists only those that have them.
        """

    def enough_alike(
        self,
        action: str,
        since: float,
        is_enough: Callable[[list[CallRecord]], bool],
        scope: str | None = None,
        states: States = (),
    ) -> list[CallRecord]:
        """List more and more of those until there are enough, so that none which matters is crowded out."""
        limit = MAX_ALIKE
        while True:
            alike = self.alike_anywhere(action, since, scope, states, limit)
            if len(alike) < limit or is_enough(alike):
                return alike
            limit *= 2

    @abstractmethod
    def latest_in_scope(self, scope: str) -> CallRecord | None:
        """Give the newest of a scope's records of calls that a model has made in a run, which leaves out undos."""

    @abstractmethod
    def last_ordinal(self, scope: str, action: str) -> int:
        """Give the highest `CallRecord.ordinal` of a scope's calls that were sent with this action, or 0."""

    @abstractmethod
    def pending(self, *, limit: int | None = None, offset: int = 0, **equal: str | None) -> list[CallRecord]:
        """List, oldest first, the calls that wait for an answer and whose fields have these values."""

    @abstractmethod
    def budget_left(self, charge: Charge) -> Decimal:
        """Read what is left of a charge's budget."""

    def text(self, text_id: str) -> str | None:
        """Read the whole text of a result that was loaded capped. Only SQL keeps such texts apart."""
        return None

    # Changing calls

    @abstractmethod
    def apply_all(self, changes: Sequence[Change], guard: CallRecord | None = None) -> list[CallRecord] | None:
        """Advance several records in one commit, or none of them if another writer came first.

        Raises `ParentChanged` if the record `guard` has changed since it was read, and `BudgetExceeded` or
        `SwitchedOff` for a claim that may not start.
        """

    def apply(self, record: CallRecord, *events: Event, guard: CallRecord | None = None) -> CallRecord | None:
        """Advance a record that is new or was read. None if another writer came first."""
        stored = self.apply_all([(record, events)], guard)
        return stored[0] if stored else None

    def update(self, key: str, choose: Callable[[CallRecord], Sequence[Event]]) -> CallRecord | None:
        """Apply the events that `choose` picks for the record as it stands, again if another writer came first."""
        while True:
            record = self.call(key)
            events = choose(record) if record else ()
            if not (record and events):
                return record
            stored = self.apply(record, *events)
            if stored:
                return stored

    @abstractmethod
    def list_lost_claims(self) -> None:
        """Put on the pending list the calls whose outcome has become unknown with nobody there to say so."""

    @abstractmethod
    def log(self, record: CallRecord, event: Event) -> None:
        """Add an event to the audit that changes no record."""

    def log_run(self, run_id: str, caller: str | None, tenant: str | None, event: Event) -> None:
        """Add an event to the audit that is about a whole run."""
        self.log(CallRecord(CallKey(run_id), "", run_id, caller, tenant), event)

    # Runs

    @abstractmethod
    def create_run(self, run_id: str, steps: Sequence[StepWriter], title: str, **origin: Any) -> bool:
        """Store a run with its `caller`, `tenant`, `root` and `link`. False if its id or its link is taken."""

    @abstractmethod
    def append(
        self, run_id: str, root: str, start: int, steps: Sequence[StepWriter], may_lag: bool = False, **columns: Any
    ) -> bool:
        """Add steps to a run that has `start` of them, and set its `columns`. False if another writer came first.

        With `may_lag`, they need be on disk only once a later change is.
        """

    @abstractmethod
    def rewrite_step(self, run_id: str, number: int, step: StepWriter) -> None:
        """Replace a step with a form of it that lacks something which must not be kept."""

    @abstractmethod
    def steps(self, run_id: str, start: int = 0) -> list[JsonObject]:
        """Read a run's steps, from number `start` on."""

    @abstractmethod
    def run(self, run_id: str) -> RunRecord | None:
        """Read a run's line."""
