"""What every request passes: an id, the checks of site and caller, the limits, and a line in the log.

The order matters. The site is checked before the caller, and the caller before the body is read, so a stranger costs
next to nothing. Routes can then rely on a known caller and a whole body, and none has a check of its own to forget.
"""

import json
import logging
import re
from contextlib import suppress
from random import getrandbits
from time import perf_counter
from urllib.parse import unquote

from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail.runtime.backends import LOOP
from toolrail.service.auth.callers import Caller, Identity
from toolrail.service.auth.login import METADATA_PATH, Login
from toolrail.service.auth.sites import Sites, is_loopback
from toolrail.service.bodies import Body
from toolrail.service.errors import Problem, as_problem, request_id
from toolrail.service.service import Service

log = logging.getLogger("toolrail.service")

CALLER = "toolrail.caller"
"""Where an admitted request's scope holds its `Caller`."""
PATH = "toolrail.path"
"""Where it holds the path without the prefix that the app is mounted under."""
BODY, HEADERS = "toolrail.body", "toolrail.headers"
"""Where it holds these, already read, for a route that cannot afford to read them again."""
TOOL = "toolrail.tool"
"""Where a route may leave a tool's name for the log."""

RESERVE = 64
"""When the service is full, each caller may still have one part in this many of the limit, so none can shut out all."""

SLACK_PATH = "/slack/actions"
"""It needs no key, since its route checks Slack's signature."""

_PUBLIC = re.compile(rf"{SLACK_PATH}|/health|/ready|/?|/console/.*|{re.escape(METADATA_PATH)}(/mcp)?")
_POLLED = re.compile(
    r"/ready|/metrics|/v1/(pending|calls|runs|conversations|plans|me|catalog|audit|overview|switches|standing)(/.*)?"
)
"""Reading these does not count against a rate limit, and is logged only at debug."""
_FOREIGN = (b"cross-site", b"same-site")
_GIVEN_ID = re.compile(rb"[\w.:-]{1,128}")
# Without `no-transform`, a proxy that compresses holds a stream's events back until it ends.
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store, no-transform")]

Headers = dict[bytes, bytes]


class Gate:
    """Plain ASGI middleware: Starlette's friendlier kind would cost more than a whole tool call."""

    def __init__(self, app: ASGIApp, service: Service, sites: Sites, login: Login) -> None:
        self._app, self._service, self._sites = app, service, sites
        self._login = login
        self._in_flight, self._reserve = 0, max(1, service.max_in_flight // RESERVE)
        self._by_caller: dict[Identity, int] = {}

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
        caller: Caller | None = self._login.by_key(headers.get(b"authorization", b""))
        body = Body(receive, service.body_limits, path, headers.get(b"content-length"))
        if _PUBLIC.fullmatch(path):  # These must answer most of all when a limit, or the store of limits, says no.
            if caller and path == "/ready":
                scope[CALLER] = caller
            return await self._app(scope, body.new_reader(), send)
        caller = scope[CALLER] = caller or await self._login.by_application(Request(scope, body.new_reader()))
        identity = caller.identity
        if b"toolrail-caller" in headers:
            _require_expected(caller, headers[b"toolrail-caller"])
        own = self._by_caller.get(identity, 0)
        service.require_room(self._in_flight if own >= self._reserve else 0)
        self._in_flight += 1
        self._by_caller[identity] = own + 1
        try:
            if caller.rate_limit and not _is_poll(scope, path):
                await service.rates.admit(caller.rate_limit, f"caller/{identity!r}", LOOP)
            scope[BODY], scope[HEADERS] = await body.read(), headers
            return await self._app(scope, body.new_reader(), send)
        finally:
            self._in_flight -= 1
            self._by_caller[identity] -= 1
            if not self._by_caller[identity]:
                del self._by_caller[identity]

    def _check_site(self, scope: Scope, headers: Headers) -> None:
        on_loopback = is_loopback((scope.get("server") or ("",))[0])
        if self._login.is_open and not on_loopback:
            raise Problem(403, "permission", "Without keys, this service answers on loopback alone.")
        host, origin = headers.get(b"host", b"").decode("latin-1"), headers.get(b"origin")
        self._sites.check_host(host, on_loopback=on_loopback)
        # A link from another site may open the console, and no GET changes anything but one that picks up a stream.
        acts = scope["method"] != "GET" or scope[PATH].startswith("/v1/vercel/")
        is_foreign = acts and headers.get(b"sec-fetch-site") in _FOREIGN
        if is_foreign or origin is not None:
            self._sites.check_sender(host, None if origin is None else origin.decode("latin-1"), is_foreign)


def _require_expected(caller: Caller, header: bytes) -> None:
    """Refuse a request from a page that shows one caller, when a login in another window has made it another's."""
    with suppress(ValueError, RecursionError):
        if json.loads(unquote(header)) == [*caller.identity]:
            return
    raise Problem(409, "wrong_caller", "You are now signed in as somebody else. Load the page again.")


def _is_poll(scope: Scope, path: str) -> bool:
    is_download = path == "/v1/audit" and "format" in QueryParams(scope["query_string"])
    return scope["method"] == "GET" and bool(_POLLED.fullmatch(path)) and not is_download


def _log_request(scope: Scope, path: str, status: int, seconds: float) -> None:
    caller: Caller | None = scope.get(CALLER)
    is_routine = status < 400 and (caller is None or _is_poll(scope, path))
    level = logging.DEBUG if is_routine else logging.INFO
    if log.isEnabledFor(level):
        facts = {
            "method": scope["method"],
            "path": path[:300],
            "status": status,
            "ms": round(seconds * 1000, 1),
            "caller": caller and caller.name,
            "tenant": caller and caller.tenant,
            "tool": scope.get(TOOL),
        }
        record = log.makeRecord(log.name, level, __file__, 0, "request", (), None, extra={"facts": facts})
        log.handle(record)  # `log.log` would first walk the stack.
