"""What the service takes up by itself, and what it must leave alone."""

from dataclasses import replace
from decimal import Decimal

import pytest
from fastapi.testclient import TestClient

from tests.service.desk import Clerk
from tests.support import eventually
from toolrail import Agent, ToolContext, ToolError, ToolExecutor, tool
from toolrail.service import ApiKey, create_app
from toolrail.service.direct_calls import Calls

pytestmark = pytest.mark.slow

GUEST = {"Authorization": "Bearer guest"}
BOSS = {"Authorization": "Bearer boss"}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approve=True)
    def refund(cents: int) -> int:
        paid.append(cents)
        return cents

    return refund


@pytest.fixture
def serve(tmp_path):
    """Each use is a new start on one journal. Leaving it waits for the work in the background."""

    def serve(target, tools=None):
        keys = [ApiKey("guest", "guest", tools=tools), ApiKey("boss", "boss", admin=True)]
        return TestClient(create_app(target, keys=keys, journal=tmp_path / "journal.db"), headers=GUEST)

    return serve


def execute(client, name, **arguments):
    return client.post("/v1/tools/execute", json={"name": name, "arguments": arguments})


def approve(client, answer):
    return client.post(f"/v1/calls/{answer.json()['pending'][0]['key']}/approve", headers=BOSS)


def outcome(client, answer, field):
    return eventually(lambda: client.get(f"/v1/calls/{answer.json()['key']}").json().get(field))


def test_an_agent_as_a_tool_waits_for_approval_and_is_no_run_of_the_service(serve, refund, paid):
    agent = Agent(Clerk(), [Agent(Clerk(), [refund]).as_tool("clerk", "Refunds.")])
    with serve(agent, ["clerk"]) as client:
        answer = execute(client, "clerk", request='refund {"cents": 5}')
        assert (answer.status_code, paid) == (202, [])
        assert client.get("/v1/runs").json()["runs"] == []
        assert client.post(f"/v1/runs/{answer.json()['key']}:agent/resume").status_code == 404
    with serve(agent, ["clerk"]) as client:
        approve(client, answer)
        assert outcome(client, answer, "result") == "Done: 5"
    assert paid == [5]


def test_an_approved_call_that_failed_is_not_run_by_the_next_start(serve, monkeypatch):
    tries, resume = [], Calls.resume
    monkeypatch.setattr(Calls, "resume", lambda *given: [resume(*given) for _ in ("the decision", "the sweeper")])

    @tool(approve=True, max_retries=0)
    def refund():
        tries.append(1)
        raise ToolError("The bank is away.", type="unavailable", recoverable=True)

    with serve([refund]) as client:
        approve(client, answer := execute(client, "refund"))
        assert outcome(client, answer, "error")["type"] == "unavailable"
    with serve([refund, tool(lambda: "up", name="ping", approve=True)]) as client:
        approve(client, answer := execute(client, "ping"))
        assert outcome(client, answer, "result") == "up"
    assert tries == [1]


def test_middleware_changes_an_approved_call_once(serve, refund, paid):
    def less_a_fee(call, context, proceed):
        return proceed(replace(call, arguments={"cents": call.arguments["cents"] - 30}))

    with serve(ToolExecutor([refund], middleware=[less_a_fee])) as client:
        answer = execute(client, "refund", cents=500)
        assert answer.json()["pending"][0]["arguments"] == {"cents": 470}
        approve(client, answer)
        assert outcome(client, answer, "result") == 470
    assert paid == [470]


def test_a_tool_that_is_taken_off_a_key_is_taken_off_its_unfinished_work(serve, refund, paid):
    agent = Agent(Clerk(), [refund])
    with serve(agent) as client:
        chat = client.post("/v1/chat", json={"message": 'refund {"cents": 1}'})
        direct = execute(client, "refund", cents=2)
    with serve(agent, []) as client:
        assert approve(client, direct).status_code == 409
        approve(client, chat)
        assert "no tool" in eventually(lambda: client.get(f"/v1/runs/{chat.json()['run_id']}").json()["response"])
    assert paid == []


def test_another_program_on_the_same_journal_leaves_a_run_alone(serve, refund, paid, caplog):
    agent = Agent(Clerk(), [refund])
    with serve(agent) as client:
        chat = client.post("/v1/chat", json={"message": 'refund {"cents": 1}'})
    with serve(Agent(Clerk(), {"weather": lambda: "sun"})) as client:
        approve(client, chat)
        eventually(lambda: "another agent's" in caplog.text)
    with serve(agent):
        assert eventually(lambda: paid) == [1]


def test_any_number_may_be_progress(serve):
    def count(context: ToolContext):
        context.progress(done=float("nan"), total=Decimal(2))

    with serve(Agent(Clerk(), [count])) as client:
        stream = client.post("/v1/chat", json={"message": "count {}", "stream": True}).text
    assert '"done":"NaN","total":"2"' in stream
    assert "run_ended" in stream
