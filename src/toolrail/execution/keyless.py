"""Calls from a client that has no idempotency keys, as over MCP.

All that such a client can do about a call that waits, or whose answer it has missed, is to send it again. Yet its user
may well want the same thing twice. So identical calls share one key until the client has been told how that call ended,
and the next one gets a new key. A *bookmark* in the store leads from a call's identity to that key.

That is the only rule here. All of a caller's calls share a scope, so the policies do the rest: they hold back the
repeat of a write that has an unknown outcome or is part of another call, and keep their state for the caller.
"""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import JournalError
from toolrail.execution.bookmarks import Bookmarks
from toolrail.execution.call import Call
from toolrail.execution.context import RunContext
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.executor import OnEvent, ToolExecutor
from toolrail.execution.failures import journal_unavailable
from toolrail.execution.identity import identify_arguments
from toolrail.execution.knowledge import Knowledge, Watch
from toolrail.execution.model_turns import skipped_result
from toolrail.execution.pipeline import pipeline_of, run_attempt
from toolrail.execution.settings import BoundTool, digest, has_untrusted_tools
from toolrail.journal.keys import CALLERS_DAY, CallKey, callers_scope
from toolrail.journal.subjects import Identity
from toolrail.runtime.backends import LOOP

_FOR_A_DAY = Watch(lasts=CALLERS_DAY)


@dataclass(frozen=True, slots=True)
class Delivery:
    """A result on its way to the client."""

    result: ToolResult
    is_collected: bool = False
    """Whether it is the stored result of an identical call that was sent before."""
    bookmark: str | None = None
    key: str | None = None
    started: float = 0


class KeylessCaller:
    """One caller's calls. It holds nothing between them, so each request may make its own, on any replica."""

    def __init__(
        self,
        executor: ToolExecutor,
        caller: str | None,
        tenant: str | None,
        deps: DepsSource | None,
        allowed: Collection[str] | None,
        client: str | None = None,
    ) -> None:
        self._executor, self._store = executor, executor.store
        self._caller, self._tenant, self._deps, self._allowed = caller, tenant, deps, allowed
        self.scope = callers_scope(digest({"caller": caller, "tenant": tenant})[:32])
        self._bookmarks = Bookmarks(self._store, self.scope)
        self._new_key = partial(CallKey.for_client, client, caller, tenant)

    async def run(self, request: ToolCall, emit: OnEvent, *, can_wait: bool, resumes: str | None = None) -> Delivery:
        """Run a call, under the key of an identical one whose end the client had yet to hear when it sent this one.

        A call that has stopped for a form `resumes` the key of its last delivery, whatever the client has heard since.
        """
        started = self._store.now()
        executor, who = self._executor, (self._deps, self._caller, self._tenant)
        tool = executor.settings.bind(request.name)
        is_declared = executor.settings.derive(has_untrusted_tools)
        is_plain_read = tool.is_read and tool.options.after_untrusted is None
        is_exposed_anyway = not (is_declared or is_plain_read) and await self._may_be_exposed()
        watch = _FOR_A_DAY if is_declared or is_exposed_anyway else None
        is_recorded = not tool.is_read or pipeline_of(tool).needs_record
        if not (is_recorded or watch):
            return Delivery(await executor.run_one(request, LOOP, None, *who, emit, self._allowed))
        context = await executor.new_context(
            LOOP, *who, emit=emit, allowed=self._allowed, can_wait=can_wait, watch=watch
        )
        tool.require_dependencies(context.deps)
        key, bookmark = self._new_key(), None
        needs_bookmark = executor.may_wait(tool.name) or tool.tool.holds_back_repeats or is_exposed_anyway
        identity = identify_arguments(tool, context, request.arguments) if needs_bookmark else None
        if identity:
            bookmark = self._bookmarks.name(identity)
            try:
                key = await self._store.access(LOOP, partial(self._key_for, tool, context, identity, started, resumes))
            except JournalError as error:
                return Delivery(skipped_result(request, journal_unavailable(error)))
        context = replace(context, scope=self.scope, exchange=key)
        attempt = Attempt(Call(request, tool, context, LOOP, key, is_recorded))
        outcome = await run_attempt(attempt)
        is_collected = attempt.replayed is not None and attempt.result is attempt.replayed
        return Delivery(attempt.call.as_result(outcome), is_collected, bookmark, key, started)

    async def told(self, delivery: Delivery, request_id: str) -> None:
        """Note that the client is being given this result. If the call has ended, the next identical one is new."""
        result, bookmark = delivery.result, delivery.bookmark
        if bookmark is None or result.pending or (result.error and result.error.recoverable):
            return
        with suppress(JournalError):  # The result matters more. At worst it is told twice.
            close = partial(self._bookmarks.close, bookmark, delivery.key, request_id, delivery.started)
            await self._store.access(LOOP, close)

    async def cancelled(self, request_id: str) -> None:
        """Note that the client has given up on a request. Another replica may be answering it."""
        with suppress(JournalError):
            await self._store.access(LOOP, partial(self._bookmarks.cancel, request_id))

    async def _may_be_exposed(self) -> bool:
        """The tool that has exposed the caller may be gone, as when a gateway restarts while that server is down."""
        try:
            return await self._store.access(LOOP, Knowledge(self._store, self.scope, _FOR_A_DAY).exposure) is not None
        except JournalError:  # The policy will ask the store again, and report the outage.
            return True

    def _key_for(
        self, tool: BoundTool, context: RunContext, identity: Identity, started: float, resumes: str | None
    ) -> CallKey:
        """Give the key that the bookmark has, or a new one if that call is over. Of two at once, both get the same."""
        resumed = self._store.call(resumes) if resumes else None  # It may have been through the client's hands.
        if resumed and resumed.scope == self.scope and resumed.parent is None:
            return resumed.key
        marks, bookmark = self._store.marks, self._bookmarks.name(identity)
        seen = marks.get(bookmark)
        if seen and self._bookmarks.was_open(seen, started):
            return CallKey(seen["key"])
        key = (None if seen else self._key_in_format_2(tool, context, identity)) or self._new_key()
        new = {"key": key, "since": self._store.now()}
        return CallKey(marks.update(bookmark, lambda entry: new if entry in (seen, None) else entry)["key"])

    def _key_in_format_2(self, tool: BoundTool, context: RunContext, identity: Identity) -> CallKey | None:
        """Find a call that has waited since journals kept one mark for a caller's tool, with the arguments in it."""
        owner = [self._caller, tool.name] + ([] if self._tenant is None else [self._tenant])
        entries = self._store.marks.get(f"mcp-bookmarks-{hashlib.sha256(json.dumps(owner).encode()).hexdigest()}")
        for key, entry in (entries or {}).items():
            if identify_arguments(tool, context, entry["arguments"]) == identity:
                return CallKey.given(key, self._caller, self._tenant)
        return None
