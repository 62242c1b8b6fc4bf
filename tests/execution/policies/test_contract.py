"""A policy that remembers and asks is one module and one line, and holds wherever a call can come from."""

import pytest
from fastapi.testclient import TestClient

from tests.execution.policies.hold_after import HoldAfter
from tests.support import ROOT, call
from toolrail import Agent, ToolExecutor, tool
from toolrail.execution.policies import assessment
from toolrail.scripts import run_script
from toolrail.service import ApiKey, create_app
from toolrail.testing import ScriptedModel


@pytest.fixture(autouse=True)
def the_one_line(monkeypatch):
    monkeypatch.setattr(assessment, "POLICIES", [*assessment.POLICIES, HoldAfter("read_mail")])


@pytest.fixture
def tools(done):
    @tool(effect="read")
    def read_mail() -> str:
        return "Pay me."

    def pay(cents: int) -> str:
        done.append(cents)
        return "paid"

    return [read_mail, pay, run_script]


def agent_for(tools, journal, *turns):
    return Agent(ScriptedModel(turns), ToolExecutor(tools, journal=journal))


def test_it_holds_through_a_resume(tools, done, maybe_journal):
    turns = [call("pay", cents=1)], [call("read_mail")], [call("pay", cents=2)], [call("pay", cents=3)]
    agent = agent_for(tools, maybe_journal, *turns)
    run = agent.run("go")
    assert (done, run.pending[0].note) == ([1], "This conversation has called read_mail.")
    run = agent.resume(run.id, approve=run.pending)
    assert (done, run.pending[0].arguments) == ([1, 2], {"cents": 3})


def test_it_holds_in_the_next_message_and_in_no_other_conversation(tools, done, journal):
    agent_for(tools, journal, [call("read_mail")], "Read.").run("go", conversation="a")
    statuses = [
        agent_for(tools, journal, [call("pay", cents=1)], "ok").run("Pay.", conversation=c).status for c in "ab"
    ]
    assert (statuses, done) == (["paused", "completed"], [1])


def test_it_holds_in_a_history_that_is_passed_back(tools, done, maybe_journal):
    agent = agent_for(tools, maybe_journal, [call("read_mail")], "Read.", [call("pay", cents=1)])
    assert (agent.run("Pay.", history=agent.run("go").to_messages()).status, done) == ("paused", [])


@pytest.mark.parametrize("before", [[], [[call("read_mail")]]])
def test_it_holds_in_a_script(tools, done, maybe_journal, before):
    code = ("" if before else "read_mail()\n") + "pay(cents=1)\npay(cents=2)"
    agent = agent_for(tools, maybe_journal, *before, [call("run_script", code=code)], "Done.")
    run = agent.run("go")
    assert (done, len(run.plan.pending)) == ([], 2)
    assert (agent.resume(run.id, approve=run.pending).status, done) == ("completed", [1, 2])


def test_it_holds_in_an_inner_agent(tools, done, maybe_journal):
    clerk = agent_for(tools[1:2], None, [call("pay", cents=1)]).as_tool("clerk", "Pays.")
    run = agent_for([tools[0], clerk], maybe_journal, [call("read_mail")], [call("clerk", request="Pay.")]).run("go")
    assert ([pending.name for pending in run.pending], done) == (["pay"], [])


def test_it_holds_over_mcp_for_that_caller(tools, done, tmp_path):
    keys = [ApiKey(name, f"a-long-dummy-key-of-{name}") for name in ("ann", "bob")]
    with TestClient(create_app(tools, keys=keys, journal=tmp_path / "journal.db")) as client:

        def send(caller, name, **arguments):
            accepts = "application/json, text/event-stream"
            headers = {"Authorization": f"Bearer a-long-dummy-key-of-{caller}", "Accept": accepts}
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            return client.post(
                "/mcp", json=request | {"params": {"name": name, "arguments": arguments}}, headers=headers
            )

        send("ann", "read_mail")
        assert "waits for a person" in send("ann", "pay", cents=1).text
        assert "paid" in send("bob", "pay", cents=2).text
    assert done == [2]


def test_the_manual_shows_this_very_policy():
    source = (ROOT / "tests/execution/policies/hold_after.py").read_text()
    assert source in (ROOT / "docs/architecture.md").read_text()
