"""The rules for writes that a model sends again, in a turn, a run or a conversation."""

import asyncio
import tomllib
from decimal import Decimal

import pytest

from tests.support import assert_valid_history, call, chat_response, raising
from toolrail import (
    Agent,
    Approval,
    Happened,
    NotHappened,
    ToolCall,
    ToolContext,
    ToolError,
    ToolExecutor,
    UsageError,
    process_response,
    tool,
)
from toolrail.execution import KeylessCaller
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


def payer(done, then=lambda: None, **options):
    @tool(**options)
    def pay(cents: int, context: ToolContext):
        done.append((cents, context.key))
        then()
        return f"receipt {len(done)}"

    return pay


def amounts(done):
    return [cents for cents, _ in done]


def agent_for(turns, tools, journal=None, **options):
    return Agent(ScriptedModel(turns), ToolExecutor(tools, journal=journal, **options))


def test_one_call_twice_in_a_turn_runs_once(done, maybe_journal):
    twice = [
        ToolCall("1", "pay", '{"cents": 5}'),
        ToolCall("1", "pay", '{"cents":5}'),
        ToolCall("1", "pay", {"cents": 6}),
    ]
    agent = agent_for([twice, "ok"], [payer(done, approve=lambda arguments: arguments["cents"] == 5)], maybe_journal)
    paused = agent.run("go")
    assert len(paused.pending) == 1
    run = agent.resume(paused.id, approve=paused.pending)
    assert ([result.content for result in run.results], amounts(done)) == (["receipt 1"] * 2 + ["receipt 2"], [5, 6])
    assert_valid_history(run.messages)


def test_the_same_holds_for_a_batch_and_a_response_but_not_for_calls_without_ids(done):
    pay, response = payer(done), chat_response(("pay", '{"cents": 1}'), ("pay", '{"cents": 1}'))
    response["choices"][0]["message"]["tool_calls"][1]["id"] = "call_0"
    assert len({result.tool_call_id for result in process_response(response, [pay])}) == 2
    ToolExecutor([pay]).execute_all([ToolCall("x", "pay", {"cents": 2})] * 2)
    ToolExecutor([pay]).execute_all([ToolCall("", "pay", {"cents": 3})] * 2)
    assert amounts(done) == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"effect": "write"}, [5, 6]), ({}, [5, 5, 6, 5]), ({"effect": "write", "repeatable": True}, [5, 5, 6, 5])],
)
def test_a_declared_write_is_not_made_twice_before_the_user_has_had_an_answer(done, maybe_journal, options, expected):
    turns = [[call("pay", cents=cents)] for cents in (5, "5", 6, 5)]
    run = agent_for([*turns, "ok"], [payer(done, **options)], maybe_journal).run("go")
    assert amounts(done) == expected
    assert (run.results[1].output == "receipt 1" and "repeat" in run.results[1].content) == (len(expected) == 2)
    assert ("Not run again" in run.results[3].content and "receipt 1" in run.results[3].content) == (len(expected) == 2)


def test_nor_after_a_pause_a_read_or_a_write_that_was_refused(done, maybe_journal):
    def mail():
        raise ToolError("No address.")

    ask = tool(lambda: 1, name="ask", effect="read", approve=True)
    turns = [[call("pay", cents=5), call("mail")], [call("ask")], [call("pay", cents=5)], "ok"]
    agent = agent_for(turns, [payer(done, effect="write"), mail, ask], maybe_journal)
    paused = agent.run("go")
    assert agent.resume(paused.id, approve=paused.pending).results[-1].output == "receipt 1"
    assert amounts(done) == [5]


def test_nor_when_the_batch_is_parallel(done):
    ToolExecutor([payer(done, effect="write")], parallel=True).execute_all([call("pay", cents=n) for n in (5, 5)])
    assert amounts(done) == [5]


def test_nor_once_a_neighbour_in_a_parallel_turn_has_landed(done, maybe_journal):
    turns = [[call("pay", cents=5)], [call("pay", cents=cents) for cents in (6, 5, 5)], "ok"]
    agent_for(turns, [payer(done, effect="write")], maybe_journal, parallel=True).run("go")
    assert amounts(done) == [5, 6]


def test_a_repeat_that_was_held_back_is_not_itself_in_doubt_after_a_resume(done, maybe_journal):
    pay, ask = payer(done, raising(RuntimeError()), effect="write"), tool(lambda: 1, name="ask", approve=True)
    turns = [[call("pay", cents=5)], [call("pay", cents=5)], [call("ask")], [call("pay", cents=5)], "ok"]
    agent = agent_for(turns, [pay, ask], maybe_journal)
    paused = agent.run("go")
    agent.executor.settle(done[0][1], NotHappened(run=False))
    assert agent.resume(paused.id, approve=paused.pending).results[-1].output == "receipt 2"


def test_with_approval_the_person_decides_on_a_repeat_and_is_told(done, maybe_journal):
    pay = payer(done, approve=lambda arguments: arguments["cents"] > 100)
    turns = [[call("pay", cents=5)], [call("pay", cents=5)], [call("pay", cents=500), call("pay", cents=500)], "ok"]
    agent = agent_for(turns, [pay], maybe_journal)
    run = agent.run("go")
    assert ("repeat" in run.pending[0].note, amounts(done)) == (True, [5])
    run = agent.resume(run.id, approve=run.pending)
    assert ["repeat" in pending.note for pending in run.pending] == [False, True]
    agent.resume(run.id, approve=run.pending)
    assert amounts(done) == [5, 5, 500, 500]


def test_a_denied_call_is_denied_again_with_nobody_asked(done, maybe_journal):
    turns = [[call("pay", cents=5)], [call("pay", cents=6)], [call("pay", cents=5)], "ok"]
    agent = agent_for(turns, [payer(done, approve=True)], maybe_journal)
    run = agent.run("go")
    run = agent.resume(run.id, deny={run.pending[0]: "Fraud."})
    run = agent.resume(run.id, approve=run.pending)
    assert (run.status, "Fraud." in run.results[2].content, amounts(done)) == ("completed", True, [6])
    asked = []
    agent_for(turns, [payer(done, approve=True)], maybe_journal, approver=asked.append).run("go")
    assert [pending.arguments["cents"] for pending in asked] == [5, 6]


@pytest.mark.parametrize("in_new_run", [False, True])
def test_an_idempotent_call_is_sent_again_under_its_first_key(done, maybe_journal, in_new_run):
    pay, turn = payer(done, raising(RuntimeError("502")), effect="idempotent"), [call("pay", cents=5)]
    agent = agent_for([turn, *["Sorry."] * in_new_run, turn, "ok"], [pay], maybe_journal)
    run = agent.run("go")
    run = agent.run("Try again.", history=run.messages) if in_new_run else run
    assert (run.results[-1].output, done) == ("receipt 2", [done[0]] * 2)
    assert agent.executor.pending() == []


@pytest.mark.parametrize("parallel", [False, True])
def test_a_call_that_is_idempotent_under_its_key_is_not_repeated_under_a_new_one(done, maybe_journal, parallel):
    turns = [[call("pay", cents=5), call("pay", cents=5)], [call("pay", cents=5)], "ok"]
    run = agent_for(turns, [payer(done, effect="idempotent")], maybe_journal, parallel=parallel).run("go")
    assert (amounts(done), [result.output for result in run.results]) == ([5], ["receipt 1"] * 3)


@pytest.mark.parametrize("as_sent", [False, True])
def test_a_write_in_doubt_is_not_repeated_later_in_its_conversation(done, maybe_journal, as_sent):
    turn = [call("pay", cents=5)]
    agent = agent_for([turn, "Sorry."] * 3, [payer(done, raising(ConnectionError()))], maybe_journal)
    run = agent.run("go")
    for _ in range(2):
        assert "in_doubt" not in str(run.to_messages())
        run = agent.run("Try again.", history=run.to_messages() if as_sent else run.messages)
        assert run.results[0].error.outcome_unknown
    assert amounts(done) == [5]


@pytest.mark.parametrize(("outcome", "output"), [(Happened("found"), "found"), (NotHappened(run=False), "receipt 2")])
def test_once_it_is_settled_the_conversation_learns_what_happened(done, journal, outcome, output):
    turn = [call("pay", cents=5)]
    agent = agent_for([turn, "Sorry.", turn, "ok"], [payer(done, raising(ConnectionError()))], journal)
    run = agent.run("go")
    (pending,) = agent.executor.pending()
    with pytest.raises(UsageError, match="cannot run again"):
        agent.executor.settle(pending, NotHappened())
    assert agent.executor.settle(pending, outcome).applied
    assert agent.run("Try again.", history=run.messages).results[0].output == output


def after_an_edit(journal, pay, again):
    model = ScriptedModel([[call("pay", cents=99)], [call("pay", cents=again)], "ok"])
    agent = Agent(model, ToolExecutor([pay], journal=journal))
    run = agent.run("go")
    agent.executor.approve(run.pending[0], arguments={"cents": 20})
    return agent.resume(run.id)


def lose_the_reply():
    raise ConnectionError


@pytest.mark.parametrize("again", [99, 20])
@pytest.mark.parametrize("then", [lambda: None, lose_the_reply])
def test_a_call_repeats_an_edited_one_in_either_version(done, journal, then, again):
    approval = Approval(when=lambda arguments: arguments["cents"] > 50, editable=["cents"])
    run = after_an_edit(journal, payer(done, then, approve=approval), again)
    assert [cents for cents, _ in done] == [20]
    assert "Not run again" in run.results[-1].content or "repeat" in run.pending[0].note


def test_one_idempotency_key_is_never_sent_with_two_amounts(done, journal, tmp_path):
    pay = payer(done, lose_the_reply, effect="idempotent", max_retries=0, approve=Approval(editable=["cents"]))
    assert "Not run again" in after_an_edit(journal, pay, 99).results[1].content
    assert [pending.editable for pending in after_an_edit(tmp_path / "other.db", pay, 20).pending] == [()]


def test_a_try_that_still_runs_here_cannot_be_settled_to_run_again(done, journal, hang):
    executor = ToolExecutor([payer(done, hang)], journal=journal)
    executor.execute(call("pay", cents=1), key="k")
    with pytest.raises(UsageError, match="still running"):
        executor.settle("k", NotHappened())


def test_an_approval_that_was_asked_for_another_reason_does_not_repeat_a_write(done, maybe_journal):
    pay = payer(done, effect="idempotent")
    cancel = tool("cancel", approve=Approval(editable=["order"]))(lambda order=0: None)
    script = call("run_script", code="cancel(order=1)\npay(cents=1)")
    agent = agent_for([[call("pay", cents=1)], [script], "Done."], [pay, cancel, run_script], maybe_journal)
    run = agent.run("Go.")
    agent.executor.approve(run.pending[0], arguments={"order": 2})
    run = agent.resume(run)
    assert "held back" in run.pending[0].note
    assert agent.resume(run, approve=run.pending).status == "completed"
    assert done[0] == done[1]  # Under one key, it has one effect.


def test_an_edit_is_told_to_whoever_comes_back_though_the_tool_no_longer_allows_one(done, journal):
    before = ToolExecutor([payer(done, approve=Approval(editable=["cents"]))], journal=journal)
    before.approve(before.execute(call("pay", cents=900), key="k").pending[0], arguments={"cents": 200})
    before.execute(call("pay", cents=900), key="k")
    after = ToolExecutor([payer(done, approve=True)], journal=journal)
    told = after.execute(call("pay", cents=900), key="k")
    assert (told.arguments, '{"cents":200}' in told.content, amounts(done)) == ({"cents": 200}, True, [200])
    (request,) = after.execute(call("pay", cents=900), key="another").pending
    assert 'A person had changed it to {"cents":200}' in request.note


@pytest.mark.parametrize("effect", ["write", None])
def test_a_settled_write_answers_one_repeat_and_the_next_request_makes_it_anew(done, maybe_journal, effect):
    pay = payer(done, raising(ConnectionError()), **{"effect": effect} if effect else {})
    agent = agent_for([[call("pay", cents=5)], "ok"] * 3, [pay], maybe_journal)
    first = agent.run("Pay.")
    agent.executor.settle(done[0][1], Happened("found"))
    second = agent.run("Try again.", history=first.messages)
    third = agent.run("Pay as much again.", history=second.messages)
    assert [run.results[0].output for run in (second, third)] == ["found", "receipt 2"]


def test_a_denial_does_not_outlast_its_run(done, maybe_journal):
    agent = agent_for([[call("pay", cents=5)], "ok"] * 2, [payer(done, approve=True)], maybe_journal)
    run = agent.run("Pay.")
    run = agent.resume(run.id, deny={run.pending[0]: "No invoice."})
    run = agent.run("Here is the invoice.", history=run.messages)
    assert (agent.resume(run.id, approve=run.pending).results[0].output, amounts(done)) == ("receipt 1", [5])


def test_a_denied_read_is_denied_again_with_nobody_asked(done, maybe_journal):
    asked, turn = [], [call("pay", cents=5)]
    read = payer(done, effect="read", approve=True)
    run = agent_for([turn, turn, "ok"], [read], maybe_journal, approver=asked.append).run("go")
    assert ([result.error.type for result in run.results], len(asked), done) == (["permission"] * 2, 1, [])


@pytest.mark.parametrize("approve", [False, True])
def test_identical_writes_are_numbered_as_they_are_claimed_so_that_two_cannot_both_be_the_first(done, journal, approve):
    pay = payer(done, effect="idempotent", approve=approve)
    agent = agent_for([*([call("pay", cents=cents)] for cents in (5, 6, 5)), "ok"], [pay], journal)
    run = agent.run("go")
    while run.pending:
        run = agent.resume(run.id, approve=run.pending)
    assert [record.ordinal for record in journal.calls(name="pay")] == [1, 1, 2]


def test_an_idempotent_call_is_not_sent_again_while_its_first_try_still_runs(done, maybe_journal, hang, time_out):
    def turns():
        yield [call("pay", cents=5)]
        time_out()  # The run gives up waiting for that try.
        yield [call("pay", cents=5)]
        yield "ok"

    run = agent_for(turns(), [payer(done, hang, effect="idempotent", max_retries=0)], maybe_journal).run("go")
    assert (run.results[1].error.type, amounts(done)) == ("cancelled", [5])


def test_a_write_that_a_deploy_has_made_idempotent_is_not_sent_again_after_other_writes(done, journal):
    ask = tool(lambda: 1, name="ask", approve=True)
    run = agent_for([[call("pay", cents=5)], [call("ask")]], [payer(done, effect="write"), ask], journal).run("go")
    deployed = agent_for([[call("pay", cents=5)], "ok"], [payer(done, effect="idempotent"), ask], journal)
    run = deployed.resume(run.id, approve=run.pending)
    assert ("Not run again" in run.results[-1].content, amounts(done)) == (True, [5])


@pytest.mark.parametrize(
    ("turns", "is_asked"),
    [
        ([call("run_script", code="pay(cents=5)"), call("pay", cents=5)], True),
        ([call("run_script", code="pay(cents=5)\npay(cents=5)")], True),
        ([call("run_script", code="pay(cents=5)"), call("run_script", code="paid = pay(cents=5)")], False),
    ],
    ids=["after a script", "within a script", "in a second script"],
)
def test_a_person_decides_on_a_repeat_unless_a_later_script_only_goes_over_the_same_ground(done, turns, is_asked):
    pay = tool("pay", approve=lambda arguments: False)(lambda cents=0: done.append(cents))
    run = agent_for([*([each] for each in turns), "ok"], [pay, run_script]).run("go")
    assert (bool(run.pending), done) == (is_asked, [5])


def test_a_repeat_gets_the_whole_of_a_long_result(journal):
    report = tool(lambda: "word " * 10_000, name="file", effect="write")
    run = agent_for([[call("file")], [call("file")], "ok"], [report], journal).run("go")
    assert run.results[1].output == "word " * 10_000


def test_over_mcp_a_script_does_not_repeat_a_write_that_the_client_heard_of_only_after_sending_it(done, journal, clock):
    def send(request):
        clock.now += 60
        delivery = asyncio.run(client.run(request, None, can_wait=True))
        asyncio.run(client.told(delivery, request.id))
        return delivery.result

    tools = [payer(done, effect="write"), tool(lambda: 1, name="ask", approve=True), run_script]
    executor, script = ToolExecutor(tools, journal=journal), call("run_script", code="ask()\npay(cents=5)")
    client = KeylessCaller(executor, "ann", None, None, None)
    executor.approve(*send(script).pending)
    send(call("pay", cents=5))
    assert ("receipt 1" in send(script).content, amounts(done)) == (True, [5])


def test_a_write_whose_result_was_withheld_is_neither_made_again_nor_said_to_have_failed(done, journal):
    def withhold(call, context, proceed):
        result = proceed()
        fail_once()
        return result

    fail_once, turn = raising(ToolError("The result may not be shown.")), [call("pay", cents=5)]
    run = agent_for([turn, turn, "ok"], [payer(done, effect="write")], journal, middleware=[withhold]).run("go")
    assert ("Not run again" in run.results[1].content, run.messages[4]["in_doubt"]) == (True, [key for _, key in done])


def test_a_repeat_in_a_keyed_batch_is_recorded_as_one(done, journal):
    ToolExecutor([payer(done, effect="write")], journal=journal).execute_all(
        [call("pay", cents=5), call("pay", cents=5)], key="k"
    )
    assert [record.repeats for record in journal.calls()] == [None, "k:0"]


def test_a_script_gets_a_repeats_result_in_its_own_type_after_a_pause_too(journal):
    tools = [tool("pay", effect="write")(lambda: Decimal("0.1")), tool("ask", approve=True)(lambda: 1), run_script]
    script = call("run_script", code="pay()\nagain = pay()\nask()\nstr(again * 2)")
    paused = agent_for([[script]], tools, journal).run("go")
    assert (
        agent_for(["ok"], tools, journal).resume(paused.id, approve=paused.pending).results[0].output["result"] == "0.2"
    )


def test_an_effect_that_was_read_from_a_file_counts_as_one_that_is_spelt_in_code(done):
    pay = payer(done, **tomllib.loads('effect = "idempotent"'))
    agent_for([*([call("pay", cents=cents)] for cents in (5, 6, 5)), "ok"], [pay]).run("go")
    assert (amounts(done), done[2]) == ([5, 6, 5], done[0])
