"""A script in the journal: its own record, which has its seed and how it ended, and the records of its calls."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from secrets import token_hex
from typing import TYPE_CHECKING, Self

from toolrail.calls import ToolCall, ToolResult
from toolrail.execution import recording
from toolrail.execution.call import Attempt, Call
from toolrail.execution.context import Storage
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord, ParentChanged
from toolrail.journal.serialization import dump_result
from toolrail.schema.validation.parse import canonical
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.journal.call_rows import Change
    from toolrail.journal.store import Journal

ASKED = ("waiting", "ready")
"""The states of a call that has been asked about, and has not started."""


class Ledger:
    """Every write is conditional on the script's own record, so nothing more starts once any process has ended it.

    Such a write raises `ParentChanged`, and the script must start again from what the journal has.
    """

    def __init__(self, call: Call, records: Sequence[CallRecord]) -> None:
        self.call = call
        self.records = {record.key: record for record in records}
        """Those of its calls, as they stood when it started or resumed."""
        self.progress: JsonObject = (call.attempt.record and call.attempt.record.progress) or {}
        self.is_resumed = bool(self.progress)
        self.seed: str = self.progress.get("seed") or token_hex(16)
        self.started: float = self.progress.get("started", call.context.storage.now())
        self._seen: Counter[str] = Counter()
        self._unstored: list[tuple[Call, ToolResult]] = []

    @classmethod
    async def open(cls, call: Call) -> Self:
        context, record = call.context, call.attempt.record
        if not (call.key and context.storage.can_record):
            return cls(_with_own_journal(call), [])
        if not (record and record.progress):
            return cls(call, [])
        records = await call.backend.blocking(partial(call.journal.calls, parent=record.key, with_texts=True))
        context.history.load(records)
        return cls(call, records)

    def child(self, request: ToolCall) -> Call:
        """Make the script's next call. Its key comes from what it asks, and how often the script has asked that.

        So an approval finds its call even if the real run makes other calls before it than the rehearsal did. The
        seed goes into the key, so that a secret argument cannot be guessed from it.
        """
        digest = self._digest(request)
        self._seen[digest] += 1
        child = self.call.child(f"{digest}-{self._seen[digest]}", request)
        request.id = str(child.identity)
        return child

    def times_asked(self, child: Call) -> int:
        """Count the script's calls so far that ask the same as this one."""
        return self._seen[self._digest(child.request)]

    async def admit(self, child: Call) -> None:
        """Prepare for a call that keeps a record of its own."""
        if not self.progress or (self._unstored and self.is_replayable):
            await self.commit(with_answers=self.is_replayable)
        child.guard = self.call.attempt.record

    @property
    def is_replayable(self) -> bool:
        """Whether somebody may replay it at any time. Else that takes a pause first, and its answers can wait."""
        journal = self.call.context.storage.journal
        return self.is_resumed or bool(journal and journal.is_durable)

    def keep(self, child: Call, result: ToolResult) -> None:
        """Add the answer to a plain read to the next commit."""
        self._unstored.append((child, result))

    async def commit(self, changes: Sequence[Change] = (), *, with_answers: bool = True, **progress: object) -> None:
        """Store the answers that were kept, `changes` and `progress`, all or none."""
        await self.call.backend.blocking(partial(self._commit, changes, with_answers, progress))

    async def children(self) -> list[CallRecord]:
        """Read the records of its calls as they stand now, without their long texts."""
        if not self.progress:
            return []
        return await self.call.backend.blocking(partial(self.call.journal.calls, parent=self.call.identity))

    def _digest(self, request: ToolCall) -> str:
        asked = canonical({"seed": self.seed, "tool": request.name, "arguments": request.arguments})
        return hashlib.sha256(asked.encode()).hexdigest()[:20]

    def _commit(self, changes: Sequence[Change], with_answers: bool, progress: JsonObject) -> None:
        call = self.call
        journal = call.context.storage.ensure_journal()
        assert journal
        record = call.attempt.record or recording.new_record(call)
        own: list[lifecycle.Event] = [] if record.state == "delegated" else [lifecycle.Delegated(record.subject)]
        if progress or not self.progress:
            own.append(lifecycle.Progressed({"seed": self.seed, "started": self.started, **progress}))
        answers = [_answer(*each) for each in self._unstored if with_answers]
        first: list[Change] = [(record, own)] if own else []
        stored = journal.apply_all([*first, *answers, *changes], guard=None if own else record)
        if stored is None:
            raise ParentChanged
        if own:
            call.attempt.record, self.progress = stored[0], stored[0].progress or {}
        if with_answers:
            self._unstored.clear()


def _answer(child: Call, result: ToolResult) -> Change:
    stored = dump_result(replace(result, media=()))  # A script gets no files.
    return recording.new_record(child), [lifecycle.Read(stored)]


def _with_own_journal(call: Call) -> Call:
    """Give a script that has nowhere to record a journal in memory, which opens at its first write and ends with it."""

    def open_journal() -> Journal:
        from toolrail.journal.store import Journal

        journal = Journal(None)
        if run_id := call.context.run_id:
            journal.create_run(run_id, [{}], "")
        return journal

    context = replace(call.context, storage=Storage(None, open_journal), can_wait=False)
    return call.with_changes(key=call.identity, context=context, attempt=Attempt())
