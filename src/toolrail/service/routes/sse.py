"""Events as a stream of server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from toolrail.rendering import as_json
from toolrail.service.errors import as_problem
from toolrail.service.timeline import Events
from toolrail.spec import JsonObject

KEEPALIVE_SECONDS = 15
DOCUMENT: JsonObject = {"content": {"text/event-stream": {}}}

_HEADERS = {"X-Accel-Buffering": "no"}


def event_stream(events: Events) -> EventSourceResponse:
    """Stream the service's own events, each named by its type."""
    return EventSourceResponse(_encode(events, is_named=True), headers=_HEADERS)


def data_stream(events: Events, headers: Mapping[str, str] = {}, last_line: str | None = None) -> EventSourceResponse:
    """Stream another protocol's events, which have no names."""
    return EventSourceResponse(_encode(events, is_named=False, last_line=last_line), headers={**_HEADERS, **headers})


async def _encode(events: Events, is_named: bool, last_line: str | None = None) -> AsyncIterator[bytes]:
    """Write events, with comments in between that keep proxies from hanging up.

    The status has been sent by now, so a failure is a last event.
    """
    while True:
        coming = asyncio.ensure_future(anext(events, None))
        try:
            while not (await asyncio.wait([coming], timeout=KEEPALIVE_SECONDS))[0]:
                yield KEEPALIVE_COMMENT
            event = coming.result()
            if event is None:
                break
        except Exception as error:
            problem = as_problem(error)
            event = {"type": "error", "status": problem.status, "error": problem.body}
        finally:
            coming.cancel()
        yield format_sse_event(event=event["type"] if is_named else None, data_str=as_json(event))
    if last_line:
        yield format_sse_event(data_str=last_line)
