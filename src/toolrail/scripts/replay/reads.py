"""A script's plain reads. They need no claim, so they run unrecorded, and it is their answers that are kept."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from toolrail.calls import ToolResult
from toolrail.execution.batch import Batch
from toolrail.execution.call import Call, with_details
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.pipeline import run_attempt
from toolrail.execution.stored_form import new_record
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_result, with_types
from toolrail.scripts.limits import MAX_PARALLEL


class Read(NamedTuple):
    """A read that has been made, with its whole result."""

    call: Call
    result: ToolResult

    def as_stored(self) -> tuple[CallRecord, lifecycle.Read]:
        without_files = replace(self.result, media=())  # A script gets no files.
        return new_record(self.call), lifecycle.Read(dump_result(without_files))


async def run_reads(children: Sequence[Call]) -> list[Read]:
    """Run reads, several at a time."""
    for child in children:
        child.tool.require_dependencies(child.context.deps)
    children = [child._replace(is_recorded=False) for child in children]
    if len(children) == 1:  # Most come alone, and a batch would cost as much as the read.
        attempt = Attempt(children[0])
        outcome = await run_attempt(attempt)
        return [_whole_read(attempt.call, attempt.call.as_result(outcome))]
    reads: list[Read] = []
    for start in range(0, len(children), MAX_PARALLEL):
        wave = children[start : start + MAX_PARALLEL]
        batch = Batch(wave, wave[0].context, wave[0].backend, parallel=True)
        await batch.run()
        reads += (_whole_read(batch.attempts[position].call, batch.results[position]) for position in range(len(wave)))
    return reads


def _whole_read(call: Call, result: ToolResult) -> Read:
    """A script gets the text that the executor has capped for a model."""
    if result.details.whole is not None:
        result = with_details(replace(result, content=result.details.whole), whole=None)
    return Read(call, with_types(result))
