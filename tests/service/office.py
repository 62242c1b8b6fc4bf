"""A back office that is served in the test's own process, behind a proxy's header, on a clock that the test moves."""

import time
from decimal import Decimal
from urllib.parse import quote

from fastapi.testclient import TestClient
from pydantic import SecretStr

from tests.service.desk import Clerk
from tests.support import eventually
from toolrail import Agent, Approval, Budget, Injected, Journal, Later, ToolError, ToolExecutor, tool
from toolrail.service import Caller, create_app

PEOPLE = {
    "ann": Caller("ann", tenant="acme"),
    "bob": Caller("bob", tenant="acme", tools=[], approve=True),
    "cy": Caller("cy", tenant="acme", approve=["refund", "wire"]),
    "ada": Caller("ada", tenant="acme", admin=True),
    "other-ann": Caller("ann", tenant="umbrella", admin=True),
    "no-tenant": Caller("ann", approve=True),
    "operator": Caller("operator", admin=True),
}


class Person(TestClient):
    def execute(self, name, key=None, **arguments):
        headers = {"Idempotency-Key": key} if key else {}
        return self.post("/v1/tools/execute", json={"name": name, "arguments": arguments}, headers=headers)

    def ask(self, name, **arguments):
        """The key of a call that waits."""
        return self.execute(name, **arguments).json()["key"]

    def chat(self, message, **fields):
        return self.post("/v1/chat", json={"message": message, **fields}).json()

    def decide(self, key, verb="approve", **body):
        return self.post(f"/v1/calls/{quote(key, safe='')}/{verb}", json=body)

    def read(self, path, **parameters):
        response = self.get(path, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def call_when(self, key, outcome):
        path = f"/v1/calls/{quote(key, safe='')}"
        return eventually(lambda: (call := self.read(path))["outcome"]["status"] == outcome and call)

    def run_when(self, run_id, status):
        return eventually(lambda: (run := self.read(f"/v1/runs/{run_id}"))["status"] == status and run)


class Replica:
    """`replica["ann"]` is Ann's client. All share one event loop, as they would in a server."""

    def __init__(self, app):
        self.app, self._host = app, TestClient(app)

    def __enter__(self):
        self._host.__enter__()
        return self

    def __exit__(self, *failure):
        self._host.__exit__(*failure)

    def __getitem__(self, who):
        client = Person(self.app, headers={"X-User": who})
        client.portal = self._host.portal
        return client


class Office:
    def __init__(self, location, stack):
        self.paid, self.people, self.skipped, self._stack = [], dict(PEOPLE), 0, stack
        self.journal = Journal(location, clock=lambda: time.time() + self.skipped)
        stack.callback(self.journal.close)
        self.tools = self._make_tools()

    def agent(self, model=None, tools=None, **options):
        executor = ToolExecutor(tools or self.tools, journal=self.journal, deps={"tenant": "house", "bank": "default"})
        return Agent(model or Clerk(), executor, **options)

    def replica(self, agent=None, **options):
        return Replica(create_app(agent or self.agent(), **{"authenticate": self.authenticate} | options))

    def serve(self, agent=None, **options):
        return self._stack.enter_context(self.replica(agent, **options))

    async def authenticate(self, request):
        return self.people.get(request.headers.get("x-user"))

    def _make_tools(self):
        @tool(
            approve=Approval(editable=["cents"], expires=3600),
            budget=Budget("cents", 10_000, per="month"),
            describe=lambda arguments: f"Refund {arguments['cents']} cents",
        )
        def refund(cents: int, tenant: Injected[str], bank: Injected[str], memo: str = "") -> str:
            if cents == 13:
                raise ToolError("That order was never paid.")
            self.paid.append((cents, tenant, bank))
            return f"refunded {cents}"

        @tool(approve=Approval(people=2, not_caller=True, editable=["amount"]))
        def wire(amount: Decimal, pin: SecretStr | None = None) -> str:
            self.paid.append(amount)
            return "wired"

        @tool
        def pay(memo: str) -> str:
            self.paid.append(memo)
            return f"paid {memo}"

        @tool
        def lose(memo: str) -> str:
            self.paid.append(memo)
            raise ConnectionError

        @tool
        def export(memo: str = "") -> int | Later:
            return Later()

        @tool(effect="read")
        def look(memo: str = "") -> str:
            return "seen"

        return [refund, wire, pay, lose, export, look]
