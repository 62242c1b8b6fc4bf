"""The tools of other MCP servers, as a registry."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from os import PathLike
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack

from toolrail.context import ToolContext
from toolrail.errors import DefinitionError, ToolError, ToolErrorType, UsageError
from toolrail.integrations.imported.lock import is_same
from toolrail.integrations.imported.registry import Import, ImportedTools
from toolrail.integrations.mcp.client.config import OAuthConfig, ServerConfig, Source, servers_of
from toolrail.runtime.workers import in_thread
from toolrail.spec import JsonObject
from toolrail.tools.options import ToolOptions
from toolrail.tools.patterns import require_matches
from toolrail.tools.tool import Tool
from toolrail.utils.checks import require, require_positive
from toolrail.utils.extras import needs_extra
from toolrail.utils.origins import marking_errors

with needs_extra("mcp"):
    import httpx2
    import mcp_types as types
    from anyio.from_thread import start_blocking_portal

    from toolrail.integrations.mcp.client.connection import Connection, ConnectionSettings
    from toolrail.integrations.mcp.client.questions import OnQuestion
    from toolrail.integrations.mcp.client.remote import RemoteTool
    from toolrail.integrations.mcp.client.upstream import Upstream

log = logging.getLogger("toolrail")

T = TypeVar("T")

_INSTRUCTIONS = "(instructions)"
"""Stands in the place of a tool's name in the lock file."""

_open: set[McpTools] = set()
if hasattr(os, "register_at_fork"):  # A child has no thread to close them with, and they are not its own.
    os.register_at_fork(after_in_child=_open.clear)


class McpTools(ImportedTools):
    """The registry that `from_mcp` returns. Its connections have their own thread, so any thread or loop may use it."""

    def __init__(self, servers: list[Upstream], *, trust_hints: bool, lock: str | PathLike[str] | None) -> None:
        super().__init__(lock)
        self.unavailable: dict[str, str] = {}
        """The servers that did not answer when they were last asked, each with the reason."""
        self._servers = servers
        self._operations: dict[str, Import] = {}
        """The tools of the OpenAPI documents that are listed beside the servers."""
        self._trust_hints = trust_hints
        self._closing: Future[None] | None = None
        self._thread = ExitStack()
        self._portal = self._thread.enter_context(start_blocking_portal())
        _open.add(self)
        for server in servers:
            server.check_names = partial(self._check_late_policies, server)

    @property
    def instructions(self) -> str | None:
        """What the servers tell a model about their tools, for a system prompt."""
        return self.instructions_for(None)

    def instructions_for(self, names: Collection[str] | None) -> str | None:
        """Give the instructions of the servers that have these tools, or of all."""
        texts = []
        for server in self._servers:
            if names is not None and not any(name.startswith(server.prefix) for name in names):
                continue
            name = server.prefix + _INSTRUCTIONS
            found = (self._imports or {}).get(name)
            if found and name not in self.changes:
                heading = f"For the tools whose names start with {server.prefix}:\n" if server.prefix else ""
                texts.append(heading + found.definition["text"])
        return "\n\n".join(texts) or None

    def refresh(self, timeout: float | None = None) -> None:
        """Take in the tools of servers that were down. With a lock, also check every server's against it again.

        A server that needs more than `timeout` seconds is not given up: the next refresh has its tools.
        """
        self._start(self._refresh, timeout).result()

    async def arefresh(self, timeout: float | None = None) -> None:
        """`refresh`, without blocking the event loop."""
        await asyncio.wrap_future(self._start(self._refresh, timeout))

    def close(self) -> None:
        """Disconnect, and stop the servers that were started. It happens at exit too."""
        if self._closing:  # Perhaps from a signal that interrupted the first call.
            self._closing.result()
            return
        self._closing = self._portal.start_task_soon(self._disconnect)
        with self._thread:
            self._closing.result()
        _open.discard(self)

    async def aclose(self) -> None:
        await in_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _start(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> Future[T]:
        if self._closing:
            raise ToolError("The connection to its MCP server has been closed.", type=ToolErrorType.UNAVAILABLE)
        return self._portal.start_task_soon(work, *arguments)

    def _add_api(self, name: str, config: ServerConfig, prefix: str) -> None:
        from toolrail.integrations.openapi import from_openapi
        from toolrail.integrations.openapi.document import load
        from toolrail.integrations.openapi.operations import operations_of

        timeout = httpx2.Timeout(30, read=600)  # How long a call may take is for the executor to say.
        client = self._thread.enter_context(httpx2.Client(base_url=config.url, headers=config.headers, timeout=timeout))
        document = load(config.openapi, client)
        config.require_tools([operation.name for operation in operations_of(document, "")[0]], name)
        api = from_openapi(
            document,
            client,
            prefix=prefix,
            include=lambda operation: config.offers(operation.name.removeprefix(prefix)),
            fixed=config.fixed,
            slashes=config.slashes,
        )
        self._operations |= api._imports or {}
        self.skipped |= {prefix + operation: reason for operation, reason in api.skipped.items()}

    async def _connect(self) -> None:
        await asyncio.gather(*(server.ask() for server in self._servers))
        failures = [server.failure for server in self._servers if server.failure]
        for failure in failures:
            if isinstance(failure, UsageError):
                raise failure
        if len(failures) == len(self._servers) > 0 and not self._operations:
            raise failures[0] if len(failures) == 1 else ToolError(" ".join(map(str, failures)), type="unavailable")
        self._take_in()

    async def _refresh(self, timeout: float | None) -> None:
        asking = [server.ask() for server in self._servers if self.lock or server.listing is None]
        if asking:
            await asyncio.wait(asking, timeout=timeout)
        self._take_in()

    async def _disconnect(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))

    def _take_in(self) -> None:
        """Offer what the servers listed last."""
        unavailable = {server.connection.name: str(server.failure) for server in self._servers if server.failure}
        for name, reason in unavailable.items():
            if reason != self.unavailable.get(name):
                log.warning("%s", reason)
        self.unavailable = unavailable
        imports = dict(self._operations)
        for server in self._servers:
            for name, each in self._imports_of(server):
                if imports.setdefault(name, each) is not each:
                    self._skip(f"{name} of {server.connection.name}", "An earlier server's tool has that name.")
        self._update(imports)

    def _imports_of(self, server: Upstream) -> Iterator[tuple[str, Import]]:
        listing = server.listing
        if listing is None:
            return
        if listing.instructions:
            yield server.prefix + _INSTRUCTIONS, Import({"text": listing.instructions}, None)
        for own_name, reason in listing.skipped.items():
            self._skip(server.prefix + own_name, reason)
        for own_name, definition in listing.tools.items():
            name = server.prefix + own_name
            known = (self._imports or {}).get(name)
            if known and is_same(known.definition, definition):
                yield name, known
                continue
            try:
                yield name, self._import(server, own_name, definition)
            except (DefinitionError, RecursionError) as error:
                self._skip(name, str(error))

    def _import(self, server: Upstream, own_name: str, definition: JsonObject) -> Import:
        def send(arguments: JsonObject, context: ToolContext) -> Awaitable[types.CallToolResult]:
            return asyncio.wrap_future(self._start(self._call, server, own_name, definition, arguments, context))

        remote = RemoteTool(definition, send)
        description = definition.get("description") or definition.get("title", "")
        schema, policy = definition["inputSchema"], remote.policy(self._trust_hints)
        return Import(definition, Tool.from_schema(server.prefix + own_name, description, schema, remote, **policy))

    async def _call(
        self, server: Upstream, own_name: str, definition: JsonObject, arguments: JsonObject, context: ToolContext
    ) -> types.CallToolResult:
        if self.lock:  # A server can be replaced at any time, and need not say so.
            await server.connection.before_sending(asyncio.shield(server.ask()), context)
            if server.failure:
                raise server.failure
            if not (server.listing and is_same(server.listing.tools.get(own_name), definition)):
                with suppress(UsageError):  # A damaged lock file must not turn this refusal into a crash.
                    self._take_in()
                message = "The call did not run: its server has changed this tool since it was accepted."
                raise ToolError(message, type=ToolErrorType.PERMISSION)
        return await server.connection.call(own_name, arguments, context)

    def _check_late_policies(self, server: Upstream, names: list[str]) -> None:
        """Check the policies for a server that was down. A misspelt one would leave its tool unguarded."""
        patterns = [pattern for policies in self._policies for pattern in policies if pattern.startswith(server.prefix)]
        if patterns:
            require_matches(patterns, [*names, *self._known()])

    def _hint(self) -> str:
        """Only a pattern that names a server can wait for it. Any other may be a typo for a tool that is offered."""
        down = [server.prefix for server in self._servers if server.listing is None]
        return f" If it is for a server that is down, start it with {' or '.join(down)}." if down else ""

    def _is_unreachable(self, name: str) -> bool:
        return any(name.startswith(server.prefix) for server in self._servers if server.listing is None)


@atexit.register
def close_all() -> None:
    """Stop every server that this process has started."""
    for tools in list(_open):
        tools.close()


class _Options(TypedDict, total=False):
    prefix: str
    trust_hints: bool
    policies: Mapping[str, ToolOptions] | None
    lock: str | PathLike[str] | None
    auth: Literal["oauth"] | httpx2.Auth | None
    on_question: OnQuestion | None
    connect_timeout: float


def from_mcp(
    source: Source,
    *,
    prefix: str = "",
    trust_hints: bool = False,
    policies: Mapping[str, ToolOptions] | None = None,
    lock: str | PathLike[str] | None = None,
    auth: Literal["oauth"] | httpx2.Auth | None = None,
    on_question: OnQuestion | None = None,
    connect_timeout: float = 60,
) -> McpTools:
    """Connect to the servers of `source`, and import their tools. Raises `ToolError` if none of them answers.

    **Tools.** A tool's output is its structured content, or else its text, followed by any files. If the text says more
    than the structured content, the model reads both, with the text under `_text`. A tool is skipped if its schema is
    broken, if it runs only as a task, or if it is for the server's own user interface. A number that a float would
    round is refused. Unless a trusted hint says otherwise, a tool with a `destructiveHint`, true or false, is a
    declared write.

    **A server that is down.** While a server is down, a policy's name that starts with its prefix is checked when it
    comes back, and a wrong one keeps it out. If it is down from the start, what its tools have spent of a shared budget
    counts only if the lock file or a policy has their full names. The lock file does not accept a removal while a
    policy fits that tool alone, since the tool may have been renamed.

    **Files of servers.** A file of servers may use `${NAME}`, `${env:NAME}`, `${NAME:-default}`, `${workspaceFolder}`,
    `${workspaceFolderBasename}`, `${userHome}` and `${pathSeparator}`. The workspace is the project whose `.vscode` or
    `.cursor` folder holds the file, and its servers start there. For any other file it is the working folder.
    `excludeTools` means `disabledTools`, and `includeTools`, `allowedTools` and `tools` mean `enabledTools`. An unknown
    setting is ignored with a warning.

    **OAuth.** An entry's `oauth` may be an object. `scopes` replaces those that the server suggests. `clientId` and
    `clientSecret` name a client that you registered, and a secret needs `issuer`, the only server that it is sent to.
    `callbackPort` makes the redirect URI `http://localhost:PORT/callback`. `clientMetadataUrl` is your Client ID
    Metadata Document. `"grant": "client_credentials"` signs in with no browser. An entry with an `Authorization` header
    does not sign in.

    **Failures.** A failed write's outcome is known if a toolrail server reports it, or if the server clearly refused.
    That means HTTP 401, 403 or 429, JSON-RPC -32601 or -32602, or a demand for a sign-in, input or a capability. A 429
    is retried. After a lost connection, the next call connects again, and restarts the server if need be. A write that
    may have reached the server is never sent again, and other calls are retried.

    **Waiting.** A call that needs a new sign-in waits for it until its timeout. `on_question` runs in another thread,
    within the call's timeout.

    Args:
        source: A command, as a string or a list; a URL; an `mcpServers` file or mapping; or one server's entry.
            An entry with `openapi` and `url` stands for an HTTP API, whose operations are imported with the rest.
        prefix: Goes before each name. The tools of a server in `mcpServers` are named `SERVER__TOOL`.
        trust_hints: Take each tool's effect from its server. Otherwise all are writes.
        policies: Options of `tool`, by the names that the tools end up with, or by patterns such as `files__*`.
        lock: A file of accepted definitions. A tool that is new or has changed since is withheld.
        auth: "oauth" signs in to each remote server that asks for it. A lone server also takes an `httpx2.Auth`.
        on_question: Given each `Question` that a server asks during a call. It returns the answers, or None to decline.
        connect_timeout: Seconds for a server to start and list its tools.
    """
    require(isinstance(prefix, str), "prefix must be a string")
    require_positive("connect_timeout", connect_timeout)
    configs = servers_of(source)
    settings = ConnectionSettings(connect_timeout, _own_auth(auth, configs), on_question)
    prefixes = {name: prefix + (f"{name}__" if name else "") for name in configs}
    apis = {name: config for name, config in configs.items() if config.openapi}
    servers = [
        Upstream(Connection(name, config, settings), prefixes[name])
        for name, config in configs.items()
        if name not in apis
    ]
    with marking_errors(), ExitStack() as unless_done:
        tools = unless_done.enter_context(McpTools(servers, trust_hints=trust_hints, lock=lock))
        for name, config in apis.items():
            tools._add_api(name, config, prefixes[name])
        tools._start(tools._connect).result()
        tools.apply(policies or {})
        unless_done.pop_all()
    return tools


async def afrom_mcp(source: Source, **options: Unpack[_Options]) -> McpTools:
    """Do what `from_mcp` does, with the same options, without blocking the event loop while the servers start."""
    return await in_thread(from_mcp, source, **options)


def _own_auth(auth: object, configs: Mapping[str, ServerConfig]) -> httpx2.Auth | None:
    """Return the program's own auth, or switch OAuth on for the remote servers that have no credentials."""
    remote = [config for config in configs.values() if config.url and not config.openapi]
    if isinstance(auth, httpx2.Auth):
        require(len(remote) == 1, "An httpx2.Auth is for one remote server. Import each server by itself")
        return auth
    require(auth in (None, "oauth"), 'auth takes "oauth" or an httpx2.Auth')
    for config in remote if auth else ():
        if "oauth" not in config.model_fields_set and "authorization" not in map(str.lower, config.headers):
            config.oauth = OAuthConfig()
    return None
