"""`create_app`: the service, put together."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.metadata import version
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from toolrail.agent import Agent
from toolrail.calls import PendingCall
from toolrail.errors import UsageError
from toolrail.execution import JournalLike, OnPending, ToolExecutor
from toolrail.journal.store import DEFAULT_PATH
from toolrail.runtime.backends import LOOP
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.keys import ADMIN, KEY_VARIABLE, ApiKey, Keyring, environment_keys
from toolrail.service.auth.login import Authenticate, Login
from toolrail.service.auth.oidc import Oidc
from toolrail.service.auth.sites import Sites
from toolrail.service.bodies import BodyLimits
from toolrail.service.errors import Problem, as_problem
from toolrail.service.gate import SLACK_PATH, Gate
from toolrail.service.routes import (
    audit,
    calls,
    catalog,
    chat,
    console,
    control,
    execute,
    messages,
    overview,
    plans,
    runs,
    status,
)
from toolrail.service.routes.common import refuse_unknown_fields
from toolrail.service.schemas.responses import errors
from toolrail.service.service import Service
from toolrail.service.slack.channel import Slack
from toolrail.service.slack.clicks import Clicks
from toolrail.tools.registry import Tools
from toolrail.utils.checks import nearest, require

if TYPE_CHECKING:
    from toolrail.integrations.temporal import TemporalRuns

MAX_IN_FLIGHT = 512

_ANY_ROUTE = errors(401, 403, 408, 413, 422, 429, 503)
_CORS: dict[str, Any] = {
    "allow_credentials": True,
    "allow_methods": ["GET", "POST"],
    "allow_headers": ["*"],
    "expose_headers": ["Retry-After", "WWW-Authenticate", "X-Request-Id"],
}


def create_app(
    target: Agent[Any] | Tools,
    *,
    keys: Iterable[ApiKey] = (),
    authenticate: Authenticate | Oidc | None = None,
    auth: bool = True,
    journal: JournalLike | None = None,
    limits: str | None = None,
    on_pending: OnPending | Sequence[OnPending] | None = None,
    temporal: TemporalRuns | None = None,
    allowed_hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
    public_url: str | None = None,
    max_body_bytes: int | None = None,
    max_in_flight: int = MAX_IN_FLIGHT,
) -> FastAPI:
    """Build the HTTP API, the console and MCP as an ASGI app, to run or to mount in another.

    `authenticate` may raise an `HTTPException`. Anything else that it raises, or returns in place of a `Caller` or
    None, is a 500. A caller with the name and the tenant of a key is refused.

    The app looks for unattended work in the journal every second:

    - A request or a wait that has expired is recorded, and its run resumes.
    - A run or a call that was decided elsewhere resumes. A script or an agent that was called outside a run does so
      after 10 seconds.
    - A run whose replica has died resumes at once on the same machine, and elsewhere after 30 seconds.
    - A stored run that nobody has begun starts after 3 seconds.
    - A run that waits on a tool that this process lacks is left to one that has the tool.

    That covers the work of its own callers. Given an agent, it also covers the runs that your own code began, which get
    the executor's `deps`. `toolrail serve` takes up another program's run only if that has no `caller`, and somebody
    decides its call through the service.

    If the app's lifespan is not run, unfinished work is taken up at the first request, and a stop does not wait for the
    writes of runs.

    Args:
        target: An agent; or an executor, a registry or a list of tools, which are served without chat.
        keys: Who may call. `TOOLRAIL_API_KEY` adds one with full rights.
        authenticate: Asked about each request that has no key, sync or async. It gives a `Caller`, or None to refuse.
        auth: False asks for no key, and answers on loopback alone.
        journal: A SQLite file's path or a database URL. By default the target's own, else `toolrail.db`.
        limits: A `redis://` URL, for rate limits that hold across replicas.
        on_pending: Told of each call that starts to wait, as the target's own is: a `Webhook`, a `Slack`, or a list.
        temporal: Runs are handed to its workers, and not worked on here.
        allowed_hosts: The host names that it is served under, besides `localhost` and addresses.
        origins: The other sites whose pages may call it, such as `https://app.example.com`.
        public_url: The address that clients know it by, if a proxy hides that. Its host is allowed.
        max_body_bytes: A larger request is refused. By default 1 MiB, and a chat message may add 20 MB of files.
        max_in_flight: With this many requests, or runs, under way, more are refused.
    """
    require(max_body_bytes is None or max_body_bytes > 0, "The limit on bodies must be above 0")
    require(max_in_flight > 0, "The limit on work in flight must be above 0")
    keyring, sites = _keyring(list(keys), authenticate, auth), Sites(allowed_hosts, origins, public_url)
    given = target.executor if isinstance(target, Agent) else target
    executor = given if isinstance(given, ToolExecutor) else ToolExecutor(given)
    roles = authenticate.roles if isinstance(authenticate, Oidc) else ()
    for caller in *keyring.by_name.values(), *(role.example for role in roles):
        _check_rights(caller, executor, temporal)
    added = [*on_pending] if isinstance(on_pending, Sequence) else [on_pending] if on_pending else []
    require(all(map(callable, added)), "on_pending takes a function of the pending call, or a list of such")
    notifier = executor.settings.notifier
    hooks = [notifier.on_pending, *added] if notifier else added
    executor = executor.replace(
        journal=journal or executor.journal or DEFAULT_PATH,
        limits=limits,
        on_pending=partial(_tell_all, hooks) if added else None,
    )
    agent = target.replace(executor=executor) if isinstance(target, Agent) else None
    service = Service(
        executor, agent, keyring, authenticate is not None, temporal, max_in_flight, BodyLimits(max_body_bytes)
    )
    login = Login(keyring, service.callers, authenticate, not auth, public_url)

    app = _Api(title="toolrail", version=version("toolrail"), docs_url=None, redoc_url=None, lifespan=_lifespan)
    app.state.service, app.state.login = service, login
    app.add_middleware(execute.Shortcut)
    app.add_middleware(Gate, service, sites, login)
    if sites.origins:  # The last is outermost.
        app.add_middleware(CORSMiddleware, allow_origins=sorted(sites.origins), **_CORS)
    for kind in Problem, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _refuse)
    for routes in execute, catalog, chat, runs, messages, calls, plans, control, audit, overview, status:
        app.include_router(routes.router, responses=_ANY_ROUTE, dependencies=[Depends(refuse_unknown_fields)])
    app.include_router(console.router)
    app.router.routes.append(Route("/mcp", execute.McpRoute(executor, service.body_limits.of("/mcp"))))
    slacks = [hook for hook in hooks if isinstance(hook, Slack)]
    require(len(slacks) <= 1, "A service takes one Slack")
    for slack in slacks:
        slack.console = slack.console or public_url
        clicks = Clicks(slack, service, keyring)
        for approver in clicks.approvers.values():
            _check_tool_names(approver, executor)
        app.router.routes.append(Route(SLACK_PATH, clicks.receive, methods=["POST"]))
    return app


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the key to the document. The gate checks it before any route is reached, so no route declares it."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
        return document


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    service.start()
    try:
        yield
    finally:
        await service.close()


async def _refuse(_: Request, error: Exception) -> Response:
    return as_problem(error).response()


async def _tell_all(hooks: Sequence[OnPending], pending: PendingCall) -> None:
    """Tell each hook in turn. If one fails, the others are still told, and all are told again later."""
    async with AsyncExitStack() as stack:
        for hook in reversed(hooks):
            stack.push_async_callback(LOOP.hook, hook, pending)


def _keyring(keys: list[ApiKey], authenticate: Authenticate | Oidc | None, auth: bool) -> Keyring:
    is_login = isinstance(authenticate, Oidc | None) or callable(authenticate)
    require(is_login, "authenticate takes a function of the request, or an Oidc")
    require(all(isinstance(key, ApiKey) for key in keys), "keys takes a list of ApiKey")
    if not auth:
        require(not (keys or authenticate), "Nobody would be checked with authentication off: give one or the other")
        return Keyring([ApiKey(ADMIN, token_urlsafe(), admin=True)])
    keys += environment_keys()
    how = f"set {KEY_VARIABLE}, or pass keys=[ApiKey(name, secret)] or authenticate="
    require(keys or authenticate, f"The service needs a key: {how}")
    return Keyring(keys)


def _check_rights(caller: Caller, executor: ToolExecutor, temporal: TemporalRuns | None) -> None:
    """Raise for a mistake in a caller's rights at the start, and not in their first request."""
    registry = executor.registry
    _check_tool_names(caller, executor)
    if temporal:  # Workers may make dependencies of their own.
        return
    try:
        executor.require_dependencies(caller.dependencies, [tool for tool in registry if caller.may_call(tool.name)])
    except UsageError as error:
        how = "Or give that caller a tenant or deps, or leave the tool out of its tools"
        raise UsageError(f"For the caller {caller.name!r}, {error} {how}.") from None


def _check_tool_names(caller: Caller, executor: ToolExecutor) -> None:
    registry = executor.registry
    for name in (*(caller.tools or ()), *(() if isinstance(caller.approve, bool) else caller.approve)):
        if not (registry.expects(name) or executor.settings.find_anywhere(name)):
            hint = nearest(name, list(registry.by_name))
            raise UsageError(f"The caller {caller.name!r} names {name!r}, which is not a tool. {hint}")
