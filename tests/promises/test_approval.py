"""Approval."""

from contextlib import suppress

from tests.promises.bank import pay
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Approval, UsageError


@promise(Need.PAUSE)
def test_runs_once_approved(desk):
    """A call waits until it is approved, and then runs once, however often the answer comes."""
    desk.open({"pay": {"approve": True}})
    job = desk.ask([pay(50)])
    request = job.request
    assert (request.arguments["cents"], desk.bank.paid) == (50, [])
    job.approve()
    assert (job.waiting, desk.bank.paid) == ([], [50])
    assert "receipt-1" in job.told[0]
    job.approve(request)
    assert desk.bank.paid == [50]


@promise(Need.PAUSE)
def test_denial(desk):
    """A denied call does not run, and the model is told the reason."""
    desk.open({"pay": {"approve": True}})
    job = desk.ask([pay(50)])
    job.deny("Not today.")
    assert (job.waiting, desk.bank.paid) == ([], [])
    assert "Not today." in job.told[0]


@promise(Need.PAUSE, Need.RUN, Need.DENIALS)
def test_denial_stands(desk):
    """A call that was denied is denied again in that run, and nobody is asked."""
    desk.open({"pay": {"approve": True}})
    job = desk.ask([pay(50)], [pay(50)])
    job.deny("Not today.")
    assert (job.waiting, desk.bank.paid) == ([], [])
    assert "denied" in job.told[1]


@promise()
def test_approver(desk):
    """Only `False` from a predicate waives approval, and only `True` from an `approver` gives it."""
    must_ask, answers = {1: False, 2: None, 3: True, 4: True}, {2: False, 3: "yes", 4: True}
    policy = {"approve": lambda arguments: must_ask[arguments["cents"]]}
    desk.open({"pay": policy}, approver=lambda pending: answers[pending.arguments["cents"]])
    job = desk.ask(*[[pay(cents)] for cents in must_ask])
    assert (job.waiting, desk.bank.paid) == ([], [1, 4])


@promise(Need.PAUSE, Need.NAMES)
def test_two_people(desk):
    """With `people=2`, one person's two approvals are not enough."""
    desk.open({"pay": {"approve": Approval(people=2)}})
    job = desk.ask([pay(50)])
    job.approve(by="bob")
    job.approve(by="Bob")
    assert desk.bank.paid == []
    job.approve(by="cem")
    assert desk.bank.paid == [50]


@promise(Need.PAUSE, Need.NAMES)
def test_not_the_caller(desk):
    """With `not_caller`, whoever asked cannot approve."""
    desk.open({"pay": {"approve": Approval(not_caller=True)}})
    job = desk.ask([pay(50)], caller="ann")
    job.approve(by="ann")
    assert desk.bank.paid == []
    job.approve(by="bob")
    assert desk.bank.paid == [50]


@promise(Need.ANONYMITY)
def test_no_caller(desk):
    """With `not_caller`, a call that has no caller is refused."""
    # With no journal, some entries refuse it first for having nobody to ask.
    with desk.expect_refusal(naming="caller" if desk.url else "caller|approval"):
        desk.open({"pay": {"approve": Approval(not_caller=True)}})
        desk.ask([pay(50)], caller=None).approve(by="ann")
        assert desk.bank.paid == [50]


@promise(Need.PAUSE, Need.EXPIRY)
def test_expiry(desk):
    """An approval that comes too late runs nothing."""
    desk.open({"pay": {"approve": Approval(expires=3600)}})
    early, late = desk.ask([pay(5)]), desk.ask([pay(50)])
    desk.let_pass(3000)
    early.approve()
    desk.let_pass(601)
    late.approve()
    assert (late.waiting, desk.bank.paid) == ([], [5])
    assert "in time" in late.told[0] or "expired" in late.told[0]


@promise(Need.PAUSE, Need.EDITS)
def test_edit(desk):
    """An approver can change only what is `editable`. The call runs as edited, and the model is told."""
    desk.open({"pay": {"approve": Approval(editable=["cents"])}})
    job = desk.ask([pay(9900)])
    job.approve(arguments={"to": "mallory"})
    assert desk.bank.paid == []
    if not desk.entry.keeps_requests:
        job = desk.ask([pay(9900)])
    job.approve(arguments={"cents": 2077})
    assert desk.bank.paid == [2077]
    assert "2077" in job.told[0]


@promise(Need.PAUSE, Need.OWN_CODE)
def test_other_dependencies(desk):
    """An approval no longer counts if a plain value in `deps`, such as a user's id, has changed."""
    desk.open({"pay_out": {"approve": True}})
    same, other = (desk.ask([("pay_out", {"cents": cents})], deps={"account": "north"}) for cents in (5, 50))
    same.approve()
    other.who["deps"] = {"account": "south"}
    with suppress(UsageError):
        other.approve()
    assert desk.bank.effects == [("pay_out", ("north", "ann", None))]


@promise(Need.PAUSE, Need.AUDIT)
def test_audit(desk):
    """The audit says who asked, who approved, and what ran."""
    desk.open({"pay": {"approve": True}})
    desk.ask([pay(50)], caller="ann").approve(by="bob")
    events = list(desk.executor.journal.events(name="pay"))
    assert [(event.type, event.by) for event in events] == [
        *[("requested", "ann"), ("approved", "bob"), ("started", "ann"), ("succeeded", "ann")]
    ]
    assert {event.arguments["cents"] for event in events} == {50}


@promise(Need.PAUSE, Need.REQUEST)
def test_approver_is_told_of_a_twin(desk):
    """The approver is told of an identical write in the tenant that waits, or was made in the last day."""
    desk.open({"pay": {"approve": True}})
    first = desk.ask([pay(50)], caller="ann", tenant="acme")
    assert not first.request.note
    second = desk.ask([pay(50)], caller="cem", tenant="acme")
    assert second.request.note
    first.approve()
    second.deny("It is paid.")
    assert desk.ask([pay(50)], caller="dan", tenant="acme").request.note
    assert not desk.ask([pay(50)], caller="ann", tenant="globex").request.note


@promise(Need.PAUSE)
def test_overtaken_call_does_not_run_unwarned(desk):
    """If an identical write is made while a request with no warning waits, its approval alone does not run it."""
    desk.open({"pay": {"approve": True}})
    older = desk.ask([pay(50)], caller="ann")
    desk.ask([pay(50)], caller="cem").approve()
    older.approve()
    assert desk.bank.paid == [50]
    assert "repeat" in (older.request.note if older.waiting else older.told[0])


@promise(Need.PAUSE)
def test_one_warning_covers_one_repeat(desk):
    """Nor does the approval of a request that warned of one identical write, once there have been two."""
    desk.open({"pay": {"approve": True}})
    desk.ask([pay(50)], caller="dan").approve()
    older = desk.ask([pay(50)], caller="ann")
    desk.ask([pay(50)], caller="cem").approve()
    older.approve()
    assert desk.bank.paid == [50, 50]
    assert "repeat" in (older.request.note if older.waiting else older.told[0])
