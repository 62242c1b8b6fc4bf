"""Who may approve, what they may change, and until when."""

import asyncio
from dataclasses import replace

import pytest
from pydantic import Field, SecretStr

from tests.support import call
from toolrail import (
    Agent,
    Approval,
    Budget,
    DefinitionError,
    Happened,
    Injected,
    NotFoundError,
    ToolError,
    ToolExecutor,
    UsageError,
    tool,
)
from toolrail.testing import ScriptedModel


@pytest.fixture
def desk(done, journal):
    def make(approve=True, *, description="", middleware=(), approver=None, **options):
        def refund(order: int = 1, cents: int = Field(900, gt=0)):
            done.append(cents)

        describe = lambda arguments: f"Refund {arguments['cents']}"  # noqa: E731
        made = tool(refund, description=description, approve=approve, describe=describe, **options)
        return ToolExecutor([made], journal=journal, middleware=middleware, approver=approver)

    return make


def send(executor, caller="ann"):
    return executor.execute(call("refund", cents=900), key="k", caller=caller)


@pytest.mark.parametrize("answer", [None, 0, "", [], True, "no", False])
def test_only_false_waives_approval(desk, done, answer):
    send(desk(lambda arguments: answer))
    assert bool(done) == (answer is False)


def test_a_predicate_gets_the_context_if_it_asks_for_it(desk, done):
    assert send(desk(Approval(when=lambda arguments, context: context.caller != "boss"))).pending
    send(desk(Approval(when=lambda arguments, context: context.caller != "boss")), "boss")
    send(desk(lambda arguments, limit=1000: arguments["cents"] > limit), "cem")
    assert done == [900, 900]


@pytest.mark.parametrize(
    "answers",
    [
        lambda key: {"approve": {key: False}},
        lambda key: {"approve": {key: {"cents": 1}}},
        lambda key: {"approve": key},
        lambda key: {"approve": True},
        lambda key: {"approve": [(key, False)]},
        lambda key: {"approve": [key], "deny": [key]},
        lambda key: {"approve": [key], "by": " "},
        lambda key: {"approve": [key], "denny": {key: ""}},
        lambda key: {"approve": [key, "another"]},
        lambda key: {"settle": {key: Happened()}},
        lambda key: {"results": {key: "paid"}},
    ],
)
def test_an_answer_that_is_not_a_plain_yes_changes_nothing(desk, done, answers):
    agent = Agent(ScriptedModel([[call("refund")], "ok"]), desk())
    run = agent.run("go")
    with pytest.raises(UsageError):
        agent.resume(run, **answers(run.pending[0].key))
    assert (agent.resume(run).status, done) == ("paused", [])


def test_two_people_need_two_names_neither_of_them_the_callers(desk, done, clock):
    executor = desk(Approval(people=2, not_caller=True), approver=lambda pending: True)
    (pending,) = send(executor).pending
    for name in None, "ann", " ANN":
        with pytest.raises(UsageError, match=r"name|somebody else"):
            executor.approve(pending, by=name)
    votes = [executor.approve(pending, by=name) for name in ("bob", "Bob")]
    assert [(vote.applied, vote.status, vote.by) for vote in votes] == [
        (True, "waiting", "bob"),
        (False, "waiting", "bob"),
    ]
    assert (send(executor).pending[0].approved_by, done) == (("bob",), [])
    assert asyncio.run(executor.aapprove(pending, by="cem")).status == "approved"
    late = executor.approve(pending, by="dan")
    assert (late.applied, late.status, late.by, late.at) == (False, "approved", "cem", clock.now)
    send(executor)
    assert (executor.deny(pending, by="dan").applied, done) == (False, [900])


def test_of_two_people_who_decide_at_once_each_is_told_what_stands(desk, monkeypatch):
    executor = desk()
    (pending,) = send(executor).pending
    transact, told = executor.journal._database.transact, []

    def bob_is_quicker(work):
        monkeypatch.undo()
        told.append(executor.deny(pending, "Fraud.", by="bob"))
        return transact(work)

    monkeypatch.setattr(executor.journal._database, "transact", bob_is_quicker)
    told.append(executor.approve(pending, by="cem"))
    assert [(each.applied, each.status, each.by, each.reason) for each in told] == [
        (applied, "denied", "bob", "Fraud.") for applied in (True, False)
    ]


def test_an_edit_lapses_earlier_approvals_and_the_model_is_told(desk, done):
    executor = desk(Approval(people=2, editable=["cents"]))
    agent = Agent(ScriptedModel([[call("refund", cents=900)], "ok"]), executor)
    run = agent.run("go")
    (first,) = run.pending
    executor.approve(first, by="bob")
    for arguments, why in ({"order": 2}, "only cents"), ({"cents": -1}, "not valid"), ({"cents": True}, "not valid"):
        with pytest.raises(UsageError, match=why):
            executor.approve(first, by="cem", arguments=arguments)
    assert executor.approve(first, by="cem", arguments={"order": 1, "cents": "200"}).status == "waiting"
    assert not executor.approve(first, by="dan").applied  # He has not seen the new amount.
    (second,) = agent.resume(run.id).pending
    assert (second.arguments["cents"], second.summary, second.approved_by) == (200, "Refund 200", ("cem",))
    assert second.call_key == first.call_key
    (result,) = agent.resume(run.id, approve=[second], by="bob").results
    assert (done, result.arguments["cents"], '{"cents":200}' in result.content) == ([200], 200, True)


def test_an_edit_passes_middleware_again(desk, done):
    def cap(call, context, proceed):
        if call.arguments["cents"] > 1000:
            raise ToolError("Too much.", type="permission")
        return proceed()

    executor = desk(Approval(editable=["cents"]), middleware=[cap])
    executor.approve(*send(executor).pending, arguments={"cents": 5000})
    assert ("Too much." in send(executor).content, done) == (True, [])


def test_an_edit_that_lands_while_the_call_is_on_its_way_is_what_runs(desk, done):
    def edit_now(call, context, proceed):
        if waiting := executor.pending():
            executor.approve(*waiting, arguments={"cents": 7})
        return proceed()

    executor = desk(Approval(editable=["cents"]), middleware=[edit_now])
    send(executor)
    assert (send(executor).error, done) == (None, [7])


@pytest.mark.parametrize("approves", [False, True])
def test_a_request_or_an_approval_past_its_time_never_runs(desk, done, clock, journal, approves):
    agent = Agent(ScriptedModel([[call("refund")], "ok"]), desk(Approval(expires=60)))
    run = agent.run("go")
    assert (run.pending[0].expires_at, journal.resumable()) == (clock.now + 60, [])
    if approves:
        agent.executor.approve(*run.pending)
    clock.now += 60
    assert [record.id for record in journal.resumable()] == [run.id]
    late = agent.executor.approve(*run.pending)
    assert (late.applied, late.status) == (False, "expired")
    content = agent.resume(run.id).results[0].content
    assert (done, "denied" in content) == ([], False)
    assert ("expired" if approves else "Nobody answered in time") in content


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"description": "Now with fees."}, "has changed: its description."),
        ({"effect": "idempotent"}, "has changed: its effect."),
        ({"approve": Approval(people=2)}, "who must approve"),
        ({"middleware": [lambda call, _, proceed: proceed(replace(call, arguments={"cents": 1}))]}, "arguments"),
    ],
)
def test_after_a_deploy_the_request_says_why_it_is_back(desk, done, change, note):
    (first,) = send(desk()).pending
    desk().approve(first)
    (second,) = send(desk(**change)).pending
    assert (note in second.note, second.key != first.key, second.call_key, done) == (True, True, "ann@k", [])


def test_a_waiting_call_still_needs_its_answer_when_the_tool_no_longer_asks(desk, done):
    send(desk())
    assert (len(send(desk(False)).pending), done) == (1, [])


def test_secrets_are_masked_wherever_people_look(journal, done):
    @tool(approve=True, describe=lambda arguments: f"Set {arguments['password']}")
    def set_password(password: SecretStr):
        done.append(password.get_secret_value())

    agent = Agent(
        ScriptedModel([[call("set_password", password="hunter2")], "ok"]), ToolExecutor([set_password], journal=journal)
    )
    *events, ended = agent.stream("go")
    seen = [events, ended.run.pending, agent.executor.pending()]
    seen += agent.resume(ended.run.id, approve=ended.run.pending).results, list(journal.events())
    assert ("hunter2" in repr(seen), done) == (False, ["hunter2"])


@pytest.mark.parametrize(
    ("declare", "error", "words"),
    [
        (lambda: Approval(people=0), UsageError, "people"),
        (lambda: Approval(editable="cents"), UsageError, "list of names"),
        (lambda: Approval(expires="1d"), UsageError, "expires"),
        (lambda: tool(approve=Approval), UsageError, "Approval\\(...\\)"),
        (lambda: tool(lambda cents=0: 1, name="f", approve=Approval(editable=["cent"])), DefinitionError, "mean cents"),
        (lambda: Agent(ScriptedModel([])).run("go", histroy=[]), UsageError, "mean history"),
        (lambda: ToolExecutor([]).approve("k"), NotFoundError, "journal="),
    ],
)
def test_mistakes_are_named_in_public_terms(declare, error, words):
    with pytest.raises(error, match=words):
        declare()


def test_a_secret_can_be_edited(done, journal):
    @tool(approve=Approval(editable=["iban"]))
    def pay(iban: SecretStr):
        done.append(iban.get_secret_value())

    executor, request = ToolExecutor([pay], journal=journal), call("pay", iban="wrong")
    executor.approve(executor.execute(request, key="k").pending[0], arguments={"iban": SecretStr("right")})
    executor.execute(request, key="k")
    assert done == ["right"]


def test_a_keyed_call_never_runs_without_the_dependencies_that_it_was_asked_with(journal):
    @tool(approve=True)
    def pay(account: Injected[str]):
        return account

    executor, request = ToolExecutor([pay], journal=journal, deps={"account": "main"}), call("pay")
    executor.approve(executor.execute(request, key="k", deps={"account": "acme"}).pending[0])
    assert "'account'" in executor.execute(request, key="k").error.message
    assert executor.execute(request, key="k", deps={"account": "acme"}).output == "acme"


async def asynchronous(arguments): ...


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Approval(when=lambda: True), "as one mapping"),
        (lambda: tool(describe=asynchronous)(lambda: 1), "async"),
        (lambda: Budget(asynchronous, 1), "async"),
        (lambda: ToolExecutor([], middleware=[lambda call, proceed: 1]), "call, context, proceed"),
        (lambda: ToolExecutor([], max_retries="2"), "whole number"),
        (lambda: ToolExecutor([]).execute({"name": "pay"}), "not a dict"),
    ],
)
def test_a_mistaken_option_is_named_at_once(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()


def test_a_call_that_was_edited_and_then_denied_is_not_said_to_have_used_the_edit(maybe_journal):
    @tool(approve=Approval(people=2, editable=["cents"]))
    def pay(cents: int): ...

    agent = Agent(ScriptedModel([[call("pay", cents=9)], "Sorry."]), ToolExecutor([pay], journal=maybe_journal))
    run = agent.run("go")
    agent.executor.deny(agent.executor.approve(run.pending[0], by="ann", arguments={"cents": 4}).key, by="bob")
    assert (
        agent.resume(run.id).results[0].content == "Error (permission): A person denied this call, so it did not run."
    )
