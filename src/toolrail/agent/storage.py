"""A run's steps in the journal. Each position is written once, so of two processes on one run only one advances it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from toolrail.agent.run import Run
from toolrail.agent.state import State
from toolrail.agent.steps import Halt, Start, Step, dump_step, load_step
from toolrail.errors import JournalError, NotFoundError
from toolrail.runtime.backends import Backend

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


def load_state(journal: Journal | None, run_id: str) -> State:
    steps = [load_step(body) for body in journal.steps(run_id)] if journal else []
    if not steps:
        raise NotFoundError(f"There is no run {run_id!r}. With no journal, only this executor's paused runs are kept.")
    assert isinstance(steps[0], Start)
    state = State(run_id, steps[0])
    for step in steps[1:]:
        state.apply(step)
    return state


def load_run(journal: Journal, run_id: str) -> Run[str]:
    """A stored run, without its agent. A typed output stays JSON text."""
    return load_state(journal, run_id).to_run()


def store_state(journal: Journal, state: State, root: str | None = None) -> bool:
    """Store a run that the journal does not have. False if its id is taken."""
    prompt: Any = state.start.messages[-1]["content"]
    first, *rest = map(dump_step, state.steps)
    if not journal.create_run(state.id, first, caller=state.start.caller, root=root, title=str(prompt)):
        return False
    return not rest or journal.append(state.id, 1, rest, state.status)


async def commit(journal: Journal, state: State, steps: tuple[Step, ...], backend: Backend) -> bool:
    """Add `steps`. If another process has added its own, take those instead and return False."""
    last = steps[-1] if isinstance(steps[-1], Halt) else Halt("running")
    bodies, keys = list(map(dump_step, steps)), [pending.key for pending in last.pending]
    if not await backend.blocking(partial(journal.append, state.id, len(state.steps), bodies, last.status, keys)):
        if not await catch_up(journal, state, backend):
            raise JournalError(f"Run {state.id} has been pruned.")
        return False
    for step in steps:
        state.apply(step)
    return True


async def catch_up(journal: Journal, state: State, backend: Backend) -> bool:
    """Whether the journal had steps that `state` lacked."""
    bodies = await backend.blocking(partial(journal.steps, state.id, len(state.steps)))
    for body in bodies:
        state.apply(load_step(body))
    return bool(bodies)
