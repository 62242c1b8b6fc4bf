"""A run's steps in the store."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from toolrail.agent.state.run_state import NO_PAST, Past, RunState
from toolrail.agent.state.steps import Results, Start, Step, Turn, dump_step, load_step
from toolrail.calls import ToolResult
from toolrail.errors import NotFoundError
from toolrail.journal.interface import StepWriter, Store
from toolrail.journal.recent import MIN_ITEMS
from toolrail.journal.serialization import output_of
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.journal.conversations import Link
    from toolrail.journal.store import Journal

HELD_CHARACTERS = 16_000_000
"""Once a run has had this much of results that were capped, it leaves further ones in the journal."""
_UNDER_WAY = (Turn, Results)
"""These need not wait for the disk. A write's claim does, as does a halt, and each takes the earlier steps along."""


class _KeptPast(NamedTuple):
    stamp: object
    past: Past
    messages: bytes
    """They are packed, since whoever gets a run may change its messages in place."""


def load_state(store: Store, run_id: str) -> RunState:
    """Load a run, after the conversation that it continues."""
    bodies = store.steps(run_id)
    if not bodies:
        hint = "" if store.is_journal else " With no journal, only runs that can be resumed are kept."
        raise NotFoundError(f"There is no run {run_id!r}.{hint}")
    # Only a journal keeps conversations.
    past = _past_before(cast("Journal", store), run_id, bodies[0]) if bodies[0].get("previous") else NO_PAST
    return _fold(run_id, _load_all(bodies, store), past)


def _past_before(journal: Journal, run_id: str, start: JsonObject) -> Past:
    """Load what the earlier runs leave to this one. Most often the last message has loaded all but one of them.

    A run that has been followed changes only by erasure or pruning, which take the runs after it too. So a past holds
    for as long as the first step of the run that it leads to is as it was.
    """
    previous, stamp = start["previous"], (start.get("at"), start.get("is_erased"))
    kept: _KeptPast | None = journal.recent.values.get(("past", run_id))
    if kept and kept.stamp == stamp:
        return replace(kept.past, messages=marshal.loads(kept.messages))
    is_one_behind = kept is None and ("past", previous) in journal.recent.values
    past = Past.of([load_state(journal, previous)] if is_one_behind else load_chain(journal, previous))
    if len(past.messages) >= MIN_ITEMS:
        kept = _KeptPast(stamp, replace(past, messages=[]), marshal.dumps(past.messages))
        journal.recent.keep({("past", run_id): kept}, len(kept.messages))
    return past


def load_chain(journal: Journal, run_id: str) -> list[RunState]:
    """Load each run of the conversation that ends in this one, oldest first, with only its own messages."""
    chain = journal.conversations.steps_up_to(run_id)
    return [_fold(id, list(map(load_step, bodies)), NO_PAST) for id, bodies in chain]


def load_steps(store: Store, run_id: str, start: int = 0) -> list[Step]:
    return _load_all(store.steps(run_id, start), store)


def _load_all(bodies: Iterable[JsonObject], store: Store) -> list[Step]:
    steps = map(load_step, bodies)
    return [_with_stored_outputs(step, store) if isinstance(step, Results) else step for step in steps]


def origin_of(store: Store, run_id: str) -> str | None:
    """Read `Start.origin`."""
    steps = store.steps(run_id)
    return steps[0].get("origin") if steps else None


def store_state(state: RunState, root: str | None, store: Store, link: Link | None = None) -> bool:
    """Store a run that the store does not have. False if its id, or its place in a conversation, is taken."""
    start = state.start
    origin = {"caller": start.caller, "tenant": start.tenant, "root": root, "link": link}
    return store.create_run(state.id, _writers(state.steps), start.text, **origin)


def forget_secrets(store: Store, state: RunState, without_secrets: Callable[[Any], Any]) -> None:
    """Mask the secret arguments in the stored messages of a run that has ended for good."""
    for number, step in enumerate(state.steps):
        if isinstance(step, Turn) and step.masked:
            masked = replace(step, message=without_secrets(step.message), calls=step.shown_calls)
            store.rewrite_step(state.id, number, partial(dump_step, masked))
    messages = list(map(without_secrets, state.start.messages))
    if messages != state.start.messages:  # They came as its `history=`.
        store.rewrite_step(state.id, 0, partial(dump_step, replace(state.start, messages=messages)))


def append(
    store: Store, state: RunState, root: str, start: int, steps: Sequence[Step], **columns: Any
) -> Sequence[Step] | None:
    """Store steps after the first `start`, and give them as `state` should keep them. None if another came first."""
    may_lag = bool(steps) and isinstance(steps[-1], _UNDER_WAY)
    if not store.append(state.id, root, start, _writers(steps), may_lag, **columns):
        return None
    live = steps[0] if steps else None
    if not (store.is_journal and state.capped_characters >= HELD_CHARACTERS and isinstance(live, Results)):
        return steps
    stored = load_steps(store, state.id, start)[0]
    assert isinstance(stored, Results)
    large = {position: result for position, result in stored.results.items() if result.details.whole_id}
    for position, result in large.items():
        result.arguments = live.results[position].arguments  # With their declared types.
    return [Results({**live.results, **large}), *steps[1:]]


def _writers(steps: Iterable[Step]) -> list[StepWriter]:
    return [partial(dump_step, step) for step in steps]


class _StoredResult(ToolResult):
    """A capped result whose `output` is read from the journal each time that it is asked for."""

    __slots__ = ("_load",)

    def __getattr__(self, name: str) -> Any:
        if name != "output":
            raise AttributeError(name)
        return self._load()

    def __reduce__(self) -> Any:
        return ToolResult, tuple(getattr(self, field.name) for field in fields(self))


def _with_stored_outputs(step: Results, store: Store) -> Results:
    def stored(result: ToolResult, text_id: str) -> ToolResult:
        new: Any = _StoredResult(*(getattr(result, field.name) for field in fields(result)))
        del new.output
        new._load = lambda: output_of(store.text(text_id) or result.content, result.details.is_json)
        return new  # type: ignore[no-any-return]

    capped = ((position, result, result.details.whole_id) for position, result in step.results.items())
    return Results({position: stored(result, id) if id else result for position, result, id in capped})


def _fold(run_id: str, steps: Iterable[Step], past: Past) -> RunState:
    start, *rest = steps
    assert isinstance(start, Start)
    state = RunState(run_id, start, past)
    for step in rest:
        state.apply(step)
    return state
