"""A script's real calls: answered from the journal as far as that goes, and made from there on."""

from collections import Counter
from collections.abc import Sequence

from toolrail.calls import ToolResult
from toolrail.errors import Denied
from toolrail.execution.call import EDITED, Barrier, Call, Suspended, is_unknown
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.pipeline import run_attempt
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.policies.requests import DraftRequests
from toolrail.journal.serialization import load_result
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.replay.ledger import ASKED, Ledger
from toolrail.scripts.replay.reads import run_reads

_UNREACHED = ("new", *ASKED, "denied", "expired")
"""A record in one of these states may come from a rehearsal, and be of a call that the script never makes."""


class Strayed(ScriptStopped):
    def __init__(self) -> None:
        super().__init__("The script was resumed, and did not make the calls that it had made before. It was stopped.")


class Waiting(Exception):
    """The script has come to a call that waits."""

    def __init__(self, child: Call, wait: Suspended, drafts: DraftRequests) -> None:
        self.child, self.wait = child, wait
        self.drafts = drafts
        """Its request for approval, if that is new. It has not been stored."""


class RealRun:
    def __init__(self, ledger: Ledger, atomic: bool) -> None:
        self._ledger, self._atomic = ledger, atomic
        self._to_replay = {key for key, record in ledger.records.items() if record.state not in _UNREACHED}
        self.reached: set[str] = set()
        """The keys of its calls so far, but for the plain reads."""
        self.failed: Counter[str] = Counter()
        """By tool, the calls that failed for another reason than a denial."""
        self.barrier: Barrier | None = None
        """It is set once a call has run with a person's changes, which the script's later writes know nothing of."""

    def require_replayed(self) -> None:
        """Raise unless the script has made every call that it had made before."""
        if self._to_replay:
            raise Strayed

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        results = list(map(self._replay, children))
        new = [child for child, result in zip(children, results, strict=True) if result is None]
        if new:
            self._before_new_call()
            fresh = iter(await self._read(new))
            results = [result or next(fresh) for result in results]
        self.failed.update(result.name for result in results if result and result.error)
        return list(filter(None, results))

    async def call(self, child: Call) -> ToolResult:
        result = self._replay(child) or await self._make(child)
        self.reached.add(child.key)
        if (is_unknown(result) and not child.tool.is_read) or result.details.in_doubt:
            raise ScriptStopped(f"The outcome of a call of {child.name} is unknown, so the script was stopped.")
        if self._atomic and isinstance(result.error, Denied):
            raise ScriptStopped(f"{child.name}: {result.error.message} The script is atomic.")
        if result.error and not isinstance(result.error, Denied):
            self.failed[child.name] += 1
        return result

    def _replay(self, child: Call) -> ToolResult | None:
        record = self._ledger.records.get(child.key)
        if not (record and record.state == "done" and record.result):
            return None
        if child.tool.settings.middleware and record.claim and not record.result.get("filtered_by"):
            return None  # It came late, or from a person, and has yet to pass middleware.
        if policies_of(child.tool).remembers:
            return None  # The process that made it may have died before the policies were told.
        self._to_replay.discard(record.key)
        if (record.subject.edits and record.has_succeeded) or record.result.get("is_edited"):
            self.barrier = EDITED
        return load_result(record.result)

    def _before_new_call(self) -> None:
        self.require_replayed()
        self._ledger.call.context.check_stop()

    async def _read(self, children: Sequence[Call]) -> list[ToolResult]:
        ledger, reads = self._ledger, await run_reads(children)
        if ledger.call.context.can_wait or ledger.is_replayable:
            ledger.keep(reads)
        if ledger.is_replayable:
            await ledger.commit()
        return [read.result for read in reads]

    async def _make(self, child: Call) -> ToolResult:
        record = self._ledger.records.get(child.key)
        # A call that was refused is answered from its record too, so later calls may well have been made already.
        is_answered = child.key in self._to_replay or (record and record.state in ("denied", "expired"))
        self._to_replay.discard(child.key)
        if not is_answered:
            self._before_new_call()
        require_reversible(child, self._atomic)
        child.tool.require_dependencies(child.context.deps)
        child = await self._ledger.admit(child._replace(barrier=None if is_answered else self.barrier))
        drafts = DraftRequests()
        outcome = await run_attempt(Attempt(child, drafts=drafts))
        if isinstance(outcome, Suspended):
            raise Waiting(child, outcome, drafts)
        if outcome.details.is_edited and not outcome.error:
            self.barrier = EDITED
        return outcome


def require_reversible(child: Call, atomic: bool) -> None:
    if atomic and child.tool.is_known and not (child.tool.is_read or child.tool.options.undo):
        raise ScriptStopped(f"{child.name} cannot be undone, so an atomic script may not call it.")
