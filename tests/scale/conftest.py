import asyncio
from contextlib import closing, contextmanager
from uuid import uuid4

import pytest

from benchmarks.cluster import Bank
from tests.engines import Redis, Temporal, require_engines
from toolrail.integrations.temporal import TemporalRuns, work
from toolrail.runtime.background import start_in_background

NAMESPACE = "shop"
SHORT_HISTORIES = "limit.historyCount.suggestContinueAsNew=40", "limit.historyCount.error=100"


def serve(engine, *options):
    require_engines()
    with engine(*options) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    yield from serve(Redis)


@pytest.fixture(scope="session")
def temporal():
    yield from serve(Temporal, "--namespace", NAMESPACE, *(f"--dynamic-config-value={one}" for one in SHORT_HISTORIES))


@pytest.fixture
def bank(postgres):
    with closing(Bank(postgres.new_database())) as bank:
        yield bank


@pytest.fixture
def runs(temporal):
    return TemporalRuns(temporal.address, namespace=NAMESPACE, task_queue=uuid4().hex)


@pytest.fixture
def temporal_flags(runs):
    return "--temporal", runs.address, "--temporal-namespace", runs.namespace, "--task-queue", runs.task_queue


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
