"""Runs on Temporal, which does the queueing, the failover and the waiting. The run itself stays in the journal."""

from toolrail.utils.extras import needs_extra

with needs_extra("temporal"):
    from temporalio.service import TLSConfig

    from toolrail.integrations.temporal.runs import TemporalRuns, TemporalUnavailableError
    from toolrail.integrations.temporal.worker import work

__all__ = ["TLSConfig", "TemporalRuns", "TemporalUnavailableError", "work"]
