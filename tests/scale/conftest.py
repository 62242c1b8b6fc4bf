import asyncio
from contextlib import closing, contextmanager
from uuid import uuid4

import pytest

from benchmarks.cluster import Bank
from tests.engines import Postgres, Redis, Temporal, require_engines
from toolrail.integrations.temporal import TemporalRuns, work
from toolrail.runtime.background import start_in_background


def serve(engine):
    require_engines()
    with engine() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    yield from serve(Postgres)


@pytest.fixture(scope="session")
def redis():
    yield from serve(Redis)


@pytest.fixture(scope="session")
def temporal():
    yield from serve(Temporal)


@pytest.fixture
def bank(postgres):
    with closing(Bank(postgres.new_database())) as bank:
        yield bank


@pytest.fixture
def runs(temporal):
    return TemporalRuns(temporal.address, task_queue=uuid4().hex)


@pytest.fixture
def working(runs):
    """`with working(agent):` has a worker in this process."""

    @contextmanager
    def working(agent, **options):
        task = start_in_background(work(agent, runs, **options))
        try:
            yield
        finally:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                task.result()

    return working
