"""Recent successes of one read."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from copy import deepcopy
from typing import Any

MAX_ENTRIES = 256
MISS: Any = object()


class Cache:
    """Outputs go in and come out as copies, so that no caller can change another's."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()
        self._lock = threading.Lock()
        self.generation = 0
        """Goes up with each `clear`, so that a read which began before a write is not kept after it."""

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.generation += 1

    def get(self, key: Hashable, max_age: float) -> Any:
        with self._lock:
            stored, output = self._entries.get(key, (0.0, MISS))
            if output is MISS or time.monotonic() - stored >= max_age:
                return MISS
            self._entries.move_to_end(key)
        return deepcopy(output)

    def put(self, key: Hashable, output: Any, generation: int) -> None:
        with suppress(Exception):  # What cannot be copied is not cached.
            entry = time.monotonic(), deepcopy(output)
            with self._lock:
                if generation == self.generation:
                    self._entries[key] = entry
                if len(self._entries) > MAX_ENTRIES:
                    self._entries.popitem(last=False)
