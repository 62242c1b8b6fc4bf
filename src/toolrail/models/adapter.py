"""What all built-in models share: whose key goes where, reading a stream, and trying again.

One turn may take several requests. A known refusal is answered with a changed request (`workarounds`), and an outage
with the same one (`retries`). A listener hears one turn however many there were (`relay`). A subclass only says how to
make its SDK's client, and how to build and send one request.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from toolrail.errors import ProviderError
from toolrail.formats import StreamAssembler, read_response
from toolrail.formats.codec import codec
from toolrail.formats.definitions import check_count
from toolrail.formats.history import stand_in_id, wire_name, without_native
from toolrail.formats.wire import Piece, as_dict
from toolrail.messages import Reply
from toolrail.models.base import Connection, Request
from toolrail.models.clients import ClientPerLoop, call, chunks_of, whole_answer
from toolrail.models.prices import with_terms
from toolrail.models.relay import Relay
from toolrail.models.retries import as_provider_error, limit_silence, wait_to_retry
from toolrail.models.workarounds import LearnedWorkarounds, RequestDraft, Workaround
from toolrail.spec import JsonObject
from toolrail.transcript import Source
from toolrail.utils.escaping import well_formed

STREAM_SILENCE = 180.0
"""The default of `model_timeout`. A turn that is not streamed is silent until it is whole, and has the SDK's limit."""

_LOWEST_DEFAULT_CAP = 256


@dataclass(slots=True)
class _Exchange:
    """One request, and how much has come back."""

    answer: Any = None
    chunks: int = 0

    def progress(self) -> object:
        response = getattr(self.answer, "response", None)
        return self.chunks, getattr(response, "num_bytes_downloaded", None)


class Adapter(ABC):
    """A model behind an SDK."""

    provider: ClassVar[str]
    format: ClassVar[str]
    vendor_hosts: ClassVar[str | None] = None
    """A pattern for the hosts that may be sent the credentials which the SDK finds by itself."""
    workarounds: ClassVar[Sequence[Workaround]] = ()

    def __init__(self, name: str, connection: Connection) -> None:
        self.name = name
        self.full_name = f"{self.provider}:{name}"
        self.connection = connection
        self.users_client = connection.client
        self.base_url = connection.base_url or None
        self._clients = ClientPerLoop()
        self._learned = LearnedWorkarounds(self.workarounds, codec(self.format).MEDIA)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def connect(self) -> Any:
        """Make a client that does not retry."""

    @abstractmethod
    def body(self, request: Request) -> JsonObject:
        """Return the arguments of the SDK's call, and `stream`."""

    @abstractmethod
    async def send(self, client: Any, body: JsonObject) -> Any:
        """Return a whole response, or a stream of chunks."""

    @staticmethod
    async def disconnect(client: Any) -> None:
        await call(client.close)

    def reply_in(self, error: ProviderError) -> Reply | None:
        """Return the turn that an error stands for, where a provider reports a turn as an error."""
        return Reply(stop="refusal", reason=error.code) if error.code == "content_filter" else None

    async def respond(self, request: Request) -> Reply:
        if self.vendor_hosts and self.users_client is None and not self.is_elsewhere:
            check_count(len(request.tools), self.format)
        client = self.users_client
        if client is None:
            with as_provider_error(self.name):
                client = await self._clients.get(self.connect, self.disconnect)
        url = str(self.base_url or getattr(client, "base_url", ""))
        address = urlsplit("" if self.is_vendors(url) else url)
        server = f"{address.scheme}://{address.hostname}{address.path}" if address.hostname else None
        # Reasoning is private to the server that made it, and others cannot read it. The digest hides the address.
        origin = stand_in_id(f"{self.vendor} {address.hostname} {address.port}")
        request = replace(
            request,
            messages=[_as_sent_to(origin, message) if "native" in message else message for message in request.messages],
            settings={**request.settings, **self.connection.settings},
        )
        reply = await self._keep_trying(client, request, Source(self.vendor, self.name, server))
        if reply.native:
            reply.native["origin"] = origin
        return reply

    async def _keep_trying(self, client: Any, request: Request, source: Source) -> Reply:
        draft, relay = RequestDraft(request, self.body, self._learned), Relay(request)
        retries = 0
        while True:
            exchange = _Exchange()
            try:
                reply = await self._try_once(client, draft.body, relay.next_try(request), exchange, source)
                draft.accepted()
                break
            except ProviderError as error:
                turn = self.reply_in(error)
                if turn:
                    relay.next_try(request)  # What was streamed before the error is no part of this turn.
                    reply = replace(turn, source=source)
                    break
                if draft.revise(error, self.name):
                    continue
                # Until an answer begins, the user's own client has its own policy of retries.
                is_ours = self.users_client is None or exchange.answer is not None
                if not (is_ours and await wait_to_retry(error, retries, self.connection.max_retries, request)):
                    raise
                retries += 1
        await relay.finish()
        return reply

    async def _try_once(
        self, client: Any, body: JsonObject, request: Request, exchange: _Exchange, source: Source
    ) -> Reply:
        is_stream = bool(body.get("stream"))
        has_default_limit = is_stream and "timeout" not in request.settings
        limit = request.timeout or (STREAM_SILENCE if has_default_limit else None)
        async with limit_silence(limit, self.name, exchange.progress):
            with as_provider_error(self.name):
                exchange.answer = await self.send(client, body)
                whole = await whole_answer(exchange.answer) if is_stream else exchange.answer
            response = await self._assemble(exchange, request) if is_stream and whole is None else as_dict(whole)
        with as_provider_error(self.name):
            _, reply = read_response(response or whole)
        reply.text = well_formed(reply.text)
        reply.source = with_terms(source, response)
        reply.filled_window = reply.stop == "cut_off" and _filled_window(reply, request.settings)
        reply.id = response.get("id") or response.get("responseId")
        if request.on_text and whole is not None:
            await request.on_text(reply.text)
        return reply

    async def _assemble(self, exchange: _Exchange, request: Request) -> JsonObject:
        assembler = StreamAssembler()
        async with aclosing(self._pieces(exchange, assembler)) as pieces:
            async for piece in pieces:  # What a listener raises is not the provider's fault, and stays as it is.
                if request.on_text and request.on_event:
                    await (request.on_text(piece) if isinstance(piece, str) else request.on_event(piece))
        if not assembler.ended:
            raise ProviderError(f"The stream from {self.name} ended before the turn did.", kind="connection")
        return assembler.response()

    async def _pieces(self, exchange: _Exchange, assembler: StreamAssembler) -> AsyncGenerator[Piece, None]:
        held_back = ""  # The first half of a surrogate pair that a chunk has split.
        with as_provider_error(self.name):
            async with aclosing(chunks_of(exchange.answer)) as chunks:
                async for chunk in chunks:
                    exchange.chunks += 1
                    for piece in assembler.feed(chunk):
                        if isinstance(piece, str):
                            text = held_back + piece
                            held_back = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
                            piece = well_formed(text.removesuffix(held_back))
                        yield piece

    @property
    def vendor(self) -> str:
        """The provider whose price list applies."""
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
        """The key to send. None leaves the SDK to find the vendor's, so it is never None for an address elsewhere."""
        if not self.connection.api_key and self.is_elsewhere:
            return os.environ.get("TOOLRAIL_MODEL_API_KEY") or "no-key"
        return self.connection.api_key or None

    def choice(self, request: Request, modes: Mapping[str, Any], named: Callable[[str], Any]) -> Any:
        """Return `tool_choice` as the provider spells it, or None where it need not be sent."""
        if not request.tools or request.tool_choice == "auto":
            return None
        if request.tool_choice in ("required", "none"):
            return modes[request.tool_choice]
        return named(wire_name(request.tool_choice, codec(self.format).TOOL_NAME))


def _as_sent_to(origin: str, turn: Any) -> Any:
    """Return a turn without its reasoning, if another server made it. A turn that does not say is sent as it is."""
    return turn if (turn["native"] or {}).get("origin", origin) == origin else without_native(turn)


def _filled_window(reply: Reply, settings: Mapping[str, Any]) -> bool:
    """Tell whether it was the context window that cut a turn off.

    Local servers give the same reason for a full window as for the cap on output. The sign is then a long prompt whose
    answer stopped well short of the cap.
    """
    if reply.reason in ("model_context_window_exceeded", "model_length"):
        return True
    caps = (settings.get(key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict"))
    cap: int = next(filter(None, caps), _LOWEST_DEFAULT_CAP)
    return 0 < reply.usage.output_tokens < min(0.9 * cap, reply.usage.input_tokens / 8)
