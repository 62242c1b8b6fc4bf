"""Round a call, Django's connections are treated as they are round a request. That holds for every effect."""

import asyncio
from typing import Annotated

import pytest
from asgiref.sync import sync_to_async
from pydantic import AfterValidator

from tests.execution.transactions.shop import Shop
from tests.support import call, eventually
from toolrail import Agent, Budget, ToolExecutor, tool
from toolrail.testing import ScriptedModel


@pytest.fixture
def query(url):
    """Give a function that uses Django's connection, and keeps the driver's in `used`."""
    from django.db import connection

    Shop("django", url, None).executor()

    def query():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
            query.used.append(connection.connection)
            return cursor.fetchone()[0]

    query.used = []
    return query


@pytest.mark.parametrize("is_async", [False, True])
def test_each_call_has_a_new_connection_so_one_that_is_dropped_does_no_harm(query, is_async):
    async def async_query():
        return await sync_to_async(query)()

    executor = ToolExecutor([tool("query", effect="read")(async_query if is_async else query)], max_retries=0)
    for _ in range(3):
        assert asyncio.run(executor.aexecute(call("query"))).output == 1
        query.used[-1].close()
    assert len(set(map(id, query.used))) == 3


def test_it_is_closed_afterwards(query):
    ToolExecutor([query]).execute(call("query"))
    with pytest.raises(Exception, match="closed"):
        query.used[0].execute("SELECT 1")


def test_the_connection_of_the_callers_own_thread_is_left_alone(query):
    from django.db import connection

    query()
    ToolExecutor([tool(query, run_in="inline")]).execute(call("query"))
    assert query.used == [connection.connection] * 2
    connection.close()


def test_a_policys_functions_can_query_under_an_event_loop(query, journal):
    pay = tool("pay", approve=lambda _: query() == 0, budget=Budget(lambda _: query(), 10))(lambda: "paid")
    assert asyncio.run(ToolExecutor([pay], journal=journal).aexecute(call("pay"))).output == "paid"


@pytest.mark.parametrize("how", ["recover", "worker"])
def test_a_sync_worker_runs_all_that_resume_would(query, journal, how):
    @tool(approve=True, run_in="inline")
    def pay(cents: Annotated[int, AfterValidator(lambda cents: cents * query())]):
        return query()

    agent = Agent(ScriptedModel([[call("pay", cents=5)], "Done."]), ToolExecutor([pay], journal=journal))
    run = agent.run("Pay.")
    agent.executor.approve(run.pending[0])
    if how == "recover":
        agent.recover()
    else:
        with agent.worker():
            eventually(lambda: agent.get(run).status == "completed")
    assert agent.get(run).results[0].output == 1
