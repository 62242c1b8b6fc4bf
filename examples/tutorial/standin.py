"""Stands in for a model, so that the tutorial needs no key."""

import json
import re

from toolrail import Reply, ToolCall


def response_with(*calls):
    """Make the response that OpenAI would send, from pairs of a tool's name and its arguments."""
    tool_calls = [
        {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": tool_calls}}]}


class StandIn:
    """A model that understands one request, and then repeats what the tool said."""

    async def respond(self, request):
        last = request.messages[-1]
        if last["role"] == "tool":
            return Reply(f"The desk says: {last['content']}")
        wish = re.search(r"(\d+) cents on order (\d+)", str(last["content"]))
        if not wish:
            return Reply("Try: Refund 500 cents on order 1042.")
        arguments = {"order_id": int(wish[2]), "cents": int(wish[1])}
        return Reply(calls=[ToolCall(f"call_{len(request.messages)}", "refund", arguments)])
