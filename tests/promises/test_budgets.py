"""Budgets."""

from tests.promises.bank import pay, ship
from tests.promises.entries.base import OUTAGE
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Budget, NotHappened


@promise(Need.TURN)
def test_run_budget_in_a_turn(desk):
    """The calls of one turn share a run's budget."""
    desk.open({"pay": {"budget": Budget("cents", 100, per="run")}})
    job = desk.ask([pay(60), pay(41)])
    assert desk.bank.paid == [60]
    assert "only 40 is left" in job.told[0]


@promise(Need.RUN, Need.PAUSE)
def test_run_budget_through_a_pause(desk):
    """A run's budget lasts through its turns and pauses, and the next run has its own."""
    desk.open({"pay": {"budget": Budget("cents", 100, per="run")}, "ship": {"approve": True}})
    job = desk.ask([pay(60)], [ship(1)], [pay(41)], [pay(40)])
    job.approve()
    assert desk.bank.paid == [60, 40]
    desk.ask([pay(100)])
    assert desk.bank.paid == [60, 40, 100]


@promise(Need.CONVERSATION)
def test_run_budget_in_a_retry(desk):
    """A plain retry of a run that raised goes on with that run's budget."""
    desk.open({"pay": {"budget": Budget("cents", 100, per="run")}})
    desk.ask_alone([pay(60)], OUTAGE)
    desk.ask_alone([pay(41)], [pay(40)])
    assert desk.bank.paid == [60, 40]


@promise(Need.JOURNAL)
def test_day_budget(desk):
    """A day's budget is shared by its tools and by all runs, and starts anew the next day."""
    budget = Budget(lambda arguments: arguments.get("cents", 30), 100, per="day")
    desk.open({"pay": {"budget": budget}, "ship": {"budget": budget}})
    desk.ask([pay(60)], [ship(1)])
    job = desk.ask([pay(11)], [pay(10)], caller="cem")
    assert desk.bank.paid == [60, 10]
    assert "only 10 is left" in job.told[0]
    desk.let_pass(86_400)
    desk.ask([pay(100)])
    assert desk.bank.paid == [60, 10, 100]


@promise(Need.JOURNAL)
def test_budget_is_freed(desk):
    """A call that took no effect frees its share. One of unknown outcome keeps it until it is settled."""
    desk.open({"pay": {"budget": Budget("cents", 100, per="day")}})
    desk.bank.refuse_next()
    desk.ask([pay(100)])
    desk.bank.lose_next_reply()
    desk.ask([pay(90)])
    desk.ask([pay(11)])
    assert desk.bank.paid == [90]
    (in_doubt,) = desk.executor.pending()
    desk.executor.settle(in_doubt, NotHappened(run=False), by="bob")
    desk.ask([pay(99)])
    assert desk.bank.paid == [90, 99]


@promise(Need.JOURNAL, Need.PAUSE)
def test_approval_lifts_no_budget(desk):
    """An approved call is still refused if others have spent the rest."""
    desk.open({"pay": {"approve": True, "budget": Budget("cents", 100, per="day")}})
    first, second = desk.ask([pay(60)]), desk.ask([pay(70)])
    second.approve()
    first.approve()
    assert desk.bank.paid == [70]
