"""Opt-in: set TOOLRAIL_TEST_MODEL_URL to the root of a server that speaks all three APIs, such as llama.cpp's."""

import os

import pytest

from toolrail import Agent

URL = os.environ.get("TOOLRAIL_TEST_MODEL_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = [pytest.mark.skipif(not URL, reason="TOOLRAIL_TEST_MODEL_URL is not set"), pytest.mark.timeout(600)]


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
