"""Budgets, which hold across inner agents."""

from itertools import count

import pytest

from tests.support import call
from toolrail import Agent, Reply, ToolExecutor, Usage, tool
from toolrail.testing import ScriptedModel
from toolrail.transcript import Source


@tool(effect="read")
def page(number: int) -> int:
    """Read a page."""
    return number


class Reader:
    """Reads page after page, at 8,000 tokens and a cent a turn."""

    def __init__(self, source=Source("openai", "gpt-5")):  # noqa: B008
        self.turns, self._source = count(), source

    async def respond(self, request):
        return Reply(calls=[call("page", number=next(self.turns))], usage=Usage(8000), source=self._source)


def reader(model, **options):
    return Agent(model, [page], max_iterations=99, **options).as_tool("ask", "Have it read.", effect="read")


def asking(*requests):
    return ScriptedModel([[call("ask", request=request) for request in requests], "Done."])


@pytest.mark.parametrize("depth", [1, 2])
def test_an_outer_token_budget_stops_an_inner_agent(depth, tmp_path):
    inner = reader(Reader(), token_budget=10**6)
    if depth == 2:
        inner = Agent(asking("All."), [inner]).as_tool("ask", "Have it read.")
    agent = Agent(asking("All."), ToolExecutor([inner], journal=tmp_path / "j.db"), token_budget=20_000)
    run = agent.run("Go.")
    assert (run.status, run.usage.total_tokens) == ("token_budget", 24_000)
    assert agent.resume(run, token_budget=30_000).output == "Done."


def test_inner_agents_of_one_turn_share_the_budget():
    run = Agent(asking("One.", "Two.", "Three."), [reader(Reader())], token_budget=80_000).run("Go.")
    assert 80_000 <= run.usage.total_tokens <= 80_000 + 2 * 8000  # Each of the others may have had a request under way.


def test_an_inner_run_that_has_ended_counts_once():
    model = ScriptedModel([[call("ask", request="One.")], [call("ask", request="Two.")], "Done."])
    run = Agent(model, [reader(Reader(), token_budget=16_000)], token_budget=33_000).run("Go.")
    assert (run.status, run.usage.total_tokens) == ("completed", 32_000)
