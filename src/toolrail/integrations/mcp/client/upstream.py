"""One imported server, and the tools that it listed last."""

import asyncio
from collections.abc import Callable

from toolrail.errors import ToolError, ToolrailError, UsageError
from toolrail.integrations.mcp.client.connection import Connection
from toolrail.integrations.mcp.client.listing import Listing
from toolrail.tools.patterns import matches, require_matches


class Upstream:
    """An imported server. All its methods run on the connection's event loop."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        self.connection = connection
        self.prefix = prefix
        """Goes before the names of its tools."""
        self.listing: Listing | None = None
        """None until the server has answered once. It stays while the server is down."""
        self.failure: ToolrailError | None = None
        """Why the server did not give its tools when it was last asked."""
        self.check_names: Callable[[list[str]], None] = lambda names: None
        """Given the tools' names when the server first answers. It raises `UsageError` to keep the server out."""
        self._asking: asyncio.Task[None] | None = None

    def ask(self) -> asyncio.Task[None]:
        """Start to list the server's tools, unless that is under way."""
        if not self._asking or self._asking.done():
            self._asking = asyncio.create_task(self._list())
        return self._asking

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        await self.connection.close()

    async def _list(self) -> None:
        try:
            self.listing, self.failure = self._enabled(await self.connection.listing()), None
        except (ToolError, UsageError) as error:
            self.failure = error

    def _enabled(self, listing: Listing) -> Listing:
        if self.listing is None:
            self._check([*listing.tools, *listing.skipped])
        tools = {name: definition for name, definition in listing.tools.items() if self._is_enabled(name)}
        skipped = {name: reason for name, reason in listing.skipped.items() if self._is_enabled(name)}
        return Listing(listing.instructions, tools, skipped)

    def _is_enabled(self, name: str) -> bool:
        config = self.connection.config
        is_listed = any(matches(pattern, name) for pattern in config.enabled_tools)
        return is_listed and not any(matches(pattern, name) for pattern in config.disabled_tools)

    def _check(self, names: list[str]) -> None:
        """Refuse a setting that names no tool, since the tool that was meant would stay as it is."""
        config = self.connection.config
        for setting, patterns in ("disabledTools", config.disabled_tools), ("enabledTools", config.enabled_tools):
            require_matches(patterns, names, f" It is in the {setting} of the MCP server {self.connection.name!r}.")
        self.check_names([self.prefix + name for name in names])
