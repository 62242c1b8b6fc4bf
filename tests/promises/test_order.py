"""Order after a pause or a failure."""

from tests.promises.bank import pay, ship
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Approval


@promise(Need.TURN, Need.PAUSE)
def test_later_write_waits(desk):
    """A turn's later write does not run before an earlier one has been approved."""
    desk.open({"pay": {"approve": True}, "ship": {}})
    job = desk.ask([ship(1), pay(50), ship(2)])
    assert desk.bank.effects == [("ship", 1)]
    job.approve()
    held = [("ship", 2)] if desk.entry.resumes_turns else []
    assert desk.bank.effects == [("ship", 1), ("pay", 50), *held]
    assert held or "Send this one again" in job.told[0]


@promise(Need.TURN, Need.PAUSE)
def test_after_a_denial(desk):
    """A denial holds back the turn's later writes."""
    desk.open({"pay": {"approve": True}, "ship": {}})
    job = desk.ask([pay(50), ship(1)])
    job.deny("Not today.")
    assert (job.waiting, desk.bank.effects) == ([], [])


@promise(Need.TURN, Need.PAUSE, Need.EDITS)
def test_after_an_edit(desk):
    """So does an edit."""
    desk.open({"pay": {"approve": Approval(editable=["cents"])}, "ship": {}})
    desk.ask([pay(9900), ship(1)]).approve(arguments={"cents": 20})
    assert desk.bank.effects == [("pay", 20)]


@promise(Need.TURN)
def test_after_a_failure(desk):
    """So does another tool's write that was refused, was not valid, or crashed. The next turn's writes run."""
    desk.open({"pay": {}, "ship": {}})
    desk.bank.refuse_next()
    desk.ask([pay(50), ship(1)], [pay("much"), ship(2)], [ship(3)])
    desk.bank.lose_next_reply()
    desk.ask([pay(60), ship(4)])
    assert desk.bank.effects == [("ship", 3), ("pay", 60)]
