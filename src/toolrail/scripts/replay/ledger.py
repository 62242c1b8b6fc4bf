"""A script in the store: its own record, which has its seed and how it ended, and the records of its calls.

A script's state cannot be stored, so it resumes by running again with the same seed, clock and answers. Several
processes may do that at once. The invariant is that every change is conditional on the script's own record, so nothing
more starts once any process has ended the script or changed its plan. A process that finds the record changed gets
`ParentChanged`, and starts again from what the store has.
"""

import hashlib
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from secrets import token_hex
from typing import Self

from toolrail.calls import PendingCall, ToolCall
from toolrail.execution.call import Call
from toolrail.execution.durability.attempt import Attempt
from toolrail.journal import lifecycle
from toolrail.journal.lifecycle import Change
from toolrail.journal.records import CallRecord, ParentChanged
from toolrail.schema.validation.parse import canonical
from toolrail.scripts.replay.position import latest_position
from toolrail.scripts.replay.reads import Read
from toolrail.spec import JsonObject

ASKED = ("waiting", "ready")
"""The states of a call that has been asked about, and has not started."""
REFUSED = ("denied", "expired")
"""The states of a call that has been asked about, and never will start."""


class Ledger:
    """One process's view of one script."""

    def __init__(self, call: Call, attempt: Attempt, records: Sequence[CallRecord], follows_failure: bool) -> None:
        self.call, self._attempt = call, attempt
        self.records: dict[str, CallRecord] = {record.key: record for record in records}
        """The records of its calls as they stood when it started or resumed, and the requests that it has made."""
        self.is_atomic = bool(call.arguments.get("atomic"))
        self.is_resumed = bool(self.progress)
        now = call.context.store.now()
        local = datetime.fromtimestamp(now, UTC).astimezone()
        self.origin = self.progress or {"seed": token_hex(16), "started": now, "local_time": local.isoformat()}
        """What makes each run of it the same. A script that began under journal format 2 has no `local_time`."""
        self.seed: str = self.origin["seed"]
        self.position = latest_position(self.seed)
        self._follows_failure = follows_failure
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

    def unreached(self, state: str) -> list[CallRecord]:
        """List the records in a state whose calls the script has not come to."""
        reached = self.position.reached
        return [record for record in self.records.values() if record.state == state and record.key not in reached]

    def pending(self, first: Call) -> list[PendingCall]:
        """List the requests that wait besides the one for `first`."""
        now = self.call.context.store.now()
        others = [record for record in self.unreached("waiting") if record.key != first.key]
        return [record.pending for record in others if not record.is_overdue(now)]

    def child(self, request: ToolCall) -> Call:
        """Make the script's next call. Its key comes from what it asks, and how often the script has asked that.

        So an approval finds its call even if the real run makes other calls before it than the rehearsal did. The
        seed goes into the key, so that a secret argument cannot be guessed from it.
        """
        position = self.position
        text = canonical({"seed": self.seed, "tool": request.name, "arguments": request.arguments})
        digest = hashlib.sha256(text.encode()).hexdigest()[:20]
        position.asked[digest] += 1
        position.counts[request.name] += 1
        position.argument_characters += len(text)
        child = self.call.child(f"{digest}-{position.asked[digest]}", request)
        request.id = str(child.key)
        return child._replace(occurrence=position.asked[digest]) if self._follows_failure else child

    async def admit(self, child: Call) -> Call:
        """Prepare for a call that keeps a record of its own, and tie it to the script's record."""
        if not self.progress or (self._unstored and self.is_replayable):
            await self.commit(with_answers=self.is_replayable)
        return child._replace(guard=self.record)

    def keep(self, reads: Sequence[Read]) -> None:
        """Add the answers to plain reads to the next commit."""
        self._unstored += reads

    def tools_read(self) -> list[str]:
        """Name the reads that the script has made. It makes them again before it goes on, so it needs them."""
        names = {*self.progress.get("reads", ()), *self.position.counts}
        return sorted(name for name in names if self.call.tool.settings.bind(name).is_read)

    async def outdate(self, keys: Collection[str]) -> list[Change]:
        """Give the changes that discard the answers to these reads, so that a resume makes them again."""
        self._unstored = [read for read in self._unstored if read.call.key not in keys]
        stored = await self.call.in_store(self.call.context.store.calls_by_key, keys)
        return [(record, [lifecycle.Outdated()]) for record in stored.values() if record.state == "done"]

    async def commit(self, changes: Sequence[Change] = (), *, with_answers: bool = True, **progress: object) -> None:
        """Store the answers that were kept, `changes` and `progress`, all or none."""
        own: list[Change] = []
        if progress or not self.progress:
            own = [(self.record, [lifecycle.Progressed(progress if self.progress else self.origin | progress)])]
        reads = self._unstored if with_answers else []
        answers = [(self.records.get(new.key, new), [event]) for new, event in map(Read.as_stored, reads)]
        everything, guard = [*own, *answers, *changes], None if own else self.record
        stored = await self.call.in_store(self.call.context.store.apply_all, everything, guard)
        if stored is None:
            raise ParentChanged
        if own:
            self._attempt.see(stored[0])
        self.records.update((record.key, record) for record in stored[len(own) + len(answers) :])
        reads.clear()
