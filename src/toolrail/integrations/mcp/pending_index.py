"""Keys for calls that come without one.

All that an MCP client can do about a call that waits is to make it again. So the journal keeps an index from a caller's
tool and arguments to the waiting call's key, until the caller has been told how that call ended.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from secrets import token_hex
from typing import Any

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import JournalError
from toolrail.execution import Deny, decide
from toolrail.journal.store import KEEP_SECONDS, Journal
from toolrail.runtime.workers import in_thread
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool


class PendingCallIndex:
    """Leads identical calls to one key, so that they make one request to a person and use one approval once.

    Equal arguments have no one spelling to look up, so a caller's entries for a tool share one mark.
    """

    def __init__(
        self, journal: Journal, caller: str | None, tenant: str | None, tool: Tool[..., Any], arguments: JsonObject
    ) -> None:
        owner = [caller, tool.name] if tenant is None else [caller, tool.name, tenant]
        self._journal = journal
        self._mark = f"mcp-bookmarks-{hashlib.sha256(json.dumps(owner).encode()).hexdigest()}"
        self._validator = tool.signature.validator
        self._arguments = arguments
        self._has_ended = False
        self.earlier_key: str | None = None

    async def follow(self, execute: Callable[[str], Awaitable[ToolResult]]) -> ToolResult:
        """Run the call under the key of an identical one that waits, or else under a new one."""
        earlier = await in_thread(lambda: self._find_in(self._recent(self._journal.marks.get(self._mark))))
        if earlier is None:
            result = await execute(key := f"mcp-{token_hex(16)}")
            earlier = await in_thread(partial(self._enter, key, result.pending)) if result.pending else None
            if earlier is None:
                return result
        self.earlier_key, result = earlier, await execute(earlier)
        self._has_ended = _is_final(result)
        return result

    async def close(self) -> None:
        """The caller is being told. If the call has ended, the next identical one needs its own approval."""
        if self._has_ended:
            with suppress(JournalError):  # The result matters more. At worst it is told twice.
                await in_thread(partial(self._journal.marks.update, self._mark, self._without_earlier))

    def _enter(self, key: str, pending: Sequence[PendingCall]) -> str | None:
        """Index a call that has begun to wait. If an identical one got in first, withdraw it and give that key."""
        earlier = self._add(key)
        if earlier is None or not all(each.needs_approval for each in pending):  # What has started stays.
            return None
        decide(self._journal, [Deny(each.key, "An identical call is already waiting.") for each in pending])
        return earlier

    def _add(self, key: str) -> str | None:
        """Give the key of an identical call that came first, or None once `key` is stored."""

        def add(stored: JsonObject | None) -> JsonObject:
            entries = self._recent(stored)
            new = {key: {"arguments": self._arguments, "since": self._journal.now()}}
            return entries if self._find_in(entries) else entries | new

        found = self._find_in(self._journal.marks.update(self._mark, add))
        return None if found == key else found

    def _without_earlier(self, stored: JsonObject | None) -> JsonObject:
        return {key: entry for key, entry in self._recent(stored).items() if key != self.earlier_key}

    def _recent(self, stored: JsonObject | None) -> JsonObject:
        """A mark that is in use is never pruned, so the entries that nobody came back for are dropped here."""
        cutoff = self._journal.now() - KEEP_SECONDS
        return {key: entry for key, entry in (stored or {}).items() if entry["since"] > cutoff}

    def _find_in(self, entries: JsonObject) -> str | None:
        for key, entry in entries.items():
            with suppress(Exception):  # A validator that now fails on one waiting call must not stop all others.
                if self._validator.same(entry["arguments"], self._arguments):
                    return key
        return None


def _is_final(result: ToolResult) -> bool:
    return not (result.pending or (result.error and (result.error.recoverable or result.error.outcome_unknown)))
