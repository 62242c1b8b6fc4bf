"""What this process has lately decoded from a journal, so that it need not do so again.

A long conversation is loaded for each message, and a long plan for each decision. But any process may change, erase or
prune what was read, and nobody tells this one. So two rules hold. A value's key has the version of what it was made
from, and is read from the journal each time, so an old value is never served. And no value is kept for long.
"""

import os
import threading
from collections.abc import Hashable, Mapping
from typing import Any

KEEP_SECONDS = 30
MAX_SIZE = 16_000_000
MIN_ITEMS = 16
"""Fewer records or messages than this are quick to decode, so they are not worth keeping."""


class Recent:
    """Its values are shared between threads, so nobody may change one."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] | None = None
        self._room = MAX_SIZE
        self._pid = 0
        """The process whose timer will forget the values. A fork leaves that timer behind."""

    @property
    def values(self) -> Mapping[Hashable, Any]:
        return self._values or {}

    def keep(self, new: Mapping[Any, Any], size: int) -> None:
        """Add values that take `size` characters where they are stored. If there is no room, all others go."""
        if size > MAX_SIZE:
            return
        values = self._values
        if values is None or self._pid != os.getpid():
            values = self._start()
        elif size > self._room:
            values.clear()
        self._room = (self._room if values else MAX_SIZE) - size
        values.update(new)

    def forget(self) -> None:
        self._values = None

    def _start(self) -> dict[Hashable, Any]:
        """The timer starts last, so however threads race, one is still to come for the values that stay."""
        values = self._values = {}
        self._pid = os.getpid()
        timer = threading.Timer(KEEP_SECONDS, self.forget)
        timer.name, timer.daemon = "toolrail-forget", True
        try:
            timer.start()
        except RuntimeError:  # There is no thread to be had.
            self.forget()
        return values
