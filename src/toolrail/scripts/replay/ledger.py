"""A script in the store: its own record, which has its seed and how it ended, and the records of its calls."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from secrets import token_hex
from typing import Self

from toolrail.calls import ToolCall
from toolrail.execution.call import Call
from toolrail.execution.durability.attempt import Attempt
from toolrail.journal import lifecycle
from toolrail.journal.lifecycle import Change
from toolrail.journal.records import CallRecord, ParentChanged
from toolrail.schema.validation.parse import canonical
from toolrail.scripts.replay.reads import Read
from toolrail.spec import JsonObject

ASKED = ("waiting", "ready")
"""The states of a call that has been asked about, and has not started."""


class Ledger:
    """Every write is conditional on the script's own record, so nothing more starts once any process has ended it.

    Such a write raises `ParentChanged`, and the script must start again from what the store has.
    """

    def __init__(self, call: Call, attempt: Attempt, records: Sequence[CallRecord], follows_failure: bool) -> None:
        self.call, self._attempt = call, attempt
        self.records = {record.key: record for record in records}
        """The records of its calls, as they stood when it started or resumed."""
        self.is_resumed = bool(self.progress)
        self.seed: str = self.progress.get("seed") or token_hex(16)
        self.started: float = self.progress.get("started", call.context.store.now())
        self._follows_failure = follows_failure
        self._seen: Counter[str] = Counter()
        self._unstored: list[Read] = []

    @classmethod
    async def open(cls, call: Call, attempt: Attempt) -> Self:
        context, store = call.context, call.context.store
        records = []
        if attempt.record and attempt.record.progress:
            records = await call.in_store(store.calls, parent=call.key, with_texts=True)
            context.activity.come_after(records)
        same_exchange = {"scope": context.scope, "exchange": context.exchange}
        earlier = await call.in_store(store.calls, states=["done"], name=call.name, **same_exchange)
        return cls(call, attempt, records, follows_failure=not all(script.has_succeeded for script in earlier))

    @property
    def record(self) -> CallRecord:
        """The script's own record, as this process last saw it."""
        assert self._attempt.record
        return self._attempt.record

    @property
    def progress(self) -> JsonObject:
        return self.record.progress or {}

    @property
    def is_replayable(self) -> bool:
        """Whether somebody may replay it at any time. Otherwise that takes a pause first, and its answers can wait."""
        return self.is_resumed or self.call.context.store.is_durable

    def child(self, request: ToolCall) -> Call:
        """Make the script's next call. Its key comes from what it asks, and how often the script has asked that.

        So an approval finds its call even if the real run makes other calls before it than the rehearsal did. The
        seed goes into the key, so that a secret argument cannot be guessed from it.
        """
        asked = canonical({"seed": self.seed, "tool": request.name, "arguments": request.arguments})
        digest = hashlib.sha256(asked.encode()).hexdigest()[:20]
        self._seen[digest] += 1
        child = self.call.child(f"{digest}-{self._seen[digest]}", request)
        request.id = str(child.key)
        return child._replace(occurrence=self._seen[digest]) if self._follows_failure else child

    async def admit(self, child: Call) -> Call:
        """Prepare for a call that keeps a record of its own, and tie it to the script's record."""
        if not self.progress or (self._unstored and self.is_replayable):
            await self.commit(with_answers=self.is_replayable)
        return child._replace(guard=self.record)

    def keep(self, reads: Sequence[Read]) -> None:
        """Add the answers to plain reads to the next commit."""
        self._unstored += reads

    async def commit(self, changes: Sequence[Change] = (), *, with_answers: bool = True, **progress: object) -> None:
        """Store the answers that were kept, `changes` and `progress`, all or none."""
        await self.call.in_store(self._commit, changes, with_answers, progress)

    async def children(self) -> list[CallRecord]:
        """Read the records of its calls as they stand now, without their long texts."""
        children: list[CallRecord] = await self.call.in_store(self.call.context.store.calls, parent=self.call.key)
        return children

    def _commit(self, changes: Sequence[Change], with_answers: bool, progress: JsonObject) -> None:
        own: list[Change] = []
        if progress or not self.progress:
            own = [(self.record, [lifecycle.Progressed({"seed": self.seed, "started": self.started, **progress})])]
        reads = self._unstored if with_answers else []
        answers = [(record, [event]) for record, event in map(Read.as_stored, reads)]
        stored = self.call.context.store.apply_all([*own, *answers, *changes], guard=None if own else self.record)
        if stored is None:
            raise ParentChanged
        if own:
            self._attempt.see(stored[0])
        reads.clear()
