"""The methods of `ToolExecutor` by which a program lists what waits, and passes on what people decide."""

from collections.abc import Mapping
from typing import Any

from toolrail.calls import Decision, PendingCall, Settlement
from toolrail.execution.review.decisions import Answer, Approve, Deny, GiveResult, Key, Settle, decide, key_of
from toolrail.execution.settings import ExecutorSettings
from toolrail.journal.interface import Store
from toolrail.runtime.workers import async_twin
from toolrail.utils.checks import require


class Inbox:
    """These only record. A run then goes on with `Agent.resume` or a worker, and a keyed call when it is sent again.

    Each answer takes `by`, who gives it, and `tenant`. With `tenant`, another tenant's call is not found.
    """

    settings: ExecutorSettings
    store: Store

    def pending(
        self,
        *,
        tenant: str | None = None,
        caller: str | None = None,
        tool: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[PendingCall]:
        """List the calls that wait for an answer, oldest first. Each filter applies only if it is given."""
        is_page = all(type(number) is int and number >= 0 for number in (limit or 0, offset))
        require(is_page, "limit and offset must be whole numbers, 0 or more")
        require(all(isinstance(name, str | None) for name in (tenant, caller, tool)), "Each filter takes a string")
        records = self.store.pending(limit=limit, offset=offset, tenant=tenant, caller=caller, name=tool)
        return [record.pending for record in records]

    def approve(
        self,
        key: Key,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        standing: bool = False,
        tenant: str | None = None,
    ) -> Decision:
        """Approve a waiting call, with new values for its editable `arguments` if given.

        With `standing`, the tool's later calls in that conversation are approved too, if its `Approval` allows that.
        Over MCP, those are the caller's calls of the next hour.

        Edited arguments pass validation, middleware and budgets again. An edit that does not fit the budget is an
        error, and the request stays. The audit keeps both versions, and a later call with either version counts as a
        repeat.

        An answer that the `Approval` forbids, or of the wrong kind, raises `UsageError`. With `tenant`, another
        tenant's key raises `NotFoundError`, as an unknown key does. The same holds for `deny`, `settle` and `answer`.
        """
        return self._decide(Approve(key_of(key), arguments, standing), by, tenant)

    def deny(
        self, key: Key, reason: str | None = None, *, by: str | None = None, tenant: str | None = None
    ) -> Decision:
        """Refuse a call, and tell the model why. Until it starts, this also takes back an approval."""
        return self._decide(Deny(key_of(key), reason), by, tenant)

    def settle(self, key: Key, outcome: Settlement, *, by: str | None = None, tenant: str | None = None) -> Decision:
        """Say what came of a call whose outcome is unknown."""
        return self._decide(Settle(key_of(key), outcome), by, tenant)

    def answer(self, key: Key, value: Any, *, by: str | None = None, tenant: str | None = None) -> Decision:
        """Give the result of a call whose tool returned `Later`. Its `ToolContext.key` will do as the key."""
        return self._decide(GiveResult(key_of(key), value), by, tenant)

    apending = async_twin(pending)
    aapprove = async_twin(approve)
    adeny = async_twin(deny)
    asettle = async_twin(settle)
    aanswer = async_twin(answer)

    def _decide(self, reply: Answer, by: str | None, tenant: str | None) -> Decision:
        return decide(self.store, [reply], by=by, settings=self.settings, tenant=tenant)[0]
