import json

import pytest

from toolrail import Agent, ToolCall, ToolExecutor
from toolrail.messages import Reply
from toolrail.testing import ScriptedModel

HALF = "\ud83d"


@pytest.mark.parametrize(
    "reply",
    [
        Reply(calls=[ToolCall("1", f"look{HALF}")]),
        Reply(calls=[ToolCall(f"1{HALF}", "look"), ToolCall("1\ud83e", "look")]),
        Reply(calls=[ToolCall("1", "look", {"at": HALF})]),
        Reply(calls=[ToolCall("1", "look", {HALF: 1})]),
        Reply(calls=[ToolCall("1", "look", f'{{"at": "{HALF}"}}')]),
        Reply(calls=[ToolCall("1", "look", '{"at": "\\ud83d"}')]),
        Reply(HALF, [ToolCall("1", "look")], native={"format": "anthropic", "data": [{"thinking": HALF}]}),
    ],
)
def test_half_a_surrogate_pair_anywhere_in_a_turn_leaves_a_history_that_can_be_sent_again(reply, tmp_path):
    agent = Agent(ScriptedModel([reply, "done"]), ToolExecutor({"look": lambda at="": 1}, journal=tmp_path / "j.db"))
    run = agent.run("go")
    assert HALF not in json.dumps(run.messages, ensure_ascii=False)
    assert Agent(ScriptedModel(["ok"])).run("again", history=run.messages).output == "ok"
