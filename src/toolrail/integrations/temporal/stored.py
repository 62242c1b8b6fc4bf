"""What clients and workers both ask of the journal."""

from typing import Any

from toolrail.agent.agent import Agent
from toolrail.agent.storage import load_run
from toolrail.errors import UsageError
from toolrail.journal.records import UNSETTLED
from toolrail.journal.store import Journal


def journal_of(agent: Agent[Any]) -> Journal:
    if agent.executor.journal is None:
        raise UsageError("Runs on Temporal need a journal that clients and workers share: pass journal= or --journal.")
    return agent.executor.journal


def waits_for_a_person(journal: Journal, run_id: str) -> bool:
    """Whether the run is paused, and none of the calls that it paused on has been decided since."""
    run = load_run(journal, run_id)
    if run.status != "paused":
        return False
    unsettled = [record.pending for record in journal.calls(states=UNSETTLED, run_id=run_id)]
    # An approved call keeps its key while it runs, so the key alone does not tell.
    return {(call.key, call.waits_for) for call in run.pending} <= {(call.key, call.waits_for) for call in unsettled}
