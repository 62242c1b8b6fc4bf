"""The rest of a script, from its first call that needs approval: reads run, writes do not, and all is asked at once."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from toolrail.calls import ToolResult
from toolrail.errors import Denied, ToolErrorType
from toolrail.execution import recording
from toolrail.execution.budgets import charges_of
from toolrail.execution.call import Call, Suspended
from toolrail.execution.pipeline import run_call
from toolrail.execution.review import plans
from toolrail.journal import lifecycle
from toolrail.journal.serialization import dump_budget_charge, dump_result
from toolrail.rendering import clip
from toolrail.scripts.earlier import EarlierWrites
from toolrail.scripts.interpreter import Interpreter
from toolrail.scripts.ledger import Ledger
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.prelude import ResultNeeded
from toolrail.scripts.reads import run_reads
from toolrail.scripts.real_run import Waiting, require_reversible
from toolrail.scripts.sandbox import Raised

_NEEDS_RESULT = "the script needs the result of a call that has not run, and is rehearsed only that far."


class Rehearsal:
    """It stores nothing until it has ended, and never what it read: that may depend on a write that was not made."""

    def __init__(self, ledger: Ledger, earlier: EarlierWrites, atomic: bool, first: Waiting) -> None:
        self._ledger, self._earlier, self._atomic, self._first = ledger, earlier, atomic, first
        history = copy(ledger.call.context.history)
        history.latest = {}  # Writes that are not made here will come between.
        self._context = replace(ledger.call.context, history=history, emit=None, approver=None)
        self._requests = list(first.requests)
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
        await self._ledger.commit([*self._requests, *withdrawals], rehearsal=self._findings)

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        self._context.check_stop()
        for child in children:
            child.context = self._context
        results = await run_reads(children)
        for child, result in zip(children, results, strict=True):
            if child.tool.settings.audit_reads:
                await child.backend.blocking(
                    partial(child.journal.log, recording.new_record(child), lifecycle.Read(dump_result(result)))
                )
        return results

    async def call(self, child: Call) -> ToolResult | None:
        self._context.check_stop()
        child.earlier_result = await self._earlier.result_of(child)
        require_reversible(child, self._atomic)
        if not self._needs_middleware(child):
            child.tool = child.tool.settings.without_middleware().bind(child.name)
        child.context, child.is_preview, child.requests = self._context, True, []
        child.guard = self._ledger.call.attempt.record
        outcome = await run_call(child)
        self._requests += child.requests
        if isinstance(outcome, ToolResult) and not _is_over_budget(child, outcome):
            return outcome
        self._note(child)
        if not (child.requests or child.identity in self._ledger.records):
            charges = list(map(dump_budget_charge, charges_of(child)))
            self._findings["unasked"].append((str(child.identity), child.name, charges))
        return None if isinstance(outcome, Suspended) else outcome

    def _needs_middleware(self, child: Call) -> bool:
        """Tell whether a person may be shown the call's arguments, or the script be given an earlier call's result."""
        may_repeat = any(earlier.name == child.name for earlier in self._context.history.in_doubt.values())
        return bool(child.tool.options.approve or child.earlier_result or may_repeat)

    def _note(self, child: Call) -> None:
        self._reached.add(child.identity)
        irreversible = self._findings["irreversible"]
        if not (child.tool.options.undo or child.name in irreversible):
            irreversible.append(child.name)


def _is_over_budget(child: Call, result: ToolResult) -> bool:
    """Such a call will be refused, but counts towards the plan's budget, so that the person learns of it."""
    error = result.error
    is_refusal = error is not None and error.type is ToolErrorType.PERMISSION and not isinstance(error, Denied)
    return is_refusal and bool(child.tool.options.budget)
