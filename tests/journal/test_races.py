"""Each test forces one order of events that a second worker, a person or an outage could bring about by chance."""

import asyncio
import threading
import time

import pytest

from tests.journal.commands import decide
from tests.support import call, eventually
from toolrail import (
    Agent,
    Approval,
    Budget,
    Happened,
    Journal,
    JournalError,
    Later,
    NotHappened,
    ProviderError,
    ToolContext,
    ToolError,
    ToolExecutor,
    tool,
)
from toolrail.agent.loop import Loop
from toolrail.execution.policies import repeats, twins
from toolrail.runtime.backends import LoopBackend
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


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


def test_a_call_is_not_refused_for_the_budget_that_it_has_just_spent_in_another_worker(journal):
    def cents(arguments):
        while others:
            others.pop()()
        return 100

    bank = Bank(journal)
    options = {"budget": Budget(cents, 100), "middleware": [lambda call, context, proceed: proceed(call)]}
    others = [bank.worker(**options)]
    assert (bank.worker(**options)().output, bank.paid) == ("receipt", 1)


def test_a_success_counts_though_a_person_has_just_said_that_it_did_not_happen(journal, hang, monkeypatch):
    bank = Bank(Journal(journal))
    commits, transact = [], bank.journal._database.transact
    assert bank.worker(hang)().error.outcome_unknown
    decide(journal, "settle", "k", "--not-happened")

    def counted(work):
        commits.append(value := transact(work))
        return value

    monkeypatch.setattr(bank.journal._database, "transact", counted)
    hang.release()
    eventually(lambda: any(commits))
    assert (bank.worker()().output, bank.paid) == ("receipt", 1)


def test_a_result_is_recorded_though_the_first_tries_fail(journal, monkeypatch):
    bank = Bank(Journal(journal))
    failures, transact = [], bank.journal._database.transact

    def flaky(work):
        if failures:
            raise failures.pop()
        return transact(work)

    monkeypatch.setattr(bank.journal._database, "transact", flaky)
    assert bank.worker(lambda: failures.append(JournalError("Away.")))().output == "receipt"
    assert (bank.worker()().output, bank.paid, failures) == ("receipt", 1, [])


def test_an_idempotent_call_is_not_run_beside_its_own_hung_thread(journal, hang):
    bank = Bank(journal)
    send = bank.worker(hang, effect="idempotent", max_retries=0)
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


def tomorrow(journal):
    """Open the journal as a process does to which every claim is overdue."""
    return Journal(journal, clock=lambda: time.time() + 86_400)


def lose_the_answer():
    raise ConnectionError


def test_a_retry_does_not_claim_over_the_try_of_another_worker(journal):
    def overtaken():
        if bank.paid == 1:
            decide(journal, "settle", "k", "--not-happened")
            bank.worker(lose_the_answer)()
            raise ToolError("Busy.", recoverable=True)

    bank = Bank(journal)
    assert bank.worker(overtaken)().error.outcome_unknown
    assert bank.paid == 2


@pytest.mark.parametrize("error", [ToolError("No."), ToolError("Busy.", recoverable=True)])
def test_a_failed_try_does_not_deny_the_success_of_a_worker_that_took_over(journal, error):
    def overtaken():
        Bank(tomorrow(journal)).worker(effect="idempotent")()
        raise error

    assert Bank(journal).worker(overtaken, effect="idempotent", max_retries=0)().output == "receipt"


def test_an_answer_about_one_try_does_not_count_for_the_next(journal):
    def slow_then_fine():
        if bank.paid == 1:
            now[0] += 100
            asked.extend(person.pending())
            raise ToolError("Busy.", recoverable=True)
        decisions.append(person.settle(asked[0], NotHappened()))

    now, asked, decisions = [time.time()], [], []
    bank = Bank(Journal(journal, clock=lambda: now[0]))
    person = ToolExecutor([], journal=bank.journal)
    assert bank.worker(slow_then_fine)().output == "receipt"
    assert [decision.applied for decision in decisions] == [False]


def test_a_call_does_not_start_under_a_claim_that_is_already_overdue(journal, monkeypatch):
    def stalled(work):
        value = transact(work)
        now[0] += 100
        return value

    now = [time.time()]
    bank = Bank(Journal(journal, clock=lambda: now[0]))
    transact = bank.journal._database.transact
    with monkeypatch.context() as patch:
        patch.setattr(bank.journal._database, "transact", stalled)
        error = bank.worker()().error
    assert (error.type, error.outcome_unknown, bank.paid) == ("unavailable", False, 0)
    assert (bank.worker()().output, bank.paid) == ("receipt", 1)


def test_a_result_from_outside_is_not_overwritten_by_a_settlement(journal):
    def export(context: ToolContext):
        person = ToolExecutor([export], journal=tomorrow(journal))
        decisions.append(person.answer(context.key, "the file"))
        decisions.append(person.settle(context.key, Happened("a guess")))
        return Later()

    decisions = []
    assert ToolExecutor([export], journal=journal).execute(call("export"), key="k").output == "the file"
    assert [(each.applied, each.status) for each in decisions] == [(True, "answered"), (False, "answered")]


def test_a_resent_idempotent_call_keeps_the_first_key_in_another_worker(journal):
    @tool(effect="idempotent", max_retries=0)
    def charge(context: ToolContext):
        keys.append(context.key)
        if len(keys) == 1:
            lose_the_answer()
        if len(keys) == 2:
            other = ToolExecutor([charge], journal=tomorrow(journal))
            keys.extend(pending.call_key for pending in other.pending())
            Agent(ScriptedModel(["Done."]), other).resume("r")

    keys, model = [], ScriptedModel([[call("charge")], [call("charge")], "Done."])
    Agent(model, ToolExecutor([charge], journal=journal)).run("Go.", run_id="r")
    assert keys == ["r:1:0"] * 5


def test_a_write_that_was_in_doubt_is_not_repeated_by_the_second_of_two_resends(journal):
    @tool(effect="write")
    def pay():
        paid.append(1)
        lose_the_answer()

    def turns():
        yield [call("pay"), call("mail")]
        executor.settle("r:1:0", Happened("receipt"))
        yield [call("mail"), call("pay"), call("pay")]
        yield "Done."

    paid, executor = [], ToolExecutor([pay, tool("mail")(lambda: "sent")], journal=journal)
    run = Agent(ScriptedModel(turns()), executor).run("Go.", run_id="r")
    assert (["receipt" in result.content for result in run.results[-2:]], paid) == ([True, True], [1])


@pytest.mark.parametrize("in_one_turn", [True, False])
def test_of_writes_that_ran_together_each_is_the_latest(in_one_turn):
    @tool(effect="write")
    def pay(order: int):
        if order == 1:
            assert second_has_ended.wait(20)
        paid.append(order)

    second_has_ended = threading.Event()
    paid, first, again = [], [call("pay", order=1), call("pay", order=2)], [call("pay", order=2)]
    turns = [first + again] if in_one_turn else [first, again]
    for event in Agent(ScriptedModel([*turns, "Done."]), ToolExecutor([pay], parallel=True)).stream("Go."):
        if event.type == "result":
            second_has_ended.set()
    assert paid == [2, 1]


def test_a_cancellation_that_an_outage_stops_half_way_leaves_the_run_to_be_taken_up(journal, monkeypatch):
    def away(*_, **__):
        raise JournalError("Away.")

    executor = ToolExecutor([tool("pay", approve=True)(lambda: "receipt")], journal=journal)
    agent = Agent(ScriptedModel([[call("pay")]]), executor)
    run = agent.run("Go.")
    monkeypatch.setattr(executor.journal, "append", away)
    with pytest.raises(JournalError):
        agent.cancel(run)
    assert (executor.pending(), [each.id for each in executor.journal.resumable()]) == ([], [run.id])


def test_a_worker_that_is_behind_does_not_retry_a_call_that_failed_after_its_run_had_moved_on(journal, hang):
    @tool(max_retries=0)
    def pay():
        tries.append(1)
        hang()
        raise ToolError("Busy.", recoverable=True)

    def overtaken(call, context, proceed):
        other = Agent(ScriptedModel(["Done."]), ToolExecutor([pay], journal=journal))
        other.resume("r")
        hang.release()
        eventually(lambda: not other.executor.pending())
        return proceed(call)

    tries, behind = [], ToolExecutor([pay], journal=journal, middleware=[overtaken])
    assert Agent(ScriptedModel([[call("pay")]]), behind).run("Go.", run_id="r").output == "Done."
    assert tries == [1]


def test_an_undo_that_lands_late_wakes_the_run_that_waits_for_it(journal, hang):
    pay = tool("pay", undo=lambda arguments, output: hang())(lambda: "receipt")
    model = ScriptedModel([[call("run_script", code="pay()\nraise ValueError", atomic=True)]])
    executor = ToolExecutor([pay, run_script], journal=journal)
    run = Agent(model, executor).run("Go.")
    assert (run.status, executor.journal.resumable()) == ("paused", [])
    hang.release()
    assert [each.id for each in eventually(executor.journal.resumable)] == [run.id]


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def any_journal(request, journal):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return journal if request.param == "sqlite" else None


def ask_two_clerks(pay, journal, **options):
    """Have two inner agents make one payment, side by side. Gives the result that each has seen."""
    models = {name: ScriptedModel([[call("pay")], "Paid."]) for name in ("first", "second")}
    tools = pay if isinstance(pay, ToolExecutor) else [pay]
    clerks = [Agent(model, tools).as_tool(name, "Pays.") for name, model in models.items()]
    turn = [call(name, request="Pay.") for name in models]
    Agent(ScriptedModel([turn, "Done."]), ToolExecutor(clerks, journal=journal, parallel=True, **options)).run("Go.")
    return [model.requests[-1].messages[-1]["content"] for model in models.values()]


def test_identical_writes_that_are_checked_at_the_same_moment_are_made_once(any_journal):
    async def once_both_are_checked(arguments):  # Approval is the last policy to be asked.
        checks.append(1)
        while len(checks) < 2:
            await asyncio.sleep(0.001)
        return False

    @tool(approve=once_both_are_checked)
    def pay():
        paid.append(1)
        return "receipt"

    checks, paid = [], []
    ask_two_clerks(pay, any_journal)
    assert paid == [1]


def test_a_write_waits_only_so_long_for_an_identical_one_that_is_running(any_journal, monkeypatch):
    async def pay():
        paid.append(1)
        await has_answered.wait()
        return "receipt"

    async def note_answer(call, context, proceed):
        result = await proceed(call)
        if call.name == "pay":
            has_answered.set()
        return result

    paid, has_answered = [], asyncio.Event()
    monkeypatch.setattr(repeats, "_LONGEST_WAIT", 0)
    inner = ToolExecutor([tool(pay, effect="write")], middleware=[note_answer])
    told = sorted(ask_two_clerks(inner, any_journal))
    assert ("outcome is unknown" in told[0], told[1], paid) == (True, "receipt", [1])


@pytest.mark.parametrize("is_overtaken_late", [False, True])
def test_two_approvals_that_each_seemed_to_be_the_first_make_one_write(any_journal, monkeypatch, is_overtaken_late):
    async def in_turn(call, record):
        """Both have passed the policies. One is paid before the other looks for a twin."""
        looking.append(call)
        while len(looking) < 2 or (call is looking[1] and not paid):
            await asyncio.sleep(0.001)
        return await is_untold_repeat(call, record)

    async def once_both_are_asked(pending):
        notes.append(pending.note)
        while len(notes) < 2:
            await asyncio.sleep(0.001)
        return True

    notes, paid, looking, is_untold_repeat = [], [], [], twins.is_untold_repeat
    if is_overtaken_late:
        monkeypatch.setattr(twins, "is_untold_repeat", in_turn)
    pay = tool("pay", approve=True)(lambda: paid.append(1))
    results = ask_two_clerks(pay, any_journal, approver=once_both_are_asked)
    assert (notes, paid, sum("repeat" in each for each in results)) == (["", ""], [1], 1)


def test_a_write_is_not_tried_again_once_an_identical_one_has_been_made(any_journal, monkeypatch):
    async def sleep_until_paid(backend, seconds):
        """The wait before a retry lasts until the other call has paid."""
        await sleep(backend, 0.001)
        while seconds > 0.05 and not paid:
            await sleep(backend, 0.001)

    @tool(effect="write")
    def pay():
        if errors:
            raise errors.pop()
        paid.append(1)
        return "receipt"

    paid, errors, sleep = [], [ToolError("Busy.", recoverable=True, retry_after=1)], LoopBackend.sleep
    monkeypatch.setattr(LoopBackend, "sleep", sleep_until_paid)
    assert [content.split()[0] for content in ask_two_clerks(pay, any_journal)] == ["receipt", "receipt"]
    assert paid == [1]


def test_an_inner_agent_makes_no_write_after_another_worker_has_reported_its_failure(journal):
    def worker(clerks_turns):
        clerk = Agent(ScriptedModel(clerks_turns), [tool("pay")(lambda: paid.append(1))]).as_tool("clerk", "Pays.")
        return ToolExecutor([clerk], journal=journal).execute(call("clerk", request="Pay."), key="k")

    def overtaken():
        results.append(worker([ProviderError("Down.")]))
        yield [call("pay")]
        yield [call("pay")]
        yield "Paid."

    paid, results = [], []
    results.append(worker(overtaken()))
    assert ([result.error.outcome_unknown for result in results], paid) == ([False, False], [])


def test_an_inner_agents_failure_does_not_cancel_what_another_worker_has_done_since(journal, monkeypatch):
    def worker(*clerks_turns):
        clerk = Agent(ScriptedModel(clerks_turns), [pay]).as_tool("clerk", "Pays.")
        executor = ToolExecutor([clerk], journal=journal)
        return executor, executor.execute(call("clerk", request="Pay."), key="k")

    async def overtaken_once_failed(loop):
        monkeypatch.undo()
        try:
            return await loop.run()
        finally:
            executor, result = worker([call("pay")])
            executor.approve(*result.pending)

    paid = []
    pay = tool("pay", approve=True)(lambda: paid.append(1))
    monkeypatch.setattr(Loop, "run", overtaken_once_failed)
    _, result = worker(ProviderError("Down."), "Paid.")
    assert (result.output, paid) == ("Paid.", [1])


def test_a_cancellation_tells_of_the_edit_with_which_a_call_is_running(journal):
    @tool(approve=Approval(editable=["cents"]))
    def pay(cents: int):
        cancelled.append(Agent(ScriptedModel([]), ToolExecutor([pay], journal=journal)).cancel("r"))

    cancelled = []
    agent = Agent(ScriptedModel([[call("pay", cents=20)]]), ToolExecutor([pay], journal=journal))
    agent.executor.approve(agent.run("Go.", run_id="r").pending[0], arguments={"cents": 7})
    agent.resume("r")
    (result,) = cancelled[0].results
    assert (result.error.outcome_unknown, '{"cents":7}' in result.content) == (True, True)


class SlowBank:
    """An async payment that lands at once, and then answers only when it is let."""

    def __init__(self, middleware, journal=None, refusals=0):
        self.paid, self.has_paid, self.may_answer = 0, asyncio.Event(), asyncio.Event()
        errors = [ToolError("Busy.", recoverable=True)] * refusals

        async def pay():
            if errors:
                raise errors.pop()
            self.paid += 1
            self.has_paid.set()
            await self.may_answer.wait()
            return "receipt"

        self.executor = ToolExecutor([pay], journal=journal, middleware=[middleware])

    def send(self):
        return self.executor.aexecute(call("pay"), key="k" if self.executor.journal else None)


@pytest.mark.parametrize("cancellations", [2, 3])
def test_a_write_is_not_repeated_when_a_second_cancellation_overtakes_it(journal, cancellations):
    async def main():
        bank = SlowBank(lambda call, context, proceed: proceed(), journal)
        first = asyncio.create_task(bank.send())
        await bank.has_paid.wait()
        for _ in range(cancellations):
            first.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([first])
        bank.may_answer.set()
        assert ((await bank.send()).error.outcome_unknown, bank.paid) == (True, 1)

    asyncio.run(main())


@pytest.mark.parametrize("refusals", [0, 1])
@pytest.mark.parametrize("is_journalled", [False, True])
def test_a_write_that_its_middleware_leaves_running_is_in_doubt_until_it_lands(journal, is_journalled, refusals):
    async def impatient(call, context, proceed):
        tries.append(asyncio.create_task(proceed()))
        await bank.has_paid.wait()
        raise ToolError("Too slow.", recoverable=True)

    async def main():
        error = (await bank.send()).error
        assert (error.outcome_unknown, error.recoverable) == (True, False)
        bank.may_answer.set()
        await tries[0]

    tries, bank = [], SlowBank(impatient, journal if is_journalled else None, refusals)
    asyncio.run(main())
    if is_journalled:
        assert (bank.executor.journal.call("k").state, bank.executor.pending()) == ("done", [])
