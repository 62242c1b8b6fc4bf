"""Knowing a message that is sent again after its run has failed, when no history or conversation says so.

A program that simply retries would make the failed run's writes twice. So a run that has written, and ends without an
answer, leaves word under its message. The same caller's next run of that message takes the word, and with it the
exchange. Each failure is taken up once, so the message can afterwards be sent anew.

Only a `caller` shows that two messages are one person's. Without it the second may be somebody else's, whose write
would be lost. And the word lapses soon, or a job that sends one message every hour would skip an hour's write.

All functions here block.
"""

from typing import Any, NamedTuple

from toolrail.journal.interface import Store

RESENT_WITHIN = 600
"""For how many seconds after a failure the same message counts as sent again."""


class Failure(NamedTuple):
    exchange: str
    scope: str | None
    at: float


def note_failure(store: Store, message: str, exchange: str, scope: str | None) -> None:
    """Leave word of an exchange that has had no answer. `message` is a digest of the message and of its sender."""
    now = store.now()

    def add(stored: Any) -> list[Failure]:
        others = [each for each in _recent(stored, now) if each.exchange != exchange]
        return [*others, Failure(exchange, scope, now)]

    store.marks.update(_is_left(exchange), lambda _: True)
    store.marks.update(_failures_of(message), add)


def take_failure(store: Store, message: str) -> Failure | None:
    """Give the oldest failure of this message that no other run has taken up."""
    failures = _recent(store.marks.get(_failures_of(message)), store.now())
    return next((failure for failure in failures if take_up(store, failure.exchange)), None)


def take_up(store: Store, exchange: str) -> bool:
    """Note that a run goes on with an exchange, however it has found it. True if a failure had left that to it."""
    was_left = store.marks.get(_is_left(exchange))

    def take(is_left: bool) -> bool:
        nonlocal was_left
        was_left = is_left
        return False

    if was_left:  # Most often it is not, and then nothing is written.
        store.marks.update(_is_left(exchange), take)
    return bool(was_left)


def _recent(stored: Any, now: float) -> list[Failure]:
    failures = (Failure(*each) for each in stored or ())
    return [failure for failure in failures if failure.at > now - RESENT_WITHIN]


def _failures_of(message: str) -> str:
    return f"failures-of-{message}"


def _is_left(exchange: str) -> str:
    return f"left-by-failure-{exchange}"
