import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def journal_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/journal.db"
    return request.getfixturevalue("postgres").new_database()
