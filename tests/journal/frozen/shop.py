"""The program that wrote `format_2.sql`. Approvals are bound to these tools' definitions, so they must stay."""

import json
from contextlib import contextmanager

from pydantic import SecretStr

from tests.support import is_prompt
from toolrail import (
    Agent,
    Approval,
    Budget,
    Injected,
    Later,
    Reply,
    ToolCall,
    ToolContext,
    ToolExecutor,
    Usage,
    tool,
)
from toolrail.scripts import run_script

WRITTEN_AT = 1_798_880_400.0  # 09:00 UTC, so the day's budgets last for fifteen more hours.
PNG = b"\x89PNG\r\n\x1a\n a receipt"
CSV = "größe,cents\nXL,40\n".encode()
LEDGER = "entry\n" * 300 + "Total: 4,120.50\n" + "entry\n" * 300

REFUND_FOUR = "[refund(cents=cents) for cents in ({0}1, {0}2, {0}3, {0}4)]"
BOOK_AND_FAIL = "for hotel in ('Ritz', 'Savoy', 'Plaza'):\n    book(hotel=hotel)\n1 / 0"


class Model:
    """Plays the turns that the latest prompt lists, as `desk.prompt` writes them, and then says "Done."."""

    async def respond(self, request):
        self.messages = list(request.messages)
        start = max(place for place, message in enumerate(self.messages) if is_prompt(message))
        content = self.messages[start]["content"]
        turns = json.loads(content if isinstance(content, str) else content[0]["text"])
        played = sum(message["role"] == "assistant" for message in self.messages[start:])
        if played == len(turns):
            return Reply("Done.", usage=Usage(10, 2))
        calls = [ToolCall(f"call_{start}_{played}_{place}", *call) for place, call in enumerate(turns[played])]
        return Reply(calls=calls, usage=Usage(10, 2))


class Shop:
    """`effects` has each write's name and value, and `keys` its `ToolContext.key`.

    `before` and `after` are called with the name and the value, on either side of each effect.
    """

    def __init__(self, journal):
        self.effects, self.keys, self.model = [], [], Model()
        self.before = self.after = lambda name, value: None

        def act(name, value, context):
            self.before(name, value)
            self.effects.append((name, value))
            self.keys.append(context.key)
            self.after(name, value)
            return f"{name} {value}"

        def cancel(arguments, output, context: ToolContext):
            act("cancel", output, context)

        def revoke(arguments, output, context: ToolContext):
            act("revoke", arguments["token"].get_secret_value(), context)

        @tool(effect="read")
        def ledger():
            return LEDGER

        @tool(effect="write")
        def pay(cents: int, context: ToolContext):
            return act("pay", cents, context)

        @tool(approve=True)
        def refund(cents: int, context: ToolContext):
            return act("refund", cents, context)

        @tool(approve=Approval(people=2, not_caller=True, editable=["cents"], expires=86_400))
        def wire(cents: int, context: ToolContext):
            return act("wire", cents, context)

        goodwill = Budget("cents", 1000, per="day", by="caller")

        @tool(budget=goodwill)
        def voucher(cents: int, context: ToolContext):
            return act("voucher", cents, context)

        @tool(budget=goodwill)
        def discount(cents: int, context: ToolContext):
            return act("discount", cents, context)

        @tool(budget=Budget("cents", 100, per="run"))
        def tip(cents: int, context: ToolContext):
            return act("tip", cents, context)

        @tool(approve=True, budget=Budget("cents", 500, per="month", by="account"))
        def charge(cents: int, account: Injected[str], context: ToolContext):
            return act("charge", f"{cents} to {account}", context)

        @tool(undo=cancel)
        def book(hotel: str, context: ToolContext):
            return act("book", hotel, context)

        @tool(approve=True, undo=revoke)
        def grant(token: SecretStr, context: ToolContext):
            act("grant", token.get_secret_value(), context)
            return "granted"

        @tool(effect="write")
        def count(seconds: int, context: ToolContext) -> int | Later:
            act("count", seconds, context)
            return Later(expires=seconds)

        tools = [ledger, pay, refund, wire, voucher, discount, tip, charge, book, grant, count, run_script]
        self.executor = ToolExecutor(tools, journal=journal, deps={"account": "house"}, max_content=1000)
        self.agent = Agent(self.model, self.executor)

    def call(self, name, key=None, *, caller=None, tenant=None, deps=None, **arguments):
        return self.executor.execute(ToolCall("1", name, arguments), key=key, caller=caller, tenant=tenant, deps=deps)

    @contextmanager
    def over_mcp(self):
        """Serve the tools. Yields a function that calls one as the caller `editor`, and returns MCP's result."""
        from fastapi.testclient import TestClient

        from toolrail.service import ApiKey, create_app

        app = create_app(self.executor, keys=[ApiKey("editor", "the-editor's-secret", tenant="acme")])
        headers = {"Authorization": "Bearer the-editor's-secret", "Accept": "application/json, text/event-stream"}

        def call(name, **arguments):
            params = {"name": name, "arguments": arguments}
            answer = client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
            return json.loads(answer.text[answer.text.index("{") :])["result"]

        with TestClient(app, headers=headers) as client:
            yield call
