"""The methods of `ToolExecutor` by which a program lists what waits, and passes on what people decide."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from toolrail.calls import Decision, PendingCall, Settlement
from toolrail.execution.review.decisions import Answer, Approve, Deny, GiveResult, Key, Settle, decide, key_of
from toolrail.execution.settings import ExecutorSettings
from toolrail.journal.interface import Store
from toolrail.runtime.workers import in_thread


class Inbox:
    """These only record. A run then resumes with `Agent.resume`, and a keyed call when it is sent again."""

    settings: ExecutorSettings
    store: Store

    def pending(self, *, limit: int | None = None, offset: int = 0) -> list[PendingCall]:
        """List the calls that wait for an answer, oldest first."""
        return [record.pending for record in self.store.pending(limit=limit, offset=offset)]

    def approve(self, key: Key, *, by: str | None = None, arguments: Mapping[str, Any] | None = None) -> Decision:
        """Approve a waiting call, with new values for its editable `arguments` if given."""
        return self._decide(Approve(key_of(key), arguments), by)

    def deny(self, key: Key, reason: str | None = None, *, by: str | None = None) -> Decision:
        """Refuse a call, and tell the model why. Until it starts, this also takes back an approval."""
        return self._decide(Deny(key_of(key), reason), by)

    def settle(self, key: Key, outcome: Settlement, *, by: str | None = None) -> Decision:
        """Say what came of a call whose outcome is unknown."""
        return self._decide(Settle(key_of(key), outcome), by)

    def answer(self, key: Key, value: Any, *, by: str | None = None) -> Decision:
        """Give the result of a call whose tool returned `Later`. Its `ToolContext.key` will do as the key."""
        return self._decide(GiveResult(key_of(key), value), by)

    async def apending(self, *, limit: int | None = None, offset: int = 0) -> list[PendingCall]:
        """`pending`, for async callers."""
        return await in_thread(partial(self.pending, limit=limit, offset=offset))

    async def aapprove(
        self, key: Key, *, by: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> Decision:
        """`approve`, for async callers."""
        return await in_thread(partial(self.approve, key, by=by, arguments=arguments))

    async def adeny(self, key: Key, reason: str | None = None, *, by: str | None = None) -> Decision:
        """`deny`, for async callers."""
        return await in_thread(partial(self.deny, key, reason, by=by))

    async def asettle(self, key: Key, outcome: Settlement, *, by: str | None = None) -> Decision:
        """`settle`, for async callers."""
        return await in_thread(partial(self.settle, key, outcome, by=by))

    async def aanswer(self, key: Key, value: Any, *, by: str | None = None) -> Decision:
        """`answer`, for async callers."""
        return await in_thread(partial(self.answer, key, value, by=by))

    def _decide(self, reply: Answer, by: str | None) -> Decision:
        return decide(self.store, [reply], by=by, settings=self.settings)[0]
