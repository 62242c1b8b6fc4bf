"""Makes a script's plan, and keeps it true while it waits. `execution/review/plans.py` reads it for people.

At the first call that needs approval the rest of the script is rehearsed: reads run, writes do not, and everything is
asked in one commit. A rehearsal can only guess, since a write may fail and a read may change. So three rules make sure
that what a person saw is what happens:

- The plan says that more may follow, unless the rehearsal reached the script's end and every write in its text.
- If it does not say so, a write beyond its counts is asked about. `RealRun` sees to that.
- The reads since the last write are made again on resume. A call that they change is asked about again.
"""

from collections.abc import Sequence
from dataclasses import replace

from toolrail.calls import ToolResult
from toolrail.execution.call import Call, Outcome, Suspended
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.pipeline import run_attempt
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.policies.budget import charges_of
from toolrail.execution.review.plans import Findings
from toolrail.journal import lifecycle
from toolrail.journal.budgets import BudgetExceeded
from toolrail.journal.lifecycle import Change
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_budget_charge
from toolrail.rendering import clip
from toolrail.scripts.limits import ScriptStopped, TooLarge
from toolrail.scripts.replay.interpreter import Interpreter
from toolrail.scripts.replay.ledger import Ledger
from toolrail.scripts.replay.reads import run_reads
from toolrail.scripts.replay.real_run import Waiting
from toolrail.scripts.sandbox.prelude import ResultNeeded


async def pause(ledger: Ledger, interpreter: Interpreter, waiting: Waiting) -> Suspended:
    """Store what a script needs in order to wait, with a new plan if it has come to a new request."""
    position = ledger.position
    findings: Findings | None = ledger.progress.get("rehearsal")
    changes: list[Change] = []
    if waiting.drafts.changes:
        made = position.reached.copy()
        findings, changes = await _Rehearsal(ledger, waiting).run(interpreter)
        position.reached = made
    elif waiting.record and waiting.record.state == "waiting" and position.recent_reads:
        changes = [(waiting.record, [])]  # The commit fails if another process has meanwhile acted on these reads.
    if changes and findings:
        outdated = set(() if findings.get("keeps_reads") else position.recent_reads)
        reads = ledger.tools_read()
        await ledger.commit([*changes, *await ledger.outdate(outdated)], rehearsal=findings, reads=reads)
    else:
        await ledger.commit()
    return Suspended([*waiting.wait.pending, *ledger.pending(waiting.child)])


async def withdraw_overtaken(ledger: Ledger) -> None:
    """Take back each approval whose call somebody else has made since it was asked for, so that it is asked again.

    This is for a script with reads that cannot be made again, because one of its writes has come after them.
    """
    call, store = ledger.call, ledger.call.context.store

    def is_overtaken(record: CallRecord) -> bool:
        identity = record.subject.identity
        if identity is None or record.round > 1:
            return False
        alike = store.alike_anywhere(identity.action, record.created)
        made_by_others = (other for other in alike if other.has_succeeded and other.parent != record.parent)
        return any(other.subject.resembles(identity) for other in made_by_others)

    if any(record.state == "done" and not record.sequence for record in ledger.records.values()):
        overtaken = await call.in_store(list, filter(is_overtaken, ledger.unreached("ready")))
        if overtaken:
            await ledger.commit([(record, [lifecycle.Withdrawn()]) for record in overtaken])


class _Rehearsal:
    """It stores nothing until it has ended, and never what it read: that may depend on a write that was not made."""

    def __init__(self, ledger: Ledger, first: Waiting) -> None:
        self._ledger, self._first, self._drafts = ledger, first, first.drafts
        self._context = replace(ledger.call.context, emit=None, approver=None)
        # If reads have just changed what was approved, the next approval stands. A rate may differ at every read.
        keeps_reads = bool(ledger.unreached("ready"))
        self._findings: Findings = {"unasked": [], "irreversible": [], "stop": "", "keeps_reads": keeps_reads}

    async def run(self, interpreter: Interpreter) -> tuple[Findings, list[Change]]:
        """Rehearse, and give what was found, with the requests to make and to withdraw."""
        self._note(self._first.child)
        stale = []
        try:
            await interpreter.run(await interpreter.pass_over(self._first.child), self)
            stale = self._ledger.unreached("waiting")
            stop = interpreter.describe_unreached_writes()
        except TooLarge:
            raise
        except ResultNeeded:
            stop = "the script needs the result of a call that has not run, and is rehearsed only that far."
        except ScriptStopped as stopped:
            stop = f"the rehearsal failed. {stopped}"
        self._findings["stop"] = clip(stop, 1000)
        self._findings["counts"] = {} if stop else dict(self._ledger.position.counts)
        return self._findings, [*self._drafts.changes, *((record, [lifecycle.Withdrawn()]) for record in stale)]

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        self._context.check_stop()
        reads = await run_reads([child._replace(context=self._context) for child in children])
        for read in reads:
            if read.call.tool.settings.audit_reads:
                await read.call.in_store(self._context.store.log, *read.as_stored())
        return [read.result for read in reads]

    async def call(self, child: Call) -> ToolResult | None:
        self._context.check_stop()
        ledger, asked_before = self._ledger, len(self._drafts.changes)
        child = child._replace(context=self._context, guard=ledger.record, barrier=ledger.position.barrier)
        child, outcome = await self._preview(child)
        # A call that is over budget will be refused, but counts towards the plan, so that the person learns of it.
        if isinstance(outcome, ToolResult) and not isinstance(outcome.error, BudgetExceeded):
            return outcome
        self._note(child)
        if len(self._drafts.changes) == asked_before and child.key not in ledger.records:
            charges = list(map(dump_budget_charge, await charges_of(child)))
            self._findings["unasked"].append((str(child.key), child.name, charges))
        return None if isinstance(outcome, Suspended) else outcome

    async def _preview(self, child: Call) -> tuple[Call, Outcome]:
        """Middleware sees a rehearsed write only if a person is shown its arguments, or the script gets a result."""
        settings = child.tool.settings
        if settings.middleware and not (policies_of(child.tool).may_ask or child.barrier):
            unwrapped = child._replace(tool=settings.without_middleware().bind(child.name))
            attempt = Attempt(unwrapped, is_preview=True, drafts=self._drafts)
            outcome = await run_attempt(attempt)
            if not attempt.replayed:
                return attempt.call, outcome
        attempt = Attempt(child, is_preview=True, drafts=self._drafts)
        outcome = await run_attempt(attempt)
        return attempt.call, outcome

    def _note(self, child: Call) -> None:
        self._ledger.position.reached.add(child.key)
        irreversible = self._findings["irreversible"]
        if not (child.tool.options.undo or child.name in irreversible):
            irreversible.append(child.name)
