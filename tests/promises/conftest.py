import shutil
import time

import pytest
import sqlalchemy as sa

from tests.promises.desk import Desk, connection_to
from toolrail import Journal

DAY = 86_400


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("promises") / "empty.db"
    Journal(path).close()
    return path


@pytest.fixture(scope="module")
def postgresql_url(postgres):
    url = postgres.new_database()
    Journal(url).close()
    return url


@pytest.fixture
def url(store, request):
    """Give an empty journal. Copying or emptying one is much quicker than making one."""
    if store == "memory":
        return None
    if store == "sqlite":
        path = shutil.copy(request.getfixturevalue("empty_sqlite"), request.getfixturevalue("tmp_path"))
        return f"sqlite:///{path}"
    url = request.getfixturevalue("postgresql_url")
    with connection_to(url) as connection:
        tables = set(sa.inspect(connection).get_table_names()) - {"toolrail_meta"}
        connection.exec_driver_sql(f"TRUNCATE {', '.join(tables)}")
    return url


@pytest.fixture
def desk(entry, url, request):
    desk = Desk(entry, url, request)
    if time.time() % DAY > DAY - 600:  # No day's budget may start anew in the middle of a scenario.
        desk.let_pass(600)
    with desk.exits:
        yield desk


@pytest.fixture(scope="session")
def upstream():
    from tests.promises.entries.upstream import serving

    with serving() as upstream:
        yield upstream
