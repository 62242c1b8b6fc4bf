from contextvars import ContextVar

import pytest

from toolrail.runtime.backends import ThreadBackend


@pytest.fixture
def on_sleep(monkeypatch):
    """Give a function that sets what this test's sync calls do in place of sleeping. Other threads still sleep."""
    action, real = ContextVar("action", default=None), ThreadBackend.sleep

    async def sleep(backend, seconds):
        instead = action.get()
        return instead(seconds) if instead else await real(backend, seconds)

    monkeypatch.setattr(ThreadBackend, "sleep", sleep)
    return action.set
