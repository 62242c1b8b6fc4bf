"""SDK clients: keeping the ones that we make, and calling any, sync or async.

The openai and anthropic SDKs are built alike, and with clients that we make we use their general `post`. It keeps their
timeouts and errors, and skips the costs that grow with the conversation: a typed walk over every message and tool, a
slower JSON encoder, and the building of response models.
"""

import asyncio
import inspect
import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_json

from toolrail.formats.wire import without_nulls
from toolrail.runtime.workers import in_thread, start_thread
from toolrail.spec import JsonObject
from toolrail.utils.digits import read_wire

Close = Callable[[Any], Awaitable[None]]

_POST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


@dataclass(slots=True)
class _Slot:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    client: Any = None
    keeper: AsyncGenerator[Any, None] | None = None


class ClientPerLoop:
    """Keeps one client for each event loop, since a pool of connections belongs to the loop that opened it."""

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
    """Close the client when its loop shuts down or its model is dropped: both finish a suspended generator."""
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
    """Return the JSON that a gateway has sent in place of the stream that was asked for, or else None."""
    response: Any = getattr(stream, "response", None)
    if not getattr(response, "headers", {}).get("content-type", "").startswith("application/json"):
        return None
    return read_wire(await call(response.aread if isinstance(stream, AsyncIterable) else response.read))


async def chunks_of(stream: Any) -> AsyncGenerator[Any, None]:
    """Yield the chunks of an SDK's stream, sync or async. However it is left, the connection is given back."""
    close = getattr(stream, "aclose", None) or getattr(stream, "close", None)
    if isinstance(stream, AsyncIterable):
        try:
            async for chunk in stream:
                yield chunk
        finally:
            if close:
                await call(close)
        return
    take = partial(next, iter(stream), None)
    try:
        while (chunk := await in_thread(take)) is not None:
            yield chunk
    finally:
        if close:
            start_thread(close)  # Nobody waits for this, as it blocks while an abandoned thread is still reading.


async def post(
    client: Any, path: str, body: JsonObject, stream_cls: Any, cast_to: type = object, **options: Any
) -> Any:
    """Send what `create(**body)` would. If it asks for a stream, the answer is a `stream_cls` of dicts."""
    options |= {option: body[key] for key, option in _POST_OPTIONS.items() if key in body}
    content = to_json(without_nulls(body, *_POST_OPTIONS, "extra_body") | body.get("extra_body", {}))
    return await client.post(
        path, content=content, options=options, cast_to=cast_to, stream=bool(body.get("stream")), stream_cls=stream_cls
    )


def only_this_key(api_key: str | None, variable: str, omit: Any, *others: str) -> JsonObject:
    """Return headers that cancel `others` and those that the SDK reads from `variable`. Both are the vendor's."""
    ambient = [line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n") if ":" in line]
    bearer = f"Bearer {api_key}"
    return {name: bearer if name.lower() == "authorization" else omit for name in (*ambient, *others)}
