"""Joins a new run to a conversation in the journal, without ever forking it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from toolrail.agent.conversations.continuation import exchange_left_open
from toolrail.agent.conversations.prompts import added_prompt, set_prompts
from toolrail.agent.loop import Loop
from toolrail.agent.options import RunOptions
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, run_id_of
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import Past
from toolrail.agent.state.steps import Superseded
from toolrail.errors import ConversationBusyError, NotFoundError, UsageError
from toolrail.utils.checks import require, require_name

if TYPE_CHECKING:
    from toolrail.journal.conversations import Link
    from toolrail.journal.store import Journal


async def join(loop: Loop, options: RunOptions, open_run: Callable[[str], Awaitable[Loop]]) -> Link | None:
    """Put the conversation so far before a new run's prompt, and give the run's place in it, if it has one."""
    name, previous, number = options.get("conversation"), options.get("previous_run_id"), 0
    if name is None and previous is None:
        return None
    from toolrail.journal.conversations import Link

    state, start, journal = loop.state, loop.state.start, loop.settings.executor.journal
    if journal is None:
        raise UsageError("A conversation is kept in the journal: pass journal= to the ToolExecutor, or use history=.")
    owner = start.caller, start.tenant
    if name is not None:
        require_name("conversation", name)
        require(previous is None, "Give conversation or previous_run_id, not both")
        latest = await loop.backend.blocking(partial(journal.conversations.get, name, *owner))
        if latest:
            previous, number = latest.run_id, latest.number + 1
    if previous is not None:
        require(state.task == 0, "history= can begin a conversation, but this one has begun")
        earlier = await open_run(run_id_of(previous))
        theirs = earlier.state.start
        if (theirs.caller, theirs.tenant) != owner:
            raise NotFoundError(f"This caller has no run {earlier.state.id!r}.")
        if name is None and theirs.conversation is not None:
            name = theirs.conversation
            latest = await loop.backend.blocking(partial(journal.conversations.get, name, *owner))
            if not latest or latest.run_id != earlier.state.id:
                raise ConversationBusyError(
                    f"The conversation {name!r} has moved on from that run.", latest.run_id if latest else None
                )
            number = latest.number + 1
        await _retire(earlier, journal)
        if options.get("system_prompt") is None:
            own = loop.settings.system_prompt
            set_prompts(start, own, added_prompt(earlier.state.start, own))
        start.scope = earlier.state.scope
        start.previous, state.past = earlier.state.id, Past.of([earlier.state])
        if earlier.state.status != "completed":
            start.exchange = earlier.state.exchange
        elif name is None:  # A conversation with a name has no branches.
            start.exchange = await loop.in_store(partial(exchange_left_open, journal, start.scope, state.past.messages))
        state.refold()
    start.conversation = name
    return Link(start.previous, name, number)


async def _retire(earlier: Loop, journal: Journal) -> None:
    """Make sure that a run never resumes behind the back of the one that is to follow it."""
    state = earlier.state
    if state.status == "failed":
        await earlier.cancel()
    elif state.status in RESUMABLE:
        advice = "Let it end, resume it or cancel it"
        raise ConversationBusyError(f"The previous run, {state.id}, is {state.status}. {advice}.", state.id)
    elif state.status in AT_A_LIMIT and not state.is_superseded:
        mark = partial(storage.append, journal, state, state.id, len(state.steps), [Superseded()])
        if not await earlier.backend.blocking(mark):
            raise ConversationBusyError(f"The previous run, {state.id}, has just changed. Try again.", state.id)
        await earlier.forget_secrets()
