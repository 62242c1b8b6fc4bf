"""Tasks that outlive whoever asked for them, and that wait out a journal which is away."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar

from toolrail.errors import JournalError

log = logging.getLogger("toolrail")

T = TypeVar("T")

FIRST_DELAY = 0.25
MAX_DELAY = 10.0
SHUTDOWN_SECONDS = 60
"""How long running calls get to finish at a stop."""


class TryLater(Exception):
    """Something that the work needs is away."""


async def every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    """Do a chore now and then again, until cancelled. One that is slow or fails is done less often."""
    while True:
        start, rest = monotonic(), seconds
        try:
            await chore()
        except JournalError as error:
            log.warning("%s", error)
            rest = max(seconds, MAX_DELAY / 2)
        except Exception:
            log.exception("Work in the background failed.")
            rest = max(seconds, MAX_DELAY)
        await asyncio.sleep(max(rest, min((monotonic() - start) * 10, MAX_DELAY)))


class Background:
    """The tasks of a service or a worker. Its *chores* recur until it finishes, and its other work ends by itself."""

    def __init__(self) -> None:
        self.stopping = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self.chores: list[asyncio.Task[None]] = []

    def __len__(self) -> int:
        return len(self._tasks)

    def begin(self, *chores: Coroutine[Any, Any, None], context: Context | None = None) -> None:
        self.stopping = False
        self.chores += [asyncio.create_task(chore, context=context) for chore in chores]

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def persist(self, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Start `work`, and wait out whatever is away. What a stop leaves undone stays in the journal for later."""
        return self.start(self._keep_trying(work))

    async def _keep_trying(self, work: Callable[[], Awaitable[object]]) -> None:
        delay = FIRST_DELAY
        while not self.stopping:
            try:
                await work()
            except (JournalError, TryLater) as error:
                log.warning("%s Trying again in %g s.", error, delay)
            except Exception:
                log.exception("Work in the background failed.")
                return
            else:
                return
            for _ in range(round(delay / FIRST_DELAY)):
                if not self.stopping:
                    await asyncio.sleep(FIRST_DELAY)
            delay = min(delay * 2, MAX_DELAY)

    async def wait(self) -> None:
        """Wait until no work is left."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def finish(self) -> None:
        """Wait for the work that is running, cancel what is not done in time, and end the chores."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                await self.wait()
        chores, self.chores = self.chores, []
        for task in *self._tasks, *chores:
            task.cancel()
        await asyncio.gather(*chores, return_exceptions=True)
