"""Reading a request's body within limits of size and time, before any route acts on it."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from toolrail.service.errors import Problem

STALL_SECONDS = 30.0
"""How long a client has to send its whole body."""


class Body:
    """Reads a body once, and gives it to each reader."""

    __slots__ = ("_data", "_max_bytes", "_receive")

    def __init__(self, receive: Receive, max_bytes: int, stated_length: bytes | None) -> None:
        self._receive, self._max_bytes = receive, max_bytes
        self._data: bytes | None = None
        self._check_size(int(stated_length or 0))

    async def read(self) -> bytes:
        if self._data is None:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    self._data = await self._read_all()
            except TimeoutError:
                problem = Problem(408, "request", f"The body did not arrive within {STALL_SECONDS:g} seconds.")
                problem.headers["Connection"] = "close"
                raise problem from None
        return self._data

    def new_reader(self) -> Receive:
        """Give an ASGI `receive` that starts with the whole body."""
        is_unread = True

        async def receive() -> Message:
            nonlocal is_unread
            if is_unread:
                is_unread = False
                return {"type": "http.request", "body": await self.read()}
            return await self._receive()

        return receive

    async def _read_all(self) -> bytes:
        chunks, size = [], 0
        while (message := await self._receive())["type"] == "http.request":
            chunks.append(message.get("body", b""))
            self._check_size(size := size + len(chunks[-1]))
            if not message.get("more_body"):
                return b"".join(chunks)
        raise ClientDisconnect

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Problem(413, "too_large", f"The body is over {self._max_bytes} bytes.")
