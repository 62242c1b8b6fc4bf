"""Gives a paused run its `plan`."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

from toolrail.agent.run import Run
from toolrail.execution.review.plans import plan_of_run
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.runtime.backends import Backend

T = TypeVar("T")


async def with_plan(run: Run[T], store: Store, backend: Backend) -> Run[T]:
    """The store is asked only if a call waits that the model did not make itself."""
    if all(CallKey(call.call_key).run() == run.id for call in run.pending):
        return run
    return replace(run, plan=await store.access(backend, partial(plan_of_run, store, run.id)))
