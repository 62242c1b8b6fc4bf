"""What all adapters share: whose key goes where, streaming, and trying again."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from toolrail.errors import ProviderError
from toolrail.formats import StreamAssembler, read_response
from toolrail.formats.codec import codec
from toolrail.formats.definitions import check_count
from toolrail.formats.history import wire_name
from toolrail.formats.wire import Piece, plain
from toolrail.messages import Reply
from toolrail.models.base import Connection, Request
from toolrail.models.clients import PerLoop, call, chunks_of, whole_answer
from toolrail.models.failures import as_provider_error
from toolrail.models.relay import Relay
from toolrail.models.retries import wait_to_retry
from toolrail.models.workarounds import Draft, Lessons, Workaround
from toolrail.spec import JsonObject
from toolrail.transcript import Source
from toolrail.utils.escaping import well_formed

_LOWEST_DEFAULT_CAP = 256


class Adapter(ABC):
    """A model behind an SDK. A subclass says how to make a client, and how to build and send a request."""

    provider: ClassVar[str]
    format: ClassVar[str]
    vendor_hosts: ClassVar[str | None] = None
    """A pattern for the hosts that may be sent the credentials which the SDK finds by itself."""
    workarounds: ClassVar[Sequence[Workaround]] = ()

    def __init__(self, name: str, connection: Connection) -> None:
        self.name = name
        self.full_name = f"{self.provider}:{name}"
        self.users_client = connection.client
        self.base_url = connection.base_url or None
        self._api_key = connection.api_key or None
        self.connection = connection
        self._clients = PerLoop()
        self._lessons = Lessons(self.workarounds)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def connect(self) -> Any:
        """Make a client that does not retry."""

    @abstractmethod
    def body(self, request: Request) -> JsonObject:
        """The arguments of the SDK's call, and `stream`."""

    @abstractmethod
    async def send(self, client: Any, body: JsonObject) -> Any:
        """A whole response, or a stream of chunks."""

    @staticmethod
    async def disconnect(client: Any) -> None:
        await call(client.close)

    def reply_in(self, error: ProviderError) -> Reply | None:
        """The turn that an error stands for, where a provider reports one as an error."""
        return None

    async def respond(self, request: Request) -> Reply:
        if self.vendor_hosts and self.users_client is None and not self.is_elsewhere:
            check_count(len(request.tools), self.format)
        if self.connection.settings:
            request = replace(request, settings={**request.settings, **self.connection.settings})
        draft, relay, retries = Draft(request, self.body, self._lessons), Relay(request), 0
        while True:
            ours_to_retry = self.users_client is None  # Until an answer begins, the user's client has its own policy.
            try:
                with as_provider_error(self.name):
                    client = await self._client()
                    answer = await self.send(client, draft.body)
                ours_to_retry = True
                reply = await self._read(answer, bool(draft.body.get("stream")), relay.next_try(request), client)
            except ProviderError as error:
                if turn := self.reply_in(error):
                    return replace(turn, source=self._source({}, self.users_client))
                if draft.revise(error):
                    continue
                if not (ours_to_retry and await wait_to_retry(error, retries, self.connection.max_retries)):
                    raise
                retries += 1
            else:
                draft.accepted()
                await relay.finish()
                return reply

    async def _read(self, answer: Any, is_stream: bool, listener: Request, client: Any) -> Reply:
        with as_provider_error(self.name):
            if is_stream and (whole := await whole_answer(answer)) is not None:
                answer, is_stream = whole, False
        response = await self._gathered(answer, listener) if is_stream else plain(answer)
        with as_provider_error(self.name):
            reply = read_response(response or answer)[1]
        reply.text, reply.source = well_formed(reply.text), self._source(response, client)
        reply.filled_window = reply.stop == "cut_off" and _filled_window(reply, listener.settings)
        reply.id = response.get("id") or response.get("responseId")
        if listener.on_text and not is_stream:
            await listener.on_text(reply.text)
        return reply

    async def _gathered(self, stream: Any, listener: Request) -> JsonObject:
        assembler = StreamAssembler()
        async with aclosing(self._pieces(stream, assembler)) as pieces:
            async for piece in pieces:  # What a listener raises is not the provider's fault, and stays as it is.
                if listener.on_text and listener.on_event:
                    await (listener.on_text(piece) if isinstance(piece, str) else listener.on_event(piece))
        if not assembler.ended:
            raise ProviderError(f"The stream from {self.name} ended before the turn did.", kind="connection")
        return assembler.response()

    async def _pieces(self, stream: Any, assembler: StreamAssembler) -> AsyncGenerator[Piece, None]:
        half = ""  # Of a surrogate pair that a chunk has split.
        with as_provider_error(self.name):
            async with aclosing(chunks_of(stream)) as chunks:
                async for chunk in chunks:
                    for piece in assembler.feed(chunk):
                        if isinstance(piece, str):
                            text, half = half + piece, piece[-1] if "\ud800" <= piece[-1] <= "\udbff" else ""
                            piece = well_formed(text.removesuffix(half))
                        yield piece

    async def _client(self) -> Any:
        if self.users_client is not None:
            return self.users_client
        return await self._clients.get(self.connect, self.disconnect)

    def _source(self, response: JsonObject, client: Any) -> Source:
        """A router or a deployment's name hides the model, which the response then gives."""
        url = str(self.base_url or getattr(client, "base_url", ""))
        parts = urlsplit(url)
        server = f"{parts.scheme}://{parts.hostname}{parts.path}" if url and not self.is_vendors(url) else None
        model = response.get("model") or response.get("modelVersion") or self.name
        return Source(self.vendor, str(model), server)

    @property
    def vendor(self) -> str:
        """Whose price list applies."""
        return self.provider.removesuffix("-chat")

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


def _filled_window(reply: Reply, settings: Mapping[str, Any]) -> bool:
    """Local servers give the same reason for a full window as for the cap. Then a long prompt got only a short way."""
    if reply.reason in ("model_context_window_exceeded", "model_length"):
        return True
    caps = (settings.get(key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict"))
    cap: int = next(filter(None, caps), _LOWEST_DEFAULT_CAP)
    return 0 < reply.usage.output_tokens < min(0.9 * cap, reply.usage.input_tokens / 8)
