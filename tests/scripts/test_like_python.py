"""A script makes the writes that CPython would. The scripts in `ordinary_scripts.json` are model-written.

Their writer was given only the definitions of the market's tools and of `run_script`.
"""

import json
import re
from pathlib import Path

import pytest

from tests.scripts.differential import compare, run_in_cpython
from tests.scripts.market import Market
from tests.scripts.shop import script
from toolrail import Agent, ToolExecutor
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

WRITTEN = json.loads(Path(__file__).with_name("ordinary_scripts.json").read_text(encoding="utf-8"))
LACKING = re.compile(r"(import|from) (io|calendar|operator|textwrap)\b|isocalendar")
NEED_MORE = [each["code"] for each in WRITTEN if LACKING.search(each["code"])]
ORDINARY = [each["code"] for each in WRITTEN if each["code"] not in NEED_MORE]


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 300), marks=pytest.mark.slow)], ids=str)
def test_generated_scripts_write_the_same_through_pauses_and_denials(seeds):
    outcomes = [compare(seed) for seed in seeds]
    assert outcomes.count("refused") <= len(outcomes) // 5


@pytest.mark.parametrize(("names", "made"), [("a, b", 3), ("a, *b", 5), ("a, b, c, d, e", 5)])
def test_unpacking_takes_no_more_of_a_generator_than_python_does(shop, names, made):
    result = shop.run(f"{names} = (mail(text=str(n)) for n in range(5))")
    assert (len(shop.did), bool(result.error)) == (made, made < 5)


@pytest.mark.parametrize("code", ORDINARY, ids=range(len(ORDINARY)))
def test_an_ordinary_script_runs_and_writes_the_same(code):
    expected, market = Market(), Market()
    assert run_in_cpython(code, expected.tools) is None
    agent = Agent(ScriptedModel([[script(code)], "Done."]), ToolExecutor([*market.tools, run_script]))
    run = agent.run("go")
    while run.pending:
        run = agent.resume(run.id, approve=run.pending)
    assert run.results[0].error is None, run.results[0].content
    assert market.writes == expected.writes or "import random" in code


@pytest.mark.parametrize("code", NEED_MORE, ids=range(len(NEED_MORE)))
def test_one_that_needs_what_the_sandbox_lacks_is_refused_before_it_starts(code, monkeypatch):
    result = ToolExecutor([*Market().tools, run_script]).execute(script(code))
    assert (result.error.type, "the sandbox does not have" in result.content) == ("validation", True)
    monkeypatch.setattr("toolrail.scripts.script.check", lambda *_: None)
    unchecked = ToolExecutor([*Market().tools, run_script], approver=lambda call: True).execute(script(code))
    assert re.search("raised (ModuleNotFound|Attribute)Error", unchecked.content)
