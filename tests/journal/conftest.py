import pytest

from tests.engines import Postgres, require_engines


@pytest.fixture(scope="session")
def postgres():
    require_engines()
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def journal_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/journal.db"
    return request.getfixturevalue("postgres").new_database()
