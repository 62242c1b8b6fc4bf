"""Knowing a message that is sent again after its run has raised, when no history or conversation says so.

A program that simply retries would make the failed run's writes twice. So a run that raises once it has written leaves
its exchange under the name of its message. Runs of the same message join that exchange until one of them has answered.

Only a `caller` shows that two messages are one person's. Without it the second may be somebody else's, whose write
would be lost. And a failure is soon forgotten, or a job that sends one message every hour would skip an hour's write.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from toolrail.agent.loop import Loop
from toolrail.errors import JournalError
from toolrail.execution.settings import ExecutorSettings, digest
from toolrail.journal.interface import Store

RETRIED_WITHIN = 600
"""For how many seconds after a failure the same message counts as its retry."""
_GIVEN = ("role", "content", "tool_calls", "untrusted")
"""The fields of a message that come from the program. A run adds others."""


class _Failure(NamedTuple):
    run_id: str
    scope: str
    exchange: str
    at: float


async def join_failed_run(loop: Loop) -> None:
    """Put a new run that follows no other into the exchange of a failed run of the same message, if there is one."""
    start = loop.state.start
    if start.scope is None and _takes_part(loop):
        failure = await loop.in_store(partial(_find_failure, loop))
        if failure:
            start.scope, start.exchange = failure.scope, failure.exchange


async def note_failure(loop: Loop) -> None:
    if _takes_part(loop):
        with suppress(JournalError):  # The run's own error matters more to its caller.
            await loop.in_store(partial(_store_failure, loop))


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
    store = loop.context.store
    stored = store.marks.get(_failure_of(loop))
    failure = _Failure(*stored) if stored else None
    if failure is None or failure.at < store.now() - RETRIED_WITHIN:
        return None
    run = store.run(failure.run_id)  # Another process may have finished it.
    is_unanswered = run and run.status != "completed" and store.marks.get(_state_of(failure.exchange)) == "failed"
    return failure if is_unanswered else None


def _store_failure(loop: Loop) -> None:
    store, state = loop.context.store, loop.state
    records = store.calls(scope=state.scope, exchange=state.exchange)
    if any(record.sequence and record.may_have_taken_effect for record in records):
        failure = _Failure(state.id, state.scope, state.exchange, store.now())
        store.marks.update(_state_of(state.exchange), lambda before: before or "failed")  # An answer is final.
        store.marks.update(_failure_of(loop), lambda _: failure)


def _store_answer(store: Store, exchange: str) -> None:
    if store.marks.get(_state_of(exchange)) == "failed":  # Most have never failed, and then nothing is written.
        store.marks.update(_state_of(exchange), lambda _: "answered")


def _failure_of(loop: Loop) -> str:
    """Name a run's message by all that could tell it from another."""
    start = loop.state.start
    pinned = {name: value for name, value in start.pinned.items() if value}
    messages: Sequence[Mapping[str, object]] = start.messages
    parts = {
        "sender": [start.caller, start.tenant, pinned],
        "agent": [start.system_prompt, loop.context.root.derive(_writing_tools)],
        "messages": [start.previous, *([message.get(field) for field in _GIVEN] for message in messages)],
    }
    return f"failure-of-{digest(parts)}"


def _state_of(exchange: str) -> str:
    return f"state-of-{exchange}"
