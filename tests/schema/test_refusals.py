"""A refusal tells the model what to do next."""

import pytest

from tests.support import chat_response
from toolrail import process_response


def ship(order: int, speed: str = "slow", notify: bool = True, note: str = "", api_key: str = ""):
    pass


def refusal(arguments):
    (result,) = process_response(chat_response(("ship", arguments)), [ship])
    assert result.error.type == "validation"
    return result.content


def test_the_sound_arguments_are_repeated():
    text = refusal('{"order": "soon", "speed": "express", "notify": false}')
    assert "whole call again" in text
    assert '"speed": "express", "notify": false' in text


@pytest.mark.parametrize("end", ['"order": 12', '"note": "leave it at', '"notify": tr'])
def test_a_value_that_was_cut_is_not_repeated(end):
    text = refusal('{"speed": "express", "api_key": "", ' + end)
    assert '"speed": "express"' in text
    assert end.split(":")[0] not in text


def test_long_values_and_secrets_are_only_named():
    text = refusal({"order": [], "note": "word " * 500, "api_key": "sk-1", "notify": False})
    assert '{"notify": false} and note and api_key' in text
    assert "word" not in text and "sk-1" not in text
