import json

import pytest

from tests.support import ROOT
from toolrail import Agent, ProviderError, UsageError
from toolrail.testing import RecordingModel, ReplayModel, ScriptedModel

RECORDING = (ROOT / "examples" / "support_desk.recording.json").read_text()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"stop": "end"', '"stop": "End"', r"turns\.0\.reply\.stop"),
        ('"turn": 0', '"turn": NaN', r"turns\.0\.turn"),
        ('"text": ""', '"text": null', r"turns\.0\.reply\.text"),
        ('"stop"', '"stpo"', "stpo"),
        ('"version": 1', '"version": 3', "newer toolrail"),
        ("{", "", "line 2"),
    ],
)
def test_a_damaged_recording_is_refused_with_the_place(tmp_path, old, new, said):
    (tmp_path / "r.json").write_text(RECORDING.replace(old, new, 1))
    with pytest.raises(UsageError, match=said):
        ReplayModel(tmp_path / "r.json")


def add(a: int, b: int) -> int:
    """Add."""


def changed_add(a: int, b: float) -> int:
    """Add."""


changed_add.__name__ = "add"


@pytest.mark.parametrize(
    ("tools", "prompt", "shown"),
    [([add], "Be kind.", r'\+ +"system_prompt": "Be kind'), ([changed_add], "Be brief.", r'\+ .*"number"')],
)
def test_a_strict_replay_fails_on_drift_and_shows_it(tmp_path, tools, prompt, shown):
    path = tmp_path / "r.json"
    Agent(RecordingModel(ScriptedModel(["5"]), path), [add], system_prompt="Be brief.").run("Sum?")
    assert Agent(ReplayModel(path, strict=True), [add], system_prompt="Be brief.").run("Sum?").output == "5"
    assert Agent(ReplayModel(path), tools, system_prompt=prompt).run("Sum?").output == "5"
    with pytest.raises(ProviderError, match=shown):
        Agent(ReplayModel(path, strict=True), tools, system_prompt=prompt).run("Sum?")


def test_a_recording_of_the_first_format_replays_but_cannot_be_strict(tmp_path):
    usage = {"input_tokens": 6, "output_tokens": 2, "cached_tokens": 0, "reasoning_tokens": 0}
    reply = {"text": "5", "calls": [], "stop": "end", "usage": usage, "native": None}
    turn = {"prompts": ["Sum?"], "turn": 0, "failed": [], "reply": reply}
    (path := tmp_path / "r.json").write_text(json.dumps({"version": 1, "model": "openai:m", "turns": [turn]}))
    run = Agent(ReplayModel(path)).run("Sum?")
    assert (run.output, run.usage.total_tokens) == ("5", 8)
    with pytest.raises(UsageError, match="Record it again"):
        ReplayModel(path, strict=True)


def test_a_missing_recording(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        ReplayModel(tmp_path / "r.json")
