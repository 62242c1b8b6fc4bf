import shutil

import pytest

from tests.promises.desk import Desk
from toolrail import Journal


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("promises") / "empty.db"
    Journal(path).close()
    return path


@pytest.fixture
def url(store, request):
    """Give an empty journal that no other test has had, since a write that timed out reports after its test ends."""
    if store == "memory":
        return None
    if store == "sqlite":
        path = shutil.copy(request.getfixturevalue("empty_sqlite"), request.getfixturevalue("tmp_path"))
        return f"sqlite:///{path}"
    return request.getfixturevalue("postgres").new_schema()


@pytest.fixture
def desk(entry, url, request):
    desk = Desk(entry, url, request)
    with desk.exits:
        yield desk


@pytest.fixture(scope="session")
def upstream():
    from tests.promises.entries.upstream import serving

    with serving() as upstream:
        yield upstream
