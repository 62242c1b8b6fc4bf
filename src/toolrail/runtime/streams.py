"""Iterating, sync or async, over what a coroutine reports while it runs."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from functools import partial
from threading import get_ident
from typing import Any, Protocol

from toolrail.runtime.backends import LOOP, Backend, PortalBackend, call_on
from toolrail.runtime.interrupts import guarded
from toolrail.runtime.portal import Portal, watch_collector


class _Marker(Future[None]):
    """A marker is posted among the items, and is done once the reader has come to it."""


class Channel(Protocol):
    """The way from the work to whoever iterates over its stream."""

    def post(self, item: Any) -> None:
        """Send one item. It is safe from any thread, and never waits."""

    async def drained(self) -> None:
        """Wait until the reader asks for more, so that work does not run on behind one who has walked away."""


class _ToThread:
    """A channel to a sync reader, from work on the background loop."""

    def __init__(self, portal: Portal[None]) -> None:
        self._portal = portal

    def post(self, item: Any) -> None:
        self._portal.post(item)

    async def drained(self) -> None:
        marker = _Marker()
        self.post(marker)
        await LOOP.wait(marker, None)


class _ToTask:
    """A channel to a reader on the work's own loop. Most items come from that loop too, and need no system call."""

    def __init__(self) -> None:
        self.items: deque[Any] = deque()
        self._loop, self._thread = asyncio.get_running_loop(), get_ident()
        self._reader: asyncio.Future[None] | None = None
        """It is set while the reader waits for more."""
        self._writer: asyncio.Future[None] | None = None

    def post(self, item: Any) -> None:
        self.items.append(item)
        if get_ident() == self._thread:
            self._wake_reader()
        else:
            call_on(self._loop, self._wake_reader)

    async def drained(self) -> None:
        if self._reader is None:
            self._writer = self._loop.create_future()
            await self._writer

    async def more(self) -> None:
        """Tell the work that the reader has had everything, and wait for the next item."""
        self._reader = self._loop.create_future()
        _wake(self._writer)
        await self._reader

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        _wake(reader)


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter and not waiter.done():
        waiter.set_result(None)


Work = Callable[[Backend, Channel], Coroutine[Any, Any, None]]


def stream(work: Work) -> Generator[Any, None, None]:
    """Run `work` on the background loop, and yield what it posts. Closing or dropping the generator cancels it."""
    watch_collector()
    portal: Portal[None] = Portal()
    job = portal.job
    items = portal.serve(partial(work, PortalBackend(portal), _ToThread(portal)))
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
    channel = _ToTask()
    task = asyncio.create_task(work(LOOP, channel))
    task.add_done_callback(channel.post)
    try:
        while True:
            while not channel.items:
                await channel.more()
            item = channel.items.popleft()
            if item is task:
                break
            yield item
    finally:
        if task.cancel():
            await asyncio.wait([task])
    task.result()
