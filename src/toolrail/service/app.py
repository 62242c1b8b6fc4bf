"""`create_app`: the service, put together."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from secrets import token_urlsafe
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from toolrail.agent.agent import Agent
from toolrail.checks import nearest, require
from toolrail.errors import UsageError
from toolrail.execution.executor import JournalLike, ToolExecutor
from toolrail.journal.store import DEFAULT_PATH
from toolrail.service.drivers import Workers
from toolrail.service.gate import Gate
from toolrail.service.keys import ADMIN, KEY_VARIABLE, ApiKey, Keyring, environment_keys
from toolrail.service.problems import Problem, as_problem
from toolrail.service.routes import catalog, chat, console, conversations, execute, mcp, pending, runs, status
from toolrail.service.service import Service
from toolrail.service.shapes import errors
from toolrail.service.sites import Sites
from toolrail.tools.registry import Tools

MAX_BODY_BYTES = 1024 * 1024
MAX_IN_FLIGHT = 512


def create_app(
    target: Agent[Any] | Tools,
    *,
    keys: Iterable[ApiKey] = (),
    auth: bool = True,
    journal: JournalLike | None = None,
    limits: str | None = None,
    temporal: Workers | None = None,
    allowed_hosts: Iterable[str] = (),
    max_body_bytes: int = MAX_BODY_BYTES,
    max_in_flight: int = MAX_IN_FLIGHT,
) -> FastAPI:
    """The HTTP API, the console and MCP as an ASGI app, to run or to mount in another.

    Args:
        target: An agent; or an executor, a registry or a list of tools, which are served without chat.
        keys: Who may call. `TOOLRAIL_API_KEY` adds one with full rights. There must be at least one.
        auth: False asks for no key, and answers on loopback alone.
        journal: A SQLite file's path or a database URL. By default the target's own, else `toolrail.db`.
        limits: A `redis://` URL, for rate limits that hold across replicas.
        temporal: A `TemporalRuns`. Runs are then handed to its workers.
        allowed_hosts: The host names that it is served under, besides `localhost` and addresses.
        max_body_bytes: A larger request is refused.
        max_in_flight: With this many requests, or runs, under way, more are refused.
    """
    require(max_body_bytes > 0 and max_in_flight > 0, "The limits on bodies and on work in flight must be above 0")
    keyring, sites = _keyring(list(keys), auth), Sites(allowed_hosts)
    given = target.executor if isinstance(target, Agent) else target
    executor = given if isinstance(given, ToolExecutor) else ToolExecutor(given)
    for key in keyring.by_name.values():
        _check_key(key, executor, temporal)
    executor = executor.replace(journal=journal or executor.journal or DEFAULT_PATH, limits=limits)
    agent = target.replace(executor=executor) if isinstance(target, Agent) else None
    service = Service(executor, agent, keyring, temporal, max_in_flight)

    app = _Api(title="toolrail", version=version("toolrail"), docs_url=None, redoc_url=None, lifespan=_lifespan)
    app.state.service = service
    app.add_middleware(execute.Shortcut)
    app.add_middleware(Gate, service, sites, auth, max_body_bytes)  # The last is outermost.
    for kind in Problem, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _refuse)
    for routes in execute, catalog, chat, conversations, runs, pending, status, console:
        app.include_router(routes.router, responses=errors(401, 403, 413, 422, 429, 503))
    app.router.routes.append(Route("/mcp", mcp.McpRoute(executor, max_body_bytes)))
    return app


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The gate checks keys before any route sees a request, so no route declares them."""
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


def _keyring(keys: list[ApiKey], auth: bool) -> Keyring:
    if not auth:
        require(not keys, "Keys would not be checked with authentication off: give one or the other")
        return Keyring([ApiKey(ADMIN, token_urlsafe(), admin=True)])
    keys += environment_keys()
    require(keys, f"The service needs a key: set {KEY_VARIABLE}, or pass keys=[ApiKey(name, secret)]")
    return Keyring(keys)


def _check_key(key: ApiKey, executor: ToolExecutor, temporal: Workers | None) -> None:
    """A mistake shows at the start, and not in some caller's first request."""
    known = executor.registry.by_name
    for name in (*(key.tools or ()), *(() if isinstance(key.approve, bool) else key.approve)):
        if name not in known:
            raise UsageError(f"The key {key.name!r} names {name!r}, which is not a tool. {nearest(name, list(known))}")
    tools, deps = executor if key.tools is None else [executor.registry[name] for name in key.tools], key.deps or {}
    if temporal is None:
        executor.require_dependencies(deps, tools)
    elif isinstance(executor.deps, Mapping) and (shadowed := deps.keys() & executor.deps.keys()):
        raise UsageError(
            f"Workers do not see the deps of the key {key.name!r}, and would use the executor's {min(shadowed)!r}. "
            "Take it off the executor, and give the workers --deps."
        )
