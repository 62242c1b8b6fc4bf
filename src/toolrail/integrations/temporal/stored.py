"""What clients and workers both ask of the journal."""

from typing import Any

from toolrail.agent.agent import Agent
from toolrail.errors import NotFoundError, UsageError
from toolrail.journal.store import Journal


def journal_of(agent: Agent[Any]) -> Journal:
    if agent.executor.journal is None:
        raise UsageError("Runs on Temporal need a journal that clients and workers share: pass journal= or --journal.")
    return agent.executor.journal


def is_waiting(journal: Journal, run_id: str) -> bool:
    """Tell whether the run is paused, and nothing that it waits for has been answered or has expired since."""
    run = journal.run(run_id)
    if run is None:
        raise NotFoundError(f"There is no run {run_id!r}.")
    return run.status == "paused" and not run.is_due(journal.now())
