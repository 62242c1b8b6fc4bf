"""A receipt is asked for only where it can be read."""

import pytest

from tests.execution.transactions.shop import Shop, refund
from toolrail import Agent, ToolExecutor
from toolrail.execution.durability.outbox import Report
from toolrail.testing import ScriptedModel


@pytest.fixture
def shop(tmp_path, journal):
    return Shop("sqlalchemy", f"sqlite:///{tmp_path}/shop.db", journal).create()


def test_a_try_stays_in_doubt_once_its_tool_is_no_longer_a_transaction(shop, journal, clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Report, "_store", lambda report: None)
        shop.executor().execute(refund(5), key="k")
    clock.now += 1000

    def plain(cents: int): ...

    result = ToolExecutor({"refund": plain}, journal=journal).execute(refund(5), key="k")
    assert [pending.waits_for for pending in result.pending] == ["outcome"]


def test_whoever_cancels_its_run_need_not_have_its_database(shop, journal, clock, caplog):
    def cancel_elsewhere():
        clock.now += 1000
        operator = ToolExecutor(executor.registry, journal=journal)
        cancelled.append(Agent(ScriptedModel([]), operator).cancel("r"))

    cancelled, executor, shop.after_commit = [], shop.executor(), cancel_elsewhere
    Agent(ScriptedModel([[refund(5)]]), executor).run("Refund.", run_id="r")
    assert (cancelled[0].results[0].error.outcome_unknown, caplog.text, shop.refunds) == (True, "", [5])
