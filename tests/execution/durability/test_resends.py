"""Calls that were sent under one key have one effect."""

import random
import threading
from contextlib import suppress

import pytest

from tests.support import call, eventually
from toolrail import (
    Agent,
    Approval,
    Budget,
    Happened,
    Later,
    NotHappened,
    ToolContext,
    ToolError,
    ToolExecutor,
    UsageError,
    tool,
)
from toolrail.testing import ScriptedModel


def crash():
    raise ConnectionError


def refuse():
    raise ToolError("The first is still in progress.")


def wait_a_minute():
    return Later(expires=60)


@pytest.fixture
def agent_with(done, journal):
    """Give an agent that wires, mails and wires again. Each try of the wire ends in the next of these ways."""

    def build(*endings, **options):
        @tool(effect="idempotent", max_retries=0, **options)
        def wire(context: ToolContext) -> str | Later:
            done.append(context.key)
            return endings[len(done) - 1]()

        mail = tool(lambda: "sent", name="mail", effect="write")
        model = ScriptedModel([[call("wire")], [call("mail")], [call("wire")], "Done."])
        return Agent(model, ToolExecutor([wire, mail], journal=journal))

    return build


def until_resent(agent, clock):
    run = agent.run("Wire it.")
    clock.now += 61
    return agent.resume(run.id)


@pytest.mark.parametrize(("first", "second"), [(wait_a_minute, Later), (wait_a_minute, crash), (crash, Later)])
def test_the_result_for_a_key_ends_every_call_that_was_sent_under_it(agent_with, done, clock, first, second):
    agent = agent_with(first, second)
    run = until_resent(agent, clock)
    once, twice = (agent.executor.answer(key, "wired") for key in done)
    assert (once.applied, twice.repeated, agent.executor.pending()) == (True, True, [])
    assert agent.resume(run.id).status == "completed"


@pytest.mark.parametrize("second", [Later, crash])
def test_and_so_does_a_persons_word_that_it_has_happened(agent_with, done, clock, second):
    agent = agent_with(wait_a_minute, second)
    run = until_resent(agent, clock)
    agent.executor.settle(done[0], Happened("wired"))
    assert (agent.executor.pending(), agent.resume(run.id).status) == ([], "completed")


def test_and_so_does_the_resends_own_success(agent_with, clock):
    agent = agent_with(wait_a_minute, lambda: "wired")
    assert (until_resent(agent, clock).results[-1].output, agent.executor.pending()) == ("wired", [])


def test_a_result_that_comes_while_the_resend_runs_is_its_result(agent_with, done, clock):
    def answered_meanwhile():
        agent.executor.settle(done[0], Happened("wired"))
        return Later()

    agent = agent_with(wait_a_minute, answered_meanwhile)
    assert until_resent(agent, clock).results[-1].output == "wired"


@pytest.mark.parametrize("by_own_key", [False, True])
def test_a_failure_that_is_given_as_a_result_ends_only_the_latest_call(agent_with, done, clock, by_own_key):
    agent = agent_with(wait_a_minute, Later)
    run = until_resent(agent, clock)
    key = run.pending[0] if by_own_key else done[0]
    once, twice = (agent.executor.answer(key, ToolError("No funds.")) for _ in range(2))
    assert (once.applied, twice.repeated) == (True, True)
    assert agent.resume(run.id).results[-1].error.outcome_unknown
    assert [pending.key for pending in agent.executor.pending()] == [done[0]]


def test_the_model_is_told_of_a_success_that_comes_after_the_resends_failure(agent_with, done, clock):
    agent = agent_with(wait_a_minute, Later)
    run = until_resent(agent, clock)
    assert [agent.executor.answer(done[0], value).applied for value in (ToolError("Twice."), "wired")] == [True, True]
    assert "has turned out to have succeeded" in agent.resume(run.id).results[-1].content


def test_a_resend_that_fails_is_told_plainly_if_the_model_knows_of_the_first(agent_with):
    assert "in progress" in agent_with(lambda: "wired", refuse).run("Wire it.").results[-1].error.message


def test_a_resend_that_succeeds_after_its_timeout_ends_the_first_call_too(agent_with):
    may_end = threading.Event()
    agent = agent_with(crash, lambda: may_end.wait(20) and "wired", timeout=0.5)
    agent.run("Wire it.")
    assert len(agent.executor.pending()) == 2
    may_end.set()
    eventually(lambda: not agent.executor.pending())


def test_a_resend_is_asked_about_again_if_it_would_now_be_a_new_write(agent_with, done):
    agent = agent_with(crash, lambda: "wired", approve=True)
    run = agent.run("Wire it.")
    run = agent.resume(run.id, approve=run.pending)
    agent.executor.settle(done[0], NotHappened(run=False))
    (again,) = agent.resume(run.id, approve=run.pending).pending
    assert (again.note.startswith("Asked again"), len(done)) == (True, 1)
    assert agent.resume(run.id, approve=[again]).results[-1].output == "wired"


def test_a_resend_that_is_refused_says_nothing_of_a_call_whose_result_never_came(agent_with, clock):
    assert until_resent(agent_with(wait_a_minute, refuse), clock).results[-1].error.outcome_unknown


def test_a_resend_does_not_wait_for_a_result_that_its_key_has_had(agent_with, done):
    agent = agent_with(Later, Later)
    run = agent.resume(agent.run("Wire it.").id, results={done[0]: "wired"})
    assert (run.status, run.results[-1].output, done[1]) == ("completed", "wired", done[0])


def test_what_was_approved_as_a_resend_keeps_its_key_when_the_first_turns_out_to_have_happened(agent_with, done, clock):
    agent = agent_with(wait_a_minute, lambda: "wired", approve=True)
    run = agent.run("Wire it.")
    agent.resume(run.id, approve=run.pending)
    clock.now += 61
    (resend,) = agent.resume(run.id).pending
    agent.executor.answer(done[0], "wired")
    assert (agent.resume(run.id, approve=[resend]).status, done[1]) == ("completed", done[0])


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_order_of_tries_results_and_approvals_a_wire_is_made_once(journal, clock, seed):
    chance, bank, reported = random.Random(seed), [], set()

    @tool(effect="idempotent", max_retries=0, approve=chance.random() < 0.5, budget=Budget("cents", 1000, per="run"))
    def wire(cents: int, context: ToolContext) -> str | Later:
        ending = chance.choice([wait_a_minute, wait_a_minute, crash, refuse, lambda: "wired"])
        if ending is not refuse and context.key not in bank:
            bank.append(context.key)
        return ending()

    def report():
        """The bank reports each wire once. One that does not wait for a result is left to a person."""
        for key in set(bank) - reported:
            with suppress(UsageError):
                executor.answer(key, "wired")
            reported.add(key)

    def approve():
        for pending in executor.pending():
            if pending.needs_approval:
                (executor.deny if "has succeeded" in pending.note else executor.approve)(pending)

    def settle():
        for pending in executor.pending():
            if pending.waits_for == "outcome":
                executor.settle(pending, Happened("wired"))

    def wait():
        clock.now += 61

    mail = tool(lambda: "sent", name="mail", effect="write", repeatable=True)
    turns = [[chance.choice([call("wire", cents=5), call("wire", cents=5), call("mail")])] for _ in range(6)]
    executor = ToolExecutor([wire, mail], journal=journal)
    agent = Agent(ScriptedModel([*turns, "Done."]), executor)
    run = agent.run("Wire it.")
    for _ in range(100):
        for action in chance.choices([report, approve, approve, settle, wait, wait], k=2):
            action()
        run = agent.resume(run.id)
        if run.status != "paused":
            break
    settle()
    assert run.status in ("completed", "stalled")  # The model may be stopped for repeating itself.
    assert (executor.pending(), bank[1:]) == ([], [])
    told = [result for result in run.results if result.name == "wire"]
    assert bool(bank) == any(not result.error or result.error.outcome_unknown for result in told)


def test_a_call_that_a_person_has_changed_is_never_sent_under_the_key_of_its_twin(done, journal):
    @tool(effect="idempotent", max_retries=0, approve=Approval(editable=["cents"]))
    def pay(cents: int, context: ToolContext):
        done.append(cents)
        crash()

    model = ScriptedModel([[call("pay", cents=100), call("pay", cents=100)], "Done."])
    agent = Agent(model, ToolExecutor([pay], journal=journal))
    run = agent.run("Pay both.")
    agent.executor.approve(run.pending[0])
    agent.executor.approve(run.pending[1], arguments={"cents": 50})
    run = agent.resume(run.id)
    assert (done, "Not run again" in run.results[1].content) == ([100], True)


def test_a_failure_goes_to_the_resend_though_nothing_has_noted_yet_that_the_first_wait_is_over(done, journal, clock):
    @tool(effect="idempotent")
    def wire(context: ToolContext) -> Later:
        done.append(context.key)
        return Later(expires=60)

    agent = Agent(ScriptedModel([[call("wire")], [call("wire")], "Done."]), ToolExecutor([wire], journal=journal))
    first = agent.run("Wire it.")
    history = first.messages
    agent.cancel(first.id)
    clock.now += 61
    second = agent.run("Try again.", history=history)
    assert done == [done[0]] * 2
    agent.executor.answer(done[0], ToolError("No funds."))
    assert agent.resume(second.id).status == "completed"


def test_a_write_is_not_sent_again_beside_its_own_hung_try_though_it_has_been_settled(done, journal, clock):
    may_end = threading.Event()

    @tool(effect="idempotent", max_retries=0, timeout=0.05)
    def wire(context: ToolContext):
        done.append(context.key)
        may_end.wait(20)

    executor = ToolExecutor([wire, tool(lambda: "sent", name="mail", effect="write")], journal=journal)
    agent = Agent(ScriptedModel([[call("wire")], "Unknown.", [call("mail")], [call("wire")], "Done."]), executor)
    first = agent.run("Wire it.")
    eventually(lambda: done)
    clock.now += 10
    elsewhere = ToolExecutor([tool(lambda: None, name="wire")], journal=journal)
    elsewhere.settle(done[0], Happened("wired"), by="bob")
    second = agent.run("Mail, and wire it.", history=first.messages)
    may_end.set()
    assert (len(done), second.results[0].output, bool(second.results[1].error)) == (1, "sent", True)
