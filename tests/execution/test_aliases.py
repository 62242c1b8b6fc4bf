"""A parameter with an alias is one parameter to every policy, and a mask is never taken for a value."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, SecretStr

from toolrail import Agent, Approval, Budget, Tool, ToolCall, ToolExecutor, UsageError, tool
from toolrail.cli.policy import PolicyFile
from toolrail.testing import ScriptedModel
from toolrail.utils.sensitive import MASK

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100), Field(alias="amountDue")]


def pay(cents: Cents):
    """Pay."""
    return cents


class Pay(BaseModel):
    cents: Cents


@dataclass
class PayData:
    cents: Cents


def from_langchain():
    from langchain_core.tools import StructuredTool

    return StructuredTool.from_function(pay, args_schema=Pay)


def from_pydantic_ai():
    import pydantic_ai

    return pydantic_ai.Tool(pay)


def from_agents():
    import agents

    return agents.function_tool(pay)


def from_fastmcp():
    from fastmcp.tools import FunctionTool

    return FunctionTool.from_function(pay)


SOURCES = {
    "function": lambda: pay,
    "model": lambda: Pay,
    "dataclass": lambda: PayData,
    "schema": lambda: Tool.from_schema("pay", "", Pay, lambda cents: cents),
    **{make.__name__: make for make in (from_langchain, from_pydantic_ai, from_agents, from_fastmcp)},
}


def from_file(approve):
    return PolicyFile.model_validate({"tools": {"pay": {"approve": approve}}}).policies()["pay"]


def send(tool, **arguments):
    return ToolExecutor([tool]).execute(ToolCall("1", tool.name, arguments))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "options",
    [
        {"budget": Budget("amountDue", 100, per="run")},
        {"budget": Budget(lambda arguments: arguments["cents"], 100, per="run")},
        {"allow": {"amountDue": {"maximum": 100}}},
        {"approve": lambda arguments: arguments.get("amountDue", 0) > 100},
        {"approve": lambda arguments: arguments.get("cents", 0) > 100},
        from_file({"above": {"amountDue": 100}}),
        from_file({"unless": {"amountDue": {"maximum": 100}}}),
    ],
)
def test_a_policy_judges_the_value_that_the_tool_gets(source, options):
    guarded = tool(SOURCES[source](), **options)
    assert [send(guarded, amountDue=euros).error is None for euros in (1, 2)] == [True, False]


def test_an_option_means_the_schemas_name_where_another_parameter_has_it_for_its_own():
    @tool(budget=Budget("fee", 10, per="run"))
    def move(fee: Annotated[int, Field(alias="total")], charge: Annotated[int, Field(alias="fee")]):
        return [fee, charge]

    assert send(move, total=500, fee=5).output == [500, 5]
    assert send(move, total=5, fee=500).error


def test_a_condition_inside_an_object_goes_by_the_schemas_names():
    class Line(BaseModel):
        cents: int = Field(validation_alias="amountDue", serialization_alias="amount")

    @tool(allow={"line": {"properties": {"amountDue": {"maximum": 100}}}})
    def book(line: Line): ...

    assert [send(book, line={"amountDue": cents}).error is None for cents in (100, 101)] == [True, False]


@pytest.mark.parametrize("spelling", ["recipient", "cc"])
def test_a_tool_that_takes_any_key_takes_no_other_spelling_of_a_parameter(spelling):
    class Mail(BaseModel):
        model_config = ConfigDict(extra="allow", validate_by_name=True)
        recipient: str = Field("", validation_alias=AliasChoices("to", "cc"))

    assert send(tool(Mail), to="ann", other=1).output.recipient == "ann"
    assert f"{spelling} cannot be set" in send(tool(Mail), **{spelling: "eve"}).content


def test_people_see_each_parameter_once_under_the_name_that_they_edit(journal):
    @tool(approve=Approval(people=2, editable=["amountDue"]), describe=lambda arguments: str(arguments["amountDue"]))
    def pay(amount: Annotated[Decimal, Field(alias="amountDue")], days: Annotated[int, Field(alias="dueIn")] = 30):
        return amount

    executor, call = ToolExecutor([pay], journal=journal), ToolCall("1", "pay", {"amountDue": 5})
    (first,) = executor.execute(call, key="k").pending
    assert first.arguments == executor.pending()[0].arguments == {"amountDue": 5, "dueIn": 30}
    executor.approve(first, by="ann", arguments={**first.arguments, "amountDue": 900})
    (second,) = executor.pending()
    assert (second.arguments, second.summary) == ({"amountDue": 900, "dueIn": 30}, "900")
    executor.approve(second, by="bob")
    assert executor.execute(call, key="k").output == 900


@pytest.mark.parametrize("name", ["amount", "amountDue"])
def test_middleware_reads_and_changes_a_parameter_by_either_name(name):
    def halve(call, context, proceed):
        return proceed(replace(call, arguments=call.arguments | {name: call.arguments[name] // 2}))

    def pay(amount: Annotated[int, Field(alias="amountDue")], days: Annotated[int, Field(alias="dueIn")]):
        return [amount, days]

    executor = ToolExecutor([pay], middleware=[halve])
    assert executor.execute(ToolCall("1", "pay", {"amountDue": 8, "dueIn": 3})).output == [4, 3]


def test_an_undo_gets_the_default_that_the_write_had(journal):
    undone = []

    def agent(default, turns):
        @tool(undo=lambda arguments, output: undone.append((arguments["days"], arguments["dueIn"])))
        def pay(days: Annotated[int, Field(alias="dueIn")] = default): ...

        return Agent(ScriptedModel(turns), ToolExecutor([pay], journal=journal))

    run = agent(30, [[ToolCall("1", "pay")], "done"]).run("go")
    agent(60, []).undo(run.id)
    assert undone == [(30, 30)]


class Payment(BaseModel):
    card: SecretStr = Field(validation_alias="cardNumber")
    cents: int


PAYMENTS = [{"cardNumber": "4111", "cents": 900}, {"cardNumber": "5500", "cents": 7}]


def charge(payments: list[Payment]):
    return [(each.card.get_secret_value(), each.cents) for each in payments]


def after_edit(journal, edit):
    executor = ToolExecutor([tool(charge, approve=Approval(editable=["payments"]))], journal=journal)
    call = ToolCall("1", "charge", {"payments": PAYMENTS})
    (typed,) = executor.execute(call, key="k").pending
    payments = edit(executor.pending()[0].arguments["payments"], typed.arguments["payments"])
    executor.approve(typed, by="bob", arguments={"payments": payments})
    return executor.execute(call, key="k").output


@pytest.mark.parametrize(
    "edit",
    [
        lambda shown, typed: [shown[0] | {"cents": 500}, shown[1]],
        lambda shown, typed: [typed[0].model_copy(update={"cents": 500}), typed[1]],
    ],
)
def test_an_edit_beside_a_secret_leaves_the_secret_as_it_was(journal, edit):
    assert after_edit(journal, edit) == [("4111", 500), ("5500", 7)]


@pytest.mark.parametrize(
    "edit",
    [
        lambda shown, _: [*shown, shown[0]],
        lambda shown, _: shown[1:],
        lambda shown, _: [shown[0] | {"cardNumber": f"{MASK}1"}, shown[1]],
    ],
)
def test_a_mask_that_stands_for_no_one_value_is_refused(journal, edit):
    with pytest.raises(UsageError, match="Send the real one"):
        after_edit(journal, edit)


def test_middleware_that_changes_an_object_passes_its_secret_on():
    def cap(call, context, proceed):
        capped = [each.model_copy(update={"cents": 1}) for each in call.arguments["payments"]]
        return proceed(replace(call, arguments={"payments": capped}))

    result = ToolExecutor([charge], middleware=[cap]).execute(ToolCall("1", "charge", {"payments": PAYMENTS}))
    assert result.output == [("4111", 1), ("5500", 1)]


def test_a_secret_default_is_masked_for_people_and_whole_for_the_undo(journal):
    undone = []

    @tool(approve=True, undo=lambda arguments, output: undone.append(arguments["api_key"]))
    def pay(api_key: str = "sk-abcdefghijk"): ...

    executor = ToolExecutor([pay], journal=journal)
    agent = Agent(ScriptedModel([[ToolCall("1", "pay")], "done"]), executor)
    run = agent.run("go")
    assert executor.pending()[0].arguments == {"api_key": MASK}
    agent.resume(run, approve=[run.pending[0].key])
    agent.undo(run.id)
    assert undone == ["sk-abcdefghijk"]


def test_a_secret_default_is_never_stored(tmp_path):
    @tool(approve=True)
    def pay(cents: int, api_key: str = "hunter2"):
        return len(api_key)

    path = tmp_path / "journal.db"
    agent = Agent(ScriptedModel([[ToolCall("1", "pay", {"cents": 5})], "Done."]), ToolExecutor([pay], journal=path))
    paused = agent.run("Pay.")
    assert agent.resume(paused, approve=paused.pending).results[0].output == 7
    with closing(sqlite3.connect(path)) as connection:
        assert "hunter2" not in str([paused.pending, *connection.iterdump()])
