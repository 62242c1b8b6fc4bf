"""Repeats."""

from tests.promises.bank import pay, ship
from tests.promises.entries.base import OUTAGE
from tests.promises.needs import Need
from tests.promises.table import promise


@promise(Need.TURN)
def test_twice_in_a_turn(desk):
    """A declared write that one turn has twice is made once."""
    desk.open({"pay": {}})
    job = desk.ask([pay(50), pay(50)])
    assert desk.bank.paid == [50]
    assert job.told[0].count("receipt-1") >= 2


@promise(Need.RUN)
def test_sent_again(desk):
    """A write that is sent again, however it is spelt, gets the first one's result."""
    desk.open({"pay": {}, "balance": {}})
    job = desk.ask([pay(50)], [("balance", {})], [("pay", {"to": "eve", "cents": 50.0})])
    assert desk.bank.paid == [50]
    assert "receipt-1" in job.told[2]


@promise(Need.RUN)
def test_after_other_writes(desk):
    """A write is not made again after other writes either. The model is given its first result."""
    desk.open({"pay": {}, "ship": {}})
    job = desk.ask([pay(50)], [ship(1)], [pay(50)])
    assert desk.bank.effects == [("pay", 50), ("ship", 1)]
    assert "receipt-1" in job.told[2]


@promise(Need.RUN, Need.TURN)
def test_turn_sent_again(desk):
    """A turn of two writes that is sent again makes neither."""
    desk.open({"pay": {}})
    desk.ask([pay(50), pay(60)], [pay(50), pay(60)])
    assert desk.bank.paid == [50, 60]


@promise(Need.RUN, Need.PAUSE)
def test_after_a_pause(desk):
    """A pause does not make a run forget its writes."""
    desk.open({"pay": {}, "balance": {"approve": True}})
    job = desk.ask([pay(50)], [("balance", {})], [pay(50)])
    job.approve()
    assert desk.bank.paid == [50]
    assert "receipt-1" in job.told[2]


@promise(Need.CONVERSATION)
def test_after_a_failed_run(desk):
    """The message after a run that failed does not make its writes again, until the user has had an answer."""
    desk.open({"pay": {}})
    failed = desk.ask([pay(50)], OUTAGE)
    failed_again = desk.ask(OUTAGE, after=failed)
    answered = desk.ask([pay(50)], after=failed_again)
    assert desk.bank.paid == [50]
    assert "receipt-1" in answered.told[0]
    desk.ask([pay(50)], after=answered)
    assert desk.bank.paid == [50, 50]


@promise(Need.CONVERSATION)
def test_sent_again_after_a_failed_run(desk):
    """Nor does a plain retry of a run that raised, by the same caller."""
    desk.open({"pay": {}})
    desk.ask_alone([pay(50)], OUTAGE)
    answered = desk.ask_alone([pay(50)])
    assert (desk.bank.paid, "receipt-1" in answered.told[0]) == ([50], True)


@promise()
def test_after_an_answer(desk):
    """Once the user has had an answer, a write that has succeeded can be made anew."""
    desk.open({"pay": {}})
    desk.ask([pay(50)], after=desk.ask([pay(50)]))
    assert desk.bank.paid == [50, 50]


@promise()
def test_meant_to_repeat(desk):
    """A `repeatable` write runs again after it has succeeded, and so does an `idempotent` setter."""
    desk.open({"pay": {"repeatable": True}, "ship": {"effect": "idempotent"}})
    desk.ask([pay(50)], [pay(50)], [ship(1)], [ship(1)])
    assert desk.bank.effects == [("pay", 50), ("pay", 50), ("ship", 1), ("ship", 1)]


@promise()
def test_after_no_effect(desk):
    """A write that took no effect can be sent again."""
    desk.open({"pay": {}})
    desk.bank.refuse_next()
    job = desk.ask([pay(50)], [pay(50)])
    assert "The bank is closed." in job.told[0]
    assert desk.bank.paid == [50]


@promise(Need.RUN, Need.PAUSE, Need.SECOND_REQUEST)
def test_person_decides_on_a_repeat(desk):
    """With `approve`, a repeat is put to the person."""
    desk.open({"pay": {"approve": True}})
    job = desk.ask([pay(50)], [("pay", {"cents": 50, "to": "eve"})])
    job.approve()
    assert desk.bank.paid == [50]
    job.approve()
    assert desk.bank.paid == [50, 50]
