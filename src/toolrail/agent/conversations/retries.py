"""Knowing a message that is sent again after its run has raised, when no history or conversation says so.

A program that simply retries would make the failed run's writes twice. So a run that raises once it has written leaves
its exchange under the name of its message. Runs of the same message join that exchange until one of them has answered.

Only a `caller` shows that two messages are one person's. Without it the second may be somebody else's, whose write
would be lost. And a failure is soon forgotten, or a job that sends one message every hour would skip an hour's write.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from toolrail.agent.loop import Loop
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Start
from toolrail.errors import JournalError
from toolrail.execution.settings import ExecutorSettings, digest
from toolrail.journal.interface import Store

RETRIED_WITHIN = 600
"""For how many seconds after a failure the same message counts as its retry."""


class _Failure(NamedTuple):
    scope: str
    exchange: str
    at: float


async def join_failed_run(loop: Loop) -> None:
    """Put a new run that follows no other into the exchange of a failed run of the same message, if there is one."""
    start = loop.state.start
    if start.scope is None and _takes_part(loop):
        failure = await loop.in_store(partial(_find_failure, loop.context.store, start))
        if failure:
            start.scope, start.exchange = failure.scope, failure.exchange


async def note_failure(loop: Loop) -> None:
    if _takes_part(loop):
        with suppress(JournalError):  # The run's own error matters more to its caller.
            await loop.in_store(partial(_store_failure, loop.context.store, loop.state))


async def note_answer(loop: Loop) -> None:
    """Note that a run has answered, however it came to be in its exchange."""
    if _takes_part(loop):
        with suppress(JournalError):  # The answer matters more.
            await loop.in_store(partial(_store_answer, loop.context.store, loop.state.exchange))


def _takes_part(loop: Loop) -> bool:
    start = loop.state.start
    return start.caller is not None and start.conversation is None and loop.context.root.derive(_can_write)


def _can_write(settings: ExecutorSettings) -> bool:
    return not all(tool.is_read for tool in settings.all_tools())


def _find_failure(store: Store, start: Start) -> _Failure | None:
    stored = store.marks.get(_failure_of(start))
    if stored is None:
        return None
    failure = _Failure(*stored)
    is_recent = failure.at > store.now() - RETRIED_WITHIN
    return failure if is_recent and store.marks.get(_state_of(failure.exchange)) == "failed" else None


def _store_failure(store: Store, state: RunState) -> None:
    records = store.calls(scope=state.scope, exchange=state.exchange)
    if any(record.sequence and record.may_have_taken_effect for record in records):
        store.marks.update(_state_of(state.exchange), lambda before: before or "failed")  # An answer is final.
        store.marks.update(_failure_of(state.start), lambda _: _Failure(state.scope, state.exchange, store.now()))


def _store_answer(store: Store, exchange: str) -> None:
    if store.marks.get(_state_of(exchange)) == "failed":  # Most have never failed, and then nothing is written.
        store.marks.update(_state_of(exchange), lambda _: "answered")


def _failure_of(start: Start) -> str:
    """Name a message by all that could tell it from another. Of a history, its length and its last message will do."""
    pinned = {name: value for name, value in start.pinned.items() if value}
    sender = [start.caller, start.tenant, pinned]
    agent = [start.system_prompt, start.some_tools]
    messages = [start.previous, len(start.messages), *(message.get("content") for message in start.messages[-2:])]
    return f"failure-of-{digest({'sender': sender, 'agent': agent, 'messages': messages})}"


def _state_of(exchange: str) -> str:
    return f"state-of-{exchange}"
