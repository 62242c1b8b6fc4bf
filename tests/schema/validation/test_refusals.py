"""A refusal tells the model what to do next."""

from typing import Literal

import pytest

from tests.support import chat_response
from toolrail import process_response


def ship(
    order: int,
    speed: str = "slow",
    notify: bool = True,
    note: str = "",
    api_key: str = "",
    state: Literal["active", "EUR"] = "EUR",
):
    pass


def refusal(arguments):
    (result,) = process_response(chat_response(("ship", arguments)), [ship])
    assert result.error.type == "validation"
    return result.content


@pytest.mark.parametrize(
    ("sent", "outline"),
    [
        (
            '{"order": 1, "speed": 2, "notify": false}',
            '{"order": 1, "speed": <what the user asked for>, "notify": false}',
        ),
        ('{"notify": false}', '{"notify": false, "order": <what the user asked for>}'),
        ('{"order": 1, "state": "euros"}', '{"order": 1, "state": "EUR"}'),
        ('{"orders": 1, "notif": false, "confirm": true}', '{"order": 1, "notify": false}'),
        ({"order": [], "note": "word " * 500}, '{"order": <what the user asked for>, "note": <as before>}'),
        ('{"order": 1, "notes": [{"password": "x"}]}', '{"order": 1, "note": <as before>}'),
        ('{"order": 1, "api_keys": "sk-1"}', '{"order": 1, "api_key": <as before>}'),
    ],
)
def test_the_call_is_outlined_with_its_sound_arguments(sent, outline):
    assert refusal(sent).endswith(f"again, keeping the other arguments that you sent: {outline}")


@pytest.mark.parametrize("end", ['"order": 12', '"note": "leave 12 at', '"note": [12, '])
def test_a_value_that_was_cut_is_not_repeated(end):
    text = refusal('{"speed": "express", "api_key": "sk-12", ' + end)
    assert '"speed": "express"' in text
    assert "12" not in text


def test_a_choice_is_suggested_only_where_it_begins_alike():
    assert 'Did you mean "EUR"?' in refusal({"order": 1, "state": "euros"})
    assert "Did you mean" not in refusal({"order": 1, "state": "inactive"})


@pytest.mark.parametrize(
    ("sent", "end"),
    [('{"order": 1, "api_key": "sk-1"}', ': {"order": 1, "api_key": <as before>}'), ('{"order": 1, "note": "a', ".")],
)
def test_a_misspelt_tool_gets_its_arguments_back_if_they_are_whole(sent, end):
    (result,) = process_response(chat_response(("ships", sent)), [ship])
    assert result.content.endswith(f"with the same arguments{end}")
