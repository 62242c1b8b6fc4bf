import asyncio

import pytest

from tests.clocks import Clock
from toolrail import Journal


@pytest.fixture
def clock():
    return Clock(1_900_000_000)  # 17 March 2030, 17:46:40 UTC.


@pytest.fixture
def journal(tmp_path, clock):
    return Journal(tmp_path / "journal.db", clock=clock)


@pytest.fixture(params=["memory", "journal"])
def maybe_journal(request, journal):
    return journal if request.param == "journal" else None


@pytest.fixture
def done():
    return []


@pytest.fixture(params=["sync", "async"])
def execute_all(request):
    """Each entry in turn."""
    if request.param == "sync":
        return lambda executor, calls, **options: executor.execute_all(calls, **options)
    return lambda executor, calls, **options: asyncio.run(executor.aexecute_all(calls, **options))
