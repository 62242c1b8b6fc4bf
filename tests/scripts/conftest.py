import pytest

from tests.journal.conftest import journal_url  # noqa: F401
from tests.scripts.shop import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["memory", "file"])
def journal(request, tmp_path):
    """A run pauses and resumes the same way with a journal and without."""
    return tmp_path / "journal.db" if request.param == "file" else None
