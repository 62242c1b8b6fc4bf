"""What a client without idempotency keys, as over MCP, has been told of its calls.

A *bookmark* leads from the identity of a call to its key, and is *open* until the client has been told how that call
ended. A write that a script or an agent makes has no bookmark of its own: the client hears of it with the call that it
sent. All of this blocks.
"""

from toolrail.execution.settings import digest
from toolrail.journal.interface import Store
from toolrail.journal.records import CallRecord
from toolrail.journal.subjects import Identity
from toolrail.spec import JsonObject

BOOKMARK_SECONDS = 7 * 24 * 3600
_CROSSING_SECONDS = 5
"""A cancellation that comes this soon after the answer has crossed it on the way, so the answer was never read."""


class Bookmarks:
    """The bookmarks of one caller's scope."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store, self._scope = store, scope

    def name(self, identity: Identity) -> str:
        return f"{self._scope}/{identity.key}"

    def close(self, name: str, key: str | None, request_id: str, started: float) -> None:
        """Note that a request is being answered with the end of the call under `key`."""
        telling = {"request": request_id, "started": started, "at": self._store.now()}
        self._store.marks.update(name, lambda it: it | {"told": telling} if it and it["key"] == key else it)

    def cancel(self, request_id: str) -> None:
        now = self._store.now()
        self._store.marks.update(self._cancellation(request_id), lambda _: now)

    def was_open(self, entry: JsonObject, at: float) -> bool:
        """Tell whether a call that was sent at this time was sent before the client knew how this one ended."""
        if entry["since"] < self._store.now() - BOOKMARK_SECONDS:
            return False
        told = entry.get("told")
        if told is None or at < told["at"]:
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

    def _cancellation(self, request_id: str) -> str:
        return f"{self._scope}/cancelled/{digest({'id': request_id})[:32]}"
