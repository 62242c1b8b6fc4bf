import asyncio
import json
from decimal import Decimal, localcontext

import pytest

from tests.support import call, chat_response
from toolrail import (
    Agent,
    Approval,
    Budget,
    Injected,
    ProviderError,
    ToolExecutor,
    UsageError,
    process_response,
    tool,
)
from toolrail.execution import KeylessCaller, budget_uses
from toolrail.testing import ScriptedModel


def payer(done, budget, errors=(), name="pay", **options):
    errors = list(errors)

    def pay(cents: float | None = None, tenant: Injected[str] = "main"):
        if errors:
            raise errors.pop(0)
        done.append(cents)

    return tool(pay, name=name, budget=budget, **options)


def outcomes(executor, *amounts, name="pay", **options):
    return [executor.execute(call(name, cents=cents), **options).error is None for cents in amounts]


def test_tools_share_a_budget_and_the_model_is_told_what_is_left(done, journal):
    shared = Budget("cents", 100)
    tools = [payer(done, shared), payer(done, shared, name="tip"), payer(done, Budget("cents", 100), name="own")]
    executor = ToolExecutor(tools, journal=journal)
    assert outcomes(executor, 70) + outcomes(executor, 100, name="own") == [True, True]
    assert "only 30.0 is left of the budget of 100 cents per day" in executor.execute(call("tip", cents=31)).content
    assert outcomes(executor, 30, 0, 1, name="tip") == [True, True, False]


def test_a_budget_by_the_day_needs_a_journal(done, caplog):
    (result,) = process_response(chat_response(("pay", '{"cents": 60}')), [payer(done, Budget("cents", 100))])
    assert (done, "needs a journal" in result.content, "Pass journal=" in caplog.text) == ([], True, True)


def test_a_budget_holds_across_programs_that_each_know_one_of_its_tools(done, journal):
    refunds, credits = (ToolExecutor([payer(done, Budget("cents", 100), name=name)], journal=journal) for name in "ab")
    assert outcomes(refunds, 70, name="a") + outcomes(credits, 31, 30, name="b") == [True, False, True]


def test_a_new_limit_forgets_nothing_and_another_budget_is_left_alone(done, journal):
    def program(name, limit):
        return ToolExecutor([payer(done, Budget("cents", limit), name=name)], journal=journal)

    assert outcomes(program("pay", 100), 70) + outcomes(program("pay", 80), 11, 10) == [True, False, True]
    assert outcomes(program("payout", 5000), 5000, name="payout") == [True]


def test_a_request_that_no_longer_fits_can_still_be_lowered(done, journal):
    executor = ToolExecutor([payer(done, Budget("cents", 100), approve=Approval(editable=["cents"]))], journal=journal)
    for key, cents in ("a", 60), ("b", 70):
        executor.execute(call("pay", cents=cents), key=key)
    executor.approve("a")
    assert outcomes(executor, 60, key="a") == [True]
    (pending,) = executor.execute(call("pay", cents=70), key="b").pending
    executor.approve(pending, arguments={"cents": 40})
    assert (outcomes(executor, 70, key="b"), done) == ([True], [60, 40])


def test_sums_are_exact_and_odd_amounts_raise_nothing(done, journal):
    executor = ToolExecutor([payer(done, Budget("cents", Decimal("1000.3")))], journal=journal)
    with localcontext(prec=2):
        assert outcomes(executor, -5, None, 1e200, 1000, 0.1, 0.1, 0.1, 1e-20) == [False] * 3 + [True] * 4 + [False]


@pytest.mark.parametrize(
    ("per", "within", "after"), [("hour", 799, 1), ("day", 6 * 3600, 800), ("month", 14 * 86400, 86400)]
)
def test_a_period_is_one_of_utc(done, journal, clock, per, within, after):
    executor = ToolExecutor([payer(done, Budget("cents", 100, per=per))], journal=journal)
    seen = outcomes(executor, 100)
    for seconds in within, after:
        clock.now += seconds
        journal.prune(0)
        seen += outcomes(executor, 100)
    assert seen == [True, False, True]


def test_each_run_caller_and_tenant_has_its_own(done, journal):
    budgets = [
        Budget("cents", 10, per="run"),
        Budget(lambda arguments: 1, 2, by="tenant"),
        Budget("cents", 15, by="caller"),
    ]
    executor = ToolExecutor([payer(done, budgets)], journal=journal)

    def run(*amounts, **options):
        model = ScriptedModel([[call("pay", cents=cents) for cents in amounts], "ok"])
        return [result.error is None for result in Agent(model, executor).run("go", **options).results]

    assert run(8, 3, caller="ann") == [True, False]
    assert run(8, 7, caller="ann") == [False, True]
    assert run(1, caller="bob") == [False]
    assert run(1, caller="bob", deps={"tenant": "other"}) == [True]
    assert run(9, caller="ann", tenant="acme") == [True]


def test_a_retry_a_replay_and_a_resend_count_once(done, journal):
    pay = payer(done, Budget("cents", 100), [ConnectionError(), RuntimeError()], effect="idempotent")
    executor = ToolExecutor([pay], journal=journal)
    Agent(ScriptedModel([[call("pay", cents=60)], [call("pay", cents=60)], "ok"]), executor).run("go")
    assert (outcomes(executor, 40, 40, key="k"), done) == ([True, True], [60, 40])
    assert outcomes(executor, 1) == [False]


def test_nobody_is_asked_about_what_does_not_fit_and_an_approval_or_an_edit_reserves_nothing(done, journal):
    executor = ToolExecutor([payer(done, Budget("cents", 100), approve=Approval(editable=["cents"]))], journal=journal)
    results = {key: executor.execute(call("pay", cents=cents), key=key) for key, cents in zip("abcd", (101, 60, 60, 5))}  # noqa: B905
    assert [bool(result.pending) for result in results.values()] == [False, True, True, True]
    executor.approve("b"), executor.approve("c"), executor.approve("d", arguments={"cents": 41})
    assert [outcomes(executor, cents, key=key) for key, cents in (("b", 60), ("c", 60), ("d", 5))] == [
        [True],
        [False],
        [False],
    ]


def test_what_it_counts_by_must_be_there_and_be_a_plain_value(done, journal):
    executor = ToolExecutor([payer(done, Budget("cents", 100, by="shop"))], journal=journal)
    with pytest.raises(UsageError, match="dependency 'shop'"):
        outcomes(executor, 1)
    assert (outcomes(executor, 1, deps={"shop": object()}), done) == ([False], [])


def test_a_rate_limit_can_be_each_callers_own():
    executor = ToolExecutor([tool(lambda: 1, name="text", rate_limit="1/hour", rate_limit_by="caller")])
    results = [executor.execute(call("text"), caller=caller) for caller in ("ann", "bob", "ann")]
    assert [result.error and result.error.type for result in results] == [None, None, "rate_limit"]


def test_two_amounts_never_share_one_account(done):
    with pytest.raises(UsageError, match="under one name"):
        payer(done, [Budget(lambda arguments: arguments["cents"], 100), Budget(lambda arguments: 1, 5)])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_limit_may_be_a_function_of_whose_budget_it_is(done, journal, is_async):
    caps = {1: 10, 2: 100}

    async def look_up(tenant):
        return caps[tenant]

    executor = ToolExecutor(
        [payer(done, Budget("cents", look_up if is_async else caps.get, by="tenant"))], journal=journal
    )
    for tenant, cents in (1, 8), (1, 3), (2, 50), (3, 1):  # Nobody knows the cap of the third.
        executor.execute(call("pay", cents=cents), deps={"tenant": tenant})
    assert done == [8, 50]
    caps[1] = 12  # A new cap forgets nothing.
    for cents in 5, 4:
        executor.execute(call("pay", cents=cents), deps={"tenant": 1})
    assert done == [8, 50, 4]
    uses = budget_uses(executor.settings, journal.tallies.accounts(), journal.now())
    assert sorted((use.owner, use.spent, use.limit) for use in uses) == [("1", 12, 12), ("2", 50, 100)]


def test_a_limit_that_is_a_function_needs_a_value_to_be_given():
    with pytest.raises(UsageError, match="by="):
        Budget("cents", lambda tenant: 5)


def test_budgets_of_one_name_add_up_across_programs_and_never_with_another(done, journal):
    def program(tool_name, limit, name):
        return ToolExecutor([payer(done, Budget("cents", limit, name=name), name=tool_name)], journal=journal)

    program("refund", 10, "goodwill").execute(call("refund", cents=8))
    refused = program("credit", 11, "goodwill").execute(call("credit", cents=4))
    assert "only 3.0 is left of the budget of 11 cents per day (goodwill)" in refused.content
    program("refund", 10, "warranty").execute(call("refund", cents=9))
    program("refund", 10, None).execute(call("refund", cents=10))
    assert done == [8, 9, 10]


def test_a_budget_by_the_run_needs_no_journal_and_is_a_batchs_own_outside_a_run(done):
    executor = ToolExecutor([payer(done, Budget(**json.loads('{"amount": "cents", "limit": 10, "per": "run"}')))])
    for _ in range(2):
        executor.execute_all([call("pay", cents=6), call("pay", cents=5)])
    assert (outcomes(executor, 7, 8), done) == ([True, True], [6, 6, 7, 8])


def test_a_budget_by_the_run_starts_anew_when_a_failed_runs_conversation_goes_on(done, journal):
    model = ScriptedModel([[call("pay", cents=6)], ProviderError("Down."), [call("pay", cents=7)], "Paid."])
    agent = Agent(model, ToolExecutor([payer(done, Budget("cents", 10, per="run"))], journal=journal))
    with pytest.raises(ProviderError):
        agent.run("Pay.", conversation="chat")
    agent.run("Try again.", conversation="chat")
    assert done == [6, 7]


def test_over_mcp_a_budget_by_the_run_is_each_calls_own(done):
    client = KeylessCaller(ToolExecutor([payer(done, Budget("cents", 10, per="run"))]), "ann", None, None, None)
    for cents in 6, 7, 11:
        asyncio.run(client.run(call("pay", cents=cents), None, can_wait=True))
    assert done == [6, 7]


def test_a_request_that_no_longer_fits_and_cannot_be_lowered_is_refused(done, journal):
    executor = ToolExecutor(
        [payer(done, Budget("cents", 100), approve=lambda arguments: arguments["cents"] > 60)], journal=journal
    )
    assert executor.execute(call("pay", cents=70), key="k").pending
    outcomes(executor, 60)
    assert "only 40.0 is left" in executor.execute(call("pay", cents=70), key="k").content


@pytest.mark.parametrize("limit", [lambda tenant: {}[tenant], lambda tenant: None], ids=["raises", "no number"])
def test_a_limit_that_cannot_be_read_is_an_outage(done, journal, limit):
    executor = ToolExecutor([payer(done, Budget("cents", limit, by="tenant"))], journal=journal)
    error = executor.execute(call("pay", cents=1)).error
    assert (error.type, "could not be read" in error.message, done) == ("unavailable", True, [])


@pytest.mark.parametrize(("amount", "words"), [("cents", "its cents must"), (lambda arguments: -1, "its amount must")])
def test_the_model_is_told_which_amount_cannot_be_counted(done, journal, amount, words):
    executor = ToolExecutor([payer(done, Budget(amount, 100))], journal=journal)
    assert words in executor.execute(call("pay", cents=-1)).content


@pytest.mark.parametrize("change", [{"amount": "fee"}, {"per": "month"}, {"by": "caller"}])
def test_budgets_of_one_name_that_count_in_different_ways_let_nothing_through(journal, change):
    @tool(budget=Budget("cents", 10, name="payouts"))
    def refund(cents: int): ...

    @tool(budget=Budget(**{"amount": "cents", "limit": 10, "name": "payouts"} | change))
    def credit(cents: int, fee: int): ...

    result = ToolExecutor([refund, credit], journal=journal).execute(call("refund", cents=9))
    assert "count in different ways" in result.error.message


def test_one_name_may_stand_for_a_days_budget_and_a_months(journal):
    budgets = [Budget("cents", 10, name="payouts"), Budget("cents", 50, per="month", name="payouts")]
    both = {"refund": budgets, "credit": budgets[0]}
    tools = [tool(lambda cents=0: "paid", name=name, budget=own) for name, own in both.items()]
    executor = ToolExecutor(tools, journal=journal)
    refund, credit = (executor.execute(call(name, cents=9)) for name in ("refund", "credit"))
    assert (refund.output, "only 1 is left" in credit.content) == ("paid", True)
