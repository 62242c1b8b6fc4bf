import itertools

import pytest

from tests.integrations.mcp.scripted import Script


@pytest.fixture
def script(tmp_path):
    """Makes a scripted server."""
    numbers = itertools.count()
    return lambda tools, **rest: Script(tmp_path / f"server{next(numbers)}.json", tools, **rest)
