"""A test module that imports this fixture runs on PostgreSQL too."""

import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return tmp_path / "journal.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
