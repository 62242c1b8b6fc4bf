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
"""`db: Injected[Database]` is filled by name from `deps`."""


@dataclass(frozen=True, slots=True)
class PerCall:
    """A dependency that is made for each try of a tool, such as a transaction.

    `factory()` gives a context manager, sync or async. It is entered where the tool runs, and left before the result
    is recorded.

    If it gives a database session or connection, or an object that holds one in an attribute, that is committed when
    the tool returns. A manager that has opened a transaction block, such as `with session.begin():`, ends the
    transaction itself. A commit that fails is the call's failure. Its outcome is unknown, unless the exception is among
    the `refusals`.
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
    """What a tool may know of its call. Annotate a parameter with it to receive it."""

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
