"""The SDK's transport for a configured server, with its sign-in."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp.client.oauth import FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, UserAuth, client_credentials
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolrail.integrations.imported.credentials import hide, secrets_of
from toolrail.integrations.mcp.client.config import OAuthConfig, ServerConfig
from toolrail.utils.backoff import retry_after

_TIMEOUT = httpx2.Timeout(30, read=None)  # How long a call may take is for the executor to say.
_MAX_MESSAGE_CHARACTERS = 2000

REFUSALS = (401, 403, 429)
HTTP_STATUS = "toolrail/status"
RETRY_AFTER = "toolrail/retry_after"
"""These two are in the `data` of an error that stands for an HTTP status."""


FOLDER_VARIABLE = "TOOLRAIL_OAUTH_DIR"


class _HttpClient(httpx2.AsyncClient):
    """The SDK drops a failure's status, but passes on a JSON-RPC error. So the one is made into the other."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        status = response.status_code
        # The SDK tells from a 404 that a session has ended, or that a method is unknown.
        if request.method != "POST" or status < 400 or status == 404:
            return response
        if b'"jsonrpc"' in await response.aread() and status not in REFUSALS:
            return response
        reason = _reason_in(response)
        message = f"{answered(status)}: {reason}" if reason else answered(status)
        data = {HTTP_STATUS: status, RETRY_AFTER: retry_after(response.headers)}
        error = {"code": types.INTERNAL_ERROR, "message": message, "data": data}
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error}, request=request)


def _reason_in(response: httpx2.Response) -> str:
    """Read what a refusal says, less any credential that it echoes."""
    if response.status_code not in REFUSALS or "html" in response.headers.get("content-type", ""):
        return ""
    try:
        text = str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        text = response.text
    return hide(text, secrets_of(response.request)).strip()[:_MAX_MESSAGE_CHARACTERS].rstrip(".")


def answered(status: int) -> str:
    return f"it answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()


@asynccontextmanager
async def transport(
    config: ServerConfig, auth: httpx2.Auth | None, on_end: Callable[[], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """`on_end` tells of a server that went away while idle, so that no later write is sent to it and left in doubt."""
    relay_in, relay_out = anyio.create_memory_object_stream[Any]()

    async def relay(incoming: Any) -> None:
        with relay_in, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await relay_in.send(message)
        on_end()

    with relay_in, relay_out:
        async with AsyncExitStack() as stack:
            incoming, outgoing = await stack.enter_async_context(await _open(config, auth, stack))
            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(relay, incoming)
            yield relay_out, outgoing


async def _open(config: ServerConfig, auth: httpx2.Auth | None, stack: AsyncExitStack) -> Any:
    if config.command:
        env = config.environment()
        parameters = StdioServerParameters(command=config.command, args=config.args, env=env, cwd=config.cwd)
        return stdio_client(parameters, sys.__stderr__ or sys.stderr)  # A notebook's stand-in has no descriptor.
    if auth is None and config.oauth:
        auth = await oauth_for(config.url, config.oauth)
    if config.type == "sse":
        return sse_client(config.url, config.headers, auth=auth)
    http = await stack.enter_async_context(_HttpClient(headers=config.headers, auth=auth, timeout=_TIMEOUT))
    return streamable_http_client(
        config.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
    )


async def oauth_for(url: str, config: OAuthConfig) -> UserAuth:
    """Make the server's `httpx2.Auth`. It raises `AuthorizationRequiredError` when a person has to sign in."""
    settings = ServerSettings(issuer=config.issuer, scopes=config.scopes)
    if config.callback_port:
        redirect_uri = f"http://localhost:{config.callback_port}/callback"
        settings = replace(settings, redirect_uri=redirect_uri, allow_fixed_redirect_uri=True)
    if config.client_id:
        issuer = config.issuer or (await _auth(url, config, settings).discover()).authorization_server.issuer
        client = RegisteredClient(issuer=issuer, client_id=config.client_id, client_secret=config.client_secret)
        settings = replace(settings, client=client)
    if config.grant == "client_credentials":
        settings = replace(settings, grant=client_credentials, scopes=config.scopes or [])
    return _auth(url, config, settings)


def _auth(url: str, config: OAuthConfig, settings: ServerSettings) -> UserAuth:
    store = FileOAuthStore(os.environ.get(FOLDER_VARIABLE) or "~/.toolrail", encryption_key=None)
    app = OAuthApp(
        "toolrail", store=store, client_metadata_url=config.client_metadata_url, server_settings={url: settings}
    )
    return app.auth(url, user_id="local", account=config.client_id)
