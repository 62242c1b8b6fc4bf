"""Effect ordering, for frameworks that start all the calls of a turn at once."""

import threading
import time
from collections.abc import AsyncIterator, Hashable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from toolrail.runtime.hosts import Host

ARRIVAL_SECONDS = 0.25
"""How long to expect an earlier call. It may never come: the framework may have refused it, or run it before a pause."""


class _Running(NamedTuple):
    call_id: str
    is_alone: bool
    ended: Future[None]


class _Turn:
    def __init__(self) -> None:
        self.calls: list[_Running] = []
        self.arrivals: dict[str, Future[None]] = {}

    def arrival(self, call_id: str) -> Future[None]:
        return self.arrivals.setdefault(call_id, Future())


class Turns:
    """Reads run together, and all else alone. A turn is remembered only while one of its calls is under way."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, _Turn] = WeakValueDictionary()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def in_order(
        self, turn_id: Hashable, call_id: str, is_alone: bool, earlier: Sequence[str] | None, host: Host
    ) -> AsyncIterator[None]:
        """`earlier` holds the ids of the calls to go first. Without it, they go as they arrive."""
        call = _Running(call_id, is_alone, Future())
        with self._lock:
            turn = self._turns.setdefault(turn_id, _Turn())
            before = list(turn.calls)
            turn.calls.append(call)
            if not turn.arrival(call_id).done():
                turn.arrival(call_id).set_result(None)
        try:
            if earlier is not None:
                deadline = time.monotonic() + ARRIVAL_SECONDS
                for expected in earlier:
                    await host.wait(turn.arrival(expected), max(0, deadline - time.monotonic()))
                before = [other for other in turn.calls if other.call_id in earlier]
            for other in before:
                if is_alone or other.is_alone:
                    await host.wait(other.ended, None)
            yield
        finally:
            call.ended.set_result(None)
