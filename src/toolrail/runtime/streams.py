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
    pass


@dataclass(frozen=True, slots=True)
class Channel:
    """To whoever iterates."""

    post: Callable[[Any], None]
    """Safe from any thread, and never waits."""

    async def drained(self) -> None:
        """Wait until the reader asks for more, so that work does not run on behind one who has walked away."""
        self.post(marker := _Marker())
        await LOOP.wait(marker, None)


Work = Callable[[Backend, Channel], Coroutine[Any, Any, None]]


def stream(work: Work) -> Generator[Any, None, None]:
    """Closing or dropping the generator cancels the work."""
    watch_collector()
    portal: Portal[None] = Portal()
    job, items = portal.job, portal.serve(partial(work, PortalBackend(portal), Channel(portal.post)))
    try:
        for item in items:
            if isinstance(item, _Marker):
                guarded(partial(item.set_result, None))
            else:
                yield item
    except KeyboardInterrupt as interrupt:
        items.close()
        if job.done() and (cancellation := job.exception()):
            vars(interrupt).update(vars(cancellation))  # What the work left on it for the caller.
        raise
    finally:
        items.close()
    job.result()


async def astream(work: Work) -> AsyncGenerator[Any, None]:
    """Closing the generator cancels the work."""
    queue: asyncio.Queue[Any] = asyncio.Queue()
    post = partial(call_on, asyncio.get_running_loop(), queue.put_nowait)
    task = asyncio.create_task(work(LOOP, Channel(post)))
    task.add_done_callback(post)
    try:
        while (item := await queue.get()) is not task:
            if isinstance(item, _Marker):
                item.set_result(None)
            else:
                yield item
    finally:
        if task.cancel():
            await asyncio.wait([task])
    task.result()
