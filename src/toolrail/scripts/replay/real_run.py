"""A script's real calls: answered from the store as far as that goes, and made from there on.

A resumed script must come to every call that it made before, ahead of any new one. If it does not, its later steps
would rest on other facts than its earlier ones, so it is stopped.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.calls import ToolResult
from toolrail.errors import Denied
from toolrail.execution.call import EDITED, OVERRULED, Barrier, Call, Suspended, is_unknown
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.pipeline import run_attempt
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.policies.requests import DraftRequests
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_result
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.replay.ledger import ASKED, REFUSED, Ledger
from toolrail.scripts.replay.reads import run_reads

_DENIED = Barrier("an earlier call of its script was denied", spares_reads=True, spares_approved=True)
_UNPLANNED = Barrier("the plan that was approved did not have it", spares_reads=True, spares_approved=True)


@dataclass(eq=False)
class Waiting(Exception):
    """The script has come to a call that waits. If its request for approval is new, `drafts` has it, unstored."""

    child: Call
    record: CallRecord | None
    wait: Suspended
    drafts: DraftRequests


class RealRun:
    """It is the interpreter's host until the script ends or waits."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._position = ledger, ledger.position
        unreached = ledger.records.keys() - ledger.position.reached
        self._to_replay = {key for key in unreached if _was_made(ledger.records[key])}

    def require_replayed(self) -> None:
        """Raise unless the script has made every call that it had made before."""
        if self._to_replay:
            raise ScriptStopped("The script was resumed, and did not make the calls that it had made before.")

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        replayed = ((child.key, self._replay(child)) for child in children)
        results = {key: result for key, result in replayed if result}
        new = [child for child in children if child.key not in results]
        if new:
            self._before_new_call()
            ledger, reads = self._ledger, await run_reads(new)
            if ledger.call.context.can_wait or ledger.is_replayable:
                ledger.keep(reads)
            if ledger.is_replayable:
                await ledger.commit()
            results.update((read.call.key, read.result) for read in reads)
        self._position.recent_reads += results
        return [self._note(child, results[child.key]) for child in children]

    async def call(self, child: Call) -> ToolResult:
        result = self._replay(child) or await self._make(child)
        if (is_unknown(result) and not child.tool.is_read) or result.details.in_doubt:
            raise ScriptStopped(f"The outcome of a call of {child.name} is unknown, so the script was stopped.")
        if result.details.is_edited and not result.error:
            self._position.barrier = EDITED
        if result.details.was_overruled:
            self._position.barrier = OVERRULED
        if not isinstance(result.error, Denied):
            self._position.recent_reads.clear()
        elif policies_of(child.tool).may_ask:  # Nobody is asked again about a call that the run has had denied.
            self._position.barrier = _DENIED
        return self._note(child, result)

    def _note(self, child: Call, result: ToolResult) -> ToolResult:
        self._position.reached.add(child.key)
        if result.error and not isinstance(result.error, Denied):
            self._position.failed[child.name] += 1
        return result

    def _replay(self, child: Call) -> ToolResult | None:
        record = self._ledger.records.get(child.key)
        if not (record and record.state == "done" and record.result):
            return None
        if child.tool.settings.middleware and record.claim and not record.result.get("filtered_by"):
            return None  # It came late, or from a person, and has yet to pass middleware.
        if record.claim and policies_of(child.tool).remembers(child.context):
            return None  # The process that made it may have died before the policies were told.
        self._to_replay.discard(record.key)
        if record.subject.edits and record.has_succeeded:
            self._position.barrier = EDITED
        return load_result(record.result)

    def _before_new_call(self) -> None:
        self.require_replayed()
        self._ledger.call.context.check_stop()

    async def _make(self, child: Call) -> ToolResult:
        record = self._ledger.records.get(child.key)
        # A call that was refused is answered from its record too, so later calls may well have been made already.
        if child.key in self._to_replay or (record and record.state in (*REFUSED, "done")):
            self._to_replay.discard(child.key)
        else:
            self._before_new_call()
            child = child._replace(barrier=self._position.barrier or self._beyond_plan(child))
        child.tool.require_dependencies(child.context.deps)
        child = await self._ledger.admit(child)
        drafts = DraftRequests()
        attempt = Attempt(child, drafts=drafts)
        outcome = await run_attempt(attempt)
        if isinstance(outcome, Suspended):
            raise Waiting(child, attempt.record, outcome, drafts)
        if attempt.record and attempt.record.state in REFUSED:  # The script may catch that, and go on regardless.
            self._position.barrier = _DENIED
        return outcome

    def _beyond_plan(self, child: Call) -> Barrier | None:
        """Hold back a write if a plan that looked complete had fewer of its tool, whatever led the script to it."""
        planned = (self._ledger.progress.get("rehearsal") or {}).get("counts")
        is_beyond = planned and self._position.counts[child.name] > planned.get(child.name, 0)
        return _UNPLANNED if is_beyond else None


def _was_made(record: CallRecord) -> bool:
    """A request that has only been made or refused may come from a rehearsal, and be of a call that never comes."""
    was_denied = record.result and record.result["error"] and record.result["error"]["denied"]
    return record.state not in ("new", *ASKED, *REFUSED) and not was_denied
