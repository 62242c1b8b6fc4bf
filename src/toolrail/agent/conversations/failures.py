"""The store's list, for each message, of the runs that have lately failed to answer it. All of this blocks."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from toolrail.agent.state import storage
from toolrail.agent.state.run_state import RunState
from toolrail.errors import NotFoundError
from toolrail.formats.attachments import text_of
from toolrail.journal.interface import Store

RETRIED_WITHIN = 600
"""For how many seconds after a failure the same message counts as its retry."""


class Failure(NamedTuple):
    run_id: str
    scope: str
    exchange: str
    at: float
    has_written: bool
    taken_by: str | None = None
    """The retry that has taken its work over."""
    spends_as: str | None = None
    """The run's own `Start.spends_as`."""


def add(store: Store, state: RunState, at: float) -> None:
    """List a run's failure, in place of any earlier one in its exchange."""
    name = state.start.message_name
    assert name
    records = store.calls(scope=state.scope, exchange=state.exchange)
    has_written = any(each.may_be_made_write for each in records)
    failure = Failure(state.id, state.scope, state.exchange, at, has_written, spends_as=state.start.spends_as)

    def with_failure(stored: Any) -> list[Failure]:
        earlier = _recent(stored, store.now())
        taken_by = next((each.taken_by for each in earlier if each.run_id == state.id), None)
        return [*(each for each in earlier if each.exchange != state.exchange), failure._replace(taken_by=taken_by)]

    store.marks.update(_failed(state.exchange), lambda runs: (runs or {}) | {name: state.id})
    store.marks.update(name, with_failure)


def unanswered(store: Store, message_name: str) -> list[Failure]:
    """Give a message's failures, first those that have written. There are several if several runs had it at once."""
    failures = _recent(store.marks.get(message_name), store.now())
    marks = {each.exchange: _answered(each.exchange, message_name) for each in failures}
    answered = store.marks.find_all(marks.values()) if marks else set()
    still_open = (each for each in failures if marks[each.exchange] not in answered)
    return sorted(still_open, key=attrgetter("has_written", "at"), reverse=True)


def take_one(store: Store, message_name: str, failures: Sequence[Failure], retry_id: str) -> Failure | None:
    """Give a retry the first of these that no other has."""
    free = [each.exchange for each in failures if each.taken_by is None]

    def with_one_taken(stored: Any) -> list[Failure]:
        current = {each.exchange: each for each in _recent(stored, store.now())}
        first = next((name for name in free if name in current and current[name].taken_by is None), None)
        return [each._replace(taken_by=retry_id) if each.exchange == first else each for each in current.values()]

    afterwards = store.marks.update(message_name, with_one_taken) if free else ()
    return next((each for each in afterwards if each.taken_by == retry_id), None)


def mark_abandoned(store: Store, run_id: str) -> None:
    """Note that whoever waited for a run has gone, so that its completing answers nobody."""
    store.marks.add_all([_abandoned(run_id)], scope=None)


def is_abandoned(store: Store, run_id: str) -> bool:
    return bool(store.marks.get(_abandoned(run_id)))


def close(store: Store, state: RunState, *, is_collected: bool = False) -> None:
    """Note that a run has answered. That is final, even if another run of its exchange fails afterwards.

    Different messages share an exchange if they go on from one history. A run answers its own, and those before it.
    An abandoned run answers none until its caller has collected the answer.
    """
    failed = store.marks.get(_failed(state.exchange)) or {}
    if not (state.start.exchange or failed):  # Most exchanges have had one run, which never failed.
        return
    if is_collected or not is_abandoned(store, state.id):
        earlier = (name for name, run_id in failed.items() if _follows(state, store, run_id))
        names = {None, state.start.message_name, *earlier}
        store.marks.add_all([_answered(state.exchange, name) for name in names], scope=None)


def is_closed(store: Store, exchange: str) -> bool:
    """Tell whether any message of an exchange has been answered."""
    return bool(store.marks.get(_answered(exchange, None)))


def _follows(state: RunState, store: Store, run_id: str) -> bool:
    """Tell whether a run has another's prompt in its history. Only the text lasts in every provider's format."""
    try:
        other = storage.load_state(store, run_id)
    except NotFoundError:
        return False
    return other.task < state.task and text_of(state.messages[other.task]["content"]) == other.start.text


def _recent(stored: Sequence[Sequence[Any]] | None, now: float) -> list[Failure]:
    failures = (Failure(*each) for each in stored or ())
    return [each for each in failures if each.at >= now - RETRIED_WITHIN]


def _failed(exchange: str) -> str:
    return f"failed-in-{exchange}"


def _abandoned(run_id: str) -> str:
    return f"abandoned-{run_id}"


def _answered(exchange: str, message_name: str | None) -> str:
    return f"{message_name or 'any'}-answered-in-{exchange}"
