"""How far each budget is used, as the overview and the metrics show it."""

import pytest

from tests.support import call
from toolrail import Budget, ToolExecutor, tool
from toolrail.execution.policies.budget import budget_uses


@pytest.mark.parametrize(("limit", "share"), [(100, 0.5), (25, 2), (0, 1)])
def test_what_was_spent_is_shown_whole_after_its_limit_is_lowered(journal, limit, share):
    def executor(limit):
        def pay(cents: int): ...

        return ToolExecutor([tool(pay, budget=Budget("cents", limit))], journal=journal)

    executor(100).execute(call("pay", cents=50))
    (use,) = budget_uses(executor(limit).settings, journal.tallies.accounts(), journal.now())
    assert (use.spent, use.share) == (50, share)
