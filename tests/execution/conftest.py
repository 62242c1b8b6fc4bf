import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def execute_all(request):
    """Each entry in turn."""
    if request.param == "sync":
        return lambda executor, calls, **options: executor.execute_all(calls, **options)
    return lambda executor, calls, **options: asyncio.run(executor.aexecute_all(calls, **options))
