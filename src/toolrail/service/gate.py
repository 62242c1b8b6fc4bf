"""What every request passes: an id, the checks of site and key, the limits, and a line in the log."""

import logging
import re
from random import getrandbits
from time import perf_counter

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail.runtime.backends import LOOP
from toolrail.service.keys import ADMIN, ApiKey
from toolrail.service.logs import request_id
from toolrail.service.problems import Problem, as_problem
from toolrail.service.service import Service
from toolrail.service.sites import Sites, is_loopback

log = logging.getLogger("toolrail.service")

KEY = "toolrail.key"
"""Where an admitted request's scope holds its `ApiKey`."""
PATH = "toolrail.path"
"""Where it holds the path without the prefix that the app is mounted under."""
TOOL = "toolrail.tool"
"""Where a route may leave a tool's name for the log."""

_PUBLIC = re.compile(r"/health|/?|/console/.*")
_POLLED = ("/ready", "/v1/pending")
_GIVEN_ID = re.compile(rb"[\w.:-]{1,128}")
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]

Headers = dict[bytes, bytes]


class Gate:
    """Plain ASGI middleware: Starlette's friendlier kind would cost more than a whole tool call."""

    def __init__(self, app: ASGIApp, service: Service, sites: Sites, auth: bool, max_body_bytes: int) -> None:
        self._app, self._service, self._sites = app, service, sites
        self._auth, self._max_body_bytes = auth, max_body_bytes
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        start, status, headers = perf_counter(), 0, dict(scope["headers"])
        path = scope[PATH] = scope["path"].removeprefix(scope.get("root_path", ""))
        given = headers.get(b"x-request-id")
        this_id = given if given and _GIVEN_ID.fullmatch(given) else b"%016x" % getrandbits(64)
        token = request_id.set(this_id.decode())

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", this_id), *_HEADERS]
            await send(message)

        try:
            await self._serve(scope, receive, send_marked, path, headers)
        except ClientDisconnect:
            status = status or 499
        except Exception as error:
            problem = as_problem(error)
            if not status:
                await problem.response()(scope, receive, send_marked)
        finally:
            _log_request(scope, path, status, perf_counter() - start)
            request_id.reset(token)
        return None

    async def _serve(self, scope: Scope, receive: Receive, send: Send, path: str, headers: Headers) -> None:
        service = self._service
        self._check_site(scope, headers)
        service.start()  # Mounted in another app, it may never hear of a lifespan.
        if _PUBLIC.fullmatch(path):
            return await self._app(scope, receive, send)
        key = scope[KEY] = self._authenticate(headers)
        if path == "/ready":  # It must answer most of all when a limit, or the store of limits, says no.
            return await self._app(scope, receive, send)
        service.require_room(self._in_flight)
        self._in_flight += 1
        try:
            if key.rate_limit:
                await service.rates.admit(key.rate_limit, f"key/{key.name}", LOOP)
            if b"content-length" in headers and b"transfer-encoding" not in headers:
                self._check_size(int(headers[b"content-length"]))
            else:
                receive = await self._read_ahead(scope, receive)
            return await self._app(scope, receive, send)
        finally:
            self._in_flight -= 1

    def _check_site(self, scope: Scope, headers: Headers) -> None:
        on_loopback = is_loopback((scope.get("server") or ("",))[0])
        if not (self._auth or on_loopback):
            raise Problem(403, "permission", "Without keys, this service answers on loopback alone.")
        origin = headers[b"origin"].decode("latin-1") if b"origin" in headers else None
        self._sites.check(headers.get(b"host", b"").decode("latin-1"), origin, on_loopback=on_loopback)

    def _authenticate(self, headers: Headers) -> ApiKey:
        keys = self._service.keys
        if key := keys.find(headers.get(b"authorization", b"")) if self._auth else keys.by_name[ADMIN]:
            return key
        raise Problem(401, "authentication", "Send a valid key, as the header Authorization: Bearer KEY.")

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise Problem(413, "too_large", f"The body is over {self._max_body_bytes} bytes.")

    async def _read_ahead(self, scope: Scope, receive: Receive) -> Receive:
        """A body of no stated length is counted here, before any route acts on it."""
        body = bytearray()
        async for chunk in Request(scope, receive).stream():
            body += chunk
            self._check_size(len(body))
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def _log_request(scope: Scope, path: str, status: int, seconds: float) -> None:
    is_routine = status < 400 and (KEY not in scope or path in _POLLED)
    if log.isEnabledFor(level := logging.DEBUG if is_routine else logging.INFO):
        facts = {
            "method": scope["method"],
            "path": path[:300],
            "status": status,
            "ms": round(seconds * 1000, 1),
            "caller": scope[KEY].name if KEY in scope else None,
            "tool": scope.get(TOOL),
        }
        log.log(level, "request", extra={"facts": facts})
