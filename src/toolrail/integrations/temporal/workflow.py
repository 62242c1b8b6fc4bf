"""The workflow of one run. It knows only the run's id, so its history grows with pauses and not with turns.

Open workflows are replayed by newer workers: guard any change to the order of its commands with `workflow.patched`.
"""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE = "toolrail.advance"
"""The activity that works on a run until it pauses or ends, and returns its status."""
WATCH = "toolrail.watch"
"""The activity that succeeds only once a paused run can resume."""

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
"""A worker that is silent for this long loses its runs to the others."""

FIRST_LOOK, LAST_LOOK = timedelta(seconds=5), timedelta(minutes=10)
"""The wait between two looks at a paused run doubles from the one to the other."""

_UNTIL_IT_WORKS = RetryPolicy(maximum_interval=timedelta(seconds=15))
_EVER_LESS_OFTEN = RetryPolicy(initial_interval=FIRST_LOOK, maximum_interval=LAST_LOOK)


@workflow.defn(name="toolrail.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> str:
        while True:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(run_id)
            self._woken = False  # Cleared first: a wake that comes during the work is for a change that it may miss.
            status: str = await workflow.execute_activity(
                ADVANCE,
                run_id,
                start_to_close_timeout=timedelta(days=365),  # Temporal demands one. The heartbeat is the real limit.
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_UNTIL_IT_WORKS,
            )
            if self._woken:
                continue
            if status != "paused":
                return status
            await self._wait_for_decision(run_id)

    async def _wait_for_decision(self, run_id: str) -> None:
        """A wake can be lost to a crash, so the journal is watched too. An activity's retries add no history."""
        watch = workflow.start_activity(
            WATCH, run_id, start_to_close_timeout=HEARTBEAT_TIMEOUT, retry_policy=_EVER_LESS_OFTEN
        )
        await workflow.wait_condition(lambda: self._woken or watch.done())
        watch.cancel()
        await asyncio.gather(watch, return_exceptions=True)
        if not self._woken:
            await workflow.sleep(1)  # Were the run to pause again as it was, the two activities must not spin.
