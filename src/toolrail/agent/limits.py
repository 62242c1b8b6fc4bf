"""A run's limits on turns and spending.

An inner agent's usage reaches the outer run only with its result, which is too late to stop it. So each run has a meter
that knows the meters of the inner runs under way, and a run asks for a turn only while its own meter and every one
above it has room. A limit is checked between requests, so the requests that are under way may pass it.
"""

from toolrail.agent.run import Status
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Limits


class Meter:
    """Measures one run, with the inner runs of its open turn, against its limits."""

    def __init__(self, state: RunState, agents_limits: Limits, outer: "Meter | None") -> None:
        self._state, self._agents_limits, self._outer = state, agents_limits, outer
        self._inner: dict[str, Meter] = {}
        if outer:
            outer._inner[state.id] = self

    def forget_inner_runs(self) -> None:
        """Call this once results are stored, as the run's own usage then includes theirs."""
        self._inner.clear()

    def limit_met(self, raised: Limits) -> Status | None:
        """Name the limit that forbids another turn, if there is one. `raised` goes over the run's own limits."""
        limits = raised.over(self._state.limits).over(self._agents_limits)
        if limits.max_iterations and self._state.turns >= limits.max_iterations:
            return "max_iterations"
        return self._budget_met(limits)

    def _budget_met(self, limits: Limits) -> Status | None:
        if limits.token_budget and self._tokens() >= limits.token_budget:
            return "token_budget"
        outer = self._outer
        return outer._budget_met(outer._state.limits.over(outer._agents_limits)) if outer else None

    def _tokens(self) -> int:
        return self._state.usage.total_tokens + sum(inner._tokens() for inner in [*self._inner.values()])
