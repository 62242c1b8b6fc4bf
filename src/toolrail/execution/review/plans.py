"""A script's calls that wait for approval, summed up for one review. A plan is read from the journal alone."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, NotRequired, TypedDict

from toolrail.calls import PendingCall
from toolrail.execution.policies import budget as budgets
from toolrail.journal.budgets import EXACT
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Charge
from toolrail.journal.serialization import load_budget_charge


class Findings(TypedDict):
    """What a script's record keeps of its latest rehearsal, besides the requests for approval."""

    unasked: list[tuple[str, str, list[Any]]]
    """The key, the tool and the stored charges of each call that nobody is asked about."""
    irreversible: list[str]
    """The tools that cannot be undone."""
    stop: str
    """Why the script may make more writes than these, if it may."""
    counts: NotRequired[dict[str, int]]
    """By tool, how many calls the whole script makes. It is empty if more may follow."""
    keeps_reads: NotRequired[bool]
    """Whether the script's latest reads stand, and are not made again when it resumes."""


@dataclass(frozen=True, slots=True)
class PlannedTool:
    """One tool's part of a plan."""

    name: str
    count: int
    """How many calls of it are still to run: those that wait, those that are approved, and those that need not be."""
    waiting: int
    totals: Mapping[str, Decimal]
    """The sum of each budgeted amount, by its name."""
    can_undo: bool

    def __str__(self) -> str:
        totals = "".join(f", {amount:,f} {unit} in all" for unit, amount in self.totals.items())
        asked = "" if self.waiting == self.count else f" ({self.waiting or 'none'} to approve)"
        return f"{self.count:,} x {self.name}{asked}{totals}; {'each' if self.can_undo else 'none'} can be undone"


@dataclass(frozen=True, slots=True)
class PlannedBudget:
    """What a plan would spend of one budget, and what is left of that now."""

    label: str
    amount: Decimal
    left: Decimal
    limit: Decimal
    shares: Mapping[str, Decimal] = field(default_factory=dict, repr=False, compare=False)
    """Each call's part of `amount`, by the call's key."""

    @property
    def is_exceeded(self) -> bool:
        return self.amount > self.left

    def __str__(self) -> str:
        return f"{self.amount:,f} of the {self.left:,f} that is left of {self.limit:,f} {self.label}"


@dataclass(frozen=True, slots=True)
class Plan:
    """What a script would do if its pending calls were approved. Printing it gives a summary.

    A plan can ask again for these reasons:

    - The data has changed. Before its first write, an approved plan makes its reads again, and asks about any call that
      now differs. It checks only once, or data that always changes, such as an exchange rate, would never pass.
    - Somebody else has made an identical call while it waited. This makes up for stale data, since a read is not made
      again if the script has written something after it.
    - The rehearsal could not see everything. It stops where the script branches on a write's result or passes it to a
      tool, and it misses a write under `except`. `more_may_follow` is then true.
    - The script has gone beyond a plan that looked complete. The first extra call of a tool then asks.
    - A person has edited or denied a call. Later writes that nobody approved then ask too.

    If the executor has an `approver`, it is asked call by call instead. Middleware sees rehearsed reads and rehearsed
    calls of tools with `approve`, and sees them again in the real run.
    """

    key: str
    """The key of the script's own call."""
    tools: Sequence[PlannedTool]
    budgets: Sequence[PlannedBudget]
    pending: Sequence[PendingCall] = field(repr=False)
    """The calls to approve or deny, in the script's order."""
    code: str = field(repr=False)
    atomic: bool = False
    made: int = 0
    """How many writes the script has made already."""
    note: str = ""
    """Why the script may make more writes than the plan has, if it may."""
    run_id: str | None = None
    caller: str | None = None
    tenant: str | None = None

    @property
    def ticket(self) -> str:
        """The plan's name. It changes when the plan does, so nobody approves calls that they were not shown."""
        keys = "\n".join(call.key for call in self.pending)
        return CallKey(self.key).plan_ticket(hashlib.sha256(keys.encode()).hexdigest()[:10])

    @property
    def more_may_follow(self) -> bool:
        """Whether the script may make writes that the plan does not have. `note` says why."""
        return bool(self.note)

    @property
    def warnings(self) -> list[str]:
        """Say what a person should know besides the calls."""
        lines = [f"Over budget: it needs {budget}." for budget in self.budgets if budget.is_exceeded]
        notes = Counter(call.note for call in self.pending if call.note)  # Such as that a call is a repeat.
        lines += [f"For {count:,} of the calls: {note}" for note, count in notes.items()]
        lines += [f"Writes made already: {self.made:,}."] if self.made else []
        return [*lines, f"More may follow: {self.note}"] if self.note else lines

    def __str__(self) -> str:
        return "\n".join([*map(str, self.tools), *self.warnings])


class _Step(NamedTuple):
    key: str
    name: str
    charges: Sequence[Charge]
    is_waiting: bool = False


def plan_of(store: Store, key: str) -> Plan | None:
    """Read the plan of the script whose call has this key. None unless calls of it wait for approval."""
    script = store.call(key)
    return _plan(store, script) if script else None


def plans_among(store: Store, records: Iterable[CallRecord]) -> list[Plan]:
    """Read the plans that these calls are part of."""
    parents = dict.fromkeys(record.parent for record in records if record.parent and record.state == "waiting")
    plans = (plan_of(store, parent) for parent in parents)
    return list(filter(None, plans))


def plan_of_run(store: Store, run_id: str) -> Plan | None:
    """Read the plan of the first script in a run that has one."""
    plans = (_plan(store, script) for script in store.calls(run_id=run_id, states=["delegated"]))
    return next(filter(None, plans), None)


def tickets_to_deny(store: Store, key: str) -> list[str]:
    """List what a denial of a whole plan must deny. That includes its approved calls, which would otherwise run."""
    return [call.ticket for call in store.calls(parent=key, states=["waiting", "ready"])]


def is_reviewed_as_plan(record: CallRecord) -> bool:
    """Tell whether the requests for approval under this call make a plan. It stays so once the script has ended."""
    return "rehearsal" in (record.progress or {})


def amounts_of(charges: Iterable[Charge]) -> dict[str, Decimal]:
    """Give a call's budgeted amounts by name. One may count against several budgets, such as a day's and a month's."""
    return {budgets.unit_of(charge): charge.amount for charge in charges}


def _plan(store: Store, script: CallRecord) -> Plan | None:
    rehearsal: Findings | None = (script.progress or {}).get("rehearsal")
    if not rehearsal or script.state != "delegated":
        return None
    children, now = store.calls(parent=script.key), store.now()
    asked = [child for child in children if child.state in ("waiting", "ready") and not child.is_overdue(now)]
    pending = [child.pending for child in asked if child.state == "waiting"]
    if not pending:
        return None
    recorded = {child.key for child in children}
    steps = [_Step(str(child.key), child.name, child.charges, child.state == "waiting") for child in asked]
    for key, name, charges in rehearsal["unasked"]:
        if key not in recorded:
            steps.append(_Step(key, name, list(map(load_budget_charge, charges))))
    return Plan(
        str(script.key),
        _by_tool(steps, rehearsal["irreversible"]),
        _by_budget(store, steps),
        pending,
        script.subject.shown["code"],
        bool(script.subject.shown.get("atomic")),
        sum(record.is_made_write for record in (*children, *_inner_calls(store, children))),
        rehearsal["stop"],
        script.run_id,
        script.caller,
        script.tenant,
    )


def _inner_calls(store: Store, children: Sequence[CallRecord]) -> list[CallRecord]:
    """Read the calls of the agents that a script has called. Only an agent's result has charges for tokens."""
    agents = [child for child in children if child.result and child.result.get("charges")]
    runs = {agent.run_id or agent.key.sub_run() for agent in agents}
    keys = {agent.key for agent in agents}
    return [each for run in runs for each in store.calls(run_id=run) if keys.intersection(each.key.agent_calls())]


def _by_tool(steps: Sequence[_Step], irreversible: Sequence[str]) -> list[PlannedTool]:
    totals: dict[str, dict[str, Decimal]] = defaultdict(dict)
    for step in steps:
        for unit, amount in amounts_of(step.charges).items():
            totals[step.name][unit] = EXACT.add(totals[step.name].get(unit, 0), amount)
    waiting = Counter(step.name for step in steps if step.is_waiting)
    counts = Counter(step.name for step in steps).items()
    return [PlannedTool(name, count, waiting[name], totals[name], name not in irreversible) for name, count in counts]


def _by_budget(store: Store, steps: Sequence[_Step]) -> list[PlannedBudget]:
    charges_by_budget: dict[object, dict[str, Charge]] = defaultdict(dict)
    now = store.now()
    for step in steps:
        for charge in (budgets.as_of(charge, now) for charge in step.charges):
            charges_by_budget[charge.account, charge.limit, *charge.tools][step.key] = charge
    planned = []
    for charges in charges_by_budget.values():
        first = next(iter(charges.values()))
        shares = {key: charge.amount for key, charge in charges.items()}
        amount = reduce(EXACT.add, shares.values())
        planned.append(PlannedBudget(first.label, amount, store.budget_left(first), first.limit, shares))
    return planned
