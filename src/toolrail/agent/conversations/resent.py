"""An outermost run's part in `resent_messages`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from toolrail.agent.loop import Loop
from toolrail.agent.state.steps import Start
from toolrail.errors import JournalError
from toolrail.execution import resent_messages
from toolrail.execution.settings import ExecutorSettings, digest
from toolrail.formats.attachments import text_of


def takes_part(loop: Loop) -> bool:
    start = loop.state.start
    return start.caller is not None and start.conversation is None and loop.context.root.derive(_can_write)


async def join_failed_run(loop: Loop) -> None:
    """Put a new run, which follows no other, into the exchange of a failed run of the same message."""
    start = loop.state.start
    failure = await loop.in_store(partial(resent_messages.take_failure, loop.context.store, _message_of(start)))
    if failure:
        start.scope, start.exchange = failure.scope, failure.exchange


@asynccontextmanager
async def until_answered(loop: Loop, is_new: bool) -> AsyncIterator[None]:
    """Leave word if the work in this block ends with neither an answer nor a pause."""
    state = loop.state
    if state.start.exchange or not is_new:
        await loop.in_store(partial(resent_messages.take_up, loop.context.store, state.exchange))
    try:
        yield
    except (Exception, asyncio.CancelledError, KeyboardInterrupt):
        await _leave_word(loop)
        raise
    await _leave_word(loop)


async def _leave_word(loop: Loop) -> None:
    state, store = loop.state, loop.context.store

    def note_if_written() -> None:
        records = store.calls(scope=state.scope, exchange=state.exchange)
        if any(record.sequence and record.may_have_taken_effect for record in records):
            resent_messages.note_failure(store, _message_of(state.start), state.exchange, state.scope)

    if state.status not in ("completed", "paused"):
        with suppress(JournalError):  # The caller must hear of the run's own failure.
            await loop.in_store(note_if_written)


def _message_of(start: Start) -> str:
    texts = [text_of(message.get("content") or "") for message in start.messages[-2:]]
    return digest({"": [start.caller, start.tenant, start.some_tools, start.previous, len(start.messages), texts]})


def _can_write(settings: ExecutorSettings) -> bool:
    return not all(tool.is_read for tool in settings.all_tools())
