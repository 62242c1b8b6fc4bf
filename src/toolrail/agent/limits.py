"""A run's limits on turns, tokens and cost.

An inner agent's usage reaches the outer run only with its result, which is too late to stop it. So each run has a meter
that knows the meters of the inner runs under way, and a run asks for a turn only while its own meter and every one
above it has room. A limit is checked between requests, so the requests that are under way may pass it.
"""

from decimal import Decimal
from threading import Lock

from toolrail.agent.run import Status
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Limits
from toolrail.models.prices import cost_of
from toolrail.transcript import NO_USAGE, RequestCharge
from toolrail.utils.checks import require_positive

_UNKNOWN = Decimal("Infinity")
"""A cost that is unknown might be any amount, so it is past every budget."""


def as_dollars(cost_budget: float | Decimal | None) -> float | None:
    dollars = float(cost_budget) if isinstance(cost_budget, Decimal) else cost_budget
    require_positive("cost_budget", dollars)
    return dollars


class Meter:
    """Measures one run, with the inner runs of its open turn, against its limits."""

    def __init__(self, state: RunState, agents_limits: Limits, outer: "Meter | None") -> None:
        self._state, self._agents_limits, self._outer = state, agents_limits, outer
        self._inner: dict[str, Meter] = {}
        self._lock = Lock()  # Inner runs may be on several threads.
        self._priced = 0
        self._price = Decimal(0)
        """The cost of the run's first `_priced` requests. Pricing them all on each turn would take quadratic time."""
        if outer:
            outer._inner[state.id] = self

    def forget_inner_runs(self) -> None:
        """Call this once results are stored, as the run's own usage then includes theirs."""
        self._inner.clear()

    def limit_met(self, raised: Limits | None = None) -> Status | None:
        """Name the limit that forbids another turn, if there is one. `raised` goes over the run's own limits."""
        limits = self._state.limits.over(self._agents_limits)
        if raised:
            limits = raised.over(limits)
        if limits.max_iterations and self._state.turns >= limits.max_iterations:
            return "max_iterations"
        return self._budget_met(limits)

    def unpriced_model(self) -> str | None:
        """Name a model that has answered in this run and has no known price, if there is one."""
        unpriced = (charge for charge in self._state.charges if _price_of(charge) == _UNKNOWN)
        return next((charge.source.model if charge.source else "a custom model" for charge in unpriced), None)

    def _budget_met(self, limits: Limits) -> Status | None:
        if limits.token_budget and self._tokens() >= limits.token_budget:
            return "token_budget"
        if limits.cost_budget and self._cost() >= Decimal(str(limits.cost_budget)):
            return "cost_budget"
        outer = self._outer
        return outer._budget_met(outer._state.limits.over(outer._agents_limits)) if outer else None

    def _tokens(self) -> int:
        return self._state.usage.total_tokens + sum(inner._tokens() for inner in [*self._inner.values()])

    def _cost(self) -> Decimal:
        with self._lock:
            new = self._state.charges[self._priced :]
            self._priced += len(new)
            self._price += sum(map(_price_of, new))
        return self._price + sum(inner._cost() for inner in [*self._inner.values()])


def _price_of(charge: RequestCharge) -> Decimal:
    if charge == (None, NO_USAGE):  # A scripted turn.
        return Decimal(0)
    cost = cost_of([charge])
    return _UNKNOWN if cost is None else cost
