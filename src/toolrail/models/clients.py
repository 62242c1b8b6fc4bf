"""SDK clients: keeping the ones that we make, and calling any, sync or async."""

import asyncio
import inspect
import json
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolrail.runtime.workers import in_thread

Close = Callable[[Any], Awaitable[None]]


@dataclass(slots=True)
class _Slot:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    client: Any = None
    keeper: AsyncGenerator[Any, None] | None = None


class PerLoop:
    """One client for each event loop, since a pool of connections belongs to the loop that opened it."""

    def __init__(self) -> None:
        self._slots: dict[asyncio.AbstractEventLoop, _Slot] = {}
        # Held from outside, so that when a model dies in a cycle its connections are closed rather than collected.
        weakref.finalize(self, self._slots.clear).atexit = False

    async def get(self, make: Callable[[], Any], close: Close) -> Any:
        loop = asyncio.get_running_loop()
        slot = self._slots.get(loop) or self._new_slot(loop)
        async with slot.lock:
            if slot.client is None:
                slot.keeper = _keep(await in_thread(make), close)  # Importing an SDK takes a second or more.
                slot.client = await anext(slot.keeper)
        return slot.client

    def _new_slot(self, loop: asyncio.AbstractEventLoop) -> _Slot:
        for other in list(self._slots):
            if other.is_closed():
                self._slots.pop(other, None)
        return self._slots.setdefault(loop, _Slot())


async def _keep(client: Any, close: Close) -> AsyncGenerator[Any, None]:
    """A loop finishes a suspended generator when it shuts down, or when the generator is dropped."""
    try:
        yield client
    finally:
        await close(client)


async def call(method: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call a method of a client, sync or async, without blocking the loop."""
    bound = partial(method, **arguments)
    value = bound() if inspect.iscoroutinefunction(inspect.unwrap(method)) else await in_thread(bound)
    return await value if inspect.isawaitable(value) else value


async def whole_answer(stream: Any) -> Any:
    """The JSON that a gateway has sent in place of the stream that was asked for; else None."""
    response: Any = getattr(stream, "response", None)
    if not getattr(response, "headers", {}).get("content-type", "").startswith("application/json"):
        return None
    return json.loads(await call(response.aread if isinstance(stream, AsyncIterable) else response.read))


async def chunks_of(stream: Any) -> AsyncGenerator[Any, None]:
    """The chunks of an SDK's stream, sync or async. However it is left, the connection is given back."""
    try:
        if isinstance(stream, AsyncIterable):
            async for chunk in stream:
                yield chunk
        else:
            take = partial(next, iter(stream), None)
            while (chunk := await in_thread(take)) is not None:
                yield chunk
    finally:
        if close := getattr(stream, "aclose", None) or getattr(stream, "close", None):
            with suppress(ValueError):  # A generator cannot be closed while an abandoned thread is still inside it.
                await call(close)
