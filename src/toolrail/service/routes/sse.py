"""Events as a stream of server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.types import Receive, Scope, Send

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


class WatchedStream(EventSourceResponse):
    """Streams a front end's unnamed events, and calls `on_hang_up` if the client leaves before their end."""

    def __init__(
        self,
        events: Events,
        on_hang_up: Callable[[], None],
        headers: Mapping[str, str] = {},
        last_line: str | None = None,
    ) -> None:
        super().__init__(_encode(events, is_named=False, last_line=last_line), headers={**_HEADERS, **headers})
        self._on_hang_up = on_hang_up

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette listens only on older servers. On others it would notice at the next event, after the write began.
        streaming = asyncio.create_task(self.stream_response(send))
        listening = asyncio.create_task(self.listen_for_disconnect(receive))
        try:
            await asyncio.wait([streaming, listening], return_when=asyncio.FIRST_COMPLETED)
            if not streaming.done() or isinstance(streaming.exception(), OSError):
                self._on_hang_up()
            else:
                streaming.result()
        finally:
            streaming.cancel()
            listening.cancel()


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
