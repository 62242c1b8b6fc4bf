"""News of a try counts only for that try, and a call reads no more of the store than it needs."""

import asyncio
import threading
from collections import Counter
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.support import call
from toolrail import Agent, Budget, NotHappened, ProviderError, ToolError, ToolExecutor, ToolResult, tool
from toolrail.execution import KeylessCaller
from toolrail.execution.durability import outbox, recovery
from toolrail.execution.durability.attempt import Attempt
from toolrail.runtime.backends import ThreadBackend
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


def never(seconds):
    raise AssertionError("It waited.")


def test_a_scripts_call_that_middleware_answered_keeps_its_types_after_a_pause(journal):
    def quote(call, context, proceed):
        return ToolResult(call.id, call.name, {}, Decimal("1.5"), '"1.5"') if call.name == "price" else proceed(call)

    tools = [tool("price", effect="write")(lambda: None), tool("pay", approve=True)(lambda: None), run_script]
    script = call("run_script", code="amount = price()\npay()\namount * 2")
    agent = Agent(ScriptedModel([[script], "Done."]), ToolExecutor(tools, journal=journal, middleware=[quote]))
    run = agent.run("Go.")
    while run.pending:
        run = agent.resume(run, approve=run.pending)
    assert run.results[0].content == "3.0"


def test_a_late_refusal_does_not_end_the_try_of_another_worker_that_its_attempt_has_seen(
    journal, monkeypatch, time_out
):
    def pay():
        tries.append(threading.current_thread())
        if len(tries) == 1:
            time_out()
            has_been_seen.wait(20)
            raise ToolError("No.")
        has_started.set()
        return may_end.wait(20) and "receipt"

    def remembered(attempt, *arguments):
        attempts.append(attempt)
        return abandon_try(attempt, *arguments)

    tries, attempts, abandon_try = [], [], Attempt.abandon_try
    has_started, has_been_seen, may_end = (threading.Event() for _ in range(3))
    monkeypatch.setattr(Attempt, "abandon_try", remembered)
    reported, store = threading.Event(), outbox.Report.store
    hasty, patient = (ToolExecutor([tool(pay, timeout=timeout)], journal=journal) for timeout in (30, None))
    hasty.execute(call("pay"), key="k")
    patient.settle("k", NotHappened())
    other = threading.Thread(target=lambda: patient.execute(call("pay"), key="k"))
    other.start()
    assert has_started.wait(20)
    attempts[0].see(journal.call("k"))  # As when middleware asks again.
    monkeypatch.setattr(outbox.Report, "store", lambda report: (store(report), reported.set()))
    has_been_seen.set()
    assert reported.wait(20)
    state = journal.call("k").state
    may_end.set()
    other.join()
    assert state == "running"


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
@pytest.mark.parametrize("tries", [1, 2])
def test_a_keyed_write_reads_its_record_once_and_commits_twice_a_try(journal, monkeypatch, middleware, tries):
    def pay():
        if errors:
            raise errors.pop()

    def counting(name):
        method = getattr(journal, name)

        def counted(*arguments, **options):
            uses[name] += 1
            return method(*arguments, **options)

        return counted

    uses, errors = Counter(), [ToolError("Busy.", recoverable=True, retry_after=0)] * (tries - 1)
    for name in "update", "apply", "calls":
        monkeypatch.setattr(journal, name, counting(name))
    ToolExecutor([pay], journal=journal, middleware=middleware).execute(call("pay"), key="k")
    assert uses == {"update": 1, "apply": 2 * tries}


def test_a_read_that_middleware_makes_twice_does_not_wait_for_its_own_claim(journal, on_sleep):
    def twice(call, context, proceed):
        proceed()
        return proceed()

    on_sleep(never)
    answers = iter(["first", "second"])
    look = tool("look", effect="read", approve=True)(lambda: next(answers))
    executor = ToolExecutor([look], journal=journal, middleware=[twice], approver=lambda pending: True)
    assert executor.execute(call("look"), key="k").output == "second"


def test_a_call_is_not_refused_for_the_budget_that_it_is_still_spending_in_another_worker(done, journal, on_sleep):
    def cents(arguments):
        if not other.ident:
            other.start()
            assert has_paid.wait(20)
        return 100

    @tool(budget=Budget(cents, 100))
    def pay():
        done.append(1)
        has_paid.set()
        return may_end.wait(20) and "receipt"

    def let_it_end(seconds):
        may_end.set()
        other.join()

    has_paid, may_end = threading.Event(), threading.Event()
    executor = ToolExecutor([pay], journal=journal, middleware=[lambda call, context, proceed: proceed()])
    other = threading.Thread(target=lambda: executor.execute(call("pay"), key="k"))
    on_sleep(let_it_end)
    assert (executor.execute(call("pay"), key="k").output, done) == ("receipt", [1])


@pytest.mark.parametrize("failure", [ProviderError("Down."), ToolError("No."), RuntimeError()])
def test_an_inner_agents_failure_does_not_deny_its_success_in_another_worker(done, journal, failure):
    def worker(clerks_turns):
        clerk = Agent(ScriptedModel(clerks_turns), [tool("pay")(lambda: done.append(1))]).as_tool("clerk", "Pays.")
        return ToolExecutor([clerk], journal=journal).execute(call("clerk", request="Pay."), key="k")

    def overtaken():
        worker([[call("pay")], "Paid."])
        yield failure

    assert (worker(overtaken()).output, done) == ("Paid.", [1])


@pytest.mark.parametrize(
    ("effect", "runs_again", "is_alarm"), [("write", True, True), ("idempotent", True, False), ("write", False, True)]
)
def test_a_success_that_was_settled_as_not_having_happened_is_an_alarm_unless_it_is_harmless(
    done, journal, clock, caplog, effect, runs_again, is_alarm
):
    @tool(effect=effect)
    def pay():
        done.append(1)
        if len(done) == 1:
            clock.now += 1000
            other = ToolExecutor([pay], journal=journal)
            other.settle("k", NotHappened(run=runs_again))
            other.execute(call("pay"), key="k")
        return "receipt"

    ToolExecutor([pay], journal=journal).execute(call("pay"), key="k")
    successes = [event for event in journal.events() if event.type == "succeeded"]
    assert ("has now succeeded" in caplog.text, len(successes)) == (is_alarm, runs_again + is_alarm)


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 30), (100, 101)])
def test_another_workers_try_is_waited_for_until_its_deadline_or_half_a_minute(
    journal, clock, monkeypatch, on_sleep, timeout, seconds
):
    def let_time_pass(pause):
        pauses.append(pause)
        clock.now += 1
        assert len(pauses) < 200, "It never gave up."

    pauses, executor = [], ToolExecutor({"pay": lambda: "receipt"}, journal=journal, timeout=timeout)
    with monkeypatch.context() as patch:
        patch.setattr(outbox.Report, "_store", lambda report: None)  # Its claim stays, as if it were still running.
        executor.execute(call("pay"), key="k")
    monkeypatch.setattr(ThreadBackend, "monotonic", staticmethod(clock))
    on_sleep(let_time_pass)
    assert (executor.execute(call("pay"), key="k").error.outcome_unknown, len(pauses)) == (True, seconds + 1)
    assert pauses[0] < 0.05 < pauses[-1] < 0.5  # A quick try is noticed soon, and a slow one costs few reads.


def test_a_result_that_this_process_has_yet_to_store_answers_the_same_key_at_once(done, journal, monkeypatch, on_sleep):
    monkeypatch.setattr(outbox, "RECORD_DELAYS", ())  # As after an outage: the caller has waited for long enough,
    monkeypatch.setattr(ThreadBackend, "detach", lambda *_: None)  # and the next try behind it is not yet due.
    on_sleep(never)
    executor = ToolExecutor({"pay": lambda: done.append(1) or "receipt"}, journal=journal)
    executor.execute(call("pay"), key="k")
    assert journal.call("k").state == "running"
    assert (executor.execute(call("pay"), key="k").output, done) == ("receipt", [1])


@pytest.mark.parametrize("sent", [call("decline"), call("run_script", code="pay()")], ids=["refusal", "script"])
def test_an_mcp_client_that_missed_how_a_call_ended_is_said_to_collect_that(journal, sent):
    def decline():
        raise ToolError("No.")

    tools = [tool(decline, effect="write"), tool("pay", effect="write")(lambda: 1), run_script]
    client = KeylessCaller(ToolExecutor(tools, journal=journal), "ann", None, None, None)
    assert [asyncio.run(client.run(sent, None, can_wait=True)).is_collected for _ in range(2)] == [False, True]


def test_a_try_that_ended_while_its_reader_stood_still_is_not_taken_for_a_lost_one(journal, clock, monkeypatch):
    def read_and_stall(own_call):
        record = read(own_call)
        while reports:
            reports.pop()._store()
            clock.now += 100
        return record

    reports, read = [], recovery._read
    executor = ToolExecutor({"pay": lambda: "receipt"}, journal=journal)
    with monkeypatch.context() as patch:  # Its claim stays, as if it were still running.
        patch.setattr(outbox.Report, "_store", lambda report: reports.append(report))
        executor.execute(call("pay"), key="k")
    monkeypatch.setattr(recovery, "_read", read_and_stall)
    assert executor.execute(call("pay"), key="k").output == "receipt"
