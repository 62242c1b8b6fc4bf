"""Knowing a message that is sent again after its run has failed, when no history or conversation says so.

A run has failed if its `run()` never returned: it raised, or its process died. A program that simply retries would make
that run's writes twice. So each failure is noted under the name of its message, by the run or by whoever finds it dead.
The next run of that message takes one failure over, and goes on in its exchange. If all are taken, it shares one that
has written and has had no answer, since it may be a second click on "Try again".

A run whose process has just died, or lost its journal, looks like one whose model is thinking. Rather than guess, a run
that finds its message under way in another process waits until that one shows life, or has been silent for too long.

Only a `caller` shows that two messages are one person's. Without it the second may be somebody else's, whose write
would be lost. And a failure is soon forgotten, or a job that sends one message every hour would skip an hour's write.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from toolrail.agent.background import attendance
from toolrail.agent.conversations import failures
from toolrail.agent.loop import Loop
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Start
from toolrail.errors import JournalError, NotFoundError
from toolrail.execution.settings import ExecutorSettings, digest
from toolrail.journal import owner
from toolrail.journal.records import RunRecord
from toolrail.utils.backoff import backoff

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

_GIVEN = ("role", "content", "tool_calls", "untrusted")
"""The fields of a message that come from the program. A run adds others."""

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.05, 1.0

_unnoted: deque[tuple[str | None, str]] = deque(maxlen=1000)
"""The message's name and the id of each run that has raised here while its journal was away."""


async def join_failed_run(loop: Loop, open_run: Callable[[str], Awaitable[Loop]], *, is_named: bool) -> None:
    """Put a new run into the exchange of a failed run of the same message, if there is one."""
    start = loop.state.start
    if not _takes_part(loop):
        return
    start.message_name = name = _name_of_message(loop)
    if is_named:  # A program that names its runs has said that this one is another.
        return
    failure, elsewhere = await loop.in_store(partial(_find_failure, loop, name))
    if elsewhere and not failure:
        await _wait_for_signs_of_life(loop, elsewhere)
        failure, _ = await loop.in_store(partial(_find_failure, loop, name))
    if failure:
        start.scope, start.exchange = failure.scope, failure.exchange
        start.spends_as = failure.spends_as or failure.run_id
        if failure.taken_by == loop.state.id:
            with suppress(NotFoundError):
                await _take_over(await open_run(failure.run_id))


async def note_failure(loop: Loop) -> None:
    store, state = loop.context.store, loop.state
    has_only_waited = loop.context.activity.is_following  # Another process has the run, and may well finish it.
    if state.start.message_name and not has_only_waited:
        try:
            await loop.in_store(partial(failures.add, store, state, store.now()))
        except JournalError:  # The run's own error matters more to its caller.
            _unnoted.append((state.start.message_name, state.id))


async def note_if_abandoned(loop: Loop, *, is_worker: bool) -> None:
    """Before a stored run is touched, note its failure if whoever waited for it has gone."""
    journal, state = loop.settings.executor.journal, loop.state
    if journal is None or not (state.start.message_name and state.is_awaited):
        return

    def note() -> None:
        run = journal.run(state.id)
        if run and (is_worker or _is_left(journal, run, state)):
            failures.mark_abandoned(journal, state.id)
            failures.add(journal, state, run.updated)

    await loop.in_store(note)


async def note_answer(loop: Loop) -> None:
    """Note that a run has answered, however it came to be in its exchange."""
    state = loop.state
    if state.start.message_name or state.start.exchange:
        with suppress(ValueError):
            _unnoted.remove((state.start.message_name, state.id))
        with suppress(JournalError):  # The answer matters more.
            await loop.in_store(partial(failures.close, loop.context.store, state))


def note_collection(journal: Journal, run_id: str) -> None:
    """Note that a run's own caller is reading it, and so has an answer even if it was abandoned. It blocks."""
    with suppress(JournalError, NotFoundError):  # The answer matters more.
        if failures.is_abandoned(journal, run_id):
            state = storage.load_state(journal, run_id)
            if state.status == "completed":
                failures.close(journal, state, is_collected=True)


async def _take_over(failed: Loop) -> None:
    """Stop a run that has not halted, or a worker would do the retry's work again in other words.

    One that is paused is left to whoever decides on it. Cancelling it would drop what they have approved.
    """
    if failed.state.is_awaited:
        await failed.stop()


def _takes_part(loop: Loop) -> bool:
    start = loop.state.start
    return start.caller is not None and start.conversation is None and bool(loop.context.root.derive(_writing_tools))


def _writing_tools(settings: ExecutorSettings) -> str:
    return " ".join(sorted({tool.name for tool in settings.all_tools() if not tool.is_read}))


def _name_of_message(loop: Loop) -> str:
    """Name a run's message by all that could tell it from another."""
    start = loop.state.start
    pinned = {name: value for name, value in start.pinned.items() if value}
    messages: Sequence[Mapping[str, object]] = start.messages
    parts = {
        "sender": [start.caller, start.tenant, pinned],
        "agent": [start.system_prompt, loop.context.root.derive(_writing_tools)],
        "messages": [start.previous, *([message.get(field) for field in _GIVEN] for message in messages)],
    }
    return f"message-{digest(parts)}"


def _find_failure(loop: Loop, name: str) -> tuple[failures.Failure | None, list[RunRecord]]:
    """Give the failure that a run is to join, and the runs of its message that are under way in other processes."""
    store, journal, retry = loop.context.store, loop.settings.executor.journal, loop.state
    # They are read first, since whoever takes one of them up notes its failure before changing it.
    under_way = list(_awaited_runs(journal, retry.start)) if journal else []
    listed = failures.unanswered(store, name)
    taken = failures.take_one(store, name, listed, retry.id)
    abandoned = _abandoned_runs(journal, name, under_way) if journal and not taken else ()
    for state, last_seen in abandoned:
        failures.add(store, state, last_seen)
        listed = failures.unanswered(store, name)
        taken = failures.take_one(store, name, listed, retry.id)
        if taken:
            break
    if journal and retry.start.origin == "program" and not retry.start.process:
        # `create` must return at once. And its run may start long after the answer, so it is nobody's second click.
        return taken, []
    shared = next((each for each in listed if each.has_written), None)
    return taken or shared, [run for run, state in under_way if state.start.process != owner.this_process()]


async def _wait_for_signs_of_life(loop: Loop, runs: Sequence[RunRecord]) -> None:
    """Wait until each run has changed, or is left with nobody to attend it."""
    journal, backend = loop.settings.executor.journal, loop.backend
    assert journal

    def still_silent() -> list[RunRecord]:
        unattended = attendance.unattended_among(runs, journal, attendance.GRACE_SECONDS)
        return [run for run in runs if run not in unattended and journal.run(run.id) == run]

    give_up = backend.monotonic() + attendance.LEASE_SECONDS + attendance.GRACE_SECONDS
    polls = 0
    while runs and backend.monotonic() < give_up:
        await backend.sleep(backoff(polls, first=_FIRST_POLL_SECONDS, longest=_LAST_POLL_SECONDS))
        polls += 1
        runs = await loop.in_store(still_silent)


def _awaited_runs(journal: Journal, start: Start) -> Iterator[tuple[RunRecord, RunState]]:
    """Give the runs of a message that have not halted, except those that this process is known to be working on."""
    assert start.caller is not None
    for run in journal.runs_under_way(start.caller, start.text, journal.now() - failures.RETRIED_WITHIN):
        if run.id not in attendance.attended_here():
            with suppress(NotFoundError):
                state = storage.load_state(journal, run.id)
                is_served_here = (state.start.origin, state.start.process) == ("service", owner.this_process())
                if state.start.message_name == start.message_name and state.is_awaited and not is_served_here:
                    yield run, state


def _abandoned_runs(
    journal: Journal, name: str, under_way: Sequence[tuple[RunRecord, RunState]]
) -> Iterator[tuple[RunState, float]]:
    """Give the runs of a message that have failed with no word of it, and when each was last seen alive."""
    for unnoted in [each for each in _unnoted.copy() if each[0] == name]:
        run = journal.run(unnoted[1])
        if run:  # Otherwise it is another journal's.
            with suppress(NotFoundError, ValueError):  # It has just been pruned, or another retry has it.
                state = storage.load_state(journal, run.id)
                _unnoted.remove(unnoted)
                yield state, run.updated
    yield from ((state, run.updated) for run, state in under_way if _is_left(journal, run, state))


def _is_left(journal: Journal, run: RunRecord, state: RunState) -> bool:
    """Tell whether a run that had not halted when its state was read has lost its process."""
    if run.status != "running":
        return False
    is_dead = owner.is_dead(state.start.process or "")
    is_left = is_dead or bool(attendance.unattended_among([run], journal, attendance.GRACE_SECONDS))
    return is_left and journal.run(run.id) == run  # Otherwise it has just ended, and so given up its lease.
