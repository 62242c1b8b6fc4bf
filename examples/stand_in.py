"""The model of the two shops: the one that TOOLRAIL_MODEL names, or else a stand-in that needs no key."""

import os
import re

from toolrail import Reply, Request, ToolCall


class StandIn:
    """It understands one sentence, and reports what the tool said. The tools run for real."""

    async def respond(self, request: Request) -> Reply:
        last = request.messages[-1]
        if last["role"] == "tool":
            return Reply(last["content"])
        asked = re.search(r"(\d+) cents on order (\d+)", str(last["content"]))
        if not asked:
            return Reply('I am only a stand-in for a model. Try "Refund 500 cents on order 1".')
        return Reply(calls=[ToolCall("call", "refund", {"order_id": int(asked[2]), "cents": int(asked[1])})])


model = os.environ.get("TOOLRAIL_MODEL") or StandIn()
