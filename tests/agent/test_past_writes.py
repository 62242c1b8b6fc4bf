"""What the model and people are told of earlier writes comes from their records."""

import pytest

from tests.support import call
from toolrail import Agent, Approval, ProviderError, ToolExecutor, tool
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
