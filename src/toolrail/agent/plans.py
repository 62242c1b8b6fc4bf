"""Gives a paused run its `plan`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from toolrail.agent.run import Run
from toolrail.execution.review.plans import plan_of_run
from toolrail.journal.keys import CallKey
from toolrail.runtime.backends import Backend

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

T = TypeVar("T")


async def with_plan(run: Run[T], journal: Journal | None, backend: Backend) -> Run[T]:
    """The journal is asked only if a call waits that the model did not make itself."""
    keys = (CallKey(call.call_key) for call in run.pending)
    if not (journal and any(key.ancestor_under(run.id, 2) != key for key in keys)):
        return run
    return replace(run, plan=await backend.blocking(partial(plan_of_run, journal, run.id)))
