"""What a client without idempotency keys, as over MCP, has been told of its calls.

A *bookmark* leads from the identity of a call to its key, and is *open* until the client has been told how that call
ended. A write that a script or an agent makes has no bookmark of its own: the client hears of it with the call that it
sent. All of this blocks.

Nothing acknowledges an answer. A client that gives up should cancel or hang up, but some only stop listening, and they
still answer a ping. All that shows such a loss is how long the answer took.
"""

from toolrail.execution.settings import digest
from toolrail.journal.interface import Store
from toolrail.journal.records import CallRecord, Identity
from toolrail.spec import JsonObject

BOOKMARK_SECONDS = 7 * 24 * 3600
_CROSSING_SECONDS = 5
"""A cancellation that comes this soon after the answer has crossed it on the way, so the answer was never read."""
_LATE_SECONDS = 4
"""An answer that took this long may have come after the client's timeout, which is 5 seconds in the Agents SDK."""
_RETRY_SECONDS = 600
"""For this long after a late answer, the next identical call is taken for a retry."""


class Bookmarks:
    """The bookmarks of one caller's scope."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store, self._scope = store, scope

    def name(self, identity: Identity) -> str:
        return f"{self._scope}/{identity.key}"

    def close(self, name: str, key: str | None, request_id: str, started: float) -> None:
        """Note that a request is being answered with the end of the call under `key`."""
        telling = {"request": request_id, "started": started, "at": self._store.now()}
        if self._store.now() - started >= _LATE_SECONDS and self._tells_of_a_write(key):
            telling["is_late"] = True
        self._store.marks.update(name, lambda it: it | {"told": telling} if it and it["key"] == key else it)

    def cancel(self, request_id: str) -> None:
        now = self._store.now()
        self._store.marks.update(self._cancellation(request_id), lambda _: now)

    def was_open(self, entry: JsonObject, at: float) -> bool:
        """Tell whether a call that was sent at this time was sent before the client knew how this one ended."""
        if entry["since"] < self._store.now() - BOOKMARK_SECONDS:
            return False
        told = entry.get("told")
        if told is None or at < told["at"] + (_RETRY_SECONDS if told.get("is_late") else 0):
            return True
        # Clients use a request's id again, so only a cancellation from that request's own time counts.
        cancelled_at = self._store.marks.get(self._cancellation(told["request"])) or 0
        return bool(told["started"] <= cancelled_at <= told["at"] + _CROSSING_SECONDS)

    def was_untold(self, record: CallRecord, at: float) -> bool:
        """Tell whether the client had yet to hear, at this time, of the call that a record is or is part of."""
        sent = self._store.call(record.exchange) if record.exchange else None
        if sent is None or sent.subject.identity is None:
            return False
        entry = self._store.marks.get(self.name(sent.subject.identity))
        return entry is not None and entry["key"] == sent.key and self.was_open(entry, at)

    def _tells_of_a_write(self, key: str | None) -> bool:
        """Only a declared write is claimed with an ordinal."""
        records = self._store.calls(scope=self._scope, exchange=key)
        return any(record.repeats or (record.ordinal and record.has_succeeded) for record in records)

    def _cancellation(self, request_id: str) -> str:
        return f"{self._scope}/cancelled/{digest({'id': request_id})[:32]}"
