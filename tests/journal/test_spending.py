"""A sum of spending lasts for as long as anything that it counts."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support import call
from toolrail import Agent, Budget, Happened, Journal, NotHappened, ToolContext, ToolExecutor, tool
from toolrail.execution import Settle, decisions
from toolrail.journal.tables import spending
from toolrail.testing import ScriptedModel

DROPPED = NotHappened(run=False)


@pytest.fixture
def journal(journal_url):
    with closing(Journal(journal_url)) as journal:
        yield journal


def has_sums(journal):
    return bool(journal._database.read(lambda connection: connection.scalar(sa.select(spending.c.account))))


@pytest.mark.parametrize("first", [call("pay", cents=60), call("clerk", request="Pay.")], ids=["own", "inner"])
def test_a_batchs_spending_is_pruned_only_with_the_batch(journal, first):
    paid = []

    @tool(approve=lambda arguments: arguments["cents"] < 60, budget=Budget("cents", 100, per="run"))
    def pay(cents: int):
        paid.append(cents)

    clerk = Agent(ScriptedModel([[call("pay", cents=60)], "Done."]), [pay]).as_tool("clerk", "Ask the clerk.")
    executor = ToolExecutor([pay, clerk], journal=journal)
    batch = [first, call("pay", cents=30), call("pay", cents=20)]
    executor.execute_all(batch, key="batch", caller="ann")
    while executor.pending():
        journal.prune(0)
        executor.approve(executor.pending()[0], by="bob")
        executor.execute_all(batch, key="batch", caller="ann")
    assert (paid, has_sums(journal)) == ([60, 30], True)
    executor.deny("ann@batch:2")  # It is approved and does not fit, so it would keep its batch.
    journal.prune(0)
    assert not has_sums(journal)


def left_of(store, record):
    return store.budget_left(record.charges[0])


def resend(journal, second_try):
    """Gives the executor of a run whose payment of 60 has ended in doubt, and was then sent again."""

    @tool(effect="idempotent", max_retries=0, budget=Budget("cents", 100, per="run"))
    def pay(cents: int, context: ToolContext):
        if next(tries):
            return second_try(executor)
        raise ConnectionError

    tries, executor = iter([0, 1]), ToolExecutor([pay], journal=journal)
    Agent(ScriptedModel([[call("pay", cents=60)], [call("pay", cents=60)], "Done."]), executor).run("Pay.")
    return executor


def get_lost(executor):
    raise ConnectionError


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(("last", "left"), [(Happened(None), 40), (DROPPED, 100)])
def test_tries_under_one_key_hold_one_share_until_none_may_have_happened(journal, order, last, left):
    for executor in resend(journal, get_lost), resend(None, get_lost):
        one, other = order(executor.store.pending())
        executor.settle(one.ticket, DROPPED)
        assert left_of(executor.store, one) == 40
        executor.settle(other.ticket, last)
        assert left_of(executor.store, one) == left


def test_tries_under_one_key_that_are_dropped_in_one_commit_free_their_share(journal):
    for store in resend(journal, get_lost).store, resend(None, get_lost).store:
        records = store.pending()
        decisions.decide(store, [Settle(record.ticket, DROPPED) for record in records])
        assert left_of(store, records[0]) == 100


def test_a_resend_that_succeeds_counts_though_the_first_try_was_dropped_meanwhile(journal):
    def drop_the_first(executor):
        assert executor.settle(executor.pending()[0], DROPPED).applied

    for store in resend(journal, drop_the_first).store, resend(None, drop_the_first).store:
        first, second = store.calls(name="pay")
        assert (first.has_succeeded, second.has_succeeded, left_of(store, first)) == (False, True, 40)
