"""Reading a request's body within limits of size and time, before any route acts on it."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from toolrail.service.errors import Problem

MAX_BODY_BYTES = 1024 * 1024
MAX_FILE_BYTES = 20_000_000
STALL_SECONDS = 30.0
"""How long a client has to send a body. A large one gets a second more for each `MIN_RATE` bytes that arrive."""
MIN_RATE = 20_000

_MESSAGES = {"/v1/chat": 1, "/v1/ag-ui": 3, "/v1/vercel": 3}
"""How many messages' worth of files each route takes. Front ends send their earlier messages again."""


class BodyLimits:
    """How large a body may be: `given` on every route, or by default more where files come."""

    def __init__(self, given: int | None) -> None:
        self._given = given
        self.file_bytes = MAX_FILE_BYTES if given is None else given * 3 // 4  # Base64 takes four bytes for three.

    def of(self, path: str) -> int:
        return self._given or MAX_BODY_BYTES + _MESSAGES.get(path, 0) * MAX_FILE_BYTES * 4 // 3

    def refusal(self, path: str) -> Problem:
        """Say what the limit is, in the size of the files that a person chose and not of their encoding."""
        if path not in _MESSAGES:
            return Problem(413, "too_large", f"The body is over {self.of(path)} bytes.")
        detail = f"This is too large. A message's files may have {self.file_bytes / 1e6:.3g} MB in all."
        if _MESSAGES[path] > 1:
            detail += " If they have less, the earlier messages are the cause: send only the last one."
        return Problem(413, "too_large", detail)


class Body:
    """Reads a request's body once, within limits of size and time, and gives it to each reader."""

    __slots__ = ("_data", "_limits", "_path", "_receive")

    def __init__(self, receive: Receive, limits: BodyLimits, path: str, stated_length: bytes | None) -> None:
        self._receive, self._limits, self._path = receive, limits, path
        self._data: bytes | None = None
        self._check_size(int(stated_length or 0))

    async def read(self) -> bytes:
        if self._data is None:
            try:
                async with asyncio.timeout(STALL_SECONDS) as deadline:
                    self._data = await self._read_all(deadline)
            except TimeoutError:
                problem = Problem(408, "request", "The body did not arrive in time.")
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

    async def _read_all(self, deadline: asyncio.Timeout) -> bytes:
        chunks, size = [], 0
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            self._check_size(size)
            if not message.get("more_body"):
                return b"".join(chunks)
            deadline.reschedule((deadline.when() or 0) + len(chunks[-1]) / MIN_RATE)

    def _check_size(self, size: int) -> None:
        if size > self._limits.of(self._path):
            raise self._limits.refusal(self._path)
