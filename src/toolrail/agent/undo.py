"""`Agent.undo`: taking back the writes of a stored run."""

from functools import partial

from toolrail.agent.loop import Loop
from toolrail.execution.undo import UndoReport, undo_writes
from toolrail.journal.lifecycle import Approved
from toolrail.utils.checks import require_name


async def undo_run(loop: Loop, by: str | None) -> UndoReport:
    executor = loop.settings.executor
    assert executor.journal
    if by is not None:
        require_name("by", by)
    await loop.cancel(even_at_a_limit=True)  # Given more room, its model would build on the writes.
    records = await loop.backend.blocking(partial(executor.journal.calls, run_id=loop.state.id))
    loop.context.history.load(records)
    return await undo_writes(records, executor.settings, loop.context, loop.backend, Approved(by))
