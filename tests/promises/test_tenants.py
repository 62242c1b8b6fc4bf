"""Callers and tenants."""

from tests.promises.bank import pay, ship
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Budget


@promise(Need.OWN_CODE)
def test_who_reaches_the_tool(desk):
    """A tool gets the `caller`, `tenant` and `deps` of its call."""
    desk.open({"pay_out": {}, "company": {}})
    job = desk.ask([("pay_out", {"cents": 5})], [("company", {})], tenant="acme", deps={"account": "north"})
    assert desk.bank.effects == [("pay_out", ("north", "ann", "acme"))]
    assert "company-acme" in job.told[1]


@promise(Need.OWN_TOOLS)
def test_allowed_tools(desk):
    """Only the `allowed_tools` run."""
    desk.open({"pay": {}, "ship": {}})
    desk.ask([ship(1)], [pay(50)], allowed_tools=["ship"])
    assert desk.bank.effects == [("ship", 1)]


@promise(Need.PAUSE)
def test_tenants_share_no_call(desk):
    """Under one caller's name and one key, two tenants have two calls, two approvals and two results."""
    desk.open({"pay": {"approve": True}})
    acme, globex = (desk.ask([pay(50)], tenant=tenant) for tenant in ("acme", "globex"))
    acme.approve()
    assert desk.bank.paid == [50]
    globex.approve()
    assert desk.bank.paid == [50, 50]
    assert "receipt-2" in globex.told[0]


@promise()
def test_tenants_share_no_doubt(desk):
    """One tenant's or caller's write of unknown outcome does not hold back another's."""
    desk.open({"pay": {}})
    desk.bank.lose_next_reply()
    for caller, tenant in ("ann", "acme"), ("ann", "globex"), ("cem", "acme"):
        desk.ask([pay(50)], caller=caller, tenant=tenant)
    assert desk.bank.paid == [50, 50, 50]


@promise(Need.JOURNAL)
def test_tenants_share_no_budget(desk):
    """Each tenant has its own budget, and with `by="caller"` so has each caller."""
    desk.open({"pay": {"budget": Budget("cents", 100, per="day", by="caller")}})
    for cents, caller, tenant in (60, "ann", "acme"), (61, "ann", "globex"), (62, "cem", "acme"), (63, "ann", "acme"):
        desk.ask([pay(cents)], caller=caller, tenant=tenant)
    assert desk.bank.paid == [60, 61, 62]


@promise()
def test_tenants_share_no_cache(desk):
    """A cached read is not given to another tenant."""
    desk.open({"balance": {"cache": 60}})
    told = [desk.ask([("balance", {})], tenant=tenant).told[0] for tenant in ("acme", "globex")]
    assert "reading-1" in told[0]
    assert "reading-2" in told[1]
