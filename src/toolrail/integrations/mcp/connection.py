"""The connection to one server. It is made again when lost, and never sends a call twice."""

import asyncio
import math
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from toolrail.errors import ToolError, ToolErrorType
from toolrail.integrations.mcp.config import ServerConfig
from toolrail.integrations.mcp.transports import HTTP_STATUS, answered, transport

_REFUSALS = {401: ToolErrorType.PERMISSION, 403: ToolErrorType.PERMISSION, 429: ToolErrorType.RATE_LIMIT}


class ConnectionLost(ConnectionError):
    """The call may have reached the server. The executor decides by the tool's effect whether to try again."""


class Connection:
    """All its methods run on one event loop."""

    def __init__(self, name: str, config: ServerConfig, connect_timeout: float) -> None:
        self._name = name or config.label
        self._config = config
        self._connect_timeout = connect_timeout
        self._sessions: list[_Session] = []
        """The last is in use; the others are shutting down."""

    async def tools(self) -> list[types.Tool]:
        return (await self._session()).tools

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        session = await self._session()
        try:
            return await session.client.call_tool(name, arguments)
        except SessionNotFoundError as error:
            session.mark_lost()
            raise self._unavailable("it has ended the session") from error
        except ConnectionClosedError as error:
            if _was_never_sent(error.__cause__):
                raise self._unavailable(_reason(error)) from error
            raise ConnectionLost(f"The connection to the MCP server {self._name!r} was lost.") from error
        except MCPError as error:
            if isinstance(error.data, dict) and isinstance(status := error.data.get(HTTP_STATUS), int):
                raise self._http_failure(status) from error
            if error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ToolError(f"The server refused the call: {error}", type=ToolErrorType.VALIDATION) from error
            if self._config.url and "session" in error.message.lower():  # Many servers say so without the 404.
                session.mark_lost()
            raise

    async def close(self) -> None:
        for session in self._sessions:
            session.end()
        await asyncio.gather(*(session.task for session in self._sessions))

    async def _session(self) -> "_Session":
        if not self._sessions or self._sessions[-1].is_lost:
            for old in self._sessions:
                old.end()
            self._sessions = [old for old in self._sessions if not old.task.done()]
            self._sessions.append(_Session(self._config, self._connect_timeout))
        session = self._sessions[-1]
        await session.settled.wait()
        if session.is_lost:
            raise self._unavailable(session.failure)
        return session

    def _http_failure(self, status: int) -> ToolError:
        return ToolError(
            f"The call to the MCP server {self._name!r} failed: {answered(status)}.",
            type=_REFUSALS.get(status, ToolErrorType.EXECUTION),
            recoverable=status == 429,
            outcome_unknown=status not in _REFUSALS,
        )

    def _unavailable(self, reason: str) -> ToolError:
        """For a call that has not reached the server."""
        message = f"The MCP server {self._name!r} is unavailable: {reason}."
        return ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)


class _Session:
    """A task that holds a client open, since the SDK's must be left by the task that entered it."""

    client: Client
    tools: list[types.Tool]

    def __init__(self, config: ServerConfig, connect_timeout: float) -> None:
        self.settled = asyncio.Event()
        self.is_lost = False
        self.failure = "it closed the connection"
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold(config, connect_timeout))

    def mark_lost(self) -> None:
        self.is_lost = True

    def end(self) -> None:
        self._scope.cancel()

    async def _hold(self, config: ServerConfig, connect_timeout: float) -> None:
        # Results are not checked against output schemas: a write that has happened must not look as if it had failed.
        client = Client(transport(config, self.mark_lost), cache=None, validate_tool_results=False)
        try:
            with self._scope, anyio.fail_after(connect_timeout) as patience:
                async with client:
                    self.client, self.tools = client, await _list_tools(client)
                    patience.deadline = math.inf
                    self.settled.set()
                    await anyio.sleep_forever()
        except TimeoutError:
            self.failure = f"it did not answer within {connect_timeout:g} seconds"
        except Exception as error:
            self.failure = _reason(error)
        finally:
            self.mark_lost()
            self.settled.set()


async def _list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    page = await client.list_tools()
    tools, seen = list(page.tools), set()
    while cursor := page.next_cursor:
        if cursor in seen:
            raise MCPError(types.INTERNAL_ERROR, "its list of tools never ends")
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
    return tools


def _was_never_sent(cause: BaseException | None) -> bool:
    """A GET that cannot connect is the SDK trying to pick up the answer to a call that did arrive."""
    return isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"


def _reason(error: BaseException) -> str:
    """An HTTP error's own text may hold the URL or a header, and they a secret."""
    if isinstance(error, BaseExceptionGroup):
        return _reason(error.exceptions[0])
    if isinstance(error, ConnectionClosedError):
        return _reason(error.__cause__) if error.__cause__ else "it closed the connection"
    if isinstance(error, httpx2.HTTPStatusError):
        return answered(error.response.status_code)
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    return error.message.rstrip(".") if isinstance(error, MCPError) else type(error).__name__
