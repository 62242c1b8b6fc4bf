"""Untrusted text."""

from tests.promises.bank import pay, ship
from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Known

READ_MAIL = "read_mail", {}
UNTRUSTED = {"read_mail": {"untrusted": True}}


@promise(Need.PAUSE)
def test_write_waits_once_exposed(desk):
    """After untrusted text, a write waits for a person, and so does the next one."""
    desk.open({**UNTRUSTED, "pay": {}})
    job = desk.ask([READ_MAIL], [pay(666)], [pay(667)])
    assert desk.bank.paid == []
    job.approve()
    assert (job.request.arguments["cents"], desk.bank.paid) == (667, [666])


@promise(Need.PAUSE, Need.REQUEST)
def test_request_says_why(desk):
    """The person is told that outsiders' text has been read, and which arguments are not known."""
    desk.open({**UNTRUSTED, "pay": {"after_untrusted": Known("cents")}})
    note = desk.ask([READ_MAIL], [pay(666)]).request.note
    assert ("text from outsiders" in note, "trusted tool: cents." in note) == (True, True)


@promise()
def test_only_known_values_pass(desk):
    """A call that `after_untrusted` allows needs no approval. One with a value from outsiders alone does."""
    desk.open({**UNTRUSTED, "ship": {"after_untrusted": "allow"}, "pay": {"after_untrusted": Known("cents")}})
    desk.ask([READ_MAIL], [ship(1)], [pay(666)])
    assert desk.bank.effects == [("ship", 1)]


@promise(Need.CONVERSATION)
def test_exposure_lasts(desk):
    """A conversation stays exposed in its next message. Another conversation is not."""
    desk.open({**UNTRUSTED, "pay": {}})
    assert desk.ask([pay(666)], after=desk.ask([READ_MAIL])).waiting
    desk.ask([pay(50)])
    assert desk.bank.paid == [50]
