"""A run's steps in the journal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from toolrail.agent.state.run_state import NO_PAST, Past, State
from toolrail.agent.state.steps import Results, Start, Step, dump_step, load_step
from toolrail.calls import ToolResult
from toolrail.errors import NotFoundError
from toolrail.journal.serialization import output_of

if TYPE_CHECKING:
    from toolrail.journal.conversations import Link
    from toolrail.journal.store import Journal

HELD_CHARACTERS = 16_000_000
"""Once a run holds this much of results that were capped, it leaves further ones in the journal."""


def load_state(journal: Journal | None, run_id: str) -> State:
    """Load a run, after the conversation that it continues."""
    steps = load_steps(journal, run_id) if journal else []
    if not (journal and steps):
        hint = "" if journal and journal.is_durable else " With no journal, only runs that can be resumed are kept."
        raise NotFoundError(f"There is no run {run_id!r}.{hint}")
    assert isinstance(steps[0], Start)
    earlier = load_chain(journal, steps[0].previous) if steps[0].previous else ()
    return _fold(run_id, steps, Past.of(earlier))


def load_chain(journal: Journal, run_id: str) -> list[State]:
    """Load each run of the conversation that ends in this one, oldest first, with only its own messages."""
    chain = journal.conversations.steps_up_to(run_id)
    return [_fold(id, list(map(load_step, bodies)), NO_PAST) for id, bodies in chain]


def load_steps(journal: Journal, run_id: str, start: int = 0) -> list[Step]:
    steps = [load_step(body) for body in journal.steps(run_id, start)]
    return [_with_stored_outputs(step, journal) if isinstance(step, Results) else step for step in steps]


def store_state(state: State, root: str | None, journal: Journal, link: Link | None = None) -> bool:
    """Store a run that the journal does not have. False if its id, or its place in a conversation, is taken."""
    start, steps = state.start, list(map(dump_step, state.steps))
    return journal.create_run(state.id, steps, start.text, link, caller=start.caller, tenant=start.tenant, root=root)


def append(
    journal: Journal, state: State, root: str, start: int, steps: Sequence[Step], **columns: Any
) -> Sequence[Step] | None:
    """Store steps after the first `start`, and give them as `state` should keep them. None if another came first."""
    if not journal.append(state.id, root, start, list(map(dump_step, steps)), **columns):
        return None
    if state.held_characters < HELD_CHARACTERS or not (steps and isinstance(live := steps[0], Results)):
        return steps
    stored = load_steps(journal, state.id, start)[0]
    assert isinstance(stored, Results)
    large = {position: result for position, result in stored.results.items() if result.details.whole_id}
    for position, result in large.items():
        result.arguments = live.results[position].arguments  # With their declared types.
    return [Results({**live.results, **large}), *steps[1:]]


class _StoredResult(ToolResult):
    """A capped result whose `output` is read from the journal each time that it is asked for."""

    __slots__ = ("_load",)

    def __getattr__(self, name: str) -> Any:
        if name != "output":
            raise AttributeError(name)
        return self._load()

    def __reduce__(self) -> Any:
        return ToolResult, tuple(getattr(self, field.name) for field in fields(self))


def _with_stored_outputs(step: Results, journal: Journal) -> Results:
    def stored(result: ToolResult, text_id: str) -> ToolResult:
        new: Any = _StoredResult(*(getattr(result, field.name) for field in fields(result)))
        del new.output
        new._load = lambda: output_of(journal.text(text_id) or result.content, result.details.is_json)
        return new  # type: ignore[no-any-return]

    capped = ((position, result, result.details.whole_id) for position, result in step.results.items())
    return Results({position: stored(result, id) if id else result for position, result, id in capped})


def _fold(run_id: str, steps: Iterable[Step], past: Past) -> State:
    start, *rest = steps
    assert isinstance(start, Start)
    state = State(run_id, start, past)
    for step in rest:
        state.apply(step)
    return state
