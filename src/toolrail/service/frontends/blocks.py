"""Marking where each stretch of the model's text or reasoning begins and ends, as both protocols need."""

from contextlib import aclosing
from secrets import token_hex

from toolrail.service.errors import as_problem
from toolrail.service.timeline import Events

_STREAMED = ("text", "reasoning")


async def in_blocks(events: Events) -> Events:
    """Give each stretch an `id`, a `*_start` and a `*_end`. A failure becomes a last event of the type `error`."""
    kind = block = None
    try:
        async with aclosing(events):
            async for event in events:
                if kind and event["type"] != kind:
                    yield {"type": f"{kind}_end", "id": block}
                    kind = None
                if not kind and event["type"] in _STREAMED:
                    kind, block = event["type"], token_hex(8)
                    yield {"type": f"{kind}_start", "id": block}
                yield event | {"id": block} if kind else event
    except Exception as error:
        if kind:
            yield {"type": f"{kind}_end", "id": block}
        problem = as_problem(error).body
        yield {"type": "error", "code": problem["type"], "detail": problem["detail"]}
