"""Tools as a person finds and reads them."""

from pydantic import Secret

from toolrail import Tool, tool
from toolrail.scripts import run_script


def test_the_definition_of_a_script_is_the_one_that_is_sent(office):
    ann = office.serve(office.agent(tools=[*office.tools, run_script]))["ann"]
    assert ann.read("/v1/catalog/run_script")["definitions"]["openai-chat"] == ann.read("/v1/tools")["tools"][-1]


def test_a_tool_that_a_format_refuses_has_a_page_that_says_why(office):
    options = [{"properties": {f"p{number}": {"type": "string"}}} for number in range(2001)]
    vast = Tool.from_schema("vast", "Vast.", {"anyOf": options}, print, effect="read")
    page = office.serve(office.agent(tools=[vast]))["ann"].read("/v1/catalog/vast")
    assert "openai-chat" not in page["definitions"]
    assert "error" in {finding["level"] for finding in page["findings"]}


def test_a_form_is_told_of_a_secret_of_any_type(office):
    @tool
    def unlock(pin: Secret[int], door: int) -> None:
        """Unlock a door."""

    page = office.serve(office.agent(tools=[unlock]))["ann"].read("/v1/catalog/unlock")
    assert page["parameters"]["properties"] == {
        "pin": {"type": "integer", "writeOnly": True},
        "door": {"type": "integer"},
    }
