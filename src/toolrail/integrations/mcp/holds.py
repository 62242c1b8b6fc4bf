"""Keys for calls that come without one.

All that an MCP client can do about a held call is to make it again. So the journal keeps a bookmark from a caller's
tool and arguments to the held call's key, until the caller has been told how that call ended.
"""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from secrets import token_hex
from typing import TYPE_CHECKING

from toolrail.calls import ToolResult
from toolrail.errors import JournalError
from toolrail.execution.decisions import deny
from toolrail.execution.invocation import canonical
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


def new_key() -> str:
    return f"mcp-{token_hex(16)}"


class Bookmark:
    """Leads identical calls to one key, so that they make one request to a person and use one approval once."""

    def __init__(self, journal: "Journal", caller: str | None, name: str, arguments: JsonObject) -> None:
        digest = hashlib.sha256(canonical({"caller": caller, "name": name, "arguments": arguments}).encode())
        self._journal = journal
        self._record = CallRecord(f"mcp-bookmark-{digest.hexdigest()}", "", "done", caller=caller)
        self._has_ended = False

    @property
    def held_key(self) -> str | None:
        return self._record.arguments.get("key")

    async def follow(self, execute: Callable[[str], Awaitable[ToolResult]]) -> ToolResult:
        """Run the call under the key of its held twin, or else under a new one."""
        while True:
            stored = await in_thread(partial(self._journal.call, self._record.key))
            self._record = stored or replace(self._record, arguments={}, revision=0)
            if self.held_key:
                result = await execute(self.held_key)
                self._has_ended = _is_final(result)
                return result
            result = await execute(key := new_key())
            if not result.pending or await self._point_at(key):
                return result
            for pending in result.pending:
                await in_thread(partial(deny, self._journal, pending.key, "An identical call is already waiting."))

    async def close(self) -> None:
        """The caller is being told. If the call has ended, the next identical one needs its own approval."""
        if self._has_ended:
            with suppress(JournalError):  # The result matters more. At worst it is told twice.
                await self._point_at(None)

    async def _point_at(self, key: str | None) -> bool:
        return bool(await in_thread(partial(self._journal.save, replace(self._record, arguments={"key": key}))))


def _is_final(result: ToolResult) -> bool:
    return not (result.pending or (result.error and (result.error.recoverable or result.error.outcome_unknown)))
