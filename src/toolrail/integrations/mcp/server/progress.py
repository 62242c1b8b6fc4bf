"""A running call's progress, as MCP notifications."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp.server.session import ServerSession

from toolrail.events import CallEvent, Progress
from toolrail.runtime.backends import call_on

_BACKLOG = 256
_STEP = 1e-6


@asynccontextmanager
async def reporting(session: ServerSession) -> AsyncIterator[Callable[[CallEvent], None]]:
    """Yield an `on_event` that forwards progress. A slow client misses reports, and never holds up the tool."""
    loop = asyncio.get_running_loop()
    sender, receiver = anyio.create_memory_object_stream[Progress](_BACKLOG)

    def offer(event: Progress) -> None:
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError, anyio.BrokenResourceError):
            sender.send_nowait(event)

    def on_event(event: CallEvent) -> None:
        if isinstance(event, Progress):
            call_on(loop, offer, event)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_forward, receiver, session)
        with sender:
            yield on_event
            await anyio.lowlevel.checkpoint()  # The last report may still be on its way to `offer`.


async def _forward(events: MemoryObjectReceiveStream[Progress], session: ServerSession) -> None:
    done = -_STEP
    with events:
        async for event in events:
            done = max(done + _STEP, event.done or 0)  # The protocol wants it to rise with every report.
            await session.report_progress(done, event.total, event.message or None)
