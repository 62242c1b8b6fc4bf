from contextlib import ExitStack

import pytest

from tests.service.office import Office
from tests.service.server import Server


@pytest.fixture
def location(tmp_path):
    return tmp_path / "journal.db"


@pytest.fixture
def office(location):
    with ExitStack() as stack:
        yield Office(location, stack)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server for one module. Which modules share a process differs from run to run."""
    with Server(tmp_path_factory.mktemp("service"), "--max-body-bytes", "20000") as server:
        yield server


@pytest.fixture(scope="module")
def admin(server):
    return server.client("admin")


@pytest.fixture(scope="module")
def ann(server):
    """Has deps of her own."""
    return server.client("ann")


@pytest.fixture(scope="module")
def bob(server):
    """May call two tools."""
    return server.client("bob")


@pytest.fixture(scope="module")
def boss(server):
    """May call nothing, and decides on refunds."""
    return server.client("boss")
