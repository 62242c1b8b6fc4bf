"""What all adapters share: whose key goes where, streaming, and turning an SDK's failures into ours."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import Any, ClassVar
from urllib.parse import urlsplit

from toolrail.errors import MissingExtraError, ProviderError
from toolrail.formats import StreamAssembler, read_response
from toolrail.formats.codec import codec
from toolrail.formats.definitions import check_count
from toolrail.formats.history import wire_name
from toolrail.formats.wire import present
from toolrail.models.base import Request
from toolrail.models.clients import PerLoop, call, chunks_of
from toolrail.replies import Reply
from toolrail.spec import JsonObject


class Adapter(ABC):
    """A model behind an SDK. A subclass says how to make a client, and how to build and send a request."""

    format: ClassVar[str]
    vendor_hosts: ClassVar[str | None] = None
    """A pattern for the hosts that may be sent the credentials which the SDK finds by itself."""

    def __init__(self, name: str, client: Any, base_url: str | None, api_key: str | None) -> None:
        self.name = name
        self.users_client = client
        self.base_url = base_url or None
        self._api_key = api_key or None
        self._clients = PerLoop()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def connect(self) -> Any:
        """Make a client."""

    @abstractmethod
    def body(self, request: Request) -> JsonObject:
        """The arguments of the SDK's call."""

    @abstractmethod
    async def send(self, client: Any, body: JsonObject, stream: bool) -> Any:
        """A whole response, or a stream of chunks."""

    @staticmethod
    async def disconnect(client: Any) -> None:
        await call(client.close)

    def must_stream(self, body: JsonObject) -> bool:
        return False

    async def respond(self, request: Request) -> Reply:
        if self.vendor_hosts and self.users_client is None and not self.is_elsewhere:
            check_count(len(request.tools), self.format)
        body = self.body(request)
        if request.on_text or self.must_stream(body):
            response = await self._streamed(body, request.on_text)
        else:
            with self._failures():
                response = await self.send(await self._client(), body, False)
        with self._failures():
            return read_response(response)[1]

    async def _streamed(self, body: JsonObject, on_text: Callable[[str], Awaitable[None]] | None) -> JsonObject:
        assembler = StreamAssembler()
        async with aclosing(self._texts(body, assembler)) as texts:
            async for text in texts:
                if on_text:
                    await on_text(text)  # Outside `_failures`: what it raises is not the provider's fault.
        return assembler.response()

    async def _texts(self, body: JsonObject, assembler: StreamAssembler) -> AsyncGenerator[str, None]:
        with self._failures():
            async with aclosing(chunks_of(await self.send(await self._client(), body, True))) as chunks:
                async for chunk in chunks:
                    if text := assembler.add(chunk):
                        yield text

    async def _client(self) -> Any:
        if self.users_client is not None:
            return self.users_client
        return await self._clients.get(self.connect, self.disconnect)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (MissingExtraError, ProviderError):
            raise
        except Exception as error:
            raise ProviderError(f"The request to {self.name} failed. {type(error).__name__}: {error}") from error

    @property
    def is_elsewhere(self) -> bool:
        """Whether requests go to an address that is not the vendor's own."""
        return self.base_url is not None and not self.is_vendors(self.base_url)

    def is_vendors(self, url: str) -> bool:
        parts = urlsplit(url)
        return bool(
            parts.scheme == "https" and self.vendor_hosts and re.fullmatch(self.vendor_hosts, parts.hostname or "")
        )

    @property
    def api_key(self) -> str | None:
        """None leaves the SDK to find the vendor's key, so it is never None for an address elsewhere."""
        if self._api_key is None and self.is_elsewhere:
            return os.environ.get("TOOLRAIL_MODEL_API_KEY") or "no-key"
        return self._api_key

    def choice(self, request: Request, modes: Mapping[str, Any], named: Callable[[str], Any]) -> Any:
        """`tool_choice` as the provider spells it; None where it need not be sent."""
        if not request.tools or request.tool_choice == "auto":
            return None
        if request.tool_choice in ("required", "none"):
            return modes[request.tool_choice]
        return named(wire_name(request.tool_choice, codec(self.format).TOOL_NAME))


def with_settings(settings: Mapping[str, Any], tools: list[JsonObject], **fields: Any) -> JsonObject:
    """A request from the user's settings and our fields. Tools in the settings (the provider's own) join ours."""
    return present({**settings, **present(fields), "tools": [*tools, *settings.get("tools", ())] or None})


def renamed(settings: Mapping[str, Any], old: str, new: str) -> JsonObject:
    return {new if key == old else key: value for key, value in settings.items()}
