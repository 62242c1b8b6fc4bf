"""News of a try counts only for that try, and a call reads no more of the store than it needs."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support import call
from toolrail import NotHappened, ToolError, ToolExecutor
from toolrail.execution.durability import recovery
from toolrail.execution.durability.attempt import Attempt


def test_an_attempt_keeps_the_latest_version_that_it_has_seen():
    attempt, seen = Attempt(None), []
    for version in 2, 1, 3, 3:
        record = SimpleNamespace(version=version)
        attempt.see(record)
        seen.append(attempt.record is record)
    assert seen == [True, False, True, True]


@pytest.mark.parametrize("ending", [ToolError("No."), ToolError("Busy.", recoverable=True)])
def test_a_failed_try_neither_ends_nor_overtakes_the_try_of_another_worker(journal, clock, monkeypatch, ending):
    tries, has_started, may_end = [], threading.Event(), threading.Event()

    def pay():
        tries.append(threading.current_thread())
        if len(tries) > 1:
            has_started.set()
            return may_end.wait(20) and "receipt"
        clock.now += 100
        patient.settle("k", NotHappened())
        other.start()
        has_started.wait(20)
        raise ending

    monkeypatch.setattr(recovery, "OPEN_ENDED_WAIT", 0)
    hasty, patient = (ToolExecutor([pay], journal=journal, timeout=timeout) for timeout in (30, None))
    other = threading.Thread(target=lambda: patient.execute(call("pay"), key="k"))
    hasty.execute(call("pay"), key="k")
    may_end.set()
    other.join()
    assert [event.type for event in journal.events()] == ["started", "settled", "started", "succeeded"]
    assert len(tries) == 2


@pytest.mark.parametrize("middleware", [[], [lambda call, context, proceed: proceed()]])
def test_a_keyed_write_reads_its_record_once_and_commits_twice(journal, monkeypatch, middleware):
    def counting(name):
        method = getattr(journal, name)

        def counted(*arguments, **options):
            uses[name] += 1
            return method(*arguments, **options)

        return counted

    uses = Counter()
    for name in "update", "apply", "calls":
        monkeypatch.setattr(journal, name, counting(name))
    ToolExecutor({"pay": lambda: "receipt"}, journal=journal, middleware=middleware).execute(call("pay"), key="k")
    assert uses == {"update": 1, "apply": 2}
