"""What a person saw in a plan is what happens, whatever changes while it waits."""

import itertools
import random

import pytest
from pydantic import SecretStr

from tests.scripts.shop import REFUND_ALL, Shop, script
from toolrail import Agent, Approval, Budget, Journal, ToolError, tool
from toolrail.scripts.replay import interpreter, position
from toolrail.scripts.sandbox.process import Sandbox
from toolrail.testing import ScriptedModel


@tool(approve=True)
def charge(card: str) -> bool:
    return False


@pytest.mark.parametrize(
    "test",
    [
        "any([paid])",
        "all(each for each in [paid])",
        "list(filter(None, [paid]))",
        "True in map(bool, [paid])",
        "str(paid) == 'True'",
        "'True' in f'{paid}'",
        "f'{1 if paid else 0}' == '1'",
        "True is paid",
        "str(paid).startswith('T')",
        "[paid].count(True)",
    ],
)
def test_a_plan_says_that_more_may_follow_however_a_result_is_looked_at(shop, test):
    code = f"paid = charge(card='a')\nif {test}: book(what='van')\nelse: mail(text='closed')"
    assert shop.agent(code, tools=[charge]).run("go").plan.more_may_follow


def test_a_plan_names_the_writes_that_a_failure_may_add(shop):
    code = "mail(text='a')\ntry:\n charge(card='a')\nexcept Exception:\n price(order_id=1)\n mail(text='failed')"
    assert shop.agent(code, tools=[charge]).run("go").plan.note.endswith("may also call mail in line 6.")


def test_a_write_beyond_a_plan_that_looked_complete_is_asked_about(shop, journal):
    code = "paid = charge(card='a')\nfor n in range(1 + 2 * str(paid).startswith('F')): mail(text=str(n))"
    agent = shop.agent(code, tools=[charge], journal=journal)
    run = agent.run("go")
    assert (run.plan.tools[1].count, run.plan.more_may_follow) == (1, False)
    run = agent.resume(run.id, approve=run.pending)
    assert (shop.did, run.plan.tools[0].count) == ([("mail", "0")], 2)
    assert "the plan that was approved did not have it" in str(run.plan)
    assert (agent.resume(run.id, approve=run.pending).status, len(shop.did)) == ("completed", 3)


def test_a_plan_reads_again_and_asks_only_about_what_has_changed(shop, journal):
    agent = shop.agent(REFUND_ALL, journal=journal)
    run = agent.run("go")
    agent.resume(run.id)  # Looking at it does not use up the second read.
    shop.prices = {1: 5000, 3: 3000}
    run = agent.resume(run.id, approve=run.pending)
    assert ([call.arguments for call in run.pending], shop.did) == ([{"order_id": 1, "cents": 500}], [])
    told = agent.resume(run.id, approve=run.pending).results[0].output
    assert shop.did == [("refund", 1, 500), ("refund", 3, 300)]
    assert told["notes"] == ["Calls that were approved, and that the script did not come to: 2 x refund."]


def test_a_read_that_differs_every_time_does_not_ask_for_ever(shop, journal):
    rates = itertools.count(1)
    rate = tool(lambda: next(rates), name="rate", effect="read")
    agent = shop.agent("refund(order_id=1, cents=rate())", tools=[rate], journal=journal)
    run = agent.run("go")
    run = agent.resume(run.id, approve=run.pending)
    agent.resume(run.id)
    assert (agent.resume(run.id, approve=run.pending).status, shop.did) == ("completed", [("refund", 1, 2)])


def test_a_read_that_a_write_has_rested_on_is_not_made_again(shop, journal):
    agent = shop.agent("cents = price(order_id=1)\nmail(text='a')\nrefund(order_id=1, cents=cents)", journal=journal)
    run = agent.run("go")
    shop.prices[1] = 5
    agent.resume(run.id, approve=run.pending)
    assert (shop.did[1:], shop.reads) == ([("refund", 1, 1000)], [1])


@pytest.mark.parametrize("first_step", ["pass", "mail(text='starting')"])
def test_two_plans_for_the_same_work_do_not_both_pay(shop, tmp_path, first_step):
    def unpaid() -> list[int]:
        return [order for order in (1, 2) if ("refund", order, 1) not in shop.did]

    turn = [script(f"orders = unpaid()\n{first_step}\nfor order in orders: refund(order_id=order, cents=1)")]
    executor = shop.executor(tool(unpaid, effect="read"), journal=tmp_path / "j")
    agent = Agent(ScriptedModel([turn, turn, "Done.", "Done."]), executor)
    earlier, later = agent.run("go"), agent.run("go")
    agent.resume(later.id, approve=later.pending)
    again = agent.resume(earlier.id, approve=earlier.pending).pending
    assert [did for did in shop.did if did[0] == "refund"] == [("refund", 1, 1), ("refund", 2, 1)]
    assert [call.note for call in again] == ["This is a repeat: an identical call has succeeded in the last day."] * (
        0 if first_step == "pass" else 2
    )


def test_changing_a_pending_calls_arguments_in_place_changes_no_plan(shop, journal):
    agent = shop.agent("for n in range(20): refund(order_id=n, cents=1)", journal=journal)
    run = agent.run("go")
    run.plan.pending[0].arguments["cents"] = 2
    assert agent.get(run.id).plan.pending[0].arguments["cents"] == 1


@pytest.mark.parametrize("seed", range(6))
def test_denials_edits_expiry_and_restarts_in_any_order_leave_the_other_calls_to_run(tmp_path, seed):
    chance, now, paid = random.Random(seed), [1e9], []

    def payer(name, **terms):
        def pay(order: int, cents: int) -> None:
            paid.append((order, cents))

        return tool(pay, name=name, approve=Approval(editable=["cents"], **terms))

    def restart():
        position._checkpoints.clear()
        executor = Shop().executor(payer("pay"), payer("pay_soon", expires=60))
        return Agent(model, executor.replace(journal=Journal(tmp_path / "j", clock=lambda: now[0])))

    code = """
for n in range(12):
    try: (pay if n % 4 else pay_soon)(order=n, cents=price(order_id=1) if n % 3 else 1000)
    except PermissionError: pass
"""
    model = ScriptedModel([[script(code)], "Done."])
    agent, expected = restart(), []
    run = agent.run("go")
    steps = [call for call in run.pending if call.name == "pay"] + ["expire"]
    for step in chance.sample(steps, len(steps)):
        if step == "expire":
            now[0] += 61
        elif chance.random() < 0.3:
            agent.executor.deny(step)
        else:
            cents = chance.choice([1000, 7])
            agent.executor.approve(step, arguments={"cents": cents})
            expected.append((step.arguments["order"], cents))
        agent = restart() if chance.random() < 0.3 else agent
        run = agent.resume(run.id)
    assert (run.status, run.results[0].error, paid) == ("completed", None, sorted(expected))


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_deciding_one_call_at_a_time_does_not_replay_the_calls_before(shop, journal, monkeypatch, answer):
    answers, resume = [], Sandbox.resume
    monkeypatch.setattr(Sandbox, "resume", lambda self, value: answers.append(value) or resume(self, value))
    code = "for n in range(30):\n try: print(n, refund(order_id=n, cents=1)['receipt'])\n except Exception: print(n)"
    agent = shop.agent(code, journal=journal)
    first = agent.run("go")
    for call in first.pending:
        run = agent.resume(first.id, **{answer: [call]})
    assert [int(line.split()[0]) for line in run.results[0].output["printed"].splitlines()] == list(range(30))
    assert len(answers) < 4 * 30  # From the top each time, it would be 495.


def test_a_rehearsal_can_follow_a_checkpoint(shop, journal):
    code = "for n in range(4): refund(order_id=n, cents=1)\nfor n in range(price(order_id=1) // 1000):\n"
    agent = shop.agent(code + " if book_dear(what=str(n)): pass", journal=journal)
    run = agent.run("go")
    shop.prices[1] = 2000
    while run.pending:
        run = agent.resume(run.id, approve=run.pending[:1])
        assert not run.plan or "needs the result" in run.plan.note
    assert (run.results[0].error, len(shop.did)) == (None, 6)


@pytest.mark.parametrize("step", ["pay(cents=100)", "price(order_id=9)", "pay(cents='all')", "book(what='jet')"])
def test_an_atomic_script_is_undone_whatever_it_catches(shop, journal, step):
    @tool(budget=Budget("cents", 50, per="run"), undo=lambda arguments, output: None)
    def pay(cents: int) -> None: ...

    shop.failing["book", "jet"] = ToolError("None left.")
    code = f"book(what='van')\ntry: {step}\nexcept BaseException: pass\nbook(what='car')"
    [result] = shop.agent(script(code, atomic=True), tools=[pay], journal=journal).run("go").results
    assert ("made and undone" in result.content, shop.did) == (True, [("book", "van"), ("cancel", "van", "VAN")])


@pytest.mark.parametrize("bug", ["int(new)", "int(new.upper()[:7])", "{}[new]", "assert new == 'a'"])
def test_an_error_does_not_quote_a_secret(shop, tmp_path, bug):
    @tool(approve=True)
    def set_password(password: SecretStr) -> None: ...

    code = f"new = 'hunter2-horse'\nset_password(password=new)\n{bug}"
    agent = shop.agent(code, tools=[set_password], journal=tmp_path / "j")
    run = agent.run("go")
    seen = run.plan, agent.resume(run.id, approve=run.pending).results, list(agent.executor.journal.events())
    assert ("hunter2" in repr(seen).lower(), "Line 3 raised" in run.plan.note) == (False, True)


def test_nobody_is_asked_about_a_plan_that_is_too_large(shop, journal, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_ARGUMENTS", 5000)
    agent = shop.agent("for n in range(9): book_dear(what=str(n) * 1000)", journal=journal)
    assert "5,000 characters of arguments" in agent.run("go").results[0].content
    assert agent.executor.pending() == []


def test_the_model_is_told_which_calls_were_denied_and_changed(shop):
    @tool(approve=Approval(editable=["cents"]))
    def pay(cents: int) -> None: ...

    agent = shop.agent("for n in 1, 2, 3:\n try: pay(cents=n)\n except Exception: pass", tools=[pay])
    first, second, third = (run := agent.run("go")).pending
    agent.executor.approve(third, arguments={"cents": 9})
    [result] = agent.resume(run.id, approve=[first], deny=[second]).results
    assert [line.splitlines()[1] for line in result.output["which"]] == ['pay({"cents":2})', 'pay({"cents":9})']
    assert result.content.endswith("so has no value. It made 2 x pay.")


def test_the_model_is_told_of_every_write_of_a_long_script_that_failed(shop):
    content = shop.run("for n in range(300): mail(text=f'#{n}')\n1 / 0").content
    assert all(f'"#{n}"' in content for n in range(300))
