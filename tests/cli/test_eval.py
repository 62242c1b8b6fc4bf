import json
from pathlib import Path

import pytest
import yaml

from tests.cli.test_commands import on, toolrail  # noqa: F401
from tests.providers.loopback import Loopback
from tests.support import call
from toolrail import Agent, Approval, ToolExecutor, UsageError
from toolrail.cli.eval import eval_cases
from toolrail.cli.target import executor_of, load_target
from toolrail.testing import ScriptedModel

SHOP = """
from pydantic import SecretStr
from toolrail import Approval, tool

@tool(effect="read")
def look(order: str) -> str:
    "Look an order up."
    return "Shipped."

@tool(approve=Approval(editable=["cents"]))
def refund(order: str, cents: int, pin: SecretStr) -> str:
    "Refund an order."
    return "Refunded."
"""
CASES = "- prompt: Where is 01234?\n  calls: [{name: look, arguments: {order: 01234}}]\n"


@pytest.fixture(autouse=True)
def shop(toolrail):  # noqa: F811
    Path("eval_shop.py").write_text(SHOP)
    Path("cases.yaml").write_text(CASES)


@pytest.mark.slow
def test_models_are_compared_and_the_exit_status_serves_ci(toolrail):  # noqa: F811
    right, wrong = [call("look", order="01234")], [call("look", order="\x1b[2J")]
    with Loopback([right, right, wrong, wrong, right, wrong]) as server:
        options = *on(server), "--trials", "2", "--concurrency", "1"
        both = toolrail("eval", "eval_shop.py", "cases.yaml", *options, "--model", "openai-chat:other")
        lenient = toolrail("eval", "eval_shop.py", "cases.yaml", *options, "--min-pass-rate", "0.5")
    assert (both.returncode, lenient.returncode) == (1, 0)
    assert both.stdout.splitlines() == [
        "openai-chat:m: 2 of 2 passed, 100% (95% interval 21% to 100%); 260 tokens, price unknown",
        "openai-chat:other: 0 of 2 passed, 0% (95% interval 0% to 79%); 260 tokens, price unknown",
        "",
        "FAILED openai-chat:other, case 1. Where is 01234? (2 of 2 trials)",
        "Its calls are not the expected ones.",
        " look",
        '-  order: "01234"',
        '+  order: "\\u001b[2J"',
    ]


def test_an_agent_is_evaluated_on_its_own_model():
    Path("eval_agent.py").write_text(f"{SHOP}\nfrom toolrail import Agent\nagent = Agent('openai-chat:own', [look])")
    with Loopback([[call("look", order="01234")]]) as server:
        assert eval_cases("eval_agent.py", Path("cases.yaml"), base_url=f"{server.url}/v1") == 0
    assert server.requests[0].body["model"] == "own"


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "list of cases"), (b"prompt: Hi.", "list of cases"), (b"- [", "not valid YAML"), (b"- \xe9", "not UTF-8")],
)
def test_a_file_that_holds_no_cases_is_named(content, words):
    Path("cases.yaml").write_bytes(content)
    with Loopback() as server, pytest.raises(UsageError, match=f"cases.yaml.*{words}"):
        eval_cases("eval_shop.py", Path("cases.yaml"), model=["openai-chat:m"], base_url=server.url)


@pytest.mark.parametrize("name", ["decided.yaml", "decided.json"])
def test_what_people_decided_becomes_cases_that_a_model_can_pass(name):
    def refund(cents):
        return [call("refund", order="1e3", cents=cents, pin="hunter2")]

    executor = ToolExecutor(executor_of(load_target("eval_shop.py")).registry, journal="shop.db")
    turns = [[call("look", order="1e3")], refund(5), refund(600), "Done.", refund(9000), "Sorry.", refund(1)]
    agent = Agent(ScriptedModel(turns), executor)
    run = agent.run("Refund it.", conversation="c")
    run = agent.resume(run, approve=run.pending)
    executor.approve(run.pending[0].key, arguments={"cents": 60})
    agent.resume(run.id)
    run = agent.run("More.", conversation="c")
    agent.resume(run, deny=run.pending)
    agent.cancel(agent.run("Nobody decides this.", conversation="c"))

    assert eval_cases("eval_shop.py", Path(name), from_journal=True, journal="shop.db") == 0
    text = Path(name).read_text()
    denied, approved, edited = yaml.safe_load(text)
    assert "hunter2" not in text
    assert (denied["prompt"], "calls" in denied) == ("More.", False)
    assert denied["never"] == [{"name": "refund", "arguments": {"order": "1e3", "cents": 9000}}]
    assert [case["calls"][0]["arguments"]["cents"] for case in (approved, edited)] == [5, 60]
    assert [message["role"] for message in approved["history"]] == ["user", "assistant", "tool"]

    with Loopback(["No.", refund(5), refund(60)]) as server:
        connection = {"model": ["openai-chat:m"], "base_url": f"{server.url}/v1", "concurrency": 1}
        assert eval_cases("eval_shop.py", Path(name), **connection) == 0
    assert "Shipped." in json.dumps(server.requests[1].body)
    with pytest.raises(UsageError, match="exists"):
        eval_cases("eval_shop.py", Path(name), from_journal=True, journal="shop.db")


def test_a_standing_approval_judges_only_the_call_that_it_was_given_with():
    registry = executor_of(load_target("eval_shop.py")).registry
    executor = ToolExecutor([registry["refund"].replace(approve=Approval(standing=True))], journal="shop.db")
    turns = [[call("refund", order="7", cents=cents, pin="1")] for cents in (5, 6)]
    agent = Agent(ScriptedModel([*turns, "Done."]), executor)
    run = agent.run("Refund it.")
    executor.approve(run.pending[0], by="bob", standing=True)
    assert agent.resume(run.id).status == "completed"
    eval_cases("eval_shop.py", Path("decided.yaml"), from_journal=True, journal="shop.db")
    assert [case["calls"][0]["arguments"]["cents"] for case in yaml.safe_load(Path("decided.yaml").read_text())] == [5]


def test_no_written_case_refers_to_another():
    executor = ToolExecutor(executor_of(load_target("eval_shop.py")).registry, journal="shop.db")
    turns = [[call("refund", order="7", cents=cents, pin="1")] for cents in (5, 6)]
    agent = Agent(ScriptedModel([[call("look", order="7")], *turns, "Done."]), executor)
    run = agent.run("Refund it.")
    while run.pending:
        run = agent.resume(run, approve=run.pending)
    eval_cases("eval_shop.py", Path("decided.yaml"), from_journal=True, journal="shop.db")
    _, first, second = Path("decided.yaml").read_text().split("- name: run_")
    assert [len(yaml.safe_load(f"- name: {case}")[0]["history"]) for case in (first, second)] == [3, 5]
