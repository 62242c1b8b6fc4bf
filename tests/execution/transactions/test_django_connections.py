"""Round a call, Django's connections are treated as they are round a request. That holds for every effect."""

import asyncio

import pytest
from asgiref.sync import sync_to_async

from tests.execution.transactions.shop import Shop
from tests.support import call
from toolrail import ToolExecutor, tool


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
