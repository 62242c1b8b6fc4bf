"""The connection to one server. It is made again when lost, and never sends a call twice.

Reconnecting and resending is the obvious cure for a lost connection, but the server may already have paid. So each
failure is sorted by whether the call can have left this process. One that cannot is recoverable. For any other, the
executor decides by the tool's effect.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError, authorize_in_browser
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from toolrail.context import ToolContext
from toolrail.errors import ToolError, ToolErrorType
from toolrail.integrations.mcp.client.config import ServerConfig
from toolrail.integrations.mcp.client.failures import error_of, innermost, reason_of
from toolrail.integrations.mcp.client.listing import Listing, keep_entries, list_tools
from toolrail.integrations.mcp.client.questions import OnQuestion, Questions
from toolrail.integrations.mcp.client.transports import answered, transport

T = TypeVar("T")

_MAX_SIGN_INS = 2
"""For one request: the first, and one for more scopes."""


class ConnectionLost(ConnectionError):
    """The call may have reached the server. The executor decides by the tool's effect whether to try again."""


@dataclass(frozen=True)
class ConnectionSettings:
    """What the connections of one import share."""

    connect_timeout: float
    auth: httpx2.Auth | None
    on_question: OnQuestion | None


class Connection:
    """A connection to one server. All its methods run on one event loop."""

    def __init__(self, name: str, config: ServerConfig, settings: ConnectionSettings) -> None:
        self.name = name or config.label
        self.config = config
        self._settings = settings
        self._sessions: list[_Session] = []
        """The last is in use; the others are shutting down."""
        self._sign_in: asyncio.Task[None] | None = None

    async def listing(self) -> Listing:
        """Ask the server for its tools now. Raises `ToolError` if it does not give them."""

        async def ask() -> Listing:
            is_connected = self._sessions and not self._sessions[-1].is_lost
            session = await self._session()
            if not is_connected:
                return session.listing
            try:
                with anyio.fail_after(self._settings.connect_timeout):
                    return await list_tools(session.client)
            except (MCPError, TimeoutError, ValueError) as error:
                if isinstance(error, SessionNotFoundError):
                    session.mark_lost()
                raise self._unavailable(reason_of(error)) from error

        return await self._authorized(ask, None)

    async def call(self, name: str, arguments: dict[str, Any], context: ToolContext) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", done=progress, total=total)

        async def send() -> types.CallToolResult:
            session = await self.before_sending(self._session(), context)
            try:
                return await session.client.call_tool(name, arguments, progress_callback=report)
            except MCPError as error:
                raise self._failure(error, session) from error

        return await self._authorized(send, context)

    async def before_sending(self, step: Awaitable[T], context: ToolContext | None, waits_for: str = "") -> T:
        """Give up on `step` ahead of the call's timeout, after which nobody could tell that nothing was sent."""
        with anyio.move_on_after(None if context is None or context.remaining is None else context.remaining * 0.8):
            return await step
        if waits_for:
            raise ToolError(waits_for, type=ToolErrorType.PERMISSION)
        raise self._unavailable("it did not answer in time")

    async def close(self) -> None:
        if self._sign_in:
            self._sign_in.cancel()
        for session in self._sessions:
            session.end()
        await asyncio.gather(*(session.task for session in self._sessions))

    async def _authorized(self, request: Callable[[], Awaitable[T]], context: ToolContext | None) -> T:
        """Make `request`. If the server refuses it for want of a sign-in, have a person sign in, and repeat it."""
        try:
            for _ in range(_MAX_SIGN_INS):
                try:
                    return await request()
                except AuthorizationRequiredError as error:
                    if error.auth is None or self._settings.auth:  # The program's own auth has its own way.
                        raise
                    if not self._sign_in or self._sign_in.done():
                        self._sign_in = asyncio.create_task(authorize_in_browser(error.auth, error.challenge))
                advice = f"The call did not run. The user has to sign in to {self.name!r}, in the browser that opened."
                await self.before_sending(asyncio.shield(self._sign_in), context, advice)
            return await request()
        except OAuthUnavailableError as error:
            raise self._unavailable(reason_of(error)) from error
        except OAuthError as error:
            message = f"Signing in to the MCP server {self.name!r} failed: {reason_of(error)}."
            raise ToolError(message, type=ToolErrorType.PERMISSION) from error

    async def _session(self) -> "_Session":
        if not self._sessions or self._sessions[-1].is_lost:
            for old in self._sessions:
                old.end()
            self._sessions = [old for old in self._sessions if not old.task.done()]
            self._sessions.append(_Session(self.name, self.config, self._settings))
        session = self._sessions[-1]
        await session.settled.wait()
        if isinstance(session.failure, OAuthError):
            raise session.failure
        if session.is_lost:
            reason = reason_of(session.failure)
            may_need_oauth = answered(401) in reason and not (self.config.headers or self._settings.auth)
            hint = '. If it uses OAuth, set auth to "oauth"' if may_need_oauth else ""
            raise self._unavailable(reason + hint)
        return session

    def _failure(self, error: MCPError, session: "_Session") -> Exception:
        if isinstance(error, SessionNotFoundError):
            session.mark_lost()
            return self._unavailable("it has ended the session")
        if isinstance(error, ConnectionClosedError):
            if _was_never_sent(error.__cause__):
                return self._unavailable(reason_of(error))
            return ConnectionLost(f"The connection to the MCP server {self.name!r} was lost.")
        if self.config.url and "session" in error.message.lower():  # Many servers say so without the 404.
            session.mark_lost()
        return error_of(error, self.name)

    def _unavailable(self, reason: str) -> ToolError:
        """Make the error of a call that has not reached the server."""
        message = f"The MCP server {self.name!r} is unavailable: {reason}."
        return ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)


class _Session:
    """A task that holds a client open, since the SDK's must be left by the task that entered it."""

    client: Client
    listing: Listing
    """What the server listed on connecting."""

    def __init__(self, name: str, config: ServerConfig, settings: ConnectionSettings) -> None:
        self.settled = asyncio.Event()
        self.is_lost = False
        self.failure: BaseException | None = None
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold(Questions(name, settings.on_question), config, settings))

    def mark_lost(self) -> None:
        self.is_lost = True

    def end(self) -> None:
        self._scope.cancel()

    async def _hold(self, questions: Questions, config: ServerConfig, settings: ConnectionSettings) -> None:
        client = Client(
            transport(config, settings.auth, self.mark_lost),
            cache=None,
            validate_tool_results=False,  # A write that has happened must not look as if it had failed.
            middleware=[keep_entries, questions.refuse_unanswerable],
            **questions.client_options(),
        )
        try:
            with self._scope, anyio.fail_after(settings.connect_timeout) as patience:
                async with client:
                    self.client, self.listing = client, await list_tools(client)
                    patience.deadline = math.inf
                    self.settled.set()
                    await anyio.sleep_forever()
        except TimeoutError:
            self.failure = TimeoutError(f"it did not answer within {settings.connect_timeout:g} seconds")
        except Exception as error:
            self.failure = innermost(error)
        finally:
            self.mark_lost()
            self.settled.set()


def _was_never_sent(cause: BaseException | None) -> bool:
    """A GET that cannot connect is the SDK trying to pick up the answer to a call that did arrive."""
    return isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
