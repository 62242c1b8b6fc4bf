"""Parameters that the model neither sees nor can set."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar

from toolrail.utils.checks import require

T = TypeVar("T")


class InjectedMarker:
    """Marks an annotation as `Injected`."""


Injected: TypeAlias = Annotated[T, InjectedMarker]
"""`db: Injected[Database]` is filled by name from `deps`, and the model can neither see nor set it.

It works only on the function's own parameters, as does `ToolContext`. Use it also in place of another framework's
marker, such as FastAPI's `Depends`.

If `deps` is a function, it is given the caller, and also `tenant` if it takes that. It is asked again when a run
resumes. `tenant=` fills the dependency named `tenant`. Calls take turns with a mutable object that is given for one
run.

A *plain value* is text, a number, a UUID or an enum. The plain values among a call's or a run's own `deps` are part of
what makes two calls identical, except under a secret's name such as `api_token`. The call never runs without those
`deps`, or with other plain values for them.
"""


@dataclass(frozen=True, slots=True)
class PerCall:
    """A dependency that is made for each try of a tool, such as a transaction.

    `factory()` gives a context manager, sync or async. It is entered where the tool runs, and left before the result
    is recorded.

    If it gives a database session or connection, that is committed when the tool returns. So is one that it holds in
    an attribute, and an ORM's session one step further, as in `services.repository.session`. All of those count as the
    call's own, so pass a session that other code shares as a separate dependency. A manager that has opened a
    transaction block, such as `with session.begin():`, ends the transaction itself. A commit that fails is the call's
    failure. Its outcome is unknown, unless the exception is among the `refusals`.

    A tool with `effect="transaction"` runs in its one `PerCall` session or connection, or else in Django's default
    database. These mistakes are caught. Nothing is committed, and the result says why:

    - The tool calls `commit()`, `rollback()` or `close()` on the session. Use `flush()` or a savepoint, or raise.
    - It has a connection in autocommit mode, a second session, a second database, or a session that is not `PerCall`.
    - It runs inside a Django view's own `atomic` block, which happens only with `run_in="inline"` or `timeout=None`.
    - It returns `Later`.

    A transaction is also tried again after an exception in `retry_on`. If its process dies, the audit shows it as
    settled by `receipt`. A worker, `recover()` and the service settle it as soon as its database answers, also outside
    a run or in a cancelled run. If the call had a session of its own in `deps`, the worker needs `deps=` too. Only a
    call that is still unsettled after an hour is listed in `pending()`. If a person then lets it run again, the receipt
    is still read first. Without a journal there is no receipt: a failure still rolls back, but nothing survives a
    crash.

    A sync transaction that has timed out can no longer commit, but its thread keeps its locks for a while. PostgreSQL
    ends the session once it has been idle for the timeout and one second. On SQLite, other writers wait until the
    function returns.

    If the executor has middleware, a receipt does not hold the result, since middleware may have something to take out.
    After a crash just past the commit, the model then learns only that the call succeeded.
    """

    factory: Callable[[], Any]

    def __post_init__(self) -> None:
        require(callable(self.factory), "PerCall takes a function, as in PerCall(Sessions.begin), and not its result")


class _Sources(Protocol):
    @property
    def is_exposed(self) -> bool: ...

    def is_known(self, value: Any) -> bool: ...


@dataclass(slots=True)
class ToolContext:
    """What a tool may know of its call. Annotate a parameter with it to receive it.

    An idempotent tool may be safe to repeat only under its first `key`. toolrail assumes so if the tool takes a
    `ToolContext`, or has a `budget`, `undo` or `reconcile`. When the model repeats a call of such a tool that has
    succeeded, it gets the first result. If another write has come between, the tool runs again with the first call's
    key. Any idempotent call of unknown outcome also runs again under its first key, once the first try has stopped.
    """

    key: str
    """The same through retries and crashes: pass it on as a payment API's idempotency key."""
    caller: str | None = None
    """Who asked for the call."""
    run_id: str | None = None
    """The run that the call belongs to, if any."""
    deadline: float | None = None
    """When this try times out, on the clock of `time.monotonic()`."""
    cancelled: bool = False
    """Set once nobody waits for this try. A thread cannot be stopped, so a long sync tool should look at it."""
    tenant: str | None = None
    """Whose data the call is about."""
    on_progress: Callable[[str, float | None, float | None], None] | None = field(default=None, repr=False)
    _sources: _Sources | None = field(default=None, repr=False)

    @property
    def exposed(self) -> bool:
        """Whether the conversation has held untrusted text."""
        return self._sources is not None and self._sources.is_exposed

    def is_known(self, value: object) -> bool:
        """Tell whether the user, the system prompt or a trusted result has supplied a value.

        That is tracked only where something is declared untrusted. Elsewhere nothing is known, and nothing is exposed.

        It is always false in a tool with `run_in="process"`.
        """
        return self._sources is not None and self._sources.is_known(value)

    @property
    def remaining(self) -> float | None:
        """Seconds until the deadline."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def progress(self, message: str = "", *, done: float | None = None, total: float | None = None) -> None:
        """Tell whoever streams this call how far it is. Safe from any thread; the model does not see it."""
        if self.on_progress and not self.cancelled:
            self.on_progress(message, done, total)
