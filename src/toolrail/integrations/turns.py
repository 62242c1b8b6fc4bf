"""Effect ordering, for frameworks that start all the calls of a turn at once."""

import threading
import time
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from itertools import cycle
from typing import NamedTuple
from weakref import WeakValueDictionary

from toolrail.runtime.backends import Backend

ARRIVAL_SECONDS = 0.25
"""How long to expect an earlier call. The framework may have refused it, or run it before a pause."""

_MAX_TWINS = 1024


class _Running(NamedTuple):
    name: Hashable
    is_alone: bool
    ended: Future[None]


class _Turn:
    def __init__(self) -> None:
        self.calls: list[_Running] = []
        self.arrivals: dict[Hashable, Future[None]] = {}

    def arrival(self, name: Hashable) -> Future[None]:
        return self.arrivals.setdefault(name, Future())


class Turns:
    """Reads run together, and all else alone. A turn is remembered only while one of its calls is under way."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, _Turn] = WeakValueDictionary()
        self._twins: dict[Hashable, Iterator[int]] = {}
        self._lock = threading.Lock()

    def next_of(self, turn_id: Hashable, positions: Sequence[int]) -> int:
        """Deals out the positions of calls that nothing tells apart. A replay is dealt the same ones."""
        with self._lock:
            dealer = self._twins.setdefault((turn_id, *positions), cycle(positions))
            if len(self._twins) > _MAX_TWINS:
                del self._twins[next(iter(self._twins))]
            return next(dealer)

    @asynccontextmanager
    async def in_order(
        self, turn_id: Hashable, name: Hashable, is_alone: bool, earlier: Sequence[Hashable] | None, backend: Backend
    ) -> AsyncIterator[None]:
        """`earlier` names the calls to go first. Without it, they go as they arrive."""
        call = _Running(name, is_alone, Future())
        with self._lock:
            turn = self._turns.setdefault(turn_id, _Turn())
            before = list(turn.calls)
            turn.calls.append(call)
            if not turn.arrival(name).done():
                turn.arrival(name).set_result(None)
        try:
            if earlier is not None:
                deadline = time.monotonic() + ARRIVAL_SECONDS
                for expected in earlier:
                    await backend.wait(turn.arrival(expected), max(0, deadline - time.monotonic()))
                before = [other for other in turn.calls if other.name in earlier]
            for other in before:
                if is_alone or other.is_alone:
                    await backend.wait(other.ended, None)
            yield
        finally:
            call.ended.set_result(None)
