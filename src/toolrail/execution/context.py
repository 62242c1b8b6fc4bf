"""What the calls of one run share. Outside a run, the calls of one batch share it."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail.errors import ForeignRunError, JournalError
from toolrail.execution.capacity import Capacity
from toolrail.execution.knowledge import Knowledge, Watch
from toolrail.execution.settings import Approver, ExecutorSettings
from toolrail.journal.interface import Store, SwitchStore
from toolrail.journal.records import CallRecord, ParentChanged
from toolrail.media import File
from toolrail.runtime.backends import Backend, Job


class Stopped(Exception):
    """The run's driver has asked it to stop, and it has done so where nothing is half done."""


INTERRUPTIONS = (JournalError, Stopped, ForeignRunError, ParentChanged)
"""These are no call's result. They pass through every layer, and leave the run to be resumed."""


class Activity:
    """What only this process can know of a run. Everything else about its calls is read from their records."""

    def __init__(self) -> None:
        self.abandoned: list[Job[Any]] = []
        """The jobs of writes that were given up, and may still be running."""
        self.is_following = False
        """Whether it has only watched a run that another process works on. Ctrl-C here must then not cancel the run."""
        self.records_all_writes = False
        """Whether even plain writes need records: one has been in doubt, or several threads may work on the run."""
        self._sequence = 0

    def still_running(self) -> list[Job[Any]]:
        self.abandoned = [job for job in self.abandoned if not job.done()]
        return self.abandoned

    def next_sequence(self, now: float) -> int:
        """Number a write. The time puts it after other runs' writes, and the count covers a clock that is behind."""
        self._sequence = max(self._sequence + 1, int(now * 1_000_000))
        return self._sequence

    def come_after(self, records: Iterable[CallRecord]) -> None:
        """Make sure that the next write is numbered after these."""
        self._sequence = max([self._sequence, *(record.sequence for record in records)])


@dataclass(frozen=True, slots=True)
class RunContext:
    """`ToolExecutor.new_context` builds it. An inner agent gets a copy with its own dependencies."""

    store: Store
    root: ExecutorSettings
    """The settings of the outermost executor."""
    deps: Mapping[str, Any]
    caller: str | None = None
    tenant: str | None = None
    allowed: Collection[str] | None = None
    """The names of the only tools that may be called, if there is such a limit."""
    given: Collection[str] = ()
    """The names of the dependencies that were made for this run alone."""
    pinned: Mapping[str, str] = field(default_factory=dict)
    """A digest of each plain value that was passed as `deps`. These are part of a call's identity."""
    exclusive: Mapping[str, Capacity] = field(default_factory=dict)
    """By name, a lock for each dependency that only one call may use at a time."""

    run_id: str | None = None
    """The outermost run."""
    spends_as: str | None = None
    """In an inner agent or a plain retry, the run or the batch whose `per="run"` budgets it shares."""
    scope: str | None = None
    """The conversation, or else the batch, whose calls take account of one another. Policies keep their state in it."""
    exchange: str | None = None
    """The part of that conversation which lasts from a user's request until the user has had an answer."""
    recalled: Sequence[CallRecord] = ()
    """The writes of a `history=` that have no record in the scope, as far as they are known."""
    watch: Watch | None = None
    """It is set if the conversation may hold untrusted text."""
    activity: Activity = field(default_factory=Activity)

    inner_switches: Sequence[SwitchStore] = ()
    """Those of the inner agents' own executors that the call is under, which hold beside the store's."""
    approver: Approver | None = None
    can_wait: bool = False
    """Whether somebody will come back for a call that waits for approval."""
    operator: str | None = None
    """Who has ordered this work, such as a cancellation, if that is not the caller."""
    emit: Callable[[Any], None] | None = None
    should_stop: Callable[[], bool] | None = None
    """A driver that may leave the run to another sets this. Cancelling its task then does not end the run."""
    before_write: Callable[[Backend], Awaitable[None]] | None = None
    """It is awaited just before each claim of a write, and raises if that must not start."""
    find_result: Callable[[str], tuple[str, Sequence[File]]] | None = None
    """In an agent's run, it blocks and gives the whole text and the files of the result that has a handle."""
    meter: Any = None
    """In an agent's run, its `Meter`, through which an inner agent counts against the run's budgets."""

    @property
    def knowledge(self) -> Knowledge | None:
        """What the conversation has read, if it is watched."""
        return None if self.watch is None else Knowledge(self.store, self.scope, self.watch)

    def deps_with(self, inner: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add an inner agent's dependencies. They win over the outer executor's, but not over the run's own."""
        own = {name: self.deps[name] for name in self.given}
        tenant = {"tenant": self.deps["tenant"]} if self.tenant is not None else {}
        return {**self.deps, **inner, **tenant, **own}

    def may_meet_switch(self) -> bool:
        return self.store.switches.may_be_off() or bool(self.inner_switches)

    def check_stop(self) -> None:
        if self.should_stop and self.should_stop():
            raise Stopped
