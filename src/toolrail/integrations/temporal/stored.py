"""What clients and workers both ask of the journal."""

from typing import Any

from toolrail.agent.agent import Agent
from toolrail.errors import NotFoundError, UsageError
from toolrail.journal.records import RunRecord
from toolrail.journal.store import Journal


def journal_of(agent: Agent[Any]) -> Journal:
    if agent.executor.journal is None:
        raise UsageError("Runs on Temporal need a journal that clients and workers share: pass journal= or --journal.")
    return agent.executor.journal


def stored_run(journal: Journal, run_id: str) -> RunRecord:
    if run := journal.run(run_id):
        return run
    raise NotFoundError(f"The journal has no run {run_id!r}.")
