"""The rest of a script, from its first call that needs approval: reads run, writes do not, and all is asked at once."""

from collections.abc import Sequence
from dataclasses import replace

from toolrail.calls import ToolResult
from toolrail.execution.call import Call, Outcome, Suspended
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.pipeline import run_attempt
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.policies.budget import charges_of
from toolrail.execution.review import plans
from toolrail.journal import lifecycle
from toolrail.journal.budgets import BudgetExceeded
from toolrail.journal.serialization import dump_budget_charge
from toolrail.rendering import clip
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.replay.interpreter import Interpreter
from toolrail.scripts.replay.ledger import Ledger
from toolrail.scripts.replay.reads import run_reads
from toolrail.scripts.replay.real_run import Waiting, require_reversible
from toolrail.scripts.sandbox.prelude import ResultNeeded
from toolrail.scripts.sandbox.process import Raised

_NEEDS_RESULT = "the script needs the result of a call that has not run, and is rehearsed only that far."


class Rehearsal:
    """It stores nothing until it has ended, and never what it read: that may depend on a write that was not made."""

    def __init__(self, ledger: Ledger, atomic: bool, first: Waiting) -> None:
        self._ledger, self._atomic, self._first = ledger, atomic, first
        self._context = replace(ledger.call.context, emit=None, approver=None)
        self._drafts = first.drafts
        self._findings: plans.Findings = {"unasked": [], "irreversible": [], "stop": ""}
        self._reached: set[str] = set()

    async def run(self, interpreter: Interpreter, reached: set[str]) -> None:
        """Rehearse, and store the plan. `reached` has the keys of the calls before the first that waits."""
        self._note(self._first.child)
        try:
            end = await interpreter.run(await interpreter.pass_over(self._first.child), self)
            stop = f"the rehearsal failed. {end.message}" if isinstance(end, Raised) else ""
        except ResultNeeded:
            stop = _NEEDS_RESULT
        except ScriptStopped as stopped:
            stop = f"the rehearsal failed. {stopped}"
        self._findings["stop"] = clip(stop, 1000)
        reached = reached | self._reached
        records = () if stop else self._ledger.records.values()
        stale = [record for record in records if record.state == "waiting" and record.key not in reached]
        withdrawals = [(record, [lifecycle.Withdrawn()]) for record in stale]
        await self._ledger.commit([*self._drafts.changes, *withdrawals], rehearsal=self._findings)

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        self._context.check_stop()
        reads = await run_reads([child._replace(context=self._context) for child in children])
        for read in reads:
            if read.call.tool.settings.audit_reads:
                await read.call.in_store(self._context.store.log, *read.as_stored())
        return [read.result for read in reads]

    async def call(self, child: Call) -> ToolResult | None:
        self._context.check_stop()
        require_reversible(child, self._atomic)
        asked_before = len(self._drafts.changes)
        child = child._replace(context=self._context, guard=self._ledger.record, barrier=self._first.child.barrier)
        child, outcome = await self._preview(child)
        # A call that is over budget will be refused, but counts towards the plan, so that the person learns of it.
        if isinstance(outcome, ToolResult) and not isinstance(outcome.error, BudgetExceeded):
            return outcome
        self._note(child)
        if len(self._drafts.changes) == asked_before and child.key not in self._ledger.records:
            charges = list(map(dump_budget_charge, charges_of(child)))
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
        self._reached.add(child.key)
        irreversible = self._findings["irreversible"]
        if not (child.tool.options.undo or child.name in irreversible):
            irreversible.append(child.name)
