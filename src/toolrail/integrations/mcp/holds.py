"""Keys for calls that come without one.

All that an MCP client can do about a held call is to make it again. So the journal keeps a bookmark from a caller's
tool and arguments to the held call's key, until the caller has been told how that call ended.
"""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from secrets import token_hex
from typing import Any

from toolrail.calls import ToolResult
from toolrail.errors import JournalError
from toolrail.execution.decisions import deny
from toolrail.journal.records import CallRecord
from toolrail.journal.store import KEEP_SECONDS, Journal
from toolrail.runtime.workers import in_thread
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool


def new_key() -> str:
    return f"mcp-{token_hex(16)}"


class Bookmark:
    """Leads identical calls to one key, so that they make one request to a person and use one approval once.

    Equal arguments have no one spelling to look up, so a caller's bookmarks for a tool share one record.
    """

    def __init__(self, journal: Journal, caller: str | None, tool: Tool[..., Any], arguments: JsonObject) -> None:
        digest = hashlib.sha256(json.dumps([caller, tool.name]).encode()).hexdigest()
        self._journal = journal
        self._blank = CallRecord(f"mcp-bookmarks-{digest}", "", "done", caller=caller)
        self._validator = tool.signature.validator
        self._arguments = arguments
        self._has_ended = False
        self.held_key: str | None = None

    async def follow(self, execute: Callable[[str], Awaitable[ToolResult]]) -> ToolResult:
        """Run the call under the key of its held twin, or else under a new one."""
        self.held_key = await in_thread(lambda: self._twin_in(self._load()))
        if not self.held_key:
            result = await execute(key := new_key())
            self.held_key = await in_thread(partial(self._add, key)) if result.pending else None
            if not self.held_key:
                return result
            for pending in result.pending:
                await in_thread(partial(deny, self._journal, pending.key, "An identical call is already waiting."))
        result = await execute(self.held_key)
        self._has_ended = _is_final(result)
        return result

    async def close(self) -> None:
        """The caller is being told. If the call has ended, the next identical one needs its own approval."""
        if self._has_ended:
            with suppress(JournalError):  # The result matters more. At worst it is told twice.
                await in_thread(self._remove)

    def _add(self, key: str) -> str | None:
        """The key of a twin that came first, or None once `key` is stored."""
        while not (twin := self._twin_in(record := self._load())):
            marks = record.arguments | {key: {"arguments": self._arguments, "since": time.time()}}
            if self._journal.save(replace(record, arguments=marks)):
                break
        return twin

    def _remove(self) -> None:
        while self.held_key in (record := self._load()).arguments:
            marks = {key: mark for key, mark in record.arguments.items() if key != self.held_key}
            self._journal.save(replace(record, arguments=marks))

    def _load(self) -> CallRecord:
        """A record that is in use is never pruned, so the bookmarks that nobody came back for are dropped here."""
        record, cutoff = self._journal.call(self._blank.key) or self._blank, time.time() - KEEP_SECONDS
        return replace(
            record, arguments={key: mark for key, mark in record.arguments.items() if mark["since"] > cutoff}
        )

    def _twin_in(self, record: CallRecord) -> str | None:
        for key, mark in record.arguments.items():
            with suppress(Exception):  # A validator that now fails on one held call must not stop all others.
                if self._validator.same(mark["arguments"], self._arguments):
                    return key
        return None


def _is_final(result: ToolResult) -> bool:
    return not (result.pending or (result.error and (result.error.recoverable or result.error.outcome_unknown)))
