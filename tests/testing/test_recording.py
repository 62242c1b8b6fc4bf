import pytest

from tests.support import ROOT
from toolrail import UsageError
from toolrail.testing import ReplayModel

RECORDING = (ROOT / "examples" / "support_desk.recording.json").read_text()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"stop": "end"', '"stop": "End"', r"turns\.0\.reply\.stop"),
        ('"turn": 0', '"turn": NaN', r"turns\.0\.turn"),
        ('"text": ""', '"text": null', r"turns\.0\.reply\.text"),
        ('"stop"', '"stpo"', "stpo"),
        ('"version": 1', '"version": 2', "newer toolrail"),
        ("{", "", "line 2"),
    ],
)
def test_a_damaged_recording_is_refused_with_the_place(tmp_path, old, new, said):
    (tmp_path / "r.json").write_text(RECORDING.replace(old, new, 1))
    with pytest.raises(UsageError, match=said):
        ReplayModel(tmp_path / "r.json")


def test_a_missing_recording(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        ReplayModel(tmp_path / "r.json")
