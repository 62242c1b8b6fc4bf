"""Iterating, sync or async, over what a coroutine reports while it runs."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolrail.runtime.backends import LOOP, Backend, PortalBackend, call_on
from toolrail.runtime.interrupts import guarded
from toolrail.runtime.portal import Portal, watch_collector


class _Marker(Future[None]):
    """A marker is posted among the items, and is done once the reader has come to it."""


@dataclass(frozen=True, slots=True)
class Channel:
    """The way from the work to whoever iterates over its stream."""

    post: Callable[[Any], None]
    """Sends one item. It is safe from any thread, and never waits."""

    async def drained(self) -> None:
        """Wait until the reader asks for more, so that work does not run on behind one who has walked away."""
        marker = _Marker()
        self.post(marker)
        await LOOP.wait(marker, None)


Work = Callable[[Backend, Channel], Coroutine[Any, Any, None]]


def stream(work: Work) -> Generator[Any, None, None]:
    """Run `work` on the background loop, and yield what it posts. Closing or dropping the generator cancels it."""
    watch_collector()
    portal: Portal[None] = Portal()
    job = portal.job
    items = portal.serve(partial(work, PortalBackend(portal), Channel(portal.post)))
    try:
        for item in items:
            if isinstance(item, _Marker):
                guarded(partial(item.set_result, None))
            else:
                yield item
    except KeyboardInterrupt as interrupt:
        items.close()
        cancellation = job.exception() if job.done() else None
        if cancellation:
            # The work has left its run on the cancellation, and the caller looks for it on the interruption.
            vars(interrupt).update(vars(cancellation))
        raise
    finally:
        items.close()
    job.result()


async def astream(work: Work) -> AsyncGenerator[Any, None]:
    """Run `work` as a task, and yield what it posts. Closing the generator cancels it."""
    queue: asyncio.Queue[Any] = asyncio.Queue()
    post = partial(call_on, asyncio.get_running_loop(), queue.put_nowait)
    task = asyncio.create_task(work(LOOP, Channel(post)))
    task.add_done_callback(post)
    try:
        while True:
            item = await queue.get()
            if item is task:
                break
            if isinstance(item, _Marker):
                item.set_result(None)
            else:
                yield item
    finally:
        if task.cancel():
            await asyncio.wait([task])
    task.result()
