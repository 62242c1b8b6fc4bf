"""A call that is refused before its record is read may have run all the same."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import factorial
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, computed_field
from typing_extensions import TypedDict

from tests.support import assert_valid_history, call
from toolrail import Agent, Happened, Journal, NotHappened, ToolError, ToolExecutor, UsageError, tool
from toolrail.agent.state.storage import load_state
from toolrail.journal.lifecycle import Approved, Claimed
from toolrail.journal.records import Claim
from toolrail.testing import ScriptedModel


def crash_in_refund(journal_url):
    """Leave run "r" as a process would that died inside its write."""

    @tool(approve=True)
    def refund(cents: int): ...

    tools = {"refund": refund, "other": gained_a_parameter}
    agent = Agent(ScriptedModel([[call("refund", cents=5)]]), ToolExecutor(tools, journal=journal_url))
    (pending,) = agent.run("go", run_id="r").pending
    journal = Journal(journal_url)
    record = journal.call(pending.key)
    assert journal.apply(record, Approved("ann"), Claimed(record.subject, Claim("c", "1@elsewhere", deadline=1.0)))


def refuse(call, context, proceed):
    raise ToolError("The auth service is away.", type="unavailable", recoverable=True)


def gained_a_parameter(cents: int, reason: str): ...


@pytest.mark.parametrize(
    ("tools", "middleware"),
    [
        ({"refund": gained_a_parameter}, []),
        ({"other": gained_a_parameter}, []),
        ({"refund": lambda cents=0: 1}, [refuse]),
    ],
    ids=["no longer valid", "tool is gone", "middleware refuses"],
)
@pytest.mark.parametrize("outcome", [Happened("secret"), NotHappened()])
def test_an_unfinished_claim_pauses_the_run_whatever_refuses_it(journal_url, tools, middleware, outcome):
    crash_in_refund(journal_url)
    agent = Agent(ScriptedModel(["done"]), ToolExecutor(tools, journal=journal_url, middleware=middleware))
    run = agent.resume("r")
    assert [(pending.waits_for, pending.arguments) for pending in run.pending] == [("outcome", {"cents": 5})]
    assert load_state(Journal(journal_url), "r").pending == run.pending
    if outcome == NotHappened() and "refund" not in tools:
        outcome = NotHappened(run=False)  # To run, it would be left to a process that has its tool.
    run = agent.resume("r", settle={run.pending[0].key: outcome})
    (result,) = run.results
    if isinstance(outcome, NotHappened):
        assert not result.error.outcome_unknown
    elif middleware:
        assert result.error.outcome_unknown
        assert "secret" not in result.content
    else:
        assert result.content == "secret"
    assert run.output == "done"
    assert Journal(journal_url).pending() == []
    assert_valid_history(run.messages)


def test_a_waiting_call_whose_tool_is_not_here_is_left_until_it_is_denied(journal_url):
    refund = tool(lambda: 1, name="refund", approve=True)
    run = Agent(ScriptedModel([[call("refund")]]), ToolExecutor([refund, gained_a_parameter], journal=journal_url)).run(
        "go"
    )
    with pytest.raises(UsageError, match="another agent's"):
        Agent(ScriptedModel([]), ToolExecutor([], journal=journal_url)).resume(run.id, approve=[run.pending[0].key])
    later = Agent(ScriptedModel(["done"]), ToolExecutor([gained_a_parameter], journal=journal_url))
    with pytest.raises(UsageError, match="not a tool here"):
        later.resume(run.id)
    assert later.resume(run.id, deny={run.pending[0]: "Gone."}).output == "done"
    assert Journal(journal_url).prune(0) == (1, 0)


def test_a_known_key_gives_its_result_though_its_arguments_have_expired(journal_url):
    is_open = [True]

    def check(seat):
        assert is_open, "sold out"
        return seat

    def book(seat: Annotated[int, AfterValidator(check)]):
        return f"booked {seat}"

    executor = ToolExecutor([book], journal=journal_url)
    assert executor.execute(call("book", seat=1), key="k").content == "booked 1"
    assert executor.execute_all([call("book", seat=3)], key="batch")[0].content == "booked 3"
    is_open.clear()
    assert executor.execute(call("book", seat=1), key="k").content == "booked 1"
    assert executor.execute_all([call("book", seat=3)], key="batch")[0].content == "booked 3"
    assert "different call" in executor.execute(call("book", seat=2), key="k").content
    assert "sold out" in executor.execute(call("book", seat=1), key="new").content


def test_a_key_conflict_is_named_behind_middleware_too(journal_url):
    executor = ToolExecutor({"pay": lambda cents=0: 1}, journal=journal_url, middleware=[lambda c, x, go: go()])
    executor.execute(call("pay", cents=1), key="k")
    error = executor.execute(call("pay", cents=2), key="k").error
    assert ("different call" in error.message, error.outcome_unknown) == (True, False)


def test_pruning_keeps_a_batch_whole_while_a_part_waits(journal_url):
    paid = []
    inner = Agent(ScriptedModel([[call("fee")], "done"] * 2), {"fee": lambda: paid.append("fee")})
    tools = {
        "charge": lambda: paid.append("charge"),
        "clerk": inner.as_tool("clerk", "Ask the clerk."),
        "refund": tool(lambda: paid.append("refund"), name="refund", approve=True),
    }
    executor = ToolExecutor(tools, journal=journal_url)
    calls = [call("charge"), call("clerk", request="go"), call("refund")]
    (pending,) = executor.execute_all(calls, key="b")[2].pending
    assert executor.journal.prune(0) == (0, 0)
    executor.approve(pending.key)
    assert executor.journal.prune(0) == (0, 0)
    executor.execute_all(calls, key="b")
    assert paid == ["charge", "fee", "refund"]
    assert executor.journal.prune(0)[0] == 1
    assert executor.journal.calls() == []


@dataclass
class Stamp:
    id: UUID = field(default_factory=uuid4)


class Line(BaseModel):
    cents: int = Field(serialization_alias="amount")
    stamp: Stamp
    at: datetime = Field(default_factory=lambda: datetime.now(UTC), validation_alias="when", exclude=True)

    @computed_field
    def euros(self) -> float:
        return self.cents / 100


def halve(call, context, proceed):
    lines = [{"cents": line.cents // 2, "stamp": {}} for line in call.arguments["lines"]]
    return proceed(replace(call, arguments=call.arguments | {"lines": lines}))


@pytest.mark.parametrize("middleware", [[], [halve]])
def test_made_up_defaults_are_the_same_from_the_approval_to_the_last_try(journal_url, middleware):
    seen = []

    @tool(effect="idempotent", approve=True)
    def charge(lines: list[Line], request_id: Annotated[UUID, Field(default_factory=uuid4)]):
        seen.append({"lines": lines, "request_id": request_id})
        if len(seen) == 1:
            raise ConnectionError

    def agent(turns):
        return Agent(ScriptedModel(turns), ToolExecutor([charge], journal=journal_url, middleware=middleware))

    run = agent([[call("charge", lines=[{"cents": 5, "stamp": {}}])]]).run("go")
    (pending,) = run.pending
    assert Journal(journal_url).pending()[0].pending.arguments["request_id"] == str(pending.arguments["request_id"])
    assert agent(["done"]).resume(run.id, approve=[pending.key]).output == "done"
    assert seen == [pending.arguments] * 2


class Transfer(TypedDict):
    id: Annotated[UUID, Field(default_factory=uuid4, alias="transferId")]


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (Annotated[UUID, Field(default_factory=uuid4, alias="requestId")], {}),
        (Annotated[UUID, Field(default_factory=uuid4, validation_alias=AliasChoices("requestId", "rid"))], {}),
        (Annotated[Stamp, Field(alias="requestId")], {"requestId": {}}),
        (Transfer, {"request": {}}),
    ],
)
def test_made_up_defaults_are_kept_under_an_alias_too(kind, sent):
    seen = []

    @tool(approve=True)
    def charge(request: kind, id: Annotated[UUID, Field(default_factory=uuid4)]):
        seen.append({"request": request, "id": id})

    agent = Agent(ScriptedModel([[call("charge", **sent)], "done"]), [charge])
    run = agent.run("go")
    (pending,) = run.pending
    assert agent.resume(run, approve=[pending.key]).output == "done"
    assert seen == [{"request": pending.arguments["request"], "id": pending.arguments["id"]}]


def test_a_huge_number_does_not_wedge_a_run(journal_url):
    executor = ToolExecutor({"big": lambda: factorial(2000)}, journal=journal_url)
    agent = Agent(ScriptedModel([[call("big")], "done"]), executor)
    run = agent.run("go")
    assert agent.resume(run.id).results[0].content == run.results[0].content
    assert len(run.results[0].content) == 5736
