"""A test module that imports these fixtures runs on PostgreSQL too."""

import pytest

from tests.journal.conftest import postgres

__all__ = ["location", "postgres"]


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return tmp_path / "journal.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
