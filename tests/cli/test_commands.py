import json
import os
import re
import subprocess
import sys

import pytest

from tests.providers.loopback import Loopback
from tests.support import ROOT, call
from toolrail import Agent, UsageError
from toolrail.cli.target import executor_of, load_target
from toolrail.testing import ScriptedModel

DESK = str(ROOT / "examples" / "support_desk.py")


@pytest.fixture
def toolrail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "TOOLRAIL_MODEL", "TOOLRAIL_JOURNAL":
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, input=""):
        done = subprocess.run(
            [sys.executable, "-m", "toolrail", *arguments], input=input, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr
        return done

    return run


def on(server):
    return "--model", "openai-chat:m", "--base-url", f"{server.url}/v1"


def test_schema_call_and_lint(toolrail):
    assert [item["name"] for item in json.loads(toolrail("schema", DESK, "--format", "anthropic").stdout)] == [
        "get_order",
        "list_orders",
        "refund",
    ]
    assert json.loads(toolrail("call", DESK, "get_order", '{"order_id": 1042}').stdout)["status"] == "shipped"
    refused = toolrail("call", DESK, "refund", '{"order_id": 1042, "cents": 1}')
    assert (refused.returncode, "approval" in refused.stderr) == (1, True)
    linted = toolrail("lint", DESK)
    assert (linted.returncode, "in all" in linted.stdout) == (0, True)


def test_lint_can_fail_on_warnings(toolrail, tmp_path):
    (tmp_path / "bare.py").write_text("from toolrail import tool\n@tool\ndef f(n: int): ...")
    assert [toolrail("lint", "bare.py", *option).returncode for option in ([], ["--fail-on", "warning"])] == [0, 1]


@pytest.mark.parametrize(
    ("source", "arguments", "said"),
    [
        (None, ["schema", "missing.py"], "There is no file missing.py"),
        ("x = 1\nimport nothing_here", ["schema", "mine.py"], r"nothing_here.*mine.py, line 2"),
        ("def f(:", ["schema", "mine.py"], "SyntaxError.*line 1"),
        ("def f(a): ...", ["schema", "mine"], "'a' of f has no type"),
        ("def f(): ...", ["chat", "mine.py", "hello"], "--model"),
        (None, ["runs", "list"], "There is no journal"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_line(toolrail, tmp_path, source, arguments, said):
    if source:
        (tmp_path / "mine.py").write_text(source)
    done = toolrail(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert re.search(said, done.stderr)


def test_what_a_module_offers(toolrail, tmp_path):
    def names(source, suffix="", **options):
        path = tmp_path / f"tools {len(source)}.py"
        path.write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
        return [tool.name for tool in executor_of(load_target(f"{path}{suffix}", **options))]

    plain = "from toolrail import *\nfrom shutil import rmtree\ndef a(): ...\ndef _b(): ...\n".replace(
        "*", "tool, ToolRegistry"
    )
    marked = plain + "@tool\ndef c(): ...\n"
    assert names(plain) == ["a"]
    assert names(marked) == ["c"]
    assert names(marked + "registry = ToolRegistry([_b])") == ["_b"]
    assert names(marked, ":a") == ["a"]
    with pytest.raises(UsageError, match="declares no tools"):
        names(plain, bare_functions=False)
    with pytest.raises(UsageError, match="several"):
        names(plain + "one, two = ToolRegistry(), ToolRegistry()")


@pytest.mark.parametrize(("answer", "shown"), [("y\n", "Refunded 500 cents"), ("\n", "denied"), ("", "denied")])
@pytest.mark.slow
def test_chat_shows_calls_and_asks_for_approval(toolrail, answer, shown):
    with Loopback([[call("refund", order_id=1042, cents=500)], "Done.\x1b[2J"]) as server:
        done = toolrail("chat", DESK, *on(server), "Refund it.", input=answer)
    assert re.fullmatch(rf"-> refund .*1042.*\n<- .*{shown}.*\nDone.\\u001b\[2J\n", done.stdout)
    assert 'Approve refund {"order_id":1042,"cents":500}?' in done.stderr


def test_a_conversation_keeps_its_history(toolrail):
    with Loopback(["One.", "Two."]) as server:
        assert toolrail("chat", DESK, *on(server), input="first\nsecond\n").stdout == "One.\nTwo.\n"
    assert [message["content"] for message in server.requests[1].body["messages"]] == ["first", "One.", "second"]


@pytest.mark.slow
def test_runs(toolrail):
    executor = load_target(DESK).replace(journal="toolrail.db")
    batch = [call("refund", order_id=1042, cents=cents) for cents in (1, 2)]
    first, second = (
        pending.key for pending in Agent(ScriptedModel([batch]), executor).run("Refund.", run_id="r").pending
    )
    assert re.search(rf"r .* paused +Refund.\n.*{first}  refund", toolrail("runs", "list").stdout)
    assert toolrail("runs", "approve", first).returncode == 0
    assert toolrail("runs", "deny", second, "--reason", "Once is enough.").returncode == 0
    assert toolrail("runs", "approve", second).returncode == 1
    assert toolrail("runs", "settle", first, "--happened").returncode == 1
    with Loopback(["Done."]) as server:
        assert "Refunded 1 cents" in toolrail("runs", "resume", "r", DESK, *on(server)).stdout
    assert "Once is enough." in toolrail("runs", "show", "r").stdout
    assert toolrail("runs", "prune", "--days", "0").stdout == "Deleted 1 runs and 0 keys.\n"


@pytest.mark.slow
def test_the_examples(toolrail):
    def example(name, *arguments, **environment):
        command = [sys.executable, ROOT / "examples" / name, *arguments]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout

    assert re.search(
        "(?s)replays a recording.*Espresso machine.*Refunded 500 cents.*are prepared.*200 x refund.*toolrail serve",
        example("demo.py"),
    )
    assert example("stateful.py") == '{"tea":2}\n'
    dates, invoice = (
        {"start": "2026-03-01", "end": "2026-03-03"},
        {"number": "A-17", "due": "2027-01-15", "total": "19.90"},
    )
    turns = [
        [call("days_between", **dates)],
        lambda body: body["messages"][-1]["content"],
        [call("final_answer", **invoice)],
    ]
    with Loopback(turns) as server:
        assert example("own_loop.py", "m", OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY="none") == "2\n"
        assert "Decimal('19.90')" in example("extraction.py", "openai-chat:m", TOOLRAIL_BASE_URL=f"{server.url}/v1")


@pytest.mark.skipif(not os.environ.get("TOOLRAIL_TEST_MODEL_URL"), reason="TOOLRAIL_TEST_MODEL_URL is not set")
def test_a_real_model_answers_from_the_database(toolrail):
    url = os.environ["TOOLRAIL_TEST_MODEL_URL"].rstrip("/").removesuffix("/v1")
    done = toolrail(
        "chat", DESK, "--model", "openai-chat:local", "--base-url", f"{url}/v1", "What item is in order 1042?"
    )
    assert "-> get_order" in done.stdout
    assert "espresso" in done.stdout.splitlines()[-1].lower()


IN_A_PROCESS = """
from dataclasses import dataclass
from toolrail import tool

@dataclass
class Point:
    x: int

@tool(run_in="process")
def move(point: Point) -> Point:
    return Point(point.x + STEP)
"""


@pytest.mark.parametrize("name", ["my-tools.py", "calendar.py", "pydantic.py", "pkg/inner/t.py"])
@pytest.mark.slow
def test_a_file_of_any_name_or_in_a_package_runs_in_a_process(toolrail, tmp_path, name):
    path = tmp_path / "project" / name
    path.parent.mkdir(parents=True)
    path.write_text(IN_A_PROCESS + ("from .. import STEP" if "/" in name else "STEP = 1"))
    if "/" in name:
        path.with_name("__init__.py").touch()
        path.parent.with_name("__init__.py").write_text("STEP = 1")
    assert toolrail("call", path, "move", '{"point": {"x": 1}}').stdout == '{"x":2}\n'


def test_only_the_result_is_on_standard_output(toolrail, tmp_path):
    (tmp_path / "loud.py").write_text(
        "import os\nos.system('echo loading')\ndef f():\n print('said')\n os.system('echo echoed')\n return 1"
    )
    done = toolrail("call", "loud.py", "f")
    assert (done.stdout, done.stderr.split()) == ("1\n", ["loading", "said", "echoed"])


def test_odd_streams(toolrail, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("def f():\n 'Café → 😀'\n return 1", encoding="utf-8")
    closed = subprocess.run(["sh", "-c", '"$0" -m toolrail call mine.py f <&-', sys.executable], capture_output=True)
    assert closed.stdout == b"1\n"
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert json.loads(toolrail("schema", "mine.py").stdout)[0]["function"]["description"] == "Café → 😀"


def test_an_approval_shows_every_character(toolrail, tmp_path):
    (tmp_path / "mine.py").write_text("from toolrail import tool\n@tool(approve=True)\ndef pay(to: str): ...")
    payee = "café\u200b\u200f\u2028\u00a0\u3164\ufe0f\U000e0041"
    with Loopback([[call("pay", to=payee)], "Done."]) as server:
        shown = re.search(r"Approve pay (.*)\? ", toolrail("chat", "mine.py", *on(server), "Pay.").stderr)[1]
    assert shown.replace("é", "e").isascii()
    assert json.loads(shown) == {"to": payee}


@pytest.mark.slow
def test_runs_list_with_mistakes(toolrail, tmp_path):
    assert "There is no journal" in toolrail("runs", "list", "--journal", "sqlite:///typo.db").stderr
    assert not (tmp_path / "typo.db").exists()
    Agent(ScriptedModel(["Hi."]), load_target(DESK).replace(journal="toolrail.db")).run("Hello.")
    assert "Hello." in toolrail("runs", "list", "--limit", "9" * 20, "--journal", "sqlite:///toolrail.db").stdout
    misspelt = toolrail("runs", "list", "--status", "pasued")
    assert (misspelt.returncode > 0, "paused" in misspelt.stderr) == (True, True)
