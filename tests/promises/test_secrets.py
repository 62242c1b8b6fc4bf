"""Redaction and secrets."""

from dataclasses import replace

from tests.promises.bank import CARD, PASSWORD
from tests.promises.needs import Need
from tests.promises.table import promise

SET_PASSWORD = "set_password", {"password": PASSWORD}


def redact(call, context, proceed):
    result = proceed()
    return replace(result, content=result.content.replace(CARD, "****"))


@promise()
def test_redaction(desk):
    """What middleware takes out of a result is neither told nor stored, and a repeat does not bring it back."""
    desk.open({"issue_card": {}}, middleware=[redact])
    job = desk.ask([("issue_card", {})], [("issue_card", {})])
    assert "for card ****" in job.told[0]
    assert CARD not in str(job.told)
    assert CARD not in desk.stored()


@promise(Need.OWN_CODE, Need.PAUSE, Need.REQUEST)
def test_secret_is_masked(desk):
    """A secret argument is masked for the approver and in the audit, and reaches the tool whole."""
    desk.open({"set_password": {"approve": True}})
    job = desk.ask([SET_PASSWORD])
    assert PASSWORD not in f"{job.request.arguments} {job.request.note} {desk.executor.pending()}"
    job.approve()
    assert desk.bank.effects == [("set_password", PASSWORD)]
    if desk.executor.journal:
        assert PASSWORD not in repr(list(desk.executor.journal.events()))


@promise(Need.OWN_CODE, Need.PAUSE, Need.NO_TRANSCRIPT)
def test_secret_is_not_kept(desk):
    """The journal keeps a secret argument only while its call may still need it."""
    desk.open({"set_password": {"approve": True}})
    desk.ask([SET_PASSWORD]).approve()
    assert desk.bank.effects == [("set_password", PASSWORD)]
    assert PASSWORD not in desk.stored()
