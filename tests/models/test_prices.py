from decimal import Decimal

import pytest

from tests.models.asking import model_on
from tests.providers import replies
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say
from toolrail import Agent, ToolExecutor, Usage
from toolrail.models.prices import cost_of
from toolrail.transcript import Source


def test_behind_a_gateway_a_model_has_its_providers_price():
    with Loopback(["Hi."]) as server:  # 50 fresh tokens, 10 written, 40 read and 30 out.
        assert Agent(model_on("anthropic", server, name="claude-sonnet-4-5")).run("Hi.").cost == Decimal("0.0006495")


def test_each_request_costs_what_its_model_charges():
    sonnet = Source("anthropic", "claude-sonnet-4-5")  # $3 a million in, $15 out; a read $0.30, and a write $3.75.
    usage = Usage(100_000, 1000, cached_tokens=60_000, cache_write_tokens=30_000)
    assert cost_of([(sonnet, usage)] * 3) == 3 * Decimal("0.1755")
    assert cost_of([(sonnet, usage), (Source("openai", "gpt-5"), Usage(8000, 100))]) == Decimal("0.1865")
    assert cost_of([(Source("openai", "llama-3.3-70b-versatile", "https://api.groq.com/openai/v1"), usage)]) > 0


@pytest.mark.parametrize("source", [None, Source("openai", "m"), Source("ollama", "llama3", "http://127.0.0.1")])
def test_an_unknown_price_is_none(source):
    assert cost_of([(Source("openai", "gpt-5"), Usage(5, 5)), (source, Usage(5, 5))]) is None


@pytest.fixture
def stored_run(tmp_path):
    """Give a function that has a model answer with these fields, and reads the run back from a journal."""

    def run(provider, name, usage, **fields):
        service = {"openai-chat": "chat", "openai": "responses"}.get(provider, provider)
        whole = getattr(replies, service)(Say("Hi.")) | {"model": name} | fields
        whole["usage"] |= usage
        with Loopback([Raw(whole)]) as server:
            agent = Agent(model_on(provider, server), ToolExecutor([], journal=tmp_path / "journal.db"))
            return agent.get(agent.run("Hi.").id)

    return run


def test_cost_follows_the_tier_and_the_speed(stored_run):
    flex, default, priority = (
        stored_run("openai", "gpt-5.5", {}, service_tier=tier).cost for tier in ("flex", "default", "priority")
    )
    assert flex < default < priority
    standard, fast = (stored_run("anthropic", "claude-opus-5", {"speed": speed}).cost for speed in ("standard", "fast"))
    assert fast == 2 * standard


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"cost": 0.0123}, Decimal("0.0123")),
        ({"cost": 0}, 0),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, Decimal("0.021")),
        ({"cost": {"total_cost": 0.5}}, Decimal("0.5")),
        ({"cost": "much"}, None),
        ({"cost": -1}, None),
    ],
)
def test_a_gateways_own_figure_is_the_cost(stored_run, usage, dollars):
    assert stored_run("openai-chat", "unlisted", usage).cost == dollars


@pytest.mark.parametrize(("provider", "service"), [("openai-chat", "chat"), ("openai", "responses")])
@pytest.mark.parametrize(("header", "dollars"), [("1.25e-05", Decimal("0.0000125")), ("0", None), ("None", None)])
def test_a_gateway_may_give_its_figure_in_a_header(provider, service, header, dollars):
    answer = Raw(getattr(replies, service)(Say("Hi.")), headers={"x-litellm-response-cost": header})
    with Loopback([answer]) as server:
        assert Agent(model_on(provider, server)).run("Hi.").cost == dollars


def test_the_tokens_of_the_services_own_compaction_count(stored_run):
    iterations = [
        {"type": "compaction", "input_tokens": 9000, "output_tokens": 500},
        {"type": "message", "input_tokens": 50},
    ]
    plain, compacted = (stored_run("anthropic", "m", usage).usage for usage in ({}, {"iterations": iterations}))
    assert compacted.total_tokens == plain.total_tokens + 9500
