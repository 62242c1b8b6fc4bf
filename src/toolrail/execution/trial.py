"""What the calls in an audit would have met under another policy. No tool runs, and the journal is only read.

Each call is put to the real policies, at its own time, against a scratch store in which the budgets fill up as they
would have. A call that would wait is taken to be answered as it was then, or else to be approved.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from toolrail.calls import ToolCall
from toolrail.execution.call import Call
from toolrail.execution.context import RunContext
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.policies.assessment import policies_of
from toolrail.execution.stored_form import new_record, subject_of
from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import AuditEvent, Claim
from toolrail.journal.serialization import dump_result
from toolrail.journal.store import Journal
from toolrail.runtime.backends import THREAD, run_sync

Fate = Literal["ran", "waited", "refused", "not judged"]

_FATES: dict[str, Fate] = {"started": "ran", "read": "ran", "requested": "waited", "refused": "refused"}
_WITHOUT_EFFECT = ("denied", "expired", "failed")


@dataclass(slots=True)
class Trial:
    """One recorded call, with what it met and what it would meet."""

    event: AuditEvent
    met: Fate
    would_meet: Fate = "not judged"
    reason: str = ""
    spends: bool = True


def try_policies(executor: ToolExecutor, events: Iterable[AuditEvent]) -> Iterator[Trial]:
    """Judge each call of these events, oldest first, by the policies of the executor's tools."""
    now = 0.0
    scratch = Journal(None, clock=lambda: now)
    try:
        for trial in _recorded_calls(events):
            now = trial.event.at
            try:
                trial.would_meet, trial.reason = run_sync(_judge(executor, scratch, trial))
            except Exception as error:  # The tool has changed, or the policy needs what the audit does not hold.
                trial.reason = str(error)
            yield trial
    finally:
        scratch.close()


def _recorded_calls(events: Iterable[AuditEvent]) -> Iterable[Trial]:
    trials: dict[str, Trial] = {}
    for event in events:
        trial = trials.get(event.key)
        # A call that was refused for its arguments, its order or as a repeat would be so under any policy.
        is_for_policy = event.type != "refused" or event.details.get("error") == "permission"
        if trial is None and event.type in _FATES and is_for_policy:
            trials[event.key] = Trial(event, _FATES[event.type])
        elif trial and event.type in ("started", *_WITHOUT_EFFECT):
            trial.spends = event.type == "started"
    return trials.values()


async def _judge(executor: ToolExecutor, scratch: Journal, trial: Trial) -> tuple[Fate, str]:
    event = trial.event
    tool = executor.settings.find_anywhere(event.name)
    if tool is None:
        return "not judged", "The target has no such tool."
    if event.details.get("erased"):
        return "not judged", "Its arguments have been erased."
    deps = {} if event.tenant is None else {"tenant": event.tenant}
    context = RunContext(scratch, executor.settings, deps, event.caller, event.tenant, exchange=event.run_id)
    call = Call(ToolCall("", event.name, event.arguments), tool, context, THREAD, CallKey(event.key))
    call = call.with_arguments(event.arguments)
    assessment = await policies_of(tool).assess(call, None)
    if assessment.refusal:
        return "refused", assessment.refusal.result.content
    if assessment.charges and trial.spends:
        claimed = lifecycle.Claimed(subject_of(call), Claim("trial", "", None), assessment.charges)
        scratch.apply(new_record(call), claimed, lifecycle.Finished(dump_result(call.succeeded(None))))
    return "waited" if assessment.asks else "ran", ""
