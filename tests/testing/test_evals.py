from decimal import Decimal

import pytest
from pydantic import SecretStr

from tests.formats.test_history import result, turn
from tests.providers.loopback import Loopback
from tests.providers.sdks import NATIVE, agent_on
from tests.support import call
from toolrail import Agent, ProviderError, Reply, Usage, UsageError
from toolrail.testing import ScriptedModel, evaluate
from toolrail.transcript import Source


def refund(order_id: int, amount: Decimal, currency: str = "EUR", pin: SecretStr | None = None) -> str:
    """Refund an order."""
    pytest.exit("A tool ran.")


def look(order_id: int) -> str:
    """Look an order up."""
    pytest.exit("A tool ran.")


def expect(name, **arguments):
    return {"name": name, "arguments": arguments}


def failure_of(said, **case):
    report = evaluate(Agent(ScriptedModel([said]), [refund, look]), [{"prompt": "Go.", **case}])
    assert report.passed + len(report.failures) == report.total == 1
    return next(iter(report.failures), None)


REFUND = call("refund", order_id="7", amount="12.50")


@pytest.mark.parametrize(
    ("said", "case"),
    [
        ([REFUND], {"calls": [expect("refund", order_id=7, amount=12.5, currency="EUR")]}),
        ([REFUND], {"calls": [{"name": "refund"}], "never": [expect("refund", order_id=8)]}),
        ([call("look", order_id=1), call("look", order_id=2)], {"calls": [expect("look"), expect("look", order_id=1)]}),
        ([call("look", order_id=7)], {"never": [expect("refund")]}),
        ("You are welcome.", {"calls": []}),
    ],
)
def test_a_turn_passes_if_it_means_what_the_case_names(said, case):
    assert failure_of(said, **case) is None


@pytest.mark.parametrize(
    ("said", "case", "reason"),
    [
        ([REFUND], {"calls": [expect("refund", currency="USD")]}, "not the expected"),
        ([REFUND, REFUND], {"calls": [expect("refund")]}, "not the expected"),
        ([REFUND], {"calls": []}, "not the expected"),
        ([REFUND], {"never": [expect("refund", amount="12.5")]}, "never should"),
        ([call("refund", order_id=7)], {"calls": [expect("refund", order_id=7)]}, "would be refused"),
        ([call("refund", order_id=7)], {"never": [expect("refund")]}, "never should"),
        ([call("refnd")], {"calls": [expect("refund")]}, "no such tool"),
        ("Refunded!", {"calls": [expect("refund")]}, "said: Refunded!"),
        (Reply(calls=[REFUND], stop="cut_off"), {"calls": [expect("refund")]}, "cut_off"),
        (ProviderError("Too long.", kind="context_length"), {"calls": []}, "Too long."),
    ],
)
def test_any_other_turn_fails_and_the_report_says_why(said, case, reason):
    assert reason in failure_of(said, **case).reason


def test_the_diff_shows_only_real_differences_and_no_secret():
    said = [call("refund", order_id=7, amount="12.50", pin="1234")]
    diff = failure_of(said, calls=[expect("refund", order_id=8, amount=12.5, pin="9999")]).diff
    assert [line for line in diff.splitlines() if line[0] != " "] == ["-  order_id: 8", "+  order_id: 7"]
    assert ("1234" in diff, "9999" in diff) == (False, False)


def test_the_report_counts_trials_and_its_interval_counts_cases():
    right = Reply("Hi.", usage=Usage(8000), source=Source("openai", "gpt-5"))
    wrong = Reply(calls=[REFUND], usage=right.usage, source=right.source)
    agent = Agent(ScriptedModel([right] * 16 + [wrong] * 4), [refund])
    report = evaluate(agent, [{"prompt": "Hello.", "calls": []}] * 10, trials=2)
    assert (report.pass_rate, report.cost) == (0.8, Decimal("0.2"))
    assert report.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)  # Wilson's for 8 of 10.
    assert [(failure.case, failure.trial) for failure in report.failures[:2]] == [("9. Hello.", 1), ("9. Hello.", 2)]


@pytest.mark.parametrize("provider", NATIVE)
def test_the_model_is_asked_as_the_agent_would_ask_it(provider):
    with Loopback(["Hi."] * 2) as server:
        agent = agent_on(provider, server, [look], system_prompt="Be brief.", settings={"max_tokens": 99})
        history = [{"role": "user", "content": "Pay."}, turn("a"), result("a")]
        agent.run("Hello.", history=history)
        evaluate(agent, [{"history": history, "prompt": "Hello.", "calls": []}])
    assert server.requests[0].body == server.requests[1].body


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"prompt": "Go.", "never": [expect("refnd")]}, "Did you mean refund"),
        ({"prompt": "Go.", "never": [expect("refund", order=7)]}, "Did you mean order_id"),
        ({"prompt": "Go.", "call": []}, "call: Extra"),
        ({"prompt": "Go."}, "needs calls or never"),
        ({"calls": []}, "needs a prompt"),
        ({"history": [turn("a")], "calls": []}, "has no result"),
        ("Go.", "the whole"),
    ],
)
def test_a_wrong_case_is_refused_before_any_request(case, words):
    model = ScriptedModel([])
    with pytest.raises(UsageError, match=f"Case 2: .*{words}"):
        evaluate(Agent(model, [refund]), [{"prompt": "Go.", "calls": []}, case])
    assert model.requests == []


def test_an_outage_is_no_verdict_on_the_model():
    with pytest.raises(ProviderError, match="Down"):
        failure_of(ProviderError("Down.", kind="overloaded"), calls=[])
