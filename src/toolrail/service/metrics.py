"""Metrics of what waits, what was decided and what was spent.

Each is read from the journal when it is collected, and nothing is counted in memory. So every replica reports the same,
a restart loses nothing, and decisions that were made on the command line count too.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias
from weakref import WeakSet

from toolrail.execution import BudgetUse, ToolExecutor, budget_uses
from toolrail.journal.search import View
from toolrail.journal.tallies import Backlog
from toolrail.utils.extras import needs_extra

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Meter

Labels: TypeAlias = dict[str, str]
Points: TypeAlias = list[tuple[float, Labels]]

EVERYTHING = View(None, None, every_tenant=True)


class Metrics:
    """The metrics of one journal, as far as `view` reaches. Its methods block."""

    def __init__(self, executor: ToolExecutor, view: View = EVERYTHING) -> None:
        assert executor.journal
        self._journal, self._settings, self._view = executor.journal, executor.settings, view

    def publish(self) -> None:
        """Offer them to the program's own OpenTelemetry provider, if it uses one, until `withdraw`."""
        if "opentelemetry.metrics" in sys.modules:
            _published().add(self)

    def withdraw(self) -> None:
        if "opentelemetry.metrics" in sys.modules:
            _published().discard(self)

    def as_prometheus_text(self) -> bytes:
        """Collect them once, apart from any provider that the program has set up."""
        with needs_extra("metrics"):
            from opentelemetry.exporter.prometheus import PrometheusMetricReader
            from opentelemetry.sdk.metrics import MeterProvider
            from prometheus_client import CollectorRegistry, generate_latest

        # They are read first. OpenTelemetry swallows a failure, and a page with gaps would say that nothing waits.
        points = {instrument: instrument.read(self) for instrument in _INSTRUMENTS}
        registry = CollectorRegistry()
        reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=registry)
        provider = MeterProvider([reader], shutdown_on_exit=False)
        _register(provider.get_meter("toolrail"), points.__getitem__)
        try:
            return generate_latest(registry)
        finally:
            provider.shutdown()

    def pending_calls(self) -> Points:
        return [(group.size, _labels_of(group)) for group in self._backlog()]

    def pending_age(self) -> Points:
        return [(self._journal.now() - group.oldest, _labels_of(group)) for group in self._backlog()]

    def unknown_calls(self) -> Points:
        """Give one point, which is there even at 0, so that an alert can tell that from a replica that is gone."""
        return [(sum(group.size for group in self._backlog() if group.waits_for == "outcome"), {})]

    def decisions(self) -> Points:
        counts = self._journal.tallies.decisions(self._view)
        return [(count, {"tool": tool, "decision": kind}) for tool, kind, count in counts]

    def budget_spent(self) -> Points:
        return [(float(sum(use.spent for use in uses)), labels) for labels, uses in self._budgets()]

    def budget_utilization(self) -> Points:
        return [(float(max(use.share for use in uses)), labels) for labels, uses in self._budgets()]

    def _backlog(self) -> list[Backlog]:
        self._journal.list_lost_claims()
        return self._journal.tallies.backlog(self._view)

    def _budgets(self) -> list[tuple[Labels, list[BudgetUse]]]:
        """Group the accounts of each budget and tenant. A label for each owner would make a series for each user."""
        groups = defaultdict(list)
        for use in budget_uses(self._settings, self._journal.tallies.accounts(), self._journal.now()):
            if self._view.every_tenant or use.tenant == self._view.tenant:
                groups[use.label, ",".join(use.tools), use.tenant or ""].append(use)
        return [(dict(zip(("budget", "tools", "tenant"), key, strict=True)), uses) for key, uses in groups.items()]


class _Instrument(NamedTuple):
    name: str
    unit: str
    description: str
    read: Callable[[Metrics], Points]
    is_counter: bool = False


_INSTRUMENTS = [
    _Instrument("pending.calls", "{call}", "Calls that wait for an answer", Metrics.pending_calls),
    _Instrument("pending.age", "s", "The age of the oldest call that waits", Metrics.pending_age),
    _Instrument("unknown.calls", "{call}", "Writes whose outcome is unknown", Metrics.unknown_calls),
    _Instrument("decisions", "{decision}", "People's answers in the audit", Metrics.decisions, is_counter=True),
    _Instrument("budget.spent", "", "What a budget's current period has spent", Metrics.budget_spent),
    _Instrument("budget.utilization", "", "The share spent by a budget's fullest owner", Metrics.budget_utilization),
]


@cache
def _published() -> WeakSet[Metrics]:
    """Give the set that the program's provider reads. It takes each instrument only once, so services share them."""
    from opentelemetry.metrics import get_meter

    published = WeakSet[Metrics]()

    def read(instrument: _Instrument) -> Points:
        return [point for source in list(published) for point in instrument.read(source)]

    _register(get_meter("toolrail"), read)
    return published


def _register(meter: "Meter", read: Callable[[_Instrument], Points]) -> None:
    from opentelemetry.metrics import Observation

    def observe(instrument: _Instrument, _: "CallbackOptions") -> list[Observation]:
        return [Observation(value, labels) for value, labels in read(instrument)]

    for each in _INSTRUMENTS:
        details = f"toolrail.{each.name}", [partial(observe, each)], each.unit, each.description
        if each.is_counter:
            meter.create_observable_counter(*details)
        else:
            meter.create_observable_gauge(*details)


def _labels_of(group: Backlog) -> Labels:
    return {"tool": group.name, "waits_for": group.waits_for}
