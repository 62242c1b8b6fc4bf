import csv
import json
import subprocess
import sys

import pytest

from tests.support import ROOT
from toolrail import Agent, Approval, ToolCall, ToolExecutor, tool
from toolrail.cli import decide
from toolrail.cli.target import load_target
from toolrail.testing import ScriptedModel

DESK = """
from pydantic import SecretStr
from toolrail import *
from toolrail.testing import ScriptedModel

@tool(approve=Approval(people=2, editable=["cents"]), describe=lambda arguments: f"Pay {arguments['cents']}")
def refund(cents: int, pin: SecretStr, tenant: Injected[str] = "main") -> int | Later:
    print("paid", cents, tenant)
    return Later()

def deps(caller):
    return {"tenant": caller}

turn = [ToolCall("1", "refund", {"cents": 9, "pin": "hunter2"})]
agent = Agent(ScriptedModel([turn]), ToolExecutor([refund], journal="toolrail.db"))
if __name__ == "__main__":
    agent.run("Refund.", run_id="r", caller="acme", deps=deps)
"""


@pytest.fixture
def toolrail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "TOOLRAIL_MODEL", "TOOLRAIL_JOURNAL", "TOOLRAIL_USER":
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "desk.py").write_text(DESK)
    subprocess.run([sys.executable, "desk.py"], check=True)

    def run(*arguments, status=0):
        done = subprocess.run([sys.executable, "-m", "toolrail", *arguments], capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stdout + done.stderr

    return run


def test_a_call_from_its_request_to_the_audit(toolrail):
    shown = toolrail("runs", "show", "r")
    assert ("[Pay 9]" in shown, "2 people" in shown, "hunter2" in shown) == (True, True, False)
    assert 'call: refund {"cents":9,"pin":"**********"}' in shown
    assert "tool: " not in shown  # It has no result yet, and its stand-in is for a model.
    edit = "--arguments", '{"cents": 5}', "--target", "desk.py"
    assert "r:1:0~2 was approved by bob" in toolrail("runs", "approve", "r:1:0", "--by", "bob", *edit)
    assert "To resume" in toolrail("runs", "approve", "r:1:0~2", "--by", "cem")
    late = "--arguments", '{"cents": 1}', "--target", "desk.py"
    assert "Nothing changed" in toolrail("runs", "approve", "r:1:0~2", "--by", "dan", *late, status=1)
    assert "--deps" in toolrail("runs", "resume", "r", "desk.py", status=2)
    assert "paid 5 acme" in toolrail("runs", "resume", "r", "desk.py", "--deps", "desk:deps", status=1)
    assert "answered by job" in toolrail("runs", "answer", "r:1:0", "7", "--target", "desk.py", "--by", "job")
    assert "Nothing changed" in toolrail("runs", "answer", "r:1:0", "7", "--target", "desk.py")
    rows = list(
        csv.DictReader(toolrail("audit", "--format", "csv", "--tool", "refund", "--since", "2020-01-01").splitlines())
    )
    assert [(row["type"], row["by"]) for row in rows[1:4]] == [("edited", "bob"), ("voted", "bob"), ("approved", "cem")]
    assert json.loads(rows[-1]["arguments"]) == {"cents": 5, "pin": "**********"}
    assert [json.loads(line)["type"] for line in toolrail("audit", "--by", "bob").splitlines()] == ["edited", "voted"]
    assert "such as" in toolrail("audit", "--since", "01/02/2030", status=2)


def test_without_a_name_the_record_has_the_user_who_ran_the_command(toolrail, monkeypatch):
    monkeypatch.setenv("LOGNAME", "dana")
    assert "was approved by dana" in toolrail("runs", "approve", "r:1:0")


def test_an_edit_keeps_every_digit(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "wires.py").write_text(f"""
from decimal import Decimal
from toolrail import *

@tool(approve=Approval(editable=["amount"]))
def wire(amount: Decimal) -> str:
    return str(amount)

executor = ToolExecutor([wire], journal={str(tmp_path / "wires.db")!r})
""")
    executor, call = load_target(str(file)), ToolCall("1", "wire", {"amount": 2})
    executor.execute(call, key="k")
    edit, desk = '{"amount": 1.000000000000000001}', decide.Desk(target=str(file))
    assert [decide.approve("k", arguments=edit, desk=desk) for _ in range(2)] == [0, 0]
    assert executor.execute(call, key="k").output == "1.000000000000000001"


def test_the_back_office_example():
    shown = subprocess.run(
        [sys.executable, ROOT / "examples" / "back_office.py"], capture_output=True, text=True
    ).stdout
    for line in (
        "acme refunded 8000",
        "only 4000 is left",
        "globex refunded 4500",
        "in time",
        "edited     bob",
        "expired  ",
    ):
        assert line in shown


def test_a_tool_is_switched_off_and_on(toolrail):
    assert "Check its spelling" in toolrail("disable", "refnud", "--reason", "Fraud.", status=2)
    assert "Give a reason" in toolrail("disable", "refund", status=2)
    assert "refund is off, by olga" in toolrail("disable", "refund", "--reason", "Fraud.", "--by", "olga")
    assert "refund is off" in toolrail("enable", "*")
    assert toolrail("enable", "refund") == "Every tool is on.\n"


def test_a_paused_run_is_cancelled(toolrail):
    assert toolrail("runs", "cancel", "r", "desk.py") == "r: cancelled\n"


def test_a_standing_approval_is_listed_until_it_is_revoked(toolrail):
    save = tool("save", approve=Approval(standing=True))(lambda: "saved")
    agent = Agent(ScriptedModel([[ToolCall("1", "save")]]), ToolExecutor([save], journal="toolrail.db"))
    agent.run("Save.", run_id="s")
    toolrail("runs", "approve", "s:1:0", "--standing", "--by", "bob")
    assert "Standing approval: s:1:0  save, by bob" in toolrail("runs", "list")
    toolrail("runs", "revoke", "s:1:0")
    assert "Standing" not in toolrail("runs", "list")


def test_a_switch_goes_into_the_journal_of_its_target(toolrail, tmp_path):
    (tmp_path / "other.py").write_text(DESK.replace("toolrail.db", "other.db"))
    toolrail("disable", "refund", "--reason", "Fraud.", "--target", "other.py")
    assert "refund is off" in toolrail("disable", "--journal", "other.db")
    assert toolrail("disable") == "Every tool is on.\n"
    assert toolrail("enable", "refund", "--target", "other.py") == "Every tool is on.\n"


def test_a_switch_for_a_tenant_that_was_never_seen_is_set_with_a_warning(toolrail):
    ToolExecutor([tool("save")(lambda: "saved")], journal="toolrail.db").execute(
        ToolCall("1", "save"), key="k", tenant="acme"
    )
    shown = toolrail("disable", "*", "--tenant", "Acme", "--reason", "Fraud.")
    assert "off for tenant Acme" in shown
    assert "never seen the tenant 'Acme', so this switch may stop nobody. Did you mean 'acme'?" in shown
