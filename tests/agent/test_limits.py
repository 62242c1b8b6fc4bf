"""Budgets, which hold across inner agents."""

from decimal import Decimal
from itertools import count

import pytest

from tests.support import call
from toolrail import Agent, Reply, ToolExecutor, Usage, UsageError, tool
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


def test_a_cost_budget_holds_across_inner_agents_and_can_be_raised(tmp_path):
    agent = Agent(asking("All."), ToolExecutor([reader(Reader())], journal=tmp_path / "j.db"), cost_budget=0.03)
    run = agent.run("Go.")
    assert (run.status, run.usage.total_tokens) == ("cost_budget", 24_000)
    assert agent.resume(run.id, cost_budget=0.03).status == "cost_budget"
    assert agent.resume(run.id, cost_budget=Decimal("0.04")).output == "Done."


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_cost_budget_is_refused_once_a_price_is_unknown(is_inner):
    local = Reader(Source("ollama", "llama3"))
    model, tools = (asking("All."), [reader(local)]) if is_inner else (local, [page])
    with pytest.raises(UsageError, match="price of llama3 is unknown") as caught:
        Agent(model, tools, cost_budget=100).run("Go.")
    assert (caught.value.run.status, caught.value.run.usage.total_tokens) == ("cost_budget", 8000)


@pytest.mark.parametrize("budget", [0, -1, "5", True, float("nan"), Decimal("NaN")])
def test_a_cost_budget_is_an_amount(budget):
    with pytest.raises(UsageError, match="cost_budget"):
        Agent(asking(), cost_budget=budget)
