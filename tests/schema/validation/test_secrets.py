from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.support import chat_response
from toolrail import Tool, process_response, tool

MASK = "**********"


class Login(BaseModel):
    user: str
    phrase: Annotated[SecretStr, Field(min_length=3)]
    backup: "Login | None" = None


@tool
def connect(
    host: str,
    login: Login | None = None,
    codes: list[SecretStr] = (),
    by_name: dict[str, SecretStr] | None = None,
    pair: tuple[str, SecretStr] | None = None,
    mode: Literal["a", "b"] = "a",
):
    pass


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ({"host": "h", "login": None}, {"host": "h", "login": None}),
        ({"codes": ["x", "y"], "by_name": {"k": "x"}}, {"codes": [MASK, MASK], "by_name": {"k": MASK}}),
        ({"pair": ["u", "x"]}, {"pair": ["u", MASK]}),
        (
            {"login": {"user": "u", "phrase": "x", "backup": {"user": "v", "phrase": "y"}}},
            {"login": {"user": "u", "phrase": MASK, "backup": {"user": "v", "phrase": MASK}}},
        ),
        ({"login": '{"phrase": "x"}', "codes": "x", "cdoes": ["x"]}, {"login": MASK, "codes": MASK, "cdoes": MASK}),
    ],
)
def test_secrets_are_masked_at_any_depth_and_where_they_are_misplaced(sent, shown):
    assert connect.signature.validator.masked(sent) == shown


def test_a_tool_without_secrets_gets_its_arguments_back():
    data = {"n": 1}
    assert tool(lambda n=1: n, name="f").signature.validator.masked(data) is data


def test_a_schema_declares_a_secret_by_its_format():
    login = Tool.from_schema("login", "", {"properties": {"the-pin": {"format": "password"}}}, dict)
    assert login.signature.validator.masked({"the-pin": 1234, "the_pin": 1}) == {"the-pin": MASK, "the_pin": MASK}


@pytest.mark.parametrize(
    "arguments",
    [
        '{"host": 1, "codes": ["s3"]}',
        '{"host": "h", "codes": "s3"}',
        '{"host": "h", "login": {"user": "u", "phrase": "s3"}}',
        '{"host": "h", "login": {"phrase": "s3cret"}}',
        '{"codes": ["s3"], "host": "h", "mode": "',
        '["s3"]',
    ],
)
def test_a_refusal_never_repeats_a_secret(arguments):
    (result,) = process_response(chat_response(("connect", arguments)), [connect])
    assert result.error.type == "validation"
    assert "s3" not in f"{result.content} {result.error.__cause__}"
