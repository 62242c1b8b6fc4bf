"""The MCP server, under the official client. A client gets a decided call's result by making the call again."""

import asyncio
from typing import ClassVar

from tests.promises.entries.base import ClientJob, Entry
from tests.promises.entries.direct import NOWHERE_TO_WAIT, ONE_CALL
from tests.promises.needs import Need, NoSense

NO_RUN = NoSense("MCP has no runs. Once the client has been told an outcome, an identical call is a new one.")


class Mcp(Entry):
    title = "MCP"
    lacks: ClassVar = ONE_CALL | {Need.RUN: NO_RUN, Need.CONVERSATION: NO_RUN}
    lacks_in_memory: ClassVar = NOWHERE_TO_WAIT

    class Job(ClientJob):
        def send(self, calls, key):
            text, keys = asyncio.run(self._call(*calls))
            return text, [pending for pending in self.entry.executor.pending() if pending.key in keys] if keys else []

        async def _call(self, call):
            from mcp import Client, MCPError

            # What `toolrail mcp` serves. A process for each cell would take seconds.
            from toolrail.integrations.mcp.server import Access, create_server

            who = self.who
            access = Access(who["caller"], who.get("allowed_tools"), who.get("deps"), who.get("tenant"))
            async with Client(create_server(self.entry.executor, access=access)) as client:
                try:
                    result = await client.call_tool(call.name, call.arguments)
                except MCPError as error:
                    return str(error), []
            return result.model_dump_json(), (result.meta or {}).get("toolrail/pending", [])


class Gateway(Mcp):
    """The tools are imported from a server that knows nothing of policies, and served again."""

    title = "The gateway"
    lacks: ClassVar = Mcp.lacks | {Need.OWN_CODE: NoSense("The gateway's tools are not Python functions.")}

    def find(self, name):
        upstream = self.desk.request.getfixturevalue("upstream")
        upstream.bank = self.desk.bank
        return upstream.tools[name].replace(effect=super().find(name).spec.effect)
