"""A script's plain reads. They need no claim, so they run unrecorded, and it is their answers that are kept."""

from collections.abc import Sequence
from dataclasses import replace

from toolrail.calls import ToolResult
from toolrail.execution.batch import Batch
from toolrail.execution.call import Call
from toolrail.execution.pipeline import run_call
from toolrail.scripts.limits import MAX_PARALLEL


async def run_reads(children: Sequence[Call]) -> list[ToolResult]:
    """Run reads, several at a time, and give their whole results."""
    for child in children:
        child.attempt.identity, child.key = child.identity, None
        if child.tool.needs:
            child.tool.require_dependencies(child.context.deps)
    if len(children) == 1:
        return [_whole(children[0].as_result(await run_call(children[0])))]
    results: list[ToolResult] = []
    for start in range(0, len(children), MAX_PARALLEL):
        wave = children[start : start + MAX_PARALLEL]
        batch = Batch(wave, wave[0].context, wave[0].backend, parallel=True)
        await batch.run()
        results += (_whole(batch.results[position]) for position in range(len(wave)))
    return results


def _whole(result: ToolResult) -> ToolResult:
    if (whole := result.details.whole) is None:
        return result
    return replace(result, content=whole, details=result.details._replace(whole=None))
