"""What the model and people are told of earlier writes comes from their records."""

import json
import sqlite3

import pytest
from pydantic import SecretStr

from tests.support import call, raising
from toolrail import (
    Agent,
    Approval,
    Injected,
    ProviderError,
    Reply,
    ToolCall,
    ToolContext,
    ToolExecutor,
    UsageError,
    tool,
)
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


@tool(effect="read")
def page(number: int) -> str:
    return "entry " * 400


def reading(count):
    return [[call("page", number=number)] for number in range(count)]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approve=Approval(when=lambda arguments: arguments["cents"] > 50, editable=["cents"]), undo=lambda *_: None)
    def refund(cents: int) -> str:
        paid.append(cents)
        return "paid"

    return refund


@pytest.fixture(params=["memory", "journal"])
def journal(request, tmp_path):
    return tmp_path / "journal.db" if request.param == "journal" else None


def test_after_compaction_the_model_is_told_of_an_edit_and_of_a_failed_scripts_writes(refund, journal):
    script = call("run_script", code="refund(cents=7)\n1 / 0")
    model = ScriptedModel([[call("refund", cents=99)], [script], *reading(40), "Done."])
    agent = Agent(
        model, ToolExecutor([refund, page, run_script], journal=journal), context_tokens=3000, max_iterations=50
    )
    run = agent.run("go")
    agent.executor.approve(run.pending[0], arguments={"cents": 20})
    agent.resume(run.id)
    note = model.requests[-1].messages[0]["content"]
    assert 'r1 refund {"cents":20}, as a person changed it\nr2 refund {"cents":7}' in note


def test_a_history_without_records_is_taken_as_it_stands(refund):
    history = Agent(ScriptedModel([[call("refund", cents=7)], "Paid."]), [refund]).run("go").messages
    model = ScriptedModel([*reading(40), "Done."])
    Agent(model, [refund, page], context_tokens=3000, max_iterations=50).run("Check.", history=history)
    assert 'r1 refund {"cents":7}' in model.requests[-1].messages[0]["content"]


def test_a_history_from_another_executor_still_holds_back_its_write_in_doubt(paid):
    def pay():
        paid.append(1)
        raise ConnectionError

    history = None
    for _ in range(3):
        history = Agent(ScriptedModel([[call("pay")], "Sorry."]), [pay]).run("Pay.", history=history).messages
    assert paid == [1]


@pytest.mark.parametrize("as_sent", [False, True])
def test_a_write_is_not_made_again_until_the_user_has_had_an_answer(paid, journal, as_sent):
    pay = tool(lambda: paid.append(1), name="pay", effect="write")
    model = ScriptedModel([[call("pay")], ProviderError("Down."), [call("pay")], "Paid.", [call("pay")], "Paid."])
    agent, seen = Agent(model, ToolExecutor([pay], journal=journal)), []
    with pytest.raises(ProviderError) as failure:
        agent.run("Pay.")
    run = failure.value.run
    for prompt in "Try again.", "Once more, please.":
        run = agent.run(prompt, history=run.to_messages() if as_sent else run.messages)
        seen.append(len(paid))
    assert seen == [1, 2]


def test_the_conversation_is_told_once_of_an_undo(refund, tmp_path):
    model = ScriptedModel([[call("refund", cents=7)], "Paid.", "No.", "No."])
    agent = Agent(model, ToolExecutor([refund], journal=tmp_path / "journal.db"))
    agent.undo(agent.run("go", conversation="c"), by="bob")
    for _ in range(2):
        agent.run("Is it paid?", conversation="c")
    told = [message["content"] for message in model.requests[-1].messages if "taken back" in str(message["content"])]
    assert len(told) == 1 and 'refund {"cents":7}' in told[0]


def test_a_stored_run_shows_the_request_that_stands(refund, journal):
    strict = refund.replace(approve=Approval(people=2, editable=["cents"]))
    agent = Agent(ScriptedModel([[call("refund", cents=30)]]), ToolExecutor([strict], journal=journal))
    run = agent.run("go")
    agent.executor.approve(run.pending[0], by="bob", arguments={"cents": 20})
    (shown,) = agent.get(run.id).pending
    assert (shown.arguments, shown.approved_by) == ({"cents": 20}, ("bob",))
    assert agent.executor.approve(shown, by="cem").status == "approved"
    assert agent.get(run.id).pending == []


def test_the_audit_names_whoever_resumes_cancels_or_undoes(refund, tmp_path):
    model = ScriptedModel([[call("refund", cents=7)], [call("refund", cents=99)]])
    agent = Agent(model, ToolExecutor([refund], journal=tmp_path / "journal.db"))
    run = agent.run("go", caller="ann")
    agent.resume(run.id, by="bob")
    agent.cancel(run.id, by="cem")
    agent.undo(run.id, by="dee")
    assert [(event.type, event.by) for event in agent.executor.journal.events() if event.by != "ann"] == [
        ("run_resumed", "bob"),
        ("run_cancelled", "cem"),
        ("refused", "cem"),
        ("requested", "dee"),
        ("approved", "dee"),
    ]


@pytest.fixture
def pay(paid):
    @tool(effect="write", undo=lambda arguments, _: paid.append(("undone", arguments["currency"])))
    def pay(cents: int, currency: str = "EUR", user: Injected[str] = "") -> str:
        paid.append((user, cents))
        return "paid"

    return pay


def after_outage(agent, prompt="Pay.", **options):
    with pytest.raises(ProviderError) as failure:
        agent.run(prompt, **options)
    return failure.value.run


def agent_for(tools, journal, *turns):
    return Agent(ScriptedModel(turns), ToolExecutor(tools, journal=journal))


PAY, DOWN = [ToolCall("call_0", "pay", {"cents": 5})], ProviderError("Down.")


def test_an_answer_that_was_cut_off_is_no_answer(pay, paid, journal):
    agent = agent_for([pay], journal, PAY, Reply("I have p", stop="cut_off"), PAY, "Paid.")
    agent.run("Try again.", history=agent.run("Pay.").messages)
    assert len(paid) == 1


def test_the_history_of_a_failed_run_holds_its_write_back_in_another_executor(pay, paid):
    failed = after_outage(agent_for([pay], None, PAY, DOWN))
    assert "failed_run" not in str(failed.to_messages())
    run = agent_for([pay], None, PAY, "Paid.").run("Try again.", history=failed.messages)
    assert (len(paid), run.results[0].output) == (1, "paid")


HALF = Reply("Half", stop="cut_off")
SCRIPT = [call("run_script", code="pay(cents=5)")]
ASK = [call("clerk", request="Pay.")]


def finished_or_not(agent, prompt, **options):
    try:
        return agent.run(prompt, **options)
    except ProviderError as error:
        return error.run


@pytest.mark.parametrize(
    "turns",
    [[DOWN, HALF], [DOWN, Reply("No", stop="refusal")], ["", HALF], [Reply("x", stop="malformed")] * 2 + [DOWN]],
)
def test_the_words_of_a_run_that_did_not_complete_are_no_answer(pay, paid, journal, turns):
    agent = agent_for([pay], journal, PAY, *turns, PAY, "Paid.", PAY, "Paid again.")
    run = finished_or_not(agent, "Pay.")
    while run.status != "completed":
        run = finished_or_not(agent, "Try again.", history=run.messages)
    assert len(paid) == 1
    agent.run("Once more.", history=run.messages)
    assert len(paid) == 2


@pytest.mark.parametrize("ending", [[DOWN], [HALF], ["", ""]])
@pytest.mark.parametrize("turn", [PAY, SCRIPT, ASK])
def test_a_history_holds_writes_back_though_each_request_has_an_executor_of_its_own(pay, paid, turn, ending):
    def send(*turns, **options):
        clerk = Agent(ScriptedModel([PAY, "Paid."]), [pay]).as_tool("clerk", "Pays.")
        run = finished_or_not(agent_for([pay, run_script, clerk], None, turn, *turns), "Pay.", **options)
        return json.loads(json.dumps(run.messages))

    answered = send("Paid.", history=send(*ending))
    assert len(paid) == 1
    send("Paid again.", history=answered)
    assert len(paid) == 2


def test_and_a_write_in_doubt_that_a_script_made_stays_held_back(paid):
    def pay(cents: int):
        paid.append(cents)
        raise ConnectionError

    first = agent_for([pay, run_script], None, SCRIPT, "I am not sure.").run("Pay.")
    run = agent_for([pay], None, PAY, "Still not.").run("Try again.", history=first.messages)
    assert (paid, "Not run again" in run.results[0].content) == ([5], True)


def test_but_a_setter_that_a_script_left_in_doubt_is_sent_again(paid):
    fail = raising(RuntimeError())

    @tool(effect="idempotent")
    def pay(cents: int):
        paid.append(cents)
        fail()

    first = agent_for([pay, run_script], None, SCRIPT, "I am not sure.").run("Pay.")
    run = agent_for([pay], None, PAY, "Set.").run("Try again.", history=first.messages)
    assert (paid, run.results[0].error) == ([5, 5], None)


@pytest.mark.parametrize("first", [PAY, SCRIPT])
def test_a_history_says_that_other_writes_came_after_one(pay, paid, first):
    failed = after_outage(agent_for([pay, run_script], None, first, [call("pay", cents=6)], DOWN))
    run = agent_for([pay], None, PAY, "Done.").run("Try again.", history=failed.messages)
    assert (len(paid), "other writes have been made since" in run.results[0].content) == (2, True)


def test_the_earlier_runs_of_a_chain_are_no_answer_either_once_it_is_given_as_a_history(pay, paid, tmp_path):
    agent = agent_for([pay], tmp_path / "journal.db", PAY, DOWN, HALF, HALF, PAY, "Paid.")
    run = after_outage(agent)
    for _ in range(2):
        run = agent.run("Try again.", previous_run_id=run.id)
    agent.run("Try again.", history=run.messages)
    assert len(paid) == 1


def test_a_run_that_was_dropped_holds_nothing_back_after_a_later_answer(pay, paid, journal):
    agent = agent_for([pay], journal, [call("pay", cents=1)], "Paid.", PAY, DOWN, "Hello.", PAY, "Paid.")
    good = agent.run("Pay one.")
    after_outage(agent, history=good.messages)
    agent.run("Pay.", history=agent.run("Are you there?", history=good.messages).messages)
    assert len(paid) == 3


def test_a_history_whose_marks_are_garbled_is_refused(pay):
    history = [{"role": "user", "content": "Pay.", "inner_writes": [["key"]]}]
    with pytest.raises(UsageError, match="inner_writes"):
        agent_for([pay], None, "Paid.").run("Go on.", history=history)


def test_the_mark_of_a_failed_run_counts_for_nothing_once_that_run_has_completed(pay, paid, journal):
    agent = agent_for([pay], journal, PAY, DOWN, "Paid.", PAY, "Paid again.")
    failed = after_outage(agent)
    agent.run("Once more.", history=[*failed.messages, agent.resume(failed.id).messages[-1]])
    assert len(paid) == 2


@pytest.mark.parametrize("option", ["history", "previous_run_id"])
def test_a_message_that_is_sent_again_from_the_last_good_run_repeats_nothing(pay, paid, tmp_path, option):
    def after(run):
        return {option: run.messages if option == "history" else run.id}

    turns = [call("pay", cents=1)], "Paid.", PAY, DOWN, PAY, "Paid.", PAY, "Paid again."
    agent = agent_for([pay], tmp_path / "journal.db", *turns)
    good = agent.run("Pay one.")
    after_outage(agent, **after(good))
    good = agent.run("Pay.", **after(good))
    assert len(paid) == 2
    agent.run("Once more.", **after(good))
    assert len(paid) == 3


def test_a_failed_run_is_cancelled_by_the_message_that_follows_it(pay, paid, journal):
    agent = agent_for([pay], journal, DOWN, PAY, "Paid.", PAY, "Paid.")
    failed = after_outage(agent)
    agent.run("Try again.", history=failed.messages)
    assert (agent.resume(failed.id).status, len(paid)) == ("cancelled", 1)


def test_a_message_that_is_sent_twice_leaves_one_live_approval(pay, journal):
    agent = agent_for([pay.replace(approve=True)], journal, PAY, PAY, PAY)
    history = agent.run("Pay.").messages
    runs = [agent.run("Any news?", history=history) for _ in range(2)]
    assert [pending.run_id for pending in agent.executor.pending()] == [runs[1].id]


def test_a_history_is_not_taken_for_that_of_another_user_with_the_same_call(pay, paid, journal):
    agent = agent_for([pay], journal, PAY, DOWN, PAY, "Paid.", PAY, "Paid.")
    failed = after_outage(agent, deps={"user": "ann"})
    agent.run("Pay.", deps={"user": "bob"})
    agent.run("Try again.", history=failed.messages, deps={"user": "ann"})
    assert paid == [("ann", 5), ("bob", 5)]


def test_a_deploy_changes_neither_what_is_a_repeat_nor_what_is_undone(pay, paid, tmp_path):
    def new_pay(cents: int, currency: str = "JPY", memo: str | None = None, user: Injected[str] = ""):
        paid.append("again")

    path = tmp_path / "journal.db"
    failed = after_outage(agent_for([pay], path, PAY, DOWN), conversation="c")
    agent = agent_for([tool(new_pay, name="pay", **pay.policy)], path, PAY, "Paid.")
    report = agent.undo(agent.run("Try again.", conversation="c"))
    assert (report.is_complete, failed.id in report.standing[0].note) == (False, True)
    agent.undo(failed.id)
    assert paid == [("", 5), ("undone", "EUR")]


def test_one_effect_is_undone_once_though_two_runs_sent_it(paid, tmp_path):
    outcomes = iter([ValueError(), None])

    @tool(effect="idempotent", undo=lambda *_: paid.append("undone"))
    def pay(cents: int):
        if error := next(outcomes):
            raise error

    agent = agent_for([pay], tmp_path / "journal.db", PAY, "Sorry.", PAY, "Paid.")
    runs = [agent.run("Pay.", conversation="c") for _ in range(2)]
    assert ([agent.undo(run).is_complete for run in runs], paid) == ([True, True], ["undone"])


@pytest.mark.parametrize("first", [0, 1])
def test_one_effect_is_undone_once_though_both_its_runs_are_undone_at_once(paid, tmp_path, monkeypatch, first):
    outcomes = iter([ValueError(), None])

    @tool(effect="idempotent", undo=lambda *_: paid.append("undone"))
    def pay(cents: int):
        if error := next(outcomes):
            raise error

    def overtaken(*changes, **options):
        monkeypatch.undo()
        assert agent.undo(runs[first]).is_complete
        return store.apply_all(*changes, **options)

    agent = agent_for([pay], tmp_path / "journal.db", PAY, "Sorry.", PAY, "Paid.")
    runs, store = [agent.run("Pay.", conversation="c") for _ in range(2)], agent.executor.store
    monkeypatch.setattr(store, "apply_all", overtaken)
    assert (agent.undo(runs[1 - first]).is_complete, paid) == (True, ["undone"])


def test_a_write_that_succeeded_on_its_second_try_is_made_again_for_the_next_message(paid, journal):
    outcomes = iter([ConnectionError(), None, None])

    @tool(effect="idempotent")
    def pay(cents: int, context: ToolContext):
        paid.append(context.key)
        if error := next(outcomes):
            raise error

    agent = agent_for([pay], journal, PAY, "Paid.", PAY, "Paid.")
    agent.run("Once more.", history=agent.run("Pay.").messages)
    assert [paid.count(key) for key in dict.fromkeys(paid)] == [2, 1]


def test_a_write_is_not_undone_again_after_the_run_that_resent_it_has_undone_it(paid, tmp_path):
    @tool(effect="idempotent", undo=lambda *_: paid.append("undone"))
    def pay(cents: int, context: ToolContext): ...

    turns = PAY, [call("mail")], ProviderError("Down."), PAY, "Paid."
    agent = agent_for([pay, tool("mail", effect="write")(lambda: None)], tmp_path / "journal.db", *turns)
    with pytest.raises(ProviderError):
        agent.run("Pay.", conversation="c", run_id="first")
    agent.undo(agent.run("Try again.", conversation="c"))
    assert ([write.name for write in agent.undo("first").undone], paid) == (["pay"], ["undone"])


def test_two_inner_agents_that_pay_from_different_accounts_make_different_calls(pay, paid):
    def clerk(user):
        return Agent(ScriptedModel([PAY, "ok"]), ToolExecutor([pay], deps={"user": user})).as_tool(user, "Pays.")

    agent_for([clerk("eu"), clerk("us")], None, [call(name, request="Pay.") for name in ("eu", "us")], "ok").run("go")
    assert paid == [("eu", 5), ("us", 5)]


def test_a_secret_that_comes_back_in_a_history_is_not_kept_either(tmp_path):
    def log_in(password: SecretStr): ...

    path = tmp_path / "journal.db"
    agent = agent_for([log_in], path, [call("log_in", password="hunter2")], "In.", "Yes.")
    agent.run("Am I in?", history=agent.run("go").messages)
    assert "hunter2" not in "".join(sqlite3.connect(path).iterdump())


def test_a_result_that_gives_way_to_its_handle_still_tells_of_an_edit(tmp_path):
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int) -> str:
        return "receipt " * 200

    executor = ToolExecutor([refund, page], journal=tmp_path / "j.db")
    model = ScriptedModel([[call("refund", cents=90)], *reading(5), "Done.", "Yes."])
    agent = Agent(model, executor, context_tokens=3000)
    run = agent.run("Refund.", conversation="chat")
    executor.approve(run.pending[0], arguments={"cents": 83})
    agent.resume(run)
    agent.run("Was it 90?", conversation="chat")
    for request in model.requests[-2:]:
        first = next(message["content"] for message in request.messages if message["role"] == "tool")
        assert first.startswith("[Left out to save room.")
        assert first.endswith('[It ran refund {"cents":83}, as a person changed it.]')
