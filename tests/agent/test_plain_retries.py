"""A program that retries a failed run may pass nothing of that run."""

import asyncio
import sys
from contextlib import suppress
from unittest.mock import Mock

import pytest

from tests.clocks import Clock
from tests.support import call
from toolrail import Agent, Budget, File, Injected, Journal, JournalError, ProviderError, ToolExecutor, Untrusted, tool
from toolrail.agent.background import attendance
from toolrail.agent.conversations import failures
from toolrail.journal import owner
from toolrail.journal.database import Database
from toolrail.runtime.backends import ThreadBackend
from toolrail.testing import ScriptedModel

PAY, DOWN = [call("pay")], ProviderError("Down.")
CHAT = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def clock():
    return Clock(1_900_000_000)


@pytest.fixture(params=["memory", "journal"])
def executor(request, paid, tmp_path, clock):
    journal = Journal(tmp_path / "j.db", clock=clock) if request.param == "journal" else None

    def pay(customer: Injected[str] = ""):
        paid.append(1)

    tools = [tool(pay, effect="write"), tool("ship", approve=True)(lambda: "shipped")]
    executor = ToolExecutor(tools, journal=journal)
    if journal is None:
        executor.store.now = clock
    return executor


def send(executor, *turns, text="Pay.", caller="ann", **options):
    try:
        return Agent(ScriptedModel(list(turns)), executor).run(text, caller=caller, **options)
    except ProviderError as error:
        return error.run


@pytest.mark.parametrize("history", [[], CHAT])
def test_its_writes_are_not_made_again_until_the_caller_has_had_an_answer(executor, paid, history):
    for turns in [PAY, DOWN], [DOWN], [PAY, DOWN]:
        send(executor, *turns, history=history)
    assert ("repeat" in send(executor, PAY, "Done.", history=history).results[0].content, paid) == (True, [1])
    send(executor, PAY, "Done.", history=history)
    assert paid == [1, 1]


@pytest.mark.parametrize(
    "other",
    [
        {"caller": "bob"},
        {"tenant": "acme"},
        {"text": "Again. \ud83d"},
        {"text": ["Pay.", File(b"An invoice.", "text/plain")]},
        {"history": CHAT},
        {"run_id": "mail-2"},
        {"system_prompt": "Serve Bob."},
        {"deps": {"customer": "bob"}},
    ],
)
def test_another_message_is_a_new_one_and_leaves_the_failure_to_its_own(executor, paid, other):
    send(executor, PAY, DOWN)
    send(executor, PAY, "Done.", **other)
    send(executor, PAY, "Done.")
    assert paid == [1, 1]


def test_so_is_one_that_is_now_marked_as_untrusted(executor):
    send(executor, PAY, DOWN)
    assert send(executor, PAY, text=[Untrusted("Pay.")]).status == "paused"


def test_so_is_one_whose_history_differs_only_further_back(executor, paid):
    for month, last in ("January.", DOWN), ("February.", "Done."):
        send(executor, PAY, last, history=[{"role": "user", "content": month}, CHAT[1], *CHAT])
    assert paid == [1, 1]


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
def test_the_order_of_the_tools_makes_no_difference(executor, paid):
    send(ToolExecutor(list(executor)[::-1], journal=executor.journal), PAY, DOWN)
    send(executor, PAY, "Done.")
    assert paid == [1]


@pytest.mark.parametrize(("caller", "payments"), [("ann", 1), ("bob", 2)])
def test_the_history_of_a_retry_that_made_no_call_still_leads_to_the_write(executor, paid, caller, payments):
    send(executor, PAY, DOWN)
    history = send(executor, DOWN, text="Try again.", history=send(executor, DOWN).messages).messages
    history = send(executor, PAY, "Done.", text="And again.", history=history, caller=caller).messages
    assert len(paid) == payments
    send(executor, PAY, "Done.", history=history, caller=caller)
    assert len(paid) == payments + 1


def test_a_run_has_not_failed_because_somebody_else_gave_up_waiting_for_it(paid, tmp_path):
    async def pay():
        paid.append(1)
        if len(paid) == 1:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(agent.aresume("first"), 0.5)

    executor = ToolExecutor([tool(pay, effect="write")], journal=tmp_path / "j.db")
    agent = Agent(ScriptedModel([PAY, "Done."]), executor)
    assert asyncio.run(agent.arun("Pay.", caller="ann", run_id="first")).status == "completed"
    send(executor, PAY, "Done.")
    assert paid == [1, 1]


def test_with_no_caller_it_may_be_somebody_elses(executor, paid):
    for last in DOWN, "Done.":
        send(executor, PAY, last, caller=None)
    assert paid == [1, 1]


@pytest.mark.parametrize(("seconds", "payments"), [(599, 1), (601, 2)])
def test_after_ten_minutes_it_is_a_new_one(executor, paid, clock, seconds, payments):
    send(executor, PAY, DOWN)
    clock.now += seconds
    send(executor, PAY, "Done.")
    assert len(paid) == payments


@pytest.mark.parametrize("how", ["resume", "history"])
def test_so_it_is_once_the_failed_run_has_been_continued(executor, paid, how):
    failed = send(executor, PAY, DOWN)
    if how == "resume":
        Agent(ScriptedModel(["Done."]), executor).resume(failed)
    else:
        send(executor, "Done.", text="Go on.", history=failed.messages)
    send(executor, PAY, "Done.")
    assert paid == [1, 1]


def test_a_retry_that_only_pauses_has_given_no_answer(executor, paid):
    send(executor, PAY, DOWN)
    assert send(executor, PAY, [call("ship")]).status == "paused"
    send(executor, PAY, "Done.")
    assert paid == [1]


def test_an_answer_is_final_though_the_failed_run_is_resumed_and_fails_again(executor, paid):
    failed = send(executor, PAY, DOWN)
    send(executor, PAY, "Done.")
    with pytest.raises(ProviderError):
        Agent(ScriptedModel([DOWN]), executor).resume(failed)
    send(executor, PAY, "Done.")
    assert paid == [1, 1]


def test_two_retries_at_once_pay_no_more(executor, paid):
    def overtaken():
        send(executor, PAY, "Done.")
        yield PAY
        yield "Done."

    send(executor, PAY, DOWN)
    assert (Agent(ScriptedModel(overtaken()), executor).run("Pay.", caller="ann").status, paid) == ("completed", [1])


def test_resuming_the_failed_run_as_well_pays_no_more(executor, paid):
    failed = send(executor, PAY, DOWN)
    send(executor, PAY, "Done.")
    Agent(ScriptedModel([PAY, "Done."]), executor).resume(failed)
    assert paid == [1]


def test_a_run_that_returns_is_no_failure_since_a_program_may_always_stop_at_a_limit(executor, paid):
    for _ in range(2):
        Agent(ScriptedModel([PAY]), executor, max_iterations=1).run("Pay.", caller="ann")
    assert paid == [1, 1]


def test_nor_is_one_that_has_written_nothing(executor, paid):
    send(executor, DOWN)
    send(executor, PAY, [call("ship")])
    send(executor, PAY, [call("ship")])
    assert paid == [1, 1]


def test_but_one_that_its_caller_gave_up_on_is(executor, paid):
    async def hang():
        running.cancel()
        await asyncio.Event().wait()

    async def give_up():
        nonlocal running
        running = asyncio.current_task()
        await Agent(ScriptedModel([PAY, [call("hang")]]), with_hang).arun("Pay.", caller="ann")

    running = None
    with_hang = ToolExecutor([*executor, tool(hang, effect="read")], journal=executor.journal)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(give_up())
    send(with_hang, PAY, "Done.")
    assert paid == [1]


def test_a_plain_functions_write_of_unknown_outcome_is_not_made_again(paid):
    def pay():
        paid.append(1)
        raise ConnectionError

    executor = ToolExecutor([pay])
    send(executor, PAY, DOWN)
    assert ("Not run again" in send(executor, PAY, "Done.").results[0].content, paid) == (True, [1])


@pytest.mark.parametrize("last", [DOWN, "Done."])
def test_a_run_that_failed_before_its_first_call_does_not_pay_beside_its_retry(executor, paid, last):
    failed = [send(executor, DOWN), send(executor, DOWN)]
    send(executor, PAY, last)
    for run in failed:
        Agent(ScriptedModel([PAY, "Done."]), executor).resume(run)
    assert paid == [1]


@pytest.mark.parametrize(("second", "payments"), [([PAY, DOWN], 2), ([DOWN], 1)])
def test_each_of_two_runs_that_failed_at_once_has_its_own_retry(executor, paid, second, payments):
    def overtaken():
        send(executor, PAY, DOWN)
        yield from second

    with pytest.raises(ProviderError):
        Agent(ScriptedModel(overtaken()), executor).run("Pay.", caller="ann")
    send(executor, PAY, "Done.")
    assert len(paid) == payments
    send(executor, PAY, "Done.")
    assert len(paid) == 2


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
def test_a_run_that_raised_while_its_journal_was_away_has_failed_too(executor, paid, monkeypatch):
    def refuse(*_, **__):
        raise JournalError("Away.")

    def turns():
        yield PAY
        monkeypatch.setattr(Database, "transact", refuse)
        yield "Done."

    with pytest.raises(JournalError):
        Agent(ScriptedModel(turns()), executor).run("Pay.", caller="ann")
    monkeypatch.undo()
    send(executor, PAY, "Done.")
    assert paid == [1]


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
@pytest.mark.parametrize(
    ("seconds", "has_lease", "payments"), [(1, False, 2), (5, True, 2), (5, False, 1), (601, False, 2)]
)
def test_a_run_on_another_machine_has_failed_once_a_worker_would_take_it(
    executor, paid, clock, monkeypatch, seconds, has_lease, payments
):
    def overtaken():
        yield PAY
        if has_lease:
            executor.journal.leases.take(executor.journal.runs()[0].id, "holder", 30)
        clock.now += seconds
        send(executor, PAY, "Done.")
        yield from ["Done."] * 2  # If it has been given up for dead, it asks again.

    monkeypatch.setattr(attendance._keeper, "add", lambda run: None)  # This process does not know of the run.
    Agent(ScriptedModel(overtaken()), executor).run("Pay.", caller="ann")
    assert len(paid) == payments


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
@pytest.mark.parametrize(
    ("has_lease", "is_alive", "waited", "payments"),
    [(False, False, 3, 1), (True, False, 30, 1), (False, True, 2, 2), (True, True, 2, 2)],
)
def test_a_retry_waits_to_see_whether_a_run_on_another_machine_is_alive(
    executor, paid, clock, monkeypatch, has_lease, is_alive, waited, payments
):
    async def sleep(backend, seconds):
        clock.now += 1
        if is_alive and clock.now == began + 2:
            attended[0].keep()

    def overtaken():
        yield PAY
        if has_lease:
            attended[0].keep()
        monkeypatch.setattr(owner, "this_process", lambda: "1@elsewhere")
        monkeypatch.setattr(ThreadBackend, "sleep", sleep)
        send(executor, PAY, "Done.")
        yield from ["Done."] * 2

    attended, began = [], clock.now
    monkeypatch.setattr(attendance._keeper, "add", attended.append)
    Agent(ScriptedModel(overtaken()), executor).run("Pay.", caller="ann")
    assert (clock.now - began, len(paid)) == (waited, payments)


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
def test_a_run_that_is_only_queued_does_not_wait_for_it(executor, monkeypatch):
    def overtaken():
        monkeypatch.setattr(owner, "this_process", lambda: "1@elsewhere")
        monkeypatch.setattr(ThreadBackend, "sleep", Mock(side_effect=AssertionError))
        yield Agent(ScriptedModel([]), executor).create("Pay.", caller="ann").status

    monkeypatch.setattr(attendance._keeper, "add", lambda run: None)
    assert Agent(ScriptedModel(overtaken()), executor).run("Pay.", caller="ann").output == "running"


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
def test_a_run_that_is_slow_or_only_stored_has_not_failed(executor, paid, clock):
    def overtaken():
        yield PAY
        clock.now += 60
        send(executor, PAY, "Done.")
        yield "Done."

    stored = Agent(ScriptedModel([]), executor).create("Pay.", caller="ann")
    Agent(ScriptedModel(overtaken()), executor).run("Pay.", caller="ann")
    Agent(ScriptedModel([PAY, "Done."]), executor).resume(stored)
    assert paid == [1, 1, 1]


def at_once(executor, *scripts):
    """Begin a run for each script, and only then play them, the last first."""

    def turns():
        if scripts[1:]:
            at_once(executor, *scripts[1:])
        yield from scripts[0]

    with suppress(ProviderError):
        Agent(ScriptedModel(turns()), executor).run("Pay.", caller="ann")


@pytest.mark.parametrize("written", [0, 1, 3])
def test_jobs_that_failed_together_and_are_retried_together_each_pay_once(executor, paid, written):
    at_once(executor, *[[PAY, DOWN]] * written, *[[DOWN]] * (3 - written))
    at_once(executor, *[[PAY, "Done."]] * 3)
    assert len(paid) == 3
    send(executor, PAY, "Done.")
    assert len(paid) == 4


def test_of_two_retries_that_see_one_failure_as_free_only_one_takes_it(executor, paid, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        send(executor, PAY, [call("ship")])
        return failures.take_one(*arguments)

    send(executor, DOWN)
    monkeypatch.setattr(failures, "take_one", overtaken)
    send(executor, PAY, "Done.")
    assert paid == [1, 1]


def test_a_run_that_a_signal_handler_has_ended_has_failed(executor, paid):
    def turns():
        yield PAY
        sys.exit(1)

    with pytest.raises(SystemExit):
        Agent(ScriptedModel(turns()), executor).run("Pay.", caller="ann")
    send(executor, PAY, "Done.")
    assert paid == [1]


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
@pytest.mark.parametrize(("is_resumed", "payments"), [(False, 1), (True, 2)])
def test_a_failure_that_the_journal_could_not_take_is_noted_later(executor, paid, monkeypatch, is_resumed, payments):
    with monkeypatch.context() as patch:
        patch.setattr(failures, "add", Mock(side_effect=JournalError("Away.")))
        failed = send(executor, PAY, DOWN)
    if is_resumed:
        Agent(ScriptedModel(["Done."]), executor).resume(failed)
    send(executor, PAY, "Done.")
    assert len(paid) == payments


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
def test_the_ten_minutes_count_from_when_a_long_step_was_last_known_to_go_on(executor, paid, clock, monkeypatch):
    def slow():
        yield PAY
        clock.now += 900
        attended[0].keep()
        clock.now += 60  # Its machine has died, and its lease has run out.
        send(executor, PAY, "Done.")
        yield from ["Done."] * 2

    attended = []
    monkeypatch.setattr(attendance._keeper, "add", attended.append)
    Agent(ScriptedModel(slow()), executor).run("Pay.", caller="ann")
    assert paid == [1]


def test_a_retry_is_known_though_another_message_has_branched_from_its_history(executor, paid):
    history = send(executor, PAY, "Done.", text="Pay for May.").messages
    send(executor, PAY, DOWN, history=history)
    send(executor, PAY, "Done.", text="Pay for July.", history=[*history, *CHAT])
    send(executor, PAY, "Done.", history=history)
    assert paid == [1, 1, 1]


@pytest.mark.parametrize("between", [["Hello."], [PAY, "Done."]])
def test_the_answer_to_another_message_from_its_history_is_not_its_own(executor, paid, clock, between):
    history = send(executor, PAY, "Done.", text="Pay for May.").messages
    clock.now += 1
    send(executor, PAY, DOWN, history=history)
    send(executor, *between, text="Are you there?", history=history)
    send(executor, PAY, "Done.", history=history)
    assert paid == [1, 1]
    send(executor, PAY, "Done.", history=history)
    assert paid == [1, 1, 1]


def test_two_messages_that_failed_from_one_history_each_have_their_retry(executor, paid, clock):
    executor = ToolExecutor(
        [tool("pay", effect="write")(lambda month="": paid.append(month))], journal=executor.journal
    )
    history = send(executor, [call("pay", month="May")], "Done.").messages
    for last in DOWN, "Done.":
        for month in "June", "July":
            clock.now += 1
            send(executor, [call("pay", month=month)], last, text=month, history=history)
    assert paid == ["May", "June", "July"]


def test_to_go_on_from_one_of_them_does_not_answer_the_other(executor, paid, clock):
    executor = ToolExecutor(
        [tool("pay", effect="write")(lambda month="": paid.append(month))], journal=executor.journal
    )
    history = send(executor, [call("pay", month="May")], "Done.").messages
    for month in "June", "July":
        clock.now += 1
        failed = send(executor, [call("pay", month=month)], DOWN, text=month, history=history)
    send(executor, "Done.", text="Go on.", history=failed.messages)
    for month in "June", "July":
        send(executor, [call("pay", month=month)], "Done.", text=month, history=history)
    assert paid == ["May", "June", "July", "July"]


def test_once_any_message_from_its_history_is_answered_only_its_own_retry_joins_it(executor, paid, clock):
    history = send(executor, PAY, "Done.", text="Pay for May.").messages
    clock.now += 1
    send(executor, PAY, DOWN, history=history)
    send(executor, "Yes.", text="Did it go through?", history=history)
    send(executor, PAY, "Done.", text="Pay once more.", history=history)
    assert paid == [1, 1, 1]


def test_retries_go_on_with_the_failed_runs_budget(executor, paid):
    @tool(budget=Budget("cents", 100, per="run"))
    def pay(cents: int):
        paid.append(cents)

    executor = ToolExecutor([pay], journal=executor.journal)
    send(executor, [call("pay", cents=60)], DOWN)
    send(executor, [call("pay", cents=60)], [call("pay", cents=30)], DOWN)
    send(executor, [call("pay", cents=20)], [call("pay", cents=10)], "Done.")
    send(executor, [call("pay", cents=100)], "Done.")
    assert paid == [60, 30, 10, 100]


@pytest.mark.parametrize("caller", ["ann", None])
def test_a_retry_that_answers_without_a_call_has_answered_for_its_history_too(executor, paid, clock, caller):
    history = send(executor, PAY, "Done.", text="Pay for May.", caller=caller).messages
    clock.now += 1
    for turns in [PAY, DOWN], ["It is paid."], [PAY, "Done."]:
        send(executor, *turns, history=history, caller=caller)
    assert paid == [1, 1, 1]


@pytest.mark.parametrize("executor", ["journal"], indirect=True)
def test_of_the_runs_that_are_queued_after_a_failure_only_one_is_its_retry(executor, paid):
    send(executor, PAY, DOWN)
    agent = Agent(ScriptedModel([PAY, "Done."] * 3), executor)
    for run in [agent.create("Pay.", caller="ann") for _ in range(3)]:
        agent.resume(run)
    assert paid == [1, 1, 1]
