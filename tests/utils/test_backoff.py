from email.utils import formatdate
from time import time

import pytest

from toolrail.utils.backoff import backoff, retry_after


def test_the_wait_doubles_up_to_the_longest():
    assert [backoff(count, first=0.5, longest=3) for count in (0, 1, 2, 3, 10**6)] == [0.5, 1, 2, 3, 3]


def test_jitter_only_shortens_the_wait():
    waits = {backoff(1, first=1, longest=8, jitter=0.25) for _ in range(50)}
    assert len(waits) > 1
    assert all(1.5 <= wait <= 2 for wait in waits)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "6500"}, 6.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *(({"retry-after": value}, None) for value in ("", "soon", "-1", "nan", "inf", "1e400")),
        ({}, None),
    ],
)
def test_a_header_gives_seconds_or_nothing(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_date_is_counted_from_now():
    assert 50 < retry_after({"retry-after": formatdate(time() + 60, usegmt=True)}) <= 60
