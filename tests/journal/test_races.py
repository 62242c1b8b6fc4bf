"""Each test forces one order of events that a second worker, a person or an outage could bring about by chance."""

import threading

import pytest

from tests.journal.commands import decide
from tests.support import call, eventually
from toolrail import JournalError, ToolError, ToolExecutor, tool
from toolrail.journal.database import Database


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


@pytest.fixture
def release():
    """Hung tools wait for this."""
    event = threading.Event()
    yield event
    event.set()


class Bank:
    def __init__(self, journal):
        self.journal, self.paid = journal, 0

    def worker(self, then=lambda: None, *, approver=None, middleware=(), **policy):
        """Make a function that sends one keyed payment. `then` is called inside the tool, once it has paid."""

        @tool(**policy)
        def pay():
            self.paid += 1
            then()
            return "receipt"

        executor = ToolExecutor([pay], journal=self.journal, approver=approver, middleware=middleware)
        return lambda: executor.execute(call("pay"), key="k")


@pytest.mark.parametrize("middleware", [[], [lambda call, context, proceed: proceed(call)]])
def test_an_approver_says_no_just_after_another_worker_has_paid(journal, middleware):
    def too_late(pending):
        bank.worker(approve=True, approver=lambda pending: True)()
        return False

    bank = Bank(journal)
    assert bank.worker(approve=True, approver=too_late, middleware=middleware)().output == "receipt"
    assert bank.paid == 1


def test_an_approver_says_no_just_after_another_worker_has_left_the_call_waiting(journal):
    def no(pending):
        bank.worker(approve=True)()
        return False

    bank = Bank(journal)
    assert bank.worker(approve=True, approver=no)().error.type == "permission"
    later = bank.worker(approve=True)()
    assert (later.error.type, list(later.pending), bank.paid) == ("permission", [], 0)


@pytest.mark.parametrize("verdict", [None, "approve", "deny"])
def test_a_call_starts_to_wait_just_after_another_worker_has_asked(journal, verdict):
    others = [lambda: bank.worker(approve=True)() and verdict and decide(journal, verdict, "k")]

    def needs_approval(arguments):
        while others:
            others.pop()()
        return True

    bank = Bank(journal)
    result = bank.worker(approve=needs_approval)()
    assert [pending.key for pending in result.pending] == ([] if verdict else ["k"])
    assert (result.output, bank.paid) == (("receipt", 1) if verdict == "approve" else (None, 0))


def test_a_success_counts_though_a_person_has_just_said_that_it_did_not_happen(journal, release, monkeypatch):
    bank, commits, transact = Bank(journal), [], Database.transact
    assert bank.worker(release.wait, timeout=0.2)().error.outcome_unknown
    decide(journal, "settle", "k", "--not-happened")

    def counted(self, work):
        commits.append(value := transact(self, work))
        return value

    monkeypatch.setattr(Database, "transact", counted)
    release.set()
    eventually(lambda: any(commits), 5)
    assert (bank.worker()().output, bank.paid) == ("receipt", 1)


def test_a_result_is_recorded_though_the_first_tries_fail(journal, monkeypatch):
    failures, transact = [], Database.transact

    def flaky(self, work):
        if failures:
            raise failures.pop()
        return transact(self, work)

    monkeypatch.setattr(Database, "transact", flaky)
    bank = Bank(journal)
    assert bank.worker(lambda: failures.append(JournalError("Away.")), timeout=1)().output == "receipt"
    assert (bank.worker()().output, bank.paid, failures) == ("receipt", 1, [])


def test_an_idempotent_call_is_not_run_beside_its_own_hung_thread(journal, release):
    bank = Bank(journal)
    send = bank.worker(release.wait, effect="idempotent", timeout=0.2, max_retries=0)
    assert send().error.outcome_unknown
    assert send().error.outcome_unknown
    assert bank.paid == 1


def test_a_retry_that_takes_no_effect_does_not_erase_an_unknown_outcome():
    errors = [ToolError("Busy.", recoverable=True), ConnectionError("Lost.")]

    @tool(effect="idempotent", max_retries=1)
    def pay():
        raise errors.pop()

    assert ToolExecutor([pay]).execute(call("pay")).error.outcome_unknown
    assert not errors
