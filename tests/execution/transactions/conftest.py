from contextlib import contextmanager

import pytest

from tests.execution.transactions.shop import HOSTS, Shop
from toolrail.execution.durability.outbox import Report


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    return request.getfixturevalue("postgres").new_database()  # A try that has timed out outlives its test.


@pytest.fixture(autouse=True)
def _forget_django():
    """Django's settings and connections belong to the whole process."""
    yield
    from django.conf import empty, settings
    from django.db import connections

    settings._wrapped = empty
    vars(connections).pop("settings", None)
    connections.__init__()


@pytest.fixture(params=HOSTS)
def shop(request, url, journal):
    return Shop(request.param, url, journal).create()


@pytest.fixture
def plain_shop(url, journal):
    return Shop("sqlalchemy", url, journal).create()


@pytest.fixture
def unreported(monkeypatch, clock):
    """Inside this block no try's end is reported, as if its process had died. Its claim becomes overdue."""

    def let_it_lapse(report):
        clock.now += 60

    @contextmanager
    def block():
        with monkeypatch.context() as patch:
            patch.setattr(Report, "_store", let_it_lapse)
            yield

    return block
