"""The rules hold between a turn's own calls and those that its scripts and inner agents make."""

from uuid import uuid4

import pytest

from tests.support import call
from toolrail import Agent, Approval, Budget, Injected, ToolExecutor, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


def clerk(tools, *turns, name="clerk", **options):
    model = ScriptedModel([each for turn in turns for each in ([turn], "Finished.")])
    return Agent(model, ToolExecutor(tools, **options)).as_tool(name, "Does as it is asked.")


def test_the_inner_agents_of_a_batch_share_its_budget(done, maybe_journal):
    @tool(budget=Budget("cents", 1000, per="run"))
    def refund(order: int, cents: int):
        done.append(cents)

    inner = clerk([refund], call("refund", order=2, cents=500), call("refund", order=3, cents=500))
    calls = [call("refund", order=1, cents=400), call("clerk", request="Order 2."), call("clerk", request="Order 3.")]
    ToolExecutor([refund, inner], journal=maybe_journal).execute_all(calls)
    assert done == [400, 500]


CAUGHT = "try:\n    refund(cents=99)\nexcept Exception:\n    pass"


@pytest.mark.parametrize(("answer", "is_mailed"), [("approve", True), ("edit", False), ("deny", False)])
@pytest.mark.parametrize(
    "first",
    [
        call("run_script", code=CAUGHT),
        call("clerk", request="Refund 99."),
        call("run_script", code="clerk(request='Refund 99.')"),
    ],
)
def test_a_denial_or_an_edit_inside_a_call_holds_back_the_writes_after_it(
    done, maybe_journal, first, answer, is_mailed
):
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int): ...

    @tool(effect="write")
    def mail(text: str):
        done.append(text)

    tools = [refund, mail, run_script, clerk([refund], call("refund", cents=99))]
    executor = ToolExecutor(tools, journal=maybe_journal)
    agent = Agent(ScriptedModel([[first, call("mail", text="We refunded 99.")], "Done."]), executor)
    run = agent.run("Refund, and say so.")
    if answer == "deny":
        executor.deny(run.pending[0])
    else:
        executor.approve(run.pending[0], arguments={"cents": 20} if answer == "edit" else None)
    run = agent.resume(run.id)
    assert (bool(done), "Not run" in run.results[1].content) == (is_mailed, not is_mailed)


def test_a_scripts_result_still_tells_of_an_edit_when_it_is_cut_short():
    @tool(approve=Approval(editable=["cents"]))
    def refund(cents: int): ...

    code = "print('-' * 900)\nrefund(cents=99)\nraise ValueError('-' * 900)"
    executor = ToolExecutor([refund, run_script], max_content=400)
    agent = Agent(ScriptedModel([[call("run_script", code=code)], "Done."]), executor)
    run = agent.run("Refund.")
    executor.approve(run.pending[0], arguments={"cents": 20})
    assert "a person had changed" in agent.resume(run.id).results[0].content


def test_a_script_that_fails_after_a_denial_holds_back_the_writes_of_the_next_script(done, maybe_journal):
    @tool(approve=True)
    def refund(cents: int): ...

    @tool(effect="write")
    def mail():
        done.append("mail")

    turn = [call("run_script", code="refund(cents=99)"), call("run_script", code="mail()")]
    agent = Agent(ScriptedModel([turn, "Done."]), ToolExecutor([refund, mail, run_script], journal=maybe_journal))
    run = agent.run("Refund, and say so.")
    agent.resume(run.id, deny={run.pending[0].key: "No."})
    assert done == []


def account_of(account):
    return lambda caller: {"account": account}


EU = account_of("eu")


@pytest.mark.parametrize(
    ("deps", "paid"),
    [
        ([{"account": "eu"}, {"account": "us"}], ["eu", "us"]),
        ([{"account": "eu"}, {"account": "eu"}], ["eu"]),
        ([EU, account_of("us")], ["eu", "us"]),
        ([EU, EU], ["eu"]),
    ],
)
def test_two_agents_make_the_same_write_only_if_their_accounts_are_the_same(done, maybe_journal, deps, paid):
    @tool(effect="write")
    def pay_fee(account: Injected[str]):
        done.append(account)

    clerks = [clerk([pay_fee], call("pay_fee"), deps=each) for each in deps]
    desks = [clerk([each], call("clerk", request="Pay."), name=name) for name, each in zip("ab", clerks, strict=True)]
    ToolExecutor(desks, journal=maybe_journal).execute_all([call(name, request="Pay.") for name in "ab"])
    assert done == paid


def test_an_inner_agents_cache_goes_by_what_its_function_gives_now(done):
    accounts = iter(["checking", "savings"])

    @tool(effect="read", cache=60)
    def balance(account: Injected[str]):
        done.append(account)

    model = ScriptedModel([[call("balance")], "Finished."] * 2)
    inner = Agent(model, ToolExecutor([balance], deps=lambda _: {"account": next(accounts)}))
    executor = ToolExecutor([inner.as_tool("clerk", "Reads.", effect="read")])
    for request in "Now.", "And now.":
        executor.execute(call("clerk", request=request))
    assert done == ["checking", "savings"]


def test_a_value_that_an_inner_agent_gets_anew_each_time_breaks_neither_a_resume_nor_the_rule(done, maybe_journal):
    @tool(approve=True)
    def pay_fee(trace: Injected[str]):
        done.append(trace)

    inner = clerk([pay_fee], call("pay_fee"), call("pay_fee"), deps=lambda caller: {"trace": uuid4().hex})
    turns = [[call("clerk", request=request)] for request in ("Pay.", "Pay, please.")]
    agent = Agent(ScriptedModel([*turns, "Done."]), ToolExecutor([inner], journal=maybe_journal))
    run = agent.run("Pay.")
    run = agent.resume(run.id, approve=run.pending)
    assert (len(done), "This is a repeat" in run.pending[0].note) == (1, True)
