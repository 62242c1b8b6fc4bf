"""A run's steps in the journal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from toolrail.agent.state import State
from toolrail.agent.steps import Start, Step, dump_step, load_step
from toolrail.errors import NotFoundError

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


def load_state(journal: Journal | None, run_id: str) -> State:
    steps = load_steps(journal, run_id) if journal else []
    if not steps:
        hint = "" if journal and journal.is_durable else " With no journal, only this executor's paused runs are kept."
        raise NotFoundError(f"There is no run {run_id!r}.{hint}")
    assert isinstance(steps[0], Start)
    state = State(run_id, steps[0])
    for step in steps[1:]:
        state.apply(step)
    return state


def load_steps(journal: Journal, run_id: str, start: int = 0) -> list[Step]:
    return [load_step(body) for body in journal.steps(run_id, start)]


def store_state(state: State, root: str | None, journal: Journal) -> bool:
    """Store a run that the journal does not have. False if its id is taken."""
    start = state.start
    steps, title = list(map(dump_step, state.steps)), str(start.messages[-1]["content"])
    return journal.create_run(state.id, steps, title, caller=start.caller, tenant=start.tenant, root=root)


def append(journal: Journal, state: State, root: str, steps: Sequence[Step], **columns: Any) -> bool:
    """Store steps after those that `state` has. False if another process has added its own."""
    return journal.append(state.id, root, len(state.steps), list(map(dump_step, steps)), **columns)
