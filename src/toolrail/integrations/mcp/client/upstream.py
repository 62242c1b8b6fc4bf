"""One imported server, and the tools that it listed last."""

import asyncio
from collections.abc import Callable

from toolrail.errors import ToolError, ToolrailError, UsageError
from toolrail.integrations.mcp.client.connection import Connection
from toolrail.integrations.mcp.client.listing import Listing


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
        config = self.connection.config
        if self.listing is None:
            names = [*listing.tools, *listing.skipped]
            config.require_tools(names, self.connection.name)
            self.check_names([self.prefix + name for name in names])
        tools = {name: definition for name, definition in listing.tools.items() if config.offers(name)}
        skipped = {name: reason for name, reason in listing.skipped.items() if config.offers(name)}
        return Listing(listing.instructions, tools, skipped)
