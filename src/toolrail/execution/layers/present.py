"""Times a call, and caps its result. That comes after middleware, which must see a secret whole to take it out."""

from time import perf_counter

from toolrail.calls import ToolResult
from toolrail.execution.call import Call, Handler, Outcome
from toolrail.execution.settings import BoundTool


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    limit = tool.settings.max_content

    async def present(call: Call) -> Outcome:
        start = perf_counter()
        outcome = await inner(call)
        if isinstance(outcome, ToolResult):
            if len(outcome.content) > limit or outcome.details.notes:
                outcome = call.for_the_model(outcome)
            outcome.seconds = perf_counter() - start
        return outcome

    return present
