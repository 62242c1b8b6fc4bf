"""Scripts, plans and undo on the command line, over HTTP and over MCP."""

import asyncio
import json
import os
import re
import subprocess
import sys
from functools import partial

import mcp_types as types
import pytest
from mcp import Client

from tests.scripts.shop import REFUND_ALL
from tests.service.server import Server
from tests.support import ROOT, eventually
from toolrail.integrations.mcp.server import Access, create_server

DESK = str(ROOT / "tests/scripts/desk.py")
KEYS = """
[bob]
secret = "bob-key"
tools = ["run_script", "refund"]

[boss]
secret = "boss-key"
tools = []
approve = ["refund"]
"""


def refunds(*memos):
    return f"for memo in {memos}:\n try: refund(memo=memo, cents=5)\n except Exception: pass"


def message(code):
    return f"run_script {json.dumps({'code': code})}"


@pytest.fixture(scope="module", autouse=True)
def tests_can_be_imported():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory, tests_can_be_imported):
    with Server(tmp_path_factory.mktemp("scripts"), target=DESK, keys=KEYS) as server:
        yield server


@pytest.fixture
def runs(tmp_path):
    """`toolrail runs`, in a folder where the run `r` waits on a plan of three refunds."""

    def python(*arguments, status=0):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stdout + done.stderr

    python("-c", f"from tests.scripts.desk import agent; agent.run({message(refunds('a', 'b', 'c'))!r}, run_id='r')")
    return partial(python, "-m", "toolrail", "runs")


def test_on_the_command_line_a_plan_is_shown_approved_and_undone(runs, tmp_path):
    shown = runs("show", "r")
    ticket, keys = re.search(r"runs approve (\S+)", shown)[1], re.findall(r"Waits for approval: (\S+)", shown)
    assert ("3 x refund, 15 cents in all; each can be undone" in shown, len(keys)) == (True, 3)
    assert "Waits for" not in runs("list")
    assert ticket in runs("approve", "r", status=2)
    assert "2 x a call of the plan was approved by bob" in runs("approve", ticket, "--except", keys[1], "--by", "bob")
    runs("resume", "r", DESK)
    (shut := tmp_path / "shut c").touch()
    undo = re.search(r"Waits for approval: (\S+)", runs("undo", "r", DESK, status=1))[1]
    shut.unlink()
    assert "toolrail runs undo r TARGET" in runs("approve", undo)
    assert "Writes: 2 undone." in runs("undo", "r", DESK, "--by", "bob")
    assert (tmp_path / "effects").read_text().splitlines() == ["refund a", "refund c", "undo c", "undo a"]


def test_denying_a_plan_takes_back_its_approvals(runs, tmp_path):
    ticket = re.search(r"runs approve (\S+)", runs("show", "r"))[1]
    runs("approve", ticket)
    assert "3 x a call of the plan was denied" in runs("deny", ticket)
    runs("resume", "r", DESK)
    assert not (tmp_path / "effects").exists()


def test_over_http_a_script_has_only_its_callers_tools(server):
    bob = server.client("bob")
    for code in "pay(memo='theft')", "eval('pay(memo=\"theft\")')":
        assert bob.execute("run_script", code=code).status_code >= 400
    assert server.count("pay theft") == 0
    description = bob.get("/v1/tools").json()["tools"][-1]["function"]["description"]
    assert ("refund ->" in description, "pay ->" in description) == (True, False)


def test_over_http_a_keyed_script_resumes_as_it_is_approved(server):
    bob, boss = server.client("bob"), server.client("boss")
    assert bob.execute("run_script", key="k", code=refunds("k1", "k2")).status_code == 202
    for call in boss.get("/v1/pending").json()["pending"]:
        boss.post(f"/v1/calls/{call['key']}/approve").raise_for_status()
    bob.call_when("bob@k", "done")
    assert (server.count("refund k1"), server.count("refund k2")) == (1, 1)


def test_over_http_a_run_is_undone_by_somebody_who_may_and_a_failed_undo_resumes(server):
    bob, boss, admin = map(server.client, ["bob", "boss", "admin"])
    paused = bob.chat(message(refunds("u1", "u2"))).json()
    for call in paused["pending"]:
        boss.post(f"/v1/calls/{call['key']}/approve").raise_for_status()
    bob.run_when(paused["run_id"], "completed")
    path = f"/v1/runs/{paused['run_id']}/undo"
    assert [(write["status"], write["can_undo"]) for write in bob.get(path).json()["writes"]] == [
        ("standing", True)
    ] * 2
    assert (bob.post(path).status_code, boss.post(path).status_code) == (403, 404)
    (shut := server.folder / "shut u2").touch()
    [key] = admin.post(path).json()["pending"]
    shut.unlink()
    assert [call["key"] for call in boss.get("/v1/pending").json()["pending"]] == [key]
    boss.post(f"/v1/calls/{key}/approve").raise_for_status()
    eventually(lambda: admin.get(path).json()["is_complete"])
    assert (admin.post(path).json()["summary"], server.count("undo u1"), server.count("undo u2")) == (
        "Writes: 2 undone.",
        1,
        1,
    )


@pytest.mark.parametrize("approves", [True, False])
def test_over_mcp_a_plan_is_one_question(shop, journal, approves):
    asked = []

    async def answer(context, question):
        asked.append(question.message)
        return types.ElicitResult(action="accept", content={"approve": approves})

    async def main():
        access = Access(allowed=["run_script", "late_orders", "refund"], may_approve=lambda tool: True)
        async with Client(
            create_server(shop.executor(journal=journal), access=access), elicitation_callback=answer
        ) as client:
            refused = await client.call_tool("run_script", {"code": "eval('mail(text=\"a\")')"})
            return refused, await client.call_tool("run_script", {"code": REFUND_ALL})

    refused, reply = asyncio.run(main())
    assert (refused.is_error, reply.is_error, len(shop.did)) == (True, False, 3 * approves)
    [question] = asked
    assert question.splitlines()[:2] == ["Approve this plan?", "3 x refund, 600 cents in all; none can be undone"]
    assert len(question.splitlines()) == 5
