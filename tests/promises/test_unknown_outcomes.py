"""Unknown outcomes."""

from tests.promises.bank import CARD, pay, ship
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Happened, ToolCall, ToolError, ToolExecutor

IN_DOUBT = "may have taken effect"


@promise()
def test_not_retried(desk):
    """A write that crashes is not retried. The model is told of the doubt, but not the exception's text."""
    desk.open({"pay": {"max_retries": 2}})
    desk.bank.lose_next_reply()
    job = desk.ask([pay(50)])
    assert desk.bank.paid == [50]
    assert IN_DOUBT in job.told[0] or '"outcome_unknown":true' in job.told[0].replace(" ", "")
    assert CARD not in job.told[0]


@promise()
def test_timeout_not_retried(desk):
    """Nor is a write that times out, and the model is told of that doubt too."""
    desk.open({"pay": {"max_retries": 2, "timeout": 60}})
    desk.bank.hang = desk.request.getfixturevalue("hang")
    job = desk.ask([pay(50)])
    assert desk.bank.paid == [50]
    assert IN_DOUBT in job.told[0] or '"outcome_unknown":true' in job.told[0].replace(" ", "")


@promise(Need.SCOPE)
def test_timeout_not_repeated(desk):
    """A write that has timed out is not made again when the model sends it again, even if it is `repeatable`."""
    desk.open({"pay": {"repeatable": True, "timeout": 60}})
    desk.bank.hang = desk.request.getfixturevalue("hang")
    job = desk.ask([pay(50)], [pay(50)])
    assert desk.bank.paid == [50]
    assert "unknown" in job.told[1] or IN_DOUBT in job.told[1]


@promise(Need.OWN_CODE)
def test_inner_error(desk):
    """If a write calls another tool and that call fails, the model is not told that the write took no effect."""

    def notify() -> str:
        raise ToolError("The mail server is busy.", recoverable=True)

    desk.open({"pay": {"max_retries": 2}})
    desk.bank.crash = ToolExecutor([notify], max_retries=0).execute(ToolCall("1", "notify", {})).error
    desk.ask([pay(50)])
    assert desk.bank.paid == [50]


@promise(Need.SCOPE)
def test_not_repeated(desk):
    """A write of unknown outcome is not made again when the model sends it again, even if it is `repeatable`."""
    desk.open({"pay": {"repeatable": True}, "ship": {}})
    desk.bank.lose_next_reply()
    job = desk.ask([pay(50)], [ship(1)], [pay(50)])
    assert desk.bank.effects == [("pay", 50), ("ship", 1)]
    assert "unknown" in job.told[2] or IN_DOUBT in job.told[2]


@promise(Need.CONVERSATION)
def test_not_repeated_in_the_conversation(desk):
    """Nor is it made again later in its conversation. Once it is settled, the model is given its result."""
    desk.open({"pay": {}})
    desk.bank.lose_next_reply()
    first = desk.ask([pay(50)])
    second = desk.ask([pay(50)], after=first)
    assert desk.bank.paid == [50]
    (in_doubt,) = desk.executor.pending()
    desk.executor.settle(in_doubt, Happened("found by hand"), by="bob")
    assert "found by hand" in desk.ask([pay(50)], after=second).told[0]
    assert desk.bank.paid == [50]


@promise(Need.RUN, Need.PAUSE, Need.SECOND_REQUEST)
def test_approved_resend_keeps_its_key(desk):
    """An idempotent write that is approved again keeps the first key, even if the first is settled meanwhile."""
    desk.open({"wire": {"approve": True}, "ship": {}})
    desk.bank.lose_next_reply()
    job = desk.ask([("wire", {})], [ship(1)], [("wire", {})])
    job.approve()
    (in_doubt,) = (pending for pending in desk.executor.pending() if not pending.needs_approval)
    desk.executor.settle(in_doubt, Happened("found by hand"), by="bob")
    job.approve()
    first, second = (key for name, key in desk.bank.effects if name == "wire")
    assert first == second


@promise(Need.RECORD)
def test_listed_and_settled(desk):
    """A write of unknown outcome is listed, survives pruning, and can be settled."""
    desk.open({"pay": {}})
    desk.bank.lose_next_reply()
    desk.ask([pay(50)])
    if desk.executor.journal:
        desk.executor.journal.prune(0)
    (in_doubt,) = desk.executor.pending()
    assert (in_doubt.name, in_doubt.waits_for, in_doubt.caller) == ("pay", "outcome", "ann")
    assert desk.executor.settle(in_doubt, Happened("found by hand"), by="bob")
    assert (desk.executor.pending(), desk.bank.paid) == ([], [50])
