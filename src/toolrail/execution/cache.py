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

    def get(self, key: Hashable, max_age: float) -> Any:
        with self._lock:
            stored, output = self._entries.get(key, (0.0, MISS))
            if output is MISS or time.monotonic() - stored >= max_age:
                return MISS
            self._entries.move_to_end(key)
        return deepcopy(output)

    def put(self, key: Hashable, output: Any) -> None:
        with suppress(Exception):  # What cannot be copied is not cached.
            entry = time.monotonic(), deepcopy(output)
            with self._lock:
                self._entries[key] = entry
                if len(self._entries) > MAX_ENTRIES:
                    self._entries.popitem(last=False)


class Same:
    """Part of a key that is equal only for the very same object. It keeps the object, so its id is not reused."""

    __slots__ = ("thing",)

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.thing is self.thing
