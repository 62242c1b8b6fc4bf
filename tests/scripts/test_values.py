"""A value is in a script what it was in the tool, and a mask is no value."""

import time as clock
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.clocks import Clock
from tests.support import call
from toolrail import Agent, Journal, Later, ToolExecutor, get_tool_defs, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


class Invoice(BaseModel):
    number: str = "25"
    price: Decimal = Field(Decimal(25), serialization_alias="unitPrice")
    due: date | None = date(2030, 1, 31)
    sent: datetime = datetime(2030, 1, 1, 9, tzinfo=UTC)
    opens: time = time(9, tzinfo=UTC)
    grace: timedelta = timedelta(days=1, hours=2)
    fees: dict[str, tuple[str, Decimal]] = {"post": ("4.50", Decimal("4.50"))}


@dataclass
class Page:
    invoices: list[Invoice]


USE = """
[i] = fetch()["invoices"]
refund(order_id=1, cents=1)
[
    i["number"] + i["fees"]["post"][0], i["unitPrice"] + i["fees"]["post"][1], (i["due"] + i["grace"]).month,
    i["sent"] + i["grace"], i["opens"].hour,
]
"""


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize("returns", [Page, object])
def test_decimals_and_times_are_themselves_after_a_replay_too(shop, journal, effect, returns):
    def fetch() -> returns:
        return Page([Invoice()])

    agent = shop.agent(USE, tools=[tool(fetch, effect=effect)], journal=journal)
    run = agent.run("go")
    assert not run.plan.more_may_follow
    output = agent.resume(run.id, approve=run.pending).results[0].output
    assert output == ["254.50", "29.50", 2, "2030-01-02T11:00:00Z", 9]


def test_the_model_is_told_those_types_and_that_other_json_may_be_text():
    def fetch() -> Invoice: ...

    description = get_tool_defs([fetch, run_script])[-1]["function"]["description"]
    assert "unitPrice: Decimal, due: date|None, sent: datetime, opens: time, grace: timedelta" in description
    assert "may give JSON as a str" in description


def test_a_view_or_a_generator_is_passed_as_a_list(shop):
    @tool(effect="read")
    def echo(items: list) -> list:
        return items

    code = "echo(items={'a': 1}.keys()), echo(items=range(2)), echo(items=(n for n in [3]))"
    assert shop.run(code, echo).output == [["a"], [0, 1], [3]]
    assert shop.run("zip('a', 'b')").output == [["a", "b"]]


def test_a_result_that_json_cannot_say_does_not_fail_work_that_is_done(shop):
    assert shop.run("[ValueError('No.'), len]").output == ["ValueError: No.", "<len>"]


def test_a_last_assignment_is_the_result(shop):
    assert shop.run("result = price(order_id=1)").output == 1000


def test_the_clock_is_in_the_programs_zone(shop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-13")
        clock.tzset()
        told, now = shop.run("import datetime\ndatetime.datetime.now()").output, datetime.now()
    clock.tzset()
    assert abs(now - datetime.fromisoformat(told)) < timedelta(minutes=10)


class Login(BaseModel):
    user: str = "ann"
    password: SecretStr = SecretStr("hunter2")
    address: str = "db://ann:**********@host"


@tool(effect="read")
def login() -> Login:
    return Login()


@pytest.mark.parametrize(
    "use",
    [
        "mail(text=found['password'])",
        "mail(text=f'Bearer {found[\"password\"]}')",
        "mail(text='Bearer ' + found['password'])",
        "mail(text=str(found))",
        "mail(text=found['address'])",
        "if found['password'] != 'hunter2': mail(text='wrong')",
    ],
)
def test_a_mask_is_never_taken_for_a_value(shop, use):
    assert "is not given secrets" in shop.run(f"found = login()\n{use}", login).content
    assert shop.did == []


def test_the_rest_of_a_result_with_a_secret_can_be_used(shop):
    output = shop.run("found = login()\nmail(text=found['user'] + '*' * 20)\nfound", login).output
    assert (output["password"], shop.did) == ("**********", [("mail", "ann" + "*" * 20)])


@pytest.mark.parametrize(("text", "is_date"), [("2024-01-05", True), ("24-01-05", False)])
def test_a_year_has_four_digits_as_in_python(text, is_date):
    code = f"from datetime import datetime\ndatetime.strptime({text!r}, '%Y-%m-%d').day"
    result = ToolExecutor([run_script]).execute(call("run_script", code=code))
    assert result.output == 5 if is_date else "does not match format" in result.content


def test_a_result_that_never_came_is_not_called_a_denial(tmp_path):
    clock = Clock()

    @tool(effect="write")
    def payout() -> str | Later:
        return Later(expires=60)

    model = ScriptedModel([[call("run_script", code="payout()")], "Done."])
    agent = Agent(model, ToolExecutor([payout, run_script], journal=Journal(tmp_path / "j.db", clock=clock)))
    run = agent.run("Pay.")
    clock.now += 61
    told = agent.resume(run).results[0].content
    assert "unknown" in told and "not approved" not in told
