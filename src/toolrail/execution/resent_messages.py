"""Knowing a message that is sent again after its run has failed, when no history or conversation says so.

A program that simply retries would make the failed run's writes twice. So a run that has written, and ends without an
answer, leaves its exchange under the name of its message. Runs of the same message join that until one has answered.

Only a `caller` shows that two messages are one person's. Without it the second may be somebody else's, whose write
would be lost. And a failure is soon forgotten, or a job that sends one message every hour would skip an hour's write.

All functions that take the store block.
"""

from collections.abc import Mapping
from typing import NamedTuple

from toolrail.execution.settings import digest
from toolrail.journal.interface import Store

RESENT_WITHIN = 600
"""For how many seconds after a failure the same message counts as sent again."""


class Failure(NamedTuple):
    exchange: str
    scope: str | None
    at: float


def name_message(caller: str, tenant: str | None, pinned: Mapping[str, str], content: object) -> str:
    """Name a message by all that could tell it from another. `content` is what the model is given, files included."""
    return f"failure-of-{digest({'from': [caller, tenant, dict(pinned)], 'content': content})}"


def note_failure(store: Store, message: str, exchange: str, scope: str | None) -> None:
    store.marks.update(_is_unanswered(exchange), lambda _: True)
    store.marks.update(message, lambda _: Failure(exchange, scope, store.now()))


def find_failure(store: Store, message: str) -> Failure | None:
    """Give the recent failure of this message, unless its user has had an answer since."""
    stored = store.marks.get(message)
    failure = Failure(*stored) if stored else None
    is_recent = failure is not None and failure.at > store.now() - RESENT_WITHIN
    return failure if failure and is_recent and store.marks.get(_is_unanswered(failure.exchange)) else None


def note_answer(store: Store, exchange: str) -> None:
    """Note that a run has answered, however it came to be in this exchange."""
    if store.marks.get(_is_unanswered(exchange)):  # Most have never failed, and then nothing is written.
        store.marks.update(_is_unanswered(exchange), lambda _: False)


def _is_unanswered(exchange: str) -> str:
    return f"unanswered-{exchange}"
