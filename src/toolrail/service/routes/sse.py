"""Events as a stream of server-sent events."""

import asyncio
from collections.abc import AsyncIterator

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from toolrail.rendering import as_json
from toolrail.service.problems import as_problem
from toolrail.service.timeline import Events
from toolrail.spec import JsonObject

KEEPALIVE_SECONDS = 15
DOCUMENT: JsonObject = {"content": {"text/event-stream": {}}}


def event_stream(events: Events) -> EventSourceResponse:
    return EventSourceResponse(_encode(events), headers={"X-Accel-Buffering": "no"})


async def _encode(events: Events) -> AsyncIterator[bytes]:
    """The status has been sent by now, so a failure is a last event. Comments keep proxies from hanging up."""
    while True:
        coming = asyncio.ensure_future(anext(events, None))
        try:
            while not (await asyncio.wait([coming], timeout=KEEPALIVE_SECONDS))[0]:
                yield KEEPALIVE_COMMENT
            if (event := coming.result()) is None:
                return
        except Exception as error:
            problem = as_problem(error)
            event = {"type": "error", "status": problem.status, "error": problem.body}
        finally:
            coming.cancel()
        yield format_sse_event(event=event["type"], data_str=as_json(event))
