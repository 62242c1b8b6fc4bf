"""Switches and standing approvals."""

from tests.promises.bank import pay, ship
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Approval


@promise()
def test_switch(desk):
    """A tool that is switched off is refused with the reason, for that tenant alone, until it is switched on."""
    desk.open({"pay": {}})
    desk.executor.disable("pay", tenant="acme", by="olga", reason="The bank is down.")
    assert "The bank is down." in desk.ask([pay(50)], tenant="acme").told[0]
    desk.ask([pay(60)], tenant="globex")
    desk.executor.enable("pay", tenant="acme", by="olga")
    desk.ask([pay(50)], tenant="acme")
    assert desk.bank.paid == [60, 50]


@promise(Need.PAUSE)
def test_switch_holds_an_approved_call(desk):
    """An approved call does not run while its tool is off, and needs no second approval afterwards."""
    desk.open({"pay": {"approve": True}})
    job = desk.ask([pay(50)])
    request = job.request
    desk.executor.disable("*", by="olga", reason="The bank is down.")
    job.approve()
    assert desk.bank.paid == []
    desk.executor.enable("*", by="olga")
    job.resume(request)
    assert desk.bank.paid == [50]


@promise(Need.PAUSE, Need.SCOPE, Need.STANDING)
def test_no_standing_approval_unless_allowed(desk):
    """An answer of "always" covers no later call of a tool that does not allow a standing approval."""
    desk.open({"pay": {"approve": True}})
    job = desk.ask([pay(50)], [pay(60)])
    job.approve(standing=True)
    assert 60 not in desk.bank.paid


@promise(Need.PAUSE, Need.SCOPE, Need.STANDING)
def test_standing_approval(desk):
    """A standing approval covers that tool's later calls, but neither another tool nor another caller."""
    desk.open({"pay": {"approve": Approval(standing=True)}, "ship": {"approve": Approval(standing=True)}})
    job = desk.ask([pay(50)], [pay(60)], [ship(1)])
    job.approve(standing=True)
    assert job.request.arguments == {"order": 1}
    assert desk.ask([pay(70)], caller="cem").waiting
    assert desk.bank.effects == [("pay", 50), ("pay", 60)]
