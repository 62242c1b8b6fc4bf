"""How far each budget is used, as the overview and the metrics show it."""

from datetime import datetime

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


def uses_after_paying(journal, **budgets):
    """Pay 5 cents with a tool for each budget."""

    def pay(cents: int): ...

    executor = ToolExecutor([tool(pay, name=name, budget=each) for name, each in budgets.items()], journal=journal)
    for name in budgets:
        executor.execute(call(name, cents=5))
    return budget_uses(executor.settings, journal.tallies.accounts(), journal.now())


def test_each_budget_is_listed_once_with_its_tools_and_one_by_the_run_is_not(journal):
    uses = uses_after_paying(
        journal,
        refund=Budget("cents", 10, name="goodwill"),
        credit=Budget("cents", 10, name="goodwill"),
        pay=Budget("cents", 20),
        wire=[Budget("cents", 30, per="month"), Budget("cents", 25, per="hour")],
        tip=Budget("cents", 40, per="run"),
    )
    assert sorted((use.limit, use.spent, sorted(use.tools)) for use in uses) == [
        (10, 10, ["credit", "refund"]),
        (20, 5, ["pay"]),
        (25, 5, ["wire"]),
        (30, 5, ["wire"]),
    ]


@pytest.mark.parametrize(("per", "ends"), [("hour", "03-17 18:00"), ("day", "03-18 00:00"), ("month", "04-01 00:00")])
def test_it_says_when_the_period_ends(journal, per, ends):
    (use,) = uses_after_paying(journal, pay=Budget("cents", 10, per=per))
    assert use.ends == datetime.fromisoformat(f"2030-{ends}Z").timestamp()
