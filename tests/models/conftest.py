import pytest


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that would have been waited before each new try."""

    async def note(seconds):
        waited.append(seconds)

    waited = []
    monkeypatch.setattr("toolrail.models.retries.sleep", note)
    return waited
