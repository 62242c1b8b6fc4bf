import asyncio

import pytest

from tests.formats.test_history import ASK, PAY, result, turn
from tests.models.asking import model_on, seen
from tests.providers.billing import Bill
from tests.providers.loopback import Loopback
from tests.providers.rules import found
from toolrail import Request

CLAUDE = "claude-sonnet-5"


def input_bill(provider, cache, calls=1, system_prompt="word " * 3200):
    """Of 20 turns, after a prefix of 4,000 tokens, each of which adds 1,000."""

    async def converse(model):
        history = [ASK]
        for number in range(20):
            reply = await model.respond(Request(history, [PAY], system_prompt, cache=cache))
            ids = [f"c{number}_{n}" for n in range(calls)]
            history += [turn(*ids), *(result(id, "word " * (800 // calls)) for id in ids)]
        return reply.usage

    with Loopback(["Hi."] * 20, bill=Bill()) as server:
        usage = asyncio.run(converse(model_on(provider, server, name=CLAUDE)))
    assert bool(usage.cached_tokens) == bool(usage.cache_write_tokens) == cache
    return server.bill.total


@pytest.mark.parametrize("options", [{}, {"calls": 15}, {"system_prompt": None}], ids=str)
@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.slow
def test_the_input_of_twenty_turns_costs_under_a_quarter(provider, options):
    share = input_bill(provider, True, **options) / input_bill(provider, False, **options)
    print(f"{share:.1%} of the bill without caching")
    assert share < 1 / 4


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("us.anthropic.claude-sonnet-5", 2),
        ("us.amazon.nova-pro-v1:0", 1),
        ("anthropic.claude-3-haiku", 0),
        ("meta.llama4", 0),
    ],
)
def test_bedrock_marks_only_what_the_model_takes(name, marks):
    assert len(found(seen("bedrock", name=name, tools=[PAY]).body, "cachePoint")) == marks


def test_the_users_own_marks_are_the_only_ones():
    hour = {"type": "ephemeral", "ttl": "1h"}
    assert found(seen("anthropic", tools=[PAY], settings={"cache_control": hour}).body, "cache_control") == [hour]
    point = {"cachePoint": {"type": "default"}}
    body = seen("bedrock", name=CLAUDE, system_prompt="S", settings={"system": [point]}).body
    assert (body["system"], len(found(body, "cachePoint"))) == ([{"text": "S"}, point], 1)


def test_marks_leave_the_shared_definitions_alone():
    seen("anthropic", tools=[PAY])
    assert not found(seen("anthropic", tools=[PAY], cache=False).body, "cache_control")
