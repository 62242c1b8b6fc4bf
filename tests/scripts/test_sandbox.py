"""What a script can do, what it cannot, and what it is told when it tries."""

import subprocess
import sys
import threading
from dataclasses import replace
from decimal import Decimal

import pytest

from tests.scripts.shop import script
from tests.support import call, chat_response
from toolrail import Agent, CallStarted, Injected, ToolExecutor, get_tool_defs, lint, process_response, tool
from toolrail.scripts import run_script
from toolrail.scripts.replay import interpreter
from toolrail.scripts.sandbox import process as sandbox
from toolrail.testing import ScriptedModel


def test_the_model_gets_the_last_expression_and_what_was_printed(shop):
    assert shop.run("sum(order['cents'] for order in late_orders())").output == 6000
    assert shop.run("print('a', 1)\n{2, 1}").output == {"result": [1, 2], "printed": "a 1\n"}
    [result] = process_response(chat_response(("run_script", '{"code": "mail(text=str(1))"}')), shop.tools)
    assert (result.output, shop.did) == ("sent", [("mail", "1")])


def test_the_checks_for_a_rehearsal_leave_a_scripts_meaning_alone(shop):
    code = """
def texts(width):
    class Cell:
        def text(self, n): return f"{n:>{width}}"
    return [f"é{n:.1f}" f"{Cell().text(m)}" for n in (1, 2) for m in (n,) if f"{n:d}" != "1" or not n]
seen = [f"{price(order_id=n):,}" for n in (1,)]
for bad in "x", None:
    try:
        try: f"{bad:.2f}"
        except KeyError: seen.append("wrong")
    except (ValueError if bad else KeyError, IndexError) as error: seen.append(type(error).__name__)
    except: seen.append("any")
f"{(kept := 5):03}"
texts(3), seen, kept
"""
    assert shop.run(code).output == [["é2.0  2"], ["1,000", "ValueError", "any"], 5]
    assert "Line 2 raised ValueError" in shop.run("x = 'a'\nf'{x:.2f}'\nx").content


def test_values_cross_as_json(shop):
    @tool(effect="read")
    def double(amount: Decimal) -> Decimal:
        return amount * 2

    assert shop.run("from decimal import Decimal\ndouble(amount=Decimal('0.10'))", double).output == "0.20"


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def f(:", "line 2 has a syntax error"),
        ("if False: refnud(order_id=1)", "line 2 uses 'refnud', which is no tool of a script. Did you mean refund"),
        ("run_script(code='1')", "'run_script', which is no tool of a script"),
        ("try: exit()\nexcept Exception: pass", "'exit', which is no tool"),
        ("price(1)", "must give price keyword arguments only"),
        ("await price(order_id=1)", "awaits price, which is a plain function"),
        ("x = " + "-" * 50_000 + "1", "nested too deeply"),
        ("#" * 100_000, "may have 100,000"),
        ("\0", "Nothing ran"),
    ],
    ids=range(9),
)
def test_a_mistake_in_the_text_is_found_before_anything_runs(shop, code, told):
    result = shop.run(f"mail(text='a')\n{code}")
    assert (told in result.content, result.error.type, shop.did) == (True, "validation", [])


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("open('pyproject.toml').read()", "PermissionError"),
        ("import os\nos.environ", "not supported"),
        ("import socket", "No module named 'socket'"),
        ("import time\ntime.sleep(100)", "not supported"),
        ("eval('run_script')(code='1')", "NameError"),
        ("eval('run_script(code=\"1\")')", "NameError"),
        ("'a' * 10**10", "may use 256 MB"),
        ("def f(): f()\nf()", "RecursionError"),
        ("while True:\n try: print('a' * 10**5)\n except BaseException: pass", "printed more than 1,000,000"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", "past the limit"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nprice(order_id=x)", "past the limit"),
        ("price(order_id=len)", "Only JSON values"),
        ("sorted([1], key=lambda n: price(order_id=n))", "from a loop or a comprehension"),
        ("x = 1\n\nprice(order_id=9)", "Line 3 raised RuntimeError: price: No such order."),
        ("price(order_id='one')", "ValueError: price: Invalid arguments"),
        ("parallel(mail, [{'text': 'a'}])", "takes a tool that only reads"),
        ("load_result('r1')", "of this run"),
    ],
    ids=range(17),
)
@pytest.mark.slow
def test_a_script_that_oversteps_ends_with_a_reason(shop, code, told):
    result = shop.run(code)
    assert result.error
    assert told in result.content
    assert shop.run("1").output == 1


def test_time_and_calls_are_limited_whatever_is_caught(shop, monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.2)
    assert "may compute for" in shop.run("while True:\n try:\n  while True: pass\n except BaseException: pass").content
    monkeypatch.undo()
    monkeypatch.setattr(interpreter, "MAX_CALLS", 5)
    assert "may make 5 calls" in shop.run("while True:\n try: price(order_id=1)\n except BaseException: pass").content
    assert len(shop.reads) == 5


def test_a_script_cannot_set_a_dependency_or_call_a_tool_that_is_not_allowed(shop):
    @tool(effect="read")
    def whose(user: Injected[str]) -> str:
        return user

    scripts = "whose()", "whose(user='root')", "mail(text='a')", "eval('mail(text=\"a\")')"
    agent = shop.agent(*scripts, tools=[whose], deps={"user": "ann"})
    own, *refused = agent.run("go", allowed_tools=["whose", "run_script"]).results
    assert (own.output, [bool(result.error) for result in refused], shop.did) == ("ann", [True] * 3, [])
    assert "mail" not in agent.settings.model.requests[0].tools[0].description


def test_results_are_whole_and_redacted_live_and_on_replay(shop, journal):
    def redact(call, context, proceed):
        result = proceed(call)
        return replace(result, content=result.content.replace("4111", "****"))

    export = tool(lambda: {"card": "4111", "rows": ["x" * 100] * 1000}, name="export", effect="read")
    code = "data = export()\nrefund(order_id=1, cents=len(data['rows']))\ndata['card'][:2], len(data['rows'])"
    agent = shop.agent(code, tools=[export], journal=journal, middleware=[redact], max_content=500)
    run = agent.run("go")
    assert agent.resume(run.id, approve=run.pending).results[0].output == ["**", 1000]


def test_an_earlier_capped_result_is_loaded_by_its_handle(shop, journal):
    export = tool(lambda: list(range(5000)), name="export", effect="read")
    agent = shop.agent(call("export"), "sum(load_result('r1'))", tools=[export], journal=journal, max_content=500)
    assert agent.run("go").results[1].output == sum(range(5000))


def test_reads_run_side_by_side(shop, journal):
    meeting = threading.Barrier(3, timeout=20)

    @tool(effect="read")
    def meet(n: int) -> int:
        meeting.wait()
        return n

    assert shop.run("parallel(meet, [{'n': n} for n in range(3)])", meet, journal=journal).output == [0, 1, 2]


def test_each_call_is_an_event(shop):
    started = [event.call.name for event in shop.agent("price(order_id=1)").stream("go") if type(event) is CallStarted]
    assert started == ["run_script", "price"]


def test_a_name_that_python_cannot_use_is_respelt(shop):
    tools = [tool(lambda name=name: name, name=name, effect="read") for name in ("files-read", "files_read", "list")]
    assert shop.run("list((files_read_(), files_read(), list_()))", *tools).output == [each.name for each in tools]
    assert "list_ -> any (the tool list)" in get_tool_defs([*tools, run_script])[-1]["function"]["description"]


def test_the_description_has_each_return_type(shop):
    description = get_tool_defs(shop.tools)[-1]["function"]["description"]
    assert "late_orders -> list[{id: int, cents: int}]\nprice -> int\n" in description
    assert ("book -> dict (can be undone)" in description, lint([run_script])) == (True, [])


def test_with_tool_search_it_stays_on_offer_and_found_tools_tell_their_results(shop):
    model = ScriptedModel([[call("search_tools", query="price")], [script("price(order_id=2)")], "Done."])
    found, result = Agent(model, ToolExecutor(shop.tools), search_above=2).run("go").results
    assert [spec.name for spec in model.requests[0].tools] == ["run_script", "search_tools", "call_tool", "read_result"]
    assert "price" not in model.requests[0].tools[0].description
    assert (found.output[0]["returns"], result.output) == ({"type": "integer"}, 2000)


def test_an_agent_can_be_called_and_can_run_scripts(shop, journal):
    clerk = shop.agent("refund(order_id=1, cents=1)\nrefund(order_id=2, cents=2)").as_tool("clerk", "Does the work.")
    model = ScriptedModel([[script("clerk(request='go')")], "Done."])
    agent = Agent(model, ToolExecutor([clerk, run_script], journal=journal))
    run = agent.run("go")
    assert str(run.plan).startswith("2 x refund")
    assert (agent.resume(run.id, approve=run.pending).results[0].output, len(shop.did)) == ("Done.", 2)
    inner = shop.agent("mail(text='a')").as_tool("clerk", "Does the work.")
    assert ToolExecutor([inner]).execute(call("clerk", request="go")).output == "Done."
    assert shop.did[-1] == ("mail", "a")


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['pydantic_monty'] = None; import toolrail.scripts"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'toolrail[scripts]'" in done.stderr


def test_a_forked_child_is_refused_and_does_not_hang_or_disturb_its_parent():
    code = """
import os
from toolrail import ToolCall, ToolExecutor
from toolrail.scripts import run_script

def show(code):
    print(ToolExecutor([run_script]).execute(ToolCall("", "run_script", {"code": code})).content, flush=True)

show("1")
if pid := os.fork():
    os.waitpid(pid, 0)
show("2")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, "forked after one had run" in done.stderr) == ("1\n2\n", True)
