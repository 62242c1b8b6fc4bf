"""The journal is away when a call is to start, or when its end is to be stored."""

from contextlib import suppress

import pytest

from tests.support import call, eventually, raising
from toolrail import Journal, JournalError, ToolError, ToolExecutor
from toolrail.execution.durability import outbox
from toolrail.runtime.backends import LoopBackend, ThreadBackend
from toolrail.scripts import run_script


@pytest.fixture
def executor(journal):
    return ToolExecutor({"pay": lambda: "receipt", "run_script": run_script}, journal=journal)


@pytest.fixture(autouse=True)
def _owe_nothing(monkeypatch):
    monkeypatch.setattr(outbox, "_owed", {})


def fail_to_store(monkeypatch, *errors):
    fail, store = raising(*errors), outbox.Report._store
    monkeypatch.setattr(outbox.Report, "_store", lambda report: fail() or store(report))


def test_a_script_that_could_not_start_is_not_said_to_be_part_done(executor, journal, monkeypatch):
    def fail(*arguments, **options):
        raise JournalError("It is away.")

    monkeypatch.setattr(journal, "apply", fail)
    error = executor.execute(call("run_script", code="pay()"), key="k").error
    assert (error.type, error.outcome_unknown) == ("unavailable", False)


def test_a_result_is_stored_behind_its_caller_once_the_journal_is_back(executor, journal, monkeypatch):
    async def skip(backend, seconds):
        pauses.append(seconds)

    pauses = []
    for backend in ThreadBackend, LoopBackend:
        monkeypatch.setattr(backend, "sleep", skip)
    fail_to_store(monkeypatch, *[JournalError("It is away.")] * (len(outbox.RECORD_DELAYS) + 2))
    assert executor.execute(call("pay"), key="k").output == "receipt"
    eventually(lambda: journal.call("k").has_succeeded)
    assert pauses == [*outbox.RECORD_DELAYS, 1, 1]


def test_a_report_that_can_never_be_stored_is_not_tried_again(executor, monkeypatch):
    detached = []
    monkeypatch.setattr(ThreadBackend, "detach", lambda backend, work: detached.append(work))
    fail_to_store(monkeypatch, ValueError("It cannot be encoded."))
    executor.execute(call("pay"), key="k")
    assert detached == []


@pytest.mark.parametrize(("file", "key"), [(None, "a"), (None, "z"), ("other.db", "k")])
def test_a_call_does_not_wait_to_store_the_result_of_another(executor, journal, tmp_path, monkeypatch, file, key):
    monkeypatch.setattr(outbox, "RECORD_DELAYS", ())
    monkeypatch.setattr(ThreadBackend, "detach", lambda *_: None)
    executor.execute(call("pay"), key="k")
    other = ToolExecutor(executor.registry, journal=Journal(tmp_path / file) if file else journal)
    other.execute(call("pay"), key=key)
    assert journal.call("k").state == "running"


@pytest.mark.parametrize("error", [JournalError("The connection was lost."), KeyboardInterrupt()])
def test_a_claim_whose_commit_was_not_heard_of_is_given_up_and_leaves_no_doubt(executor, journal, monkeypatch, error):
    fail, apply = raising(error), journal.apply

    def commit_and_fail(*arguments, **options):
        record = apply(*arguments, **options)
        fail()
        return record

    monkeypatch.setattr(journal, "apply", commit_and_fail)
    with suppress(KeyboardInterrupt):
        executor.execute(call("pay"), key="k")
    assert executor.execute(call("pay"), key="k").output == "receipt"
    assert [event.type for event in journal.events()] == ["started", "failed", "started", "succeeded"]


def test_a_claim_that_the_journal_has_turned_down_needs_no_report(executor, journal, monkeypatch):
    def turn_down(*arguments, **options):
        raise ToolError("Over budget.")

    detached = []
    monkeypatch.setattr(ThreadBackend, "detach", lambda backend, work: detached.append(work))
    monkeypatch.setattr(journal, "apply", turn_down)
    assert (executor.execute(call("pay"), key="k").error.message, detached) == ("Over budget.", [])
