"""An outermost run's part in `resent_messages`."""

from contextlib import suppress
from functools import partial

from toolrail.agent.loop import Loop
from toolrail.errors import JournalError
from toolrail.execution import resent_messages
from toolrail.execution.settings import ExecutorSettings


async def join_failed_run(loop: Loop) -> None:
    """Put a new run that follows no other into the exchange of a failed run of the same message, if there is one."""
    start = loop.state.start
    if start.scope or not _takes_part(loop):
        return
    failure = await loop.in_store(partial(resent_messages.find_failure, loop.context.store, _name_message(loop)))
    if failure:
        start.scope, start.exchange = failure.scope, failure.exchange


async def note_end(loop: Loop, is_new: bool) -> None:
    """Note whether the user has had an answer, now that this process has stopped work on a run."""
    state = loop.state
    if state.status == "paused" or not _takes_part(loop):
        return
    with suppress(JournalError):  # The run's own end matters more to its caller.
        if state.status != "completed":
            await loop.in_store(partial(_note_failure, loop))
        elif state.start.exchange or not is_new:
            await loop.in_store(partial(resent_messages.note_answer, loop.context.store, state.exchange))


def _note_failure(loop: Loop) -> None:
    state, store = loop.state, loop.context.store
    records = store.calls(scope=state.scope, exchange=state.exchange)
    if any(record.sequence and record.may_have_taken_effect for record in records):
        resent_messages.note_failure(store, _name_message(loop), state.exchange, state.scope)


def _takes_part(loop: Loop) -> bool:
    start = loop.state.start
    return start.caller is not None and start.conversation is None and loop.context.root.derive(_can_write)


def _name_message(loop: Loop) -> str:
    """Of a history, its length and its last message will do."""
    start = loop.state.start
    assert start.caller is not None
    latest = [message.get("content") for message in start.messages[-2:]]
    content = [start.system_prompt, start.some_tools, start.previous, len(start.messages), latest]
    pinned = {name: value for name, value in start.pinned.items() if value}
    return resent_messages.name_message(start.caller, start.tenant, pinned, content)


def _can_write(settings: ExecutorSettings) -> bool:
    return not all(tool.is_read for tool in settings.all_tools())
