import asyncio

import pytest

from tests.support import call
from toolrail import Agent, tool
from toolrail.testing import RecordingModel, ScriptedModel


def refund(cents: int):
    assert cents < 100, "too much"


def model(name="refund", **arguments):
    return ScriptedModel([[call(name, **arguments or {"cents": 500})], "Done."])


@pytest.mark.parametrize(
    "start",
    [
        lambda agent: agent.run("Go."),
        lambda agent: asyncio.run(agent.arun("Go.")),
        lambda agent: list(agent.stream("Go.")),
    ],
)
def test_a_failed_assert_in_a_tool_fails_the_test(start):
    with pytest.raises(AssertionError, match="too much"):
        start(Agent(model(), [refund]))


def test_also_while_recording(tmp_path):
    with pytest.raises(AssertionError, match="too much"):
        Agent(RecordingModel(model(), tmp_path / "run.json"), [refund]).run("Go.")


def test_other_failures_and_declared_refusals_stay_results():
    assert Agent(model(cents="x"), [refund]).run("Go.").output == "Done."
    assert Agent(model(), [tool(refund, refusals=AssertionError)]).run("Go.").output == "Done."
