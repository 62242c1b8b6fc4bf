"""Opt-in: set TOOLRAIL_TEST_MODEL_URL to the root of a server that speaks all three APIs, such as llama.cpp's."""

import os

import pytest

from toolrail import Agent, ToolExecutor
from toolrail.testing import ScriptedModel

URL = os.environ.get("TOOLRAIL_TEST_MODEL_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = [pytest.mark.skipif(not URL, reason="TOOLRAIL_TEST_MODEL_URL is not set"), pytest.mark.timeout(1800)]


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(("provider", "path"), [("openai-chat", "/v1"), ("openai", "/v1"), ("anthropic", "")])
def test_the_loop_answers_from_a_tools_result(provider, path, stream):
    def get_temperature(city: str) -> str:
        """Get the current temperature in a city."""
        asked.append(city)
        return "17 degrees Celsius"

    asked, question = [], "What is the temperature in Oslo?"
    agent = Agent(f"{provider}:local", [get_temperature], base_url=URL + path, settings={"max_tokens": 100})
    run = list(agent.stream(question))[-1].run if stream else agent.run(question)
    assert asked == ["Oslo"]
    assert "17" in run.output
    assert run.usage.input_tokens > run.usage.output_tokens > 0


@pytest.mark.parametrize(("provider", "path"), [("openai-chat", "/v1"), ("anthropic", "")])
def test_a_conversation_outgrows_the_window_and_goes_on(tmp_path, provider, path):
    """For a window of 8,192 tokens. The first turns are scripted, which spares a small machine their time."""
    executor = ToolExecutor([], journal=tmp_path / "journal.db")
    notes = " ".join(f"Crate {number} holds {number * 37 % 900} bolts." for number in range(100, 200))
    for prompt in "My name is Ingrid.", *[notes] * 6:
        Agent(ScriptedModel(["OK."]), executor).run(prompt, conversation="c")
    agent = Agent(f"{provider}:local", executor, base_url=URL + path, settings={"max_tokens": 30, "timeout": 1500})
    runs = [agent.run(prompt, conversation="c") for prompt in (f"{notes}\nJust say OK.", "What is my name?")]
    print([(run.status, run.usage.input_tokens, run.text) for run in runs])
    assert runs[0].usage.input_tokens < runs[1].usage.input_tokens < 6000
    assert "Ingrid" in runs[1].text
    assert len(runs[1].messages) == 18
