"""What a policy file's `deny`, `allow` and `approve.unless` promise."""

import tomllib

from tests.promises.bank import pay, ship
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail.cli.policy import PolicyFile


def policies(text):
    return PolicyFile.model_validate(tomllib.loads(text)).policies()


@promise()
def test_deny(desk):
    """No call of a tool with `deny` runs, even with an approver, and the model is told the reason."""
    desk.open(policies("tools.pay = {deny = 'Not here.', approve = true}\ntools.ship = {}"), approver=lambda _: True)
    job = desk.ask([pay(50)], [ship(1)])
    assert desk.bank.effects == [("ship", 1)]
    assert "Not here." in job.told[0]


@promise()
def test_allow(desk):
    """A call whose arguments are outside `allow` does not run, and the model is told the rule."""
    desk.open(policies("tools.pay.allow.cents.maximum = 50"))
    job = desk.ask([pay(51)], [pay(50)])
    assert desk.bank.paid == [50]
    assert "maximum" in job.told[0]


@promise(Need.PAUSE, Need.EDITS)
def test_allow_after_an_edit(desk):
    """Nor can an approver's edit take a call outside `allow`."""
    desk.open(policies("[tools.pay]\nallow.cents.maximum = 50\napprove.editable = ['cents']"))
    desk.ask([pay(50)]).approve(arguments={"cents": 51})
    desk.ask([pay(40)]).approve(arguments={"cents": 41})
    assert desk.bank.paid == [41]


@promise(Need.PAUSE)
def test_unless(desk):
    """Only a call that meets `approve.unless` runs with nobody asked."""
    desk.open(policies("tools.pay.approve.unless.cents.maximum = 50"))
    job = desk.ask([pay(51)])
    assert desk.bank.paid == []
    job.approve()
    assert desk.ask([pay(50)]).waiting == []
    assert desk.bank.paid == [51, 50]
