"""Who is asked about a call, and what the request says."""

import threading
from itertools import count
from typing import Annotated
from unittest.mock import patch

import pytest
from pydantic import AfterValidator

from tests.support import call
from toolrail import Agent, Approval, Budget, Later, NotHappened, ToolError, ToolExecutor, tool
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.policies import twins
from toolrail.journal.interface import MAX_ALIKE
from toolrail.journal.records import Terms
from toolrail.testing import ScriptedModel


def payer(done, *, name="pay", approve=True, **options):
    @tool(name=name, approve=approve, **options)
    def pay(cents: int = 5):
        done.append(cents)
        if cents == 13:
            raise ConnectionError
        return "receipt"

    return pay


def test_a_request_is_made_though_describing_it_fails(done, journal):
    executor = ToolExecutor([payer(done, describe=lambda arguments: arguments["missing"])], journal=journal)
    (pending,) = executor.execute(call("pay", cents=7), key="k").pending
    assert (pending.summary, pending.arguments) == ("", {"cents": 7})


@pytest.mark.parametrize(("expires", "paid"), [(3600, [5]), (0.001, [])])
def test_an_approvers_yes_counts_only_in_time(done, expires, paid):
    def approver(pending):
        threading.Event().wait(0.005)
        return True

    ToolExecutor([payer(done, approve=Approval(expires=expires))], approver=approver).execute(call("pay"))
    assert done == paid


@pytest.mark.parametrize(
    ("effect", "cents", "is_made", "seconds", "words"),
    [
        ("write", 5, True, 86_000, "has succeeded"),
        ("write", 5, True, 86_500, None),
        ("write", 13, True, 0, "may have taken effect"),
        ("write", 5, False, 0, "has not run yet"),
        ("write", 5, False, 3600, None),
        ("read", 5, True, 0, None),
    ],
)
def test_the_note_says_how_an_identical_write_stands(done, journal, clock, effect, cents, is_made, seconds, words):
    executor = ToolExecutor([payer(done, approve=Approval(expires=3600), effect=effect)], journal=journal)
    first = executor.execute(call("pay", cents=cents), key="first")
    if is_made:
        executor.approve(*first.pending)
        executor.execute(call("pay", cents=cents), key="first")
    clock.now += seconds
    (second,) = executor.execute(call("pay", cents=cents), key="second").pending
    assert words in second.note if words else not second.note


def test_after_a_denial_an_approver_is_still_asked_about_the_turns_later_writes(done):
    executor = ToolExecutor([payer(done), payer(done, name="tip")], approver=lambda pending: pending.name == "tip")
    Agent(ScriptedModel([[call("pay", cents=1), call("tip", cents=2)], "Done."]), executor).run("Go.")
    assert done == [2]


def test_and_so_is_a_person_in_a_keyed_batch(done, journal):
    executor = ToolExecutor([payer(done), payer(done, name="tip")], journal=journal)
    results = executor.execute_all([call("pay"), call("tip")], key="k")
    assert [len(result.pending) for result in results] == [1, 1]


def test_an_edited_calls_key_stands_for_what_was_sent_however_that_is_spelt(done, journal):
    executor = ToolExecutor([payer(done, approve=Approval(editable=["cents"]))], journal=journal)
    executor.approve(*executor.execute(call("pay", cents=5), key="k").pending, arguments={"cents": 2})
    for _ in range(2):
        assert executor.execute(call("pay", cents=2), key="k").error.type == "validation"
        assert (executor.execute(call("pay"), key="k").output, done) == ("receipt", [2])


def test_entries_can_tell_which_calls_may_wait(done):
    def count() -> int | Later: ...

    executor = ToolExecutor([payer(done), count, payer(done, name="tip", approve=False)])
    assert [executor.may_wait(name) for name in ("pay", "count", "tip")] == [True, True, False]


def test_a_request_offers_a_standing_approval_only_if_its_tool_does_and_there_is_a_conversation(done, journal):
    executor = ToolExecutor([payer(done, approve=Approval(standing=True)), payer(done, name="tip")], journal=journal)
    run = Agent(ScriptedModel([[call("pay"), call("tip")]]), executor).run("Go.")
    alone = executor.execute(call("pay"), key="k")
    assert [pending.allows_standing for pending in (*run.pending, *alone.pending)] == [True, False, False]


@pytest.mark.parametrize("strict", [Approval(people=2), Approval(not_caller=True)])
@pytest.mark.parametrize("is_tightened", [False, True])
def test_an_approval_outlasts_a_looser_rule_but_not_a_stricter_one(done, journal, strict, is_tightened):
    rules = [True, strict] if is_tightened else [strict, True]
    before, after = (ToolExecutor([payer(done, approve=rule)], journal=journal) for rule in rules)
    (pending,) = before.execute(call("pay"), key="k", caller="ann").pending
    for name in "bob", "cem":
        before.approve(pending, by=name)
    notes = [pending.note for pending in after.execute(call("pay"), key="k", caller="ann").pending]
    assert (["who must approve" in note for note in notes], done) == (([True], []) if is_tightened else ([], [5]))


def test_a_request_that_was_denied_is_no_reason_to_warn_of_a_repeat(done, journal):
    executor = ToolExecutor([payer(done)], journal=journal)
    executor.deny(*executor.execute(call("pay"), key="first").pending)
    assert executor.execute(call("pay"), key="second").pending[0].note == ""


def test_a_long_edit_is_cut_short_in_the_warning_of_a_repeat(journal):
    executor = ToolExecutor([tool("post", approve=Approval(editable=["text"]))(lambda text="": None)], journal=journal)
    executor.approve(*executor.execute(call("post"), key="first").pending, arguments={"text": "x" * 1000})
    executor.execute(call("post"), key="first")
    assert 100 < executor.execute(call("post"), key="second").pending[0].note.count("x") < 200


def test_the_outline_of_a_definition_is_stored_so_it_is_the_same_in_every_release(done, journal):
    ToolExecutor([payer(done)], journal=journal).execute(call("pay"), key="k")
    assert journal.call("k").terms.outline["its effect"] == "10136fc0"


def test_a_call_that_an_identical_one_has_overtaken_is_asked_about_again(done, journal):
    executor = ToolExecutor([payer(done)], journal=journal)
    for key in "older", "newer":
        executor.approve(executor.execute(call("pay"), key=key).pending[0])
    executor.execute(call("pay"), key="newer")
    (again,) = executor.execute(call("pay"), key="older").pending
    assert (again.note, done) == ("This is a repeat: an identical call has succeeded in the last day.", [5])
    executor.approve(again)
    assert (executor.execute(call("pay"), key="older").output, done) == ("receipt", [5, 5])


def test_but_not_for_one_that_waits_behind_it_and_whose_approver_was_warned(done, journal):
    executor = ToolExecutor([payer(done)], journal=journal)
    for key in "older", "newer":
        executor.approve(executor.execute(call("pay"), key=key).pending[0])
    assert [executor.execute(call("pay"), key=key).output for key in ("older", "newer")] == ["receipt"] * 2


def test_it_is_asked_about_again_however_long_ago_it_was_overtaken(done, journal, clock):
    executor = ToolExecutor([payer(done)], journal=journal)
    (older,) = executor.execute(call("pay"), key="older").pending
    executor.approve(executor.execute(call("pay"), key="newer").pending[0])
    executor.execute(call("pay"), key="newer")
    clock.now += 3 * 24 * 3600
    executor.approve(older)
    (again,) = executor.execute(call("pay"), key="older").pending
    assert (again.note, done) == ("This is a repeat: an identical call has succeeded more than a day ago.", [5])


def asked_after_one_payment(done, journal, **options):
    """Give an executor, and two requests that were warned of a payment, the second of the first request too."""
    executor = ToolExecutor([payer(done, **options)], journal=journal)
    executor.approve(executor.execute(call("pay"), key="made").pending[0])
    executor.execute(call("pay"), key="made")
    requests = [executor.execute(call("pay"), key=key).pending[0] for key in ("older", "newer")]
    for request in requests:
        executor.approve(request)
    return executor, requests


def test_a_request_says_how_many_identical_calls_there_are_and_in_that_order_all_run(done, journal):
    executor, (older, newer) = asked_after_one_payment(done, journal)
    assert newer.note == f"{older.note} In all, 2 such calls have been made or are waiting."
    assert [executor.execute(call("pay"), key=key).output for key in ("older", "newer")] == ["receipt"] * 2


@pytest.mark.parametrize("hours", [0, 25])
def test_a_request_that_was_warned_of_one_payment_is_asked_again_after_another(done, journal, clock, hours):
    executor, _ = asked_after_one_payment(done, journal)
    clock.now += hours * 3600
    executor.execute(call("pay"), key="newer")
    (again,) = executor.execute(call("pay"), key="older").pending
    assert ("In all, 2 such calls" in again.note, done) == (True, [5, 5])
    executor.approve(again)
    assert executor.execute(call("pay"), key="older").output == "receipt"


def test_one_warning_is_enough_for_a_call_that_is_meant_to_be_repeated(done, journal):
    executor, _ = asked_after_one_payment(done, journal, repeatable=True)
    assert [executor.execute(call("pay"), key=key).output for key in ("newer", "older")] == ["receipt"] * 2


def test_of_two_approvals_that_were_told_of_the_same_payment_alone_only_one_runs(done, journal):
    executor = ToolExecutor([payer(done)], journal=journal)
    executor.approve(executor.execute(call("pay"), key="made").pending[0])
    executor.execute(call("pay"), key="made")
    executor.approve(executor.execute(call("pay"), key="one").pending[0])
    with patch.object(twins, "find_twins", return_value=[journal.call("made")]):  # As if asked at the same moment.
        executor.approve(executor.execute(call("pay"), key="other").pending[0])
    results = [executor.execute(call("pay"), key=key) for key in ("one", "other")]
    assert ([bool(result.pending) for result in results], done) == ([True, False], [5, 5])


def test_an_approver_is_asked_again_if_the_call_was_overtaken_while_they_thought(done, maybe_journal):
    notes = []

    def approver(pending):
        notes.append(pending.note)
        if len(notes) == 1:
            executor.execute(call("pay"))
        return not pending.note

    executor = ToolExecutor([payer(done)], journal=maybe_journal, approver=approver)
    assert executor.execute(call("pay")).error
    assert (done, [bool(note) for note in notes]) == ([5], [False, False, True])


def test_of_two_that_were_asked_for_at_one_moment_neither_runs_unless_somebody_is_warned(done, journal, monkeypatch):
    executor = ToolExecutor([payer(done)], journal=journal)
    with monkeypatch.context() as patch:  # Each looks before the other is stored.
        patch.setattr(type(journal), "alike_anywhere", lambda *_: [])
        requests = [executor.execute(call("pay"), key=key).pending[0] for key in "ab"]
    for request in requests:
        executor.approve(request)
    (again,) = executor.execute(call("pay"), key="a").pending
    assert ("is a repeat" in again.note, done) == (True, [])


def test_a_request_that_is_made_again_stays_open_though_an_earlier_call_was_denied(done, journal):
    executor = ToolExecutor([payer(done)], journal=journal)
    agent = Agent(ScriptedModel([[call("pay", cents=1), call("pay", cents=2)], "Done."]), executor)
    run = agent.run("Pay both.")
    first, second = run.pending
    executor.approve(executor.execute(call("pay", cents=2), key="twin").pending[0])
    executor.execute(call("pay", cents=2), key="twin")
    for _ in range(2):
        (again,) = agent.resume(run.id, approve=[second], deny={first.key: "No."}).pending
    assert (agent.resume(run.id, approve=[again]).status, done) == ("completed", [2, 2])


def busy_at_first(done, **options):
    errors = [ToolError("Busy.", recoverable=True, retry_after=0)]

    @tool(approve=True, **options)
    def pay():
        if errors:
            raise errors.pop()
        done.append("paid")

    return pay


def test_a_call_that_has_failed_is_no_reason_to_warn_of_a_repeat(done, journal):
    executor = ToolExecutor([busy_at_first(done, max_retries=0)], journal=journal, approver=lambda each: not each.note)
    for key in "first", "second":
        executor.execute(call("pay"), key=key)
    assert done == ["paid"]


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("middleware", [[], [lambda call, context, proceed: proceed(call)]])
def test_a_twin_that_comes_between_two_tries_is_not_paid_unwarned(done, journal, monkeypatch, moment, middleware):
    """The twin comes just before the first call claims its next try, or just after."""
    options = {"journal": journal, "middleware": middleware, "approver": lambda pending: not pending.note}
    executor = ToolExecutor([busy_at_first(done)], **options)
    take_claim = Attempt._take_claim

    async def with_twin(attempt, own_call):
        if moment == "after" or not attempt.tries:
            await take_claim(attempt, own_call)
        if attempt.tries:
            twin = threading.Thread(target=executor.execute, args=[call("pay")])
            twin.start()
            twin.join()
            if moment == "before":
                await take_claim(attempt, own_call)

    monkeypatch.setattr(Attempt, "_take_claim", with_twin)
    result = executor.execute(call("pay"))
    assert (done, bool(result.error), executor.pending()) == (["paid"], moment == "before", [])


def test_nor_is_a_call_with_no_key_that_was_approved_and_then_refused_a_reason_to_warn(done, journal):
    notes = []

    def approver(pending):
        if not notes:
            executor.disable("pay", by="olga", reason="The bank is down.")
        notes.append(pending.note)
        return True

    executor = ToolExecutor([payer(done)], journal=journal, approver=approver)
    assert executor.execute(call("pay")).error
    executor.enable("pay", by="olga")
    executor.execute(call("pay"))
    assert (done, notes) == ([5], ["", ""])


def test_an_approver_who_is_warned_about_a_stored_request_is_asked_once(done, journal):
    ToolExecutor([payer(done)], journal=journal).execute(call("pay"), key="older")
    notes = []
    executor = ToolExecutor([payer(done)], journal=journal, approver=lambda each: notes.append(each.note) is None)
    for key in "newer", "older":
        executor.execute(call("pay"), key=key)
    assert (done, ["is a repeat" in note for note in notes]) == ([5, 5], [True, True])


def test_a_repeat_that_was_approved_as_one_is_not_asked_about_again_once_it_is_settled(done, journal):
    @tool(approve=True)
    def pay():
        done.append("tried")
        if len(done) == 2:
            raise ConnectionError

    executor = ToolExecutor([pay], journal=journal)
    for key in "first", "repeat":
        executor.approve(executor.execute(call("pay"), key=key).pending[0])
        executor.execute(call("pay"), key=key)
    executor.settle(executor.pending()[0], NotHappened(), by="bob")
    assert (executor.execute(call("pay"), key="repeat").error, len(done)) == (None, 3)


def test_an_approval_holds_though_a_validator_gives_another_value_each_time(done, journal):
    numbers = count()

    @tool(approve=True)
    def pay(reference: Annotated[str, AfterValidator(lambda text: f"{text}-{next(numbers)}")]):
        done.append(reference)

    executor = ToolExecutor([pay], journal=journal)
    executor.approve(executor.execute(call("pay", reference="rent"), key="k").pending[0])
    result = executor.execute(call("pay", reference="rent"), key="k")
    assert (result.error, len(done)) == (None, 1)


def reword(call, context, proceed):
    result = proceed()
    if result.error and not result.pending:
        raise ToolError("Please try tomorrow.")
    return result


@pytest.mark.parametrize("middleware", [[], [reword]])
def test_an_approval_that_a_budget_has_refused_does_not_run_once_there_is_room(done, journal, clock, middleware):
    pay = payer(done, budget=Budget("cents", 100, per="day"))
    executor = ToolExecutor([pay], journal=journal, middleware=middleware)
    for cents in 60, 70:
        executor.approve(executor.execute(call("pay", cents=cents), key=str(cents)).pending[0])
    executor.execute(call("pay", cents=70), key="70")
    refused = executor.execute(call("pay", cents=60), key="60")
    clock.now += 24 * 3600
    assert (executor.execute(call("pay", cents=60), key="60").content, done) == (refused.content, [70])
    assert journal.search.unfinished_calls() == []  # The service takes up those by itself.


def test_nor_does_one_whose_budget_is_spent_just_as_it_starts(done, journal, clock, monkeypatch):
    async def overtaken(attempt, call, inner):
        if call.values["cents"] == 60 and not done:
            ToolExecutor([pay.replace(approve=False)], journal=journal).execute(other)
        return await claim(attempt, call, inner)

    pay, other, claim = payer(done, budget=Budget("cents", 100, per="day")), call("pay", cents=70), Attempt.claim
    executor = ToolExecutor([pay], journal=journal)
    executor.approve(executor.execute(call("pay", cents=60), key="k").pending[0])
    monkeypatch.setattr(Attempt, "claim", overtaken)
    executor.execute(call("pay", cents=60), key="k")
    clock.now += 24 * 3600
    assert ("budget" in executor.execute(call("pay", cents=60), key="k").content, done) == (True, [70])


def test_a_refusal_does_not_count_if_another_worker_has_asked_about_the_call_since(done, journal):
    def overtaken(call, context, proceed):
        result = proceed()
        if other.disabled():
            other.enable("pay", by="ann")
            other.execute(request, key="k")
        return result

    other, request = ToolExecutor([payer(done)], journal=journal), call("pay")
    other.disable("pay", by="ann", reason="Stocktaking.")
    executor = ToolExecutor(other.registry, journal=journal, middleware=[overtaken])
    (pending,) = executor.execute(request, key="k").pending
    assert [pending.key] == [each.key for each in other.pending()]


@pytest.mark.parametrize(
    ("nth", "unstored", "note", "new_nth"),
    [
        (1, 0, "", 1),
        (0, 1, "", 0),
        (1, 1, "This is a repeat: an identical call has been asked for, and has not run yet.", 2),
        (1, 2, "This is a repeat. Further identical calls that have been asked for: 2.", 3),
        (2, 1, "This is a repeat. Further identical calls that have been asked for: 1.", 3),
    ],
)
def test_a_request_counts_those_that_a_framework_holds_and_says_so(nth, unstored, note, new_nth):
    assert twins.with_unstored(Terms(nth=nth), unstored) == Terms(note=note, nth=new_nth)


def test_a_payment_is_told_of_however_many_identical_requests_have_been_denied_since(done, journal, clock):
    executor = ToolExecutor([payer(done)], journal=journal)
    executor.approve(*executor.execute(call("pay"), key="made").pending)
    executor.execute(call("pay"), key="made")
    for number in range(MAX_ALIKE + 1):
        clock.now += 1
        (request,) = executor.execute(call("pay"), key=f"denied-{number}").pending
        executor.deny(request)
    assert request.note == "This is a repeat: an identical call has succeeded in the last day."


def test_the_warning_tells_of_the_latest_of_several_payments(done, maybe_journal):
    executor = ToolExecutor([payer(done, approve=Approval(editable=["cents"]))], journal=maybe_journal)
    model = ScriptedModel([[call("pay", cents=9)], "Done.", [call("pay")], "Done.", [call("pay")]])
    agent = Agent(model, executor)
    first = agent.run("Pay.")
    executor.approve(*first.pending, arguments={"cents": 5})
    agent.resume(first)
    second = agent.run("Pay.")
    agent.resume(second, approve=second.pending)
    note = agent.run("Pay.").pending[0].note
    assert ("had changed it" in second.pending[0].note, "had changed it" in note, done) == (True, False, [5, 5])


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_crowd_of_open_requests_does_not_hide_the_payment_that_has_overtaken_one(done, journal, clock, is_approved):
    executor = ToolExecutor([payer(done)], journal=journal)
    (first,) = executor.execute(call("pay"), key="first").pending
    executor.approve(*executor.execute(call("pay"), key="made").pending)
    executor.execute(call("pay"), key="made")
    for number in range(MAX_ALIKE + 1):
        clock.now += 1
        (request,) = executor.execute(call("pay"), key=f"open-{number}").pending
        if is_approved:
            executor.approve(request)
    executor.approve(first)
    (again,) = executor.execute(call("pay"), key="first").pending
    assert ("has succeeded" in again.note, "at least" in again.note, done) == (True, True, [5])
    executor.approve(again)
    assert executor.execute(call("pay"), key="first").output == "receipt"


def test_an_approval_that_could_not_count_its_twins_is_overtaken_by_any_newer_one(done, journal, clock):
    executor = ToolExecutor([payer(done)], journal=journal)

    def ask(key):
        clock.now += 1
        return executor.execute(call("pay"), key=key).pending

    def make(key):
        executor.approve(*ask(key))
        return ask(key)

    for number in range(MAX_ALIKE):
        make(f"made-{number}")
    ask("older"), ask("own")
    assert (make("newer"), len(done)) == ((), MAX_ALIKE + 1)
    (again,) = make("own")
    assert ("at least" in again.note, len(done)) == (True, MAX_ALIKE + 1)
    assert (make("own"), len(done)) == ((), MAX_ALIKE + 2)


def test_one_that_could_count_them_goes_by_their_number_alone(done, journal, clock):
    executor = ToolExecutor([payer(done)], journal=journal)
    requests = {}
    for key in "denied", "own", "newer":
        clock.now += 1
        (requests[key],) = executor.execute(call("pay"), key=key).pending
    executor.deny(requests["denied"])
    for key in "newer", "own":
        executor.approve(requests[key])
        executor.execute(call("pay"), key=key)
    assert done == [5, 5]
