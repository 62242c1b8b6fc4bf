"""What makes a try's outcome unknown, what ends that doubt, and what leaves it standing."""

import asyncio
import threading
from dataclasses import replace

import pytest

from tests.support import call, eventually
from toolrail import (
    Agent,
    Budget,
    Happened,
    Later,
    NotHappened,
    ProviderError,
    ToolContext,
    ToolError,
    ToolExecutor,
    ToolResult,
    tool,
)
from toolrail.execution.durability import recovery
from toolrail.runtime.backends import LoopBackend
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel
from toolrail.utils.sensitive import MASK


def payer(done, *endings, **options):
    """Make a tool whose tries end in these ways: each is an exception, or a function to call."""
    endings = list(endings)

    @tool(**options)
    def pay(cents: int = 5, *, context: ToolContext):
        done.append(context.key)
        ending = endings.pop(0) if endings else str
        if isinstance(ending, Exception):
            raise ending
        ending()
        return "receipt"

    return pay


def run(executor, *turns):
    return Agent(ScriptedModel([*turns, "Done."]), executor).run("Go.")


def test_an_inner_agents_result_names_its_own_writes_in_doubt_and_no_others(done, maybe_journal):
    model = ScriptedModel([[call("pay", cents=5)], "Hm.", [call("pay", cents=6)], "Paid."])
    clerk = Agent(model, [payer(done, ConnectionError())]).as_tool("clerk", "Pays.")
    ended = run(ToolExecutor([clerk], journal=maybe_journal), *[[call("clerk", request=text)] for text in "56"])
    assert [message.get("in_doubt") for message in ended.messages if message["role"] == "tool"] == [done[:1], None]


def test_an_earlier_doubt_does_not_stop_a_script(done, maybe_journal):
    executor = ToolExecutor([payer(done, ConnectionError()), run_script], journal=maybe_journal)
    ended = run(executor, [call("pay")], [call("run_script", code="[pay(cents=6), pay(cents=7)]")])
    assert ended.results[1].output == ["receipt", "receipt"]


def test_a_resend_that_is_refused_says_nothing_of_the_first_try(done, maybe_journal):
    executor = ToolExecutor([payer(done, RuntimeError(), ToolError("No."), effect="idempotent")], journal=maybe_journal)
    assert run(executor, [call("pay")], [call("pay")]).results[1].error.outcome_unknown
    assert [pending.call_key for pending in executor.pending()] == done[:1]


def test_nor_does_a_keyed_call_that_is_refused_when_it_is_sent_again(done, journal):
    executor = ToolExecutor([payer(done, RuntimeError(), ToolError("No."), effect="idempotent")], journal=journal)
    assert [executor.execute(call("pay"), key="k").error.outcome_unknown for _ in range(2)] == [True, True]
    assert len(done) == 2


def test_after_other_writes_an_idempotent_call_runs_again_under_its_first_key(done, maybe_journal):
    executor = ToolExecutor([payer(done, effect="idempotent")], journal=maybe_journal)
    run(executor, *[[call("pay", cents=cents)] for cents in (5, 6, 5)])
    assert done[2] == done[0] != done[1]


@pytest.mark.parametrize("is_earlier_elsewhere", [False, True])
@pytest.mark.parametrize(
    ("earlier", "lands", "is_settled"),
    [([], True, True), ([], False, True), ([ConnectionError()], True, True), ([ConnectionError()], False, False)],
)
def test_a_late_end_settles_the_doubt_unless_it_is_only_a_retrys_failure(
    done, journal, hang, monkeypatch, earlier, lands, is_settled, is_earlier_elsewhere
):
    def late():
        hang()
        if not lands:
            raise ToolError("No.")

    has_ended, abandon = threading.Event(), LoopBackend.abandon

    def watch(backend, job, **options):
        jobs.append(job)
        abandon(backend, job, **options)

    jobs = []
    monkeypatch.setattr(LoopBackend, "abandon", watch)
    retries = 0 if is_earlier_elsewhere else len(earlier)
    executor = ToolExecutor([payer(done, *earlier, late, effect="idempotent", max_retries=retries)], journal=journal)
    if earlier and is_earlier_elsewhere:
        assert executor.execute(call("pay"), key="k").error.outcome_unknown
    assert asyncio.run(executor.aexecute(call("pay"), key="k")).error.outcome_unknown
    jobs[-1].add_done_callback(lambda _: has_ended.set())  # It comes after toolrail's own.
    hang.release()
    assert has_ended.wait(20)
    # An executor without the tool does not run the call, but stores what this process still owes of it.
    ToolExecutor([], journal=journal).execute(call("pay"), key="k")
    eventually(lambda: bool(executor.pending()) != is_settled)
    assert journal.call("k").is_unsettled != is_settled


def test_a_call_that_another_worker_still_runs_is_not_taken_for_one_in_doubt(done, journal, monkeypatch):
    def meanwhile():
        seen.append(executor.execute(call("pay"), key="k"))

    seen = []
    monkeypatch.setattr(recovery, "OPEN_ENDED_WAIT", 0)
    executor = ToolExecutor([payer(done, meanwhile, effect="idempotent", timeout=None)], journal=journal)
    assert executor.execute(call("pay"), key="k").output == "receipt"
    assert (seen[0].error.outcome_unknown, len(done)) == (True, 1)


def test_only_a_write_that_has_a_hook_is_reconciled(done, journal, caplog):
    for key, options in ("a", {}), ("b", {"effect": "idempotent", "reconcile": lambda pending: Happened("found")}):
        executor = ToolExecutor([payer(done, RuntimeError(), **options)], journal=journal)
        executor.execute(call("pay"), key=key)
        caplog.clear()
        result = executor.execute(call("pay"), key=key)
        assert result.output == ("receipt" if options else None)
        assert "ERROR" not in caplog.text


@pytest.mark.parametrize("deployed", [{"effect": "idempotent"}, {"reconcile": lambda pending: NotHappened()}])
@pytest.mark.parametrize("had_it_already", [False, True])
def test_a_safeguard_that_a_deploy_has_added_does_not_cover_an_earlier_try(
    done, journal, monkeypatch, deployed, had_it_already
):
    monkeypatch.setattr(recovery.owner, "is_dead", lambda _: True)
    for options, ending in (deployed if had_it_already else {}, RuntimeError()), (deployed, str):
        ToolExecutor([payer(done, ending, max_retries=0, **options)], journal=journal).execute(call("pay"), key="k")
    assert done == ["k"] * (1 + had_it_already)


def test_nor_is_that_try_resent_when_the_model_asks_again(done, journal):
    for options, ending in ({}, RuntimeError()), ({"effect": "idempotent"}, str):
        executor = ToolExecutor([payer(done, ending, **options)], journal=journal)
        ended = Agent(ScriptedModel([[call("pay")], "Done."]), executor).run("Pay.", conversation="chat")
    assert (ended.results[0].error.outcome_unknown, len(done)) == (True, 1)


def test_a_success_that_comes_after_a_person_has_closed_the_call_corrects_the_record(done, journal, clock):
    def be_closed():
        clock.now += 1000
        executor.settle("k", NotHappened(run=False), by="bob")

    executor = ToolExecutor([payer(done, be_closed, budget=Budget("cents", 8))], journal=journal)
    executor.execute(call("pay"), key="k")
    assert executor.execute(call("pay"), key="k").output == "receipt"
    assert "budget" in executor.execute(call("pay"), key="another").content


def test_it_does_not_bring_back_what_was_erased_meanwhile(done, journal, clock):
    def be_erased():
        clock.now += 1000
        executor.settle(executor.pending()[0], NotHappened(run=False), by="bob")
        journal.erase(caller="ann", by="bob")

    executor = ToolExecutor([payer(done, be_erased)], journal=journal)
    executor.execute(call("pay"), key="k", caller="ann")
    (record,) = journal.calls()
    assert record.has_succeeded and "receipt" not in str(record.result)


def test_a_read_that_fails_leaves_no_record(done, journal):
    run(ToolExecutor([payer(done, RuntimeError(), effect="read")], journal=journal), [call("pay")])
    assert list(journal.events(name="pay")) == []


@pytest.mark.parametrize("effect", ["write", "read"])
def test_the_programs_exit_waits_for_a_write_that_was_cancelled_but_not_for_a_read(done, monkeypatch, effect):
    has_started, may_end, waits, abandon = threading.Event(), threading.Event(), [], LoopBackend.abandon

    def block():
        has_started.set()
        may_end.wait()

    def watch(backend, job, **options):
        waits.append(job and options.get("finish_at_exit"))
        abandon(backend, job, **options)

    async def cancel_meanwhile():
        task = asyncio.create_task(ToolExecutor([payer(done, block, effect=effect)]).aexecute_all([call("pay")] * 2))
        await asyncio.to_thread(has_started.wait)
        task.cancel()
        await asyncio.wait([task])

    monkeypatch.setattr(LoopBackend, "abandon", watch)
    asyncio.run(cancel_meanwhile())
    may_end.set()
    # It waits once for the tool, and once more for the report of its late result.
    assert waits.count(True) == (2 if effect == "write" else 0)


@pytest.mark.parametrize("ending", [ConnectionError(), ToolError("Perhaps.", outcome_unknown=True)])
def test_a_late_end_that_says_nothing_leaves_the_doubt_as_it_was(done, journal, hang, monkeypatch, caplog, ending):
    def late():
        hang()
        raise ending

    def watch(backend, job, **options):
        jobs.append(job)
        abandon(backend, job, **options)

    jobs, has_ended, abandon = [], threading.Event(), LoopBackend.abandon
    monkeypatch.setattr(LoopBackend, "abandon", watch)
    executor = ToolExecutor([payer(done, late)], journal=journal)
    asyncio.run(executor.aexecute(call("pay"), key="k"))
    jobs[-1].add_done_callback(lambda _: has_ended.set())  # It comes after toolrail's own.
    hang.release()
    assert has_ended.wait(20)
    assert [record.message for record in caplog.records if record.name == "concurrent.futures"] == []
    assert executor.execute(call("pay"), key="k").error.outcome_unknown
    assert ([event.type for event in journal.events()], len(done)) == (["started", "unknown"], 1)


@pytest.mark.parametrize("effect", ["idempotent", "write"])
def test_a_cancellation_neither_sends_nor_reconciles_a_call_in_doubt(done, journal, clock, effect):
    def cancel_elsewhere():
        clock.now += 1000
        cancelled.append(Agent(ScriptedModel([]), executor).cancel("r"))

    cancelled, asked = [], []
    executor = ToolExecutor([payer(done, cancel_elsewhere, effect=effect, reconcile=asked.append)], journal=journal)
    Agent(ScriptedModel([[call("pay")]]), executor).run("Go.", run_id="r")
    assert (cancelled[0].results[0].error.outcome_unknown, len(done), asked) == (True, 1, [])


@pytest.mark.parametrize("failure", [ProviderError("Down."), ToolError("No quota."), RuntimeError()])
def test_an_inner_agent_whose_model_fails_after_a_write_is_not_said_to_have_done_nothing(done, journal, failure):
    clerk = Agent(ScriptedModel([[call("pay")], failure]), [payer(done)]).as_tool("clerk", "Pays.")
    result = ToolExecutor([clerk], journal=journal).execute(call("clerk", request="Pay."), key="k")
    assert (result.error.outcome_unknown, journal.call("k").state, len(done)) == (True, "done", 1)


def test_a_lost_try_that_its_own_retry_makes_good_leaves_no_doubt_for_the_next_request(done, maybe_journal):
    executor = ToolExecutor([payer(done, ConnectionError(), effect="idempotent", max_retries=1)], journal=maybe_journal)
    agent = Agent(ScriptedModel([[call("pay")], "Paid."] * 2), executor)
    again = agent.run("Pay as much again.", history=agent.run("Pay.").messages)
    assert (again.results[0].content, len(done), len(set(done))) == ("receipt", 3, 2)


def withhold(call, context, proceed):
    proceed()
    raise ToolError("The result may not be shown.")


def gloss_over(call, context, proceed):
    return replace(proceed(), error=None, content="Never mind.")


@pytest.mark.parametrize(("middleware", "ending"), [(withhold, str), (gloss_over, RuntimeError())])
def test_a_write_is_named_as_in_doubt_if_middleware_changes_how_it_ended(done, journal, middleware, ending):
    executor = ToolExecutor([payer(done, ending, effect="write")], journal=journal, middleware=[middleware])
    assert (run(executor, [call("pay")]).messages[2].get("in_doubt"), len(done)) == (done, 1)


def test_the_audit_says_once_that_a_stored_success_was_withheld(done, journal):
    for middleware in [], [withhold], [withhold]:
        ToolExecutor([payer(done)], journal=journal, middleware=middleware).execute(call("pay"), key="k")
    assert [event.type for event in journal.events()] == ["started", "succeeded", "withheld"]


@pytest.mark.parametrize("through", ["itself", "script", "agent"])
@pytest.mark.parametrize("is_later", [False, True])
def test_a_write_that_succeeds_after_its_run_was_cancelled_is_not_made_again(done, journal, through, is_later):
    @tool(effect="write")
    def pay(context: ToolContext) -> str | Later:
        done.append(context.key)
        if is_later:
            return Later()
        if len(done) == 1:
            agent.cancel("first")
        return "receipt"

    clerk = Agent(ScriptedModel([[call("pay")], "Paid."]), [pay]).as_tool("clerk", "Pays.")
    first = {"itself": call("pay"), "script": call("run_script", code="pay()"), "agent": call("clerk", request="Pay.")}
    model = ScriptedModel([[first[through]], "Hello.", [call("pay")], "Done."])
    agent = Agent(model, ToolExecutor([pay, clerk, run_script], journal=journal))
    agent.run("Pay.", run_id="first", conversation="chat")
    if is_later:
        agent.cancel("first")
        agent.executor.answer(done[0], "receipt")
    agent.run("Hello?", conversation="chat")
    assert through != "itself" or "now known to have succeeded:\npay {}" in model.requests[-1].messages[-1]["content"]
    assert (agent.run("Did it go through?", conversation="chat").status, len(done)) == ("completed", 1)


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_a_repeat_neither_runs_nor_waits_while_a_writes_result_is_to_come(done, journal, on_sleep, effect):
    @tool(effect=effect)
    def pay(context: ToolContext):
        done.append(1)
        return Later()

    agent = Agent(ScriptedModel([[call("pay")], [call("pay")], "Done."]), ToolExecutor([pay], journal=journal))
    agent.cancel(agent.run("Pay.", conversation="chat").id)
    on_sleep(lambda seconds: pytest.fail("It waited."))
    assert (agent.run("Try again.", conversation="chat").results[0].error.outcome_unknown, done) == (True, [1])


def test_an_idempotent_call_is_resent_once_the_worker_that_had_it_is_overdue(done, journal, clock, on_sleep):
    def be_overtaken():
        clock.now += 1000
        other = Agent(ScriptedModel([[call("pay")], "Done."]), ToolExecutor([pay], journal=journal))
        other.cancel("first")
        on_sleep(lambda seconds: pytest.fail("It waited."))
        other.run("Try again.", conversation="chat")

    pay = payer(done, be_overtaken, effect="idempotent")
    agent = Agent(ScriptedModel([[call("pay")]]), ToolExecutor([pay], journal=journal))
    agent.run("Pay.", run_id="first", conversation="chat")
    assert done == [done[0]] * 2


@pytest.mark.parametrize("resent", [5, 6])
def test_a_resend_settles_its_own_first_try_and_no_other(done, maybe_journal, resent):
    executor = ToolExecutor([payer(done, RuntimeError(), RuntimeError(), effect="idempotent")], journal=maybe_journal)
    run(executor, *[[call("pay", cents=cents)] for cents in (5, 6, resent)])
    assert {pending.arguments["cents"] for pending in executor.pending()} == {5, 6} - {resent}


def test_a_call_stays_in_doubt_if_its_hook_fails(done, journal, caplog):
    executor = ToolExecutor([payer(done, RuntimeError(), reconcile=lambda pending: {}["ledger"])], journal=journal)
    first, second = (executor.execute(call("pay"), key="k") for _ in range(2))
    assert (second.content, len(done), "ledger" in caplog.text) == (first.content, 1, True)


def test_the_hook_is_given_a_secret_default_and_people_are_not(journal):
    @tool(approve=True, reconcile=lambda pending: Happened(pending.arguments["api_key"]))
    def pay(api_key: str = "hunter2"):
        raise RuntimeError

    executor = ToolExecutor([pay], journal=journal)
    (pending,) = executor.execute(call("pay"), key="k").pending
    executor.approve(pending)
    executor.execute(call("pay"), key="k")
    assert (pending.arguments, executor.execute(call("pay"), key="k").output) == ({"api_key": MASK}, "hunter2")


@pytest.mark.parametrize(
    ("approve", "description", "tries"), [(True, "Pays.", 2), (True, "Pays more.", 1), (False, "Pays more.", 2)]
)
def test_a_call_in_doubt_is_sent_again_unless_it_is_no_longer_what_was_approved(
    done, journal, approve, description, tries
):
    pay = payer(done, RuntimeError(), effect="idempotent", approve=approve, description="Pays.")
    for version in pay, pay.replace(description=description):
        ToolExecutor([version], journal=journal, approver=lambda pending: True).execute(call("pay"), key="k")
    assert done == ["k"] * tries


def test_a_switch_that_stops_a_second_try_says_nothing_of_the_first(done, journal):
    executor = ToolExecutor([payer(done, RuntimeError(), effect="idempotent")], journal=journal)
    executor.execute(call("pay"), key="k")
    executor.disable(by="olga", reason="The bank is down.")
    assert executor.execute(call("pay"), key="k").error.message == "This call was started, and its outcome is unknown."


def test_the_refusal_of_a_call_in_doubt_keeps_its_type_and_says_that_a_try_had_started(done, journal):
    ToolExecutor([payer(done, RuntimeError())], journal=journal).execute(call("pay"), key="k")
    error = ToolExecutor([], journal=journal).execute(call("pay"), key="k").error
    assert (error.type, error.outcome_unknown, "had already started" in error.message) == ("not_found", True, True)


def test_the_refusal_of_a_read_that_was_made_before_leaves_no_doubt(done, journal):
    def forbid(call, context, proceed):
        raise ToolError("No.")

    for middleware in [], [forbid]:
        executor = ToolExecutor(
            [payer(done, effect="read", approve=True)],
            journal=journal,
            middleware=middleware,
            approver=lambda pending: True,
        )
        result = executor.execute(call("pay"), key="k")
    assert (result.error.message, result.error.outcome_unknown) == ("No.", False)


def test_middleware_may_answer_by_itself_for_a_write_that_was_made_before(done, journal):
    def answer(call, context, proceed):
        return ToolResult(call.id, call.name, {}, "cached", "cached")

    ToolExecutor([payer(done)], journal=journal).execute(call("pay"), key="k")
    executor = ToolExecutor([payer(done)], journal=journal, middleware=[answer])
    assert executor.execute(call("pay"), key="k").output == "cached"


def test_the_record_keeps_that_a_caller_was_told_unknown_though_a_later_try_succeeds(done, journal):
    executor = ToolExecutor([payer(done, RuntimeError(), effect="idempotent")], journal=journal)
    assert [executor.execute(call("pay"), key="k").output for _ in range(2)] == [None, "receipt"]
    assert journal.call("k").doubted


def test_a_plain_write_that_is_switched_off_while_it_runs_is_still_in_doubt(done):
    def be_switched_off():
        executor.disable(by="olga", reason="The bank is down.")
        raise ConnectionError

    executor = ToolExecutor([payer(done, be_switched_off)])
    assert run(executor, [call("pay")]).results[0].error.outcome_unknown
    assert [pending.call_key for pending in executor.pending()] == done
