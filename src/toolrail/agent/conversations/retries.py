"""Knowing a message that is sent again after its run has failed, when no history or conversation says so.

A run has failed if its `run()` never returned: it raised, or its process died. A program that simply retries would make
that run's writes twice. So the failure is noted under the name of the message, and runs of the same message join the
failed run's exchange until one of them has answered. A run that has died notes nothing, so whoever finds it does that.

Only a `caller` shows that two messages are one person's. Without it the second may be somebody else's, whose write
would be lost. And a failure is soon forgotten, or a job that sends one message every hour would skip an hour's write.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from toolrail.agent.background import attendance
from toolrail.agent.loop import Loop
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Start
from toolrail.errors import JournalError, NotFoundError
from toolrail.execution.settings import ExecutorSettings, digest
from toolrail.journal import owner
from toolrail.journal.interface import Store

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

RETRIED_WITHIN = 600
"""For how many seconds after a failure the same message counts as its retry."""
_GIVEN = ("role", "content", "tool_calls", "untrusted")
"""The fields of a message that come from the program. A run adds others."""

_unnoted: deque[str] = deque(maxlen=10_000)
"""The runs that have raised here while their journal was away. Soon the lack of a lease shows that just as well."""


class _Failure(NamedTuple):
    scope: str
    exchange: str
    at: float
    has_written: bool


async def join_failed_run(loop: Loop) -> None:
    """Put a new run that follows no other into the exchange of a failed run of the same message, if there is one."""
    start = loop.state.start
    if start.scope is None and _takes_part(loop):
        failure = await loop.in_store(partial(_find_failure, loop))
        if failure:
            start.scope, start.exchange = failure.scope, failure.exchange


async def note_failure(loop: Loop) -> None:
    if _takes_part(loop):
        try:
            await loop.in_store(partial(_store_failure, loop, loop.state))
        except JournalError:  # The run's own error matters more to its caller.
            _unnoted.append(loop.state.id)


async def note_answer(loop: Loop) -> None:
    """Note that a run has answered, however it came to be in its exchange."""
    if _takes_part(loop):
        with suppress(JournalError):  # The answer matters more.
            await loop.in_store(partial(_store_answer, loop.context.store, loop.state.exchange))


def _takes_part(loop: Loop) -> bool:
    start = loop.state.start
    return start.caller is not None and start.conversation is None and bool(loop.context.root.derive(_writing_tools))


def _writing_tools(settings: ExecutorSettings) -> str:
    return " ".join(sorted({tool.name for tool in settings.all_tools() if not tool.is_read}))


def _find_failure(loop: Loop) -> _Failure | None:
    store, journal = loop.context.store, loop.settings.executor.journal
    name = _name_of(loop.state.start, loop)
    for state, last_seen in _abandoned_runs(journal, loop) if journal else ():
        if _name_of(state.start, loop) == name:
            _store_failure(loop, state, last_seen)
    failures = _recent(store.marks.get(name), store.now())
    answered = store.marks.find_all(_answered(each.exchange) for each in failures) if failures else set()
    unanswered = (each for each in failures if _answered(each.exchange) not in answered)
    failure = max(unanswered, key=attrgetter("has_written", "at"), default=None)
    if failure and not failure.has_written:  # It matters only if its run is resumed, so it stands for one retry.
        store.marks.update(name, lambda stored: _recent(stored, store.now(), but=failure.exchange))
    return failure


def _recent(stored: Sequence[Sequence[Any]] | None, now: float, but: str | None = None) -> list[_Failure]:
    """Read the failures of one message. There are several if it was sent several times at once."""
    failures = (_Failure(*each) for each in stored or ())
    return [each for each in failures if each.at >= now - RETRIED_WITHIN and each.exchange != but]


def _abandoned_runs(journal: Journal, loop: Loop) -> Iterator[tuple[RunState, float]]:
    """Give the caller's runs with a prompt like this one's that their program has left, and when each last changed."""
    start, registry = loop.state.start, loop.settings.executor.registry
    assert start.caller is not None
    runs = journal.runs_under_way(start.caller, start.text, journal.now() - RETRIED_WITHIN)
    here = attendance.attended_here() if runs else set()
    elsewhere = [run for run in runs if run.id not in here]
    unattended = {run.id for run in attendance.unattended_among(elsewhere, journal, attendance.GRACE_SECONDS)}
    for run in elsewhere:
        with suppress(NotFoundError):
            state = storage.load_state(journal, run.id)  # Only now, so that one which has just ended is seen to have.
            is_gone = run.id in unattended or run.id in _unnoted or owner.is_dead(state.start.process or "")
            if state.is_awaited and is_gone and all(name in registry for name in state.start.some_tools):
                yield state, run.updated


def _store_failure(loop: Loop, state: RunState, at: float | None = None) -> None:
    store, now = loop.context.store, loop.context.store.now()
    records = store.calls(scope=state.scope, exchange=state.exchange)
    has_written = any(record.may_be_made_write for record in records)
    failure = _Failure(state.scope, state.exchange, now if at is None else at, has_written)
    store.marks.add_all([_failed(state.exchange)], scope=None)
    store.marks.update(_name_of(state.start, loop), lambda stored: [*_recent(stored, now, state.exchange), failure])


def _store_answer(store: Store, exchange: str) -> None:
    if store.marks.get(_failed(exchange)):  # Most have never failed, and then nothing is written.
        store.marks.add_all([_answered(exchange)], scope=None)


def _name_of(start: Start, loop: Loop) -> str:
    """Name a run's message by all that could tell it from another."""
    pinned = {name: value for name, value in start.pinned.items() if value}
    messages: Sequence[Mapping[str, object]] = start.messages
    parts = {
        "sender": [start.caller, start.tenant, pinned],
        "agent": [start.system_prompt, loop.context.root.derive(_writing_tools)],
        "messages": [start.previous, *([message.get(field) for field in _GIVEN] for message in messages)],
    }
    return f"failures-of-{digest(parts)}"


def _failed(exchange: str) -> str:
    return f"failed-{exchange}"


def _answered(exchange: str) -> str:
    return f"answered-{exchange}"
