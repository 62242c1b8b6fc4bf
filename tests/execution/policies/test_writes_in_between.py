"""An identical write is judged by what has happened since: other writes, a person's change, or a settlement."""

from dataclasses import replace

import pytest

from tests.support import call, raising
from toolrail import Agent, Approval, Budget, Happened, ProviderError, ToolContext, ToolExecutor, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


@pytest.mark.parametrize(
    ("effect", "errors", "states"),
    [
        ("idempotent", [False, False], ["frozen", "active", "frozen", "frozen"]),
        ("write", [True, False], ["frozen", "active", "frozen"]),
    ],
)
def test_a_settled_write_does_not_answer_for_one_that_follows_other_writes(done, tmp_path, effect, errors, states):
    lose_the_reply = raising(RuntimeError())

    @tool(effect=effect)
    def set_card(state: str):
        done.append(state)
        lose_the_reply()

    wishes = "frozen", "active", "frozen", "frozen"
    turns = [turn for state in wishes for turn in ([call("set_card", state=state)], "Ok.")]
    agent = Agent(ScriptedModel(turns), ToolExecutor([set_card], journal=tmp_path / "journal.db"))
    agent.run("Freeze it.", conversation="c")
    agent.executor.settle(agent.executor.pending()[0], Happened())
    _, *later = [agent.run(state, conversation="c") for state in wishes[1:]]
    assert ([bool(run.results[0].error) for run in later], done) == (errors, states)


def test_an_idempotent_payment_that_is_sent_again_is_charged_once_and_undone_once(done, journal):
    def claw_back(arguments, _):
        done.append(arguments["order"])

    @tool(effect="idempotent", undo=claw_back, budget=Budget("cents", 30, per="run"))
    def credit(order: int, cents: int): ...

    turns = [[call("credit", order=order, cents=10) for order in orders] for orders in ([1, 2], [1, 2], [3])]
    agent = Agent(ScriptedModel([*turns, "Done."]), ToolExecutor([credit], journal=journal))
    assert (agent.undo(agent.run("Credit them.")).is_complete, done) == (True, [3, 2, 1])


def test_so_is_one_that_has_only_a_budget(done, maybe_journal):
    @tool(effect="idempotent", budget=Budget("cents", 30, per="run"))
    def top_up(cents: int):
        done.append(cents)

    calls = [call("top_up", cents=each) for each in (15, 10, 15, 6, 5)]
    ToolExecutor([top_up], journal=maybe_journal).execute_all(calls)
    assert done == [15, 10, 15, 5]


def test_a_retry_repeats_no_write_that_an_undo_has_left_standing(done, tmp_path):
    refund = tool(lambda: done.append("refund"), name="refund", effect="write")
    hold = tool(lambda: None, name="hold", undo=lambda *_: None)
    turns = ["Hello.", [call("refund"), call("hold")], ProviderError("Down."), [call("refund")], "Done."]
    agent = Agent(ScriptedModel(turns), ToolExecutor([refund, hold], journal=tmp_path / "journal.db"))
    good = agent.run("Hello.")
    with pytest.raises(ProviderError):
        agent.run("Refund it.", previous_run_id=good.id, run_id="failed")
    agent.undo("failed")
    agent.run("Refund it.", previous_run_id=good.id)
    assert done == ["refund"]


def test_a_warning_of_another_call_does_not_cover_what_an_edit_makes_of_this_one(done, journal):
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int):
        done.append(cents)

    executor = ToolExecutor([refund], journal=journal)

    def send(key, cents):
        return executor.execute(call("refund", cents=cents), key=key)

    executor.approve(send("paid", 20).pending[0])
    send("paid", 20), send("twin", 30)
    executor.approve(send("edited", 30).pending[0], arguments={"cents": 20})
    assert ("has succeeded" in send("edited", 30).pending[0].note, done) == (True, [20])


def test_a_setter_that_a_history_has_made_runs_again_in_another_executor(done):
    @tool(effect="idempotent", undo=lambda *_: None)
    def switch(on: bool):
        done.append(on)

    on, off = [call("switch", on=True)], [call("switch", on=False)]
    first = Agent(ScriptedModel([on]), [switch], max_iterations=1).run("On.")
    Agent(ScriptedModel([off, on, "Done."]), [switch]).run("Off and on.", history=first.messages)
    assert done == [True, False, True]


def test_a_change_that_makes_a_call_differ_from_another_is_not_asked_about_again(done, journal):
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int):
        done.append(cents)

    executor = ToolExecutor([refund], journal=journal)
    first, _ = (executor.execute(call("refund", cents=30), key=key) for key in "ab")
    executor.approve(first.pending[0], arguments={"cents": 20})
    executor.execute(call("refund", cents=30), key="a")
    assert done == [20]


def test_undoing_a_setter_that_came_back_to_a_value_restores_the_first(journal):
    card = {"limit": 100}

    @tool(effect="idempotent", undo=lambda _, before: card.update(limit=before))
    def set_limit(limit: int, context: ToolContext):
        before, card["limit"] = card["limit"], limit
        return before

    turns = [[call("set_limit", limit=limit)] for limit in (1, 2, 1)]
    agent = Agent(ScriptedModel([*turns, "Done."]), ToolExecutor([set_limit], journal=journal))
    run = agent.run("Set it.")
    assert (card["limit"], agent.undo(run).is_complete, card["limit"]) == (1, True, 100)


def test_and_so_does_undoing_two_runs_of_which_the_second_sent_the_first_value_again(tmp_path):
    card = {"limit": 100}

    @tool(effect="idempotent", undo=lambda _, before: card.update(limit=before))
    def set_limit(limit: int):
        before, card["limit"] = card["limit"], limit
        return before

    one, two = [call("set_limit", limit=1)], [call("set_limit", limit=2)]
    model = ScriptedModel([one, two, ProviderError("Down."), one, "Done."])
    agent = Agent(model, ToolExecutor([set_limit], journal=tmp_path / "journal.db"))
    with pytest.raises(ProviderError):
        agent.run("Set it.", conversation="c", run_id="first")
    second = agent.undo(agent.run("Try again.", conversation="c"))
    assert "Undo that one" in second.standing[0].note
    assert (agent.undo("first").is_complete, card["limit"]) == (True, 100)


def cap(call, context, proceed):
    return proceed(replace(call, arguments={"cents": min(50, call.arguments["cents"])}))


@pytest.mark.parametrize("amounts", [(90, 50), (50, 90), (90, 80)])
def test_calls_that_middleware_makes_the_same_are_one_write(done, maybe_journal, amounts):
    @tool(effect="write")
    def refund(cents: int):
        done.append(cents)

    executor = ToolExecutor([refund], middleware=[cap], journal=maybe_journal)
    executor.execute_all([call("refund", cents=cents) for cents in (*amounts, 40)])
    assert done == [50, 40]


def test_the_model_is_not_told_that_an_edit_was_used_which_middleware_has_changed(done, journal):
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int):
        done.append(cents)

    executor = ToolExecutor([refund], middleware=[cap], journal=journal)
    for arguments in {"cents": 90}, None:
        executor.approve(executor.execute(call("refund", cents=30), key="k").pending[0], arguments=arguments)
    told = executor.execute(call("refund", cents=30), key="k").content
    assert (done, "90" in told, "changed again" in told) == ([50], False, True)


def test_a_corrected_script_asks_about_a_setter_again(done, maybe_journal):
    @tool(effect="idempotent", approve=True)
    def set_limit(limit: int):
        done.append(limit)

    scripts = "set_limit(limit=1)\nset_limit(limit=2)\nraise ValueError", "set_limit(limit=1)"
    model = ScriptedModel([*([call("run_script", code=code)] for code in scripts), "Done."])
    Agent(model, ToolExecutor([set_limit, run_script], journal=maybe_journal, approver=lambda _: True)).run("Set it.")
    assert done == [1, 2, 1]


@pytest.mark.parametrize(("cents", "is_repeat"), [(20, True), (21, False)])
def test_a_change_that_makes_a_call_a_repeat_is_asked_about_again(done, maybe_journal, cents, is_repeat):
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int):
        done.append(cents)

    model = ScriptedModel([[call("refund", cents=99)], [call("refund", cents=79)], "Done."])
    agent = Agent(model, ToolExecutor([refund], journal=maybe_journal))
    run = agent.run("Refund it.")
    for lowered in 20, cents:
        agent.executor.approve(run.pending[0], arguments={"cents": lowered})
        run = agent.resume(run.id)
    assert ["This is a repeat" in each.note for each in run.pending] == [True] * is_repeat
    if is_repeat:
        agent.resume(run.id, approve=run.pending)
    assert done == [20, cents]


def test_an_output_that_was_lost_is_given_neither_to_an_undo_nor_to_a_script(done, journal):
    @tool(undo=lambda _, code: done.append(f"cancel {code}"))
    def book() -> str:
        raise ConnectionError

    @tool(effect="write")
    def mail(text: str):
        done.append(text)

    turns = [[call("book")], "Unsure.", [call("run_script", code="mail(text=f'Your code: {book()}')")], "Done."]
    agent = Agent(ScriptedModel(turns), ToolExecutor([book, mail, run_script], journal=journal))
    first = agent.run("Book it.", conversation="c")
    agent.executor.settle(agent.executor.pending()[0], Happened())
    (result,) = agent.run("Send me the code.", conversation="c").results
    assert ("an output that was lost" in result.content, agent.undo(first).is_complete, done) == (True, False, [])


def test_a_call_that_middleware_makes_a_repeat_by_adding_an_argument_is_one(done, maybe_journal):
    def fill_in(call, context, proceed):
        return proceed(replace(call, arguments={"cents": call.arguments["cents"] or 5}))

    pay = tool("pay", effect="write")(lambda cents=0: done.append(cents))
    executor = ToolExecutor([pay], journal=maybe_journal, middleware=[fill_in])
    run = Agent(ScriptedModel([[call("pay", cents=5)], [call("pay")], "Done."]), executor).run("Pay.")
    assert (done, "repeat" in run.results[1].content) == ([5], True)
