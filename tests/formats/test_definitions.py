import asyncio
import subprocess
import sys

import pytest

from toolrail.errors import StrictError, UsageError
from toolrail.formats import FORMATS, definition, definitions
from toolrail.models import make_model
from toolrail.models.base import Request
from toolrail.schema.names import tool_alias
from toolrail.spec import ToolSpec

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
ANYTHING = {**CITY, "properties": {"city": {}}}
WEATHER = ToolSpec("weather", "Get the weather.", CITY, "read")
NAMED = {"name": "weather", "description": "Get the weather."}


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("openai-chat", {"type": "function", "function": {**NAMED, "parameters": CITY}}),
        ("litellm", {"type": "function", "function": {**NAMED, "parameters": CITY}}),
        ("openai", {"type": "function", **NAMED, "parameters": CITY, "strict": True}),
        ("anthropic", {**NAMED, "input_schema": CITY}),
        ("gemini", {"functionDeclarations": [{**NAMED, "parametersJsonSchema": CITY}]}),
        ("bedrock", {"toolSpec": {**NAMED, "inputSchema": {"json": CITY}}}),
        ("mcp", {**NAMED, "inputSchema": CITY, "annotations": {"readOnlyHint": True, "idempotentHint": True}}),
    ],
)
def test_each_format_has_its_shape(format, expected):
    assert definitions([WEATHER], format) == [expected]


@pytest.mark.parametrize("format", FORMATS)
def test_no_tools_and_no_description_leave_nothing_empty(format):
    assert definitions([], format) == []
    assert "description" not in str(definition(ToolSpec("quiet", "", CITY), format))


def test_an_unknown_format_names_the_choices():
    with pytest.raises(UsageError, match=r"'claude'.*anthropic"):
        definitions([], "claude")


def test_a_name_is_replaced_only_where_it_is_refused():
    spec = ToolSpec("files.read", "", CITY)
    assert definition(spec, "anthropic")["name"] == tool_alias("files.read") != "files.read"
    assert definition(spec, "gemini")["name"] == definition(spec, "mcp")["name"] == "files.read"


def test_responses_is_strict_unasked_only_without_loss():
    spec = ToolSpec("store", "", ANYTHING)
    assert definition(spec, "openai")["strict"] is False
    assert definition(WEATHER, "openai", strict=False)["strict"] is False
    with pytest.raises(StrictError, match=r"^store: .*city"):
        definition(spec, "openai", strict=True)


def test_strict_caps_are_counted_before_sending():
    specs = [ToolSpec(f"tool_{n}", "", CITY) for n in range(21)]
    assert definitions(specs[:20], "anthropic", True)
    with pytest.raises(StrictError, match="20"):
        definitions(specs, "anthropic", True)


@pytest.mark.parametrize(("model", "cap"), [("openai-chat:m", 128), ("gemini:m", 512)])
def test_a_vendors_cap_on_tools_is_counted_before_sending(model, cap, monkeypatch):
    for variable in "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL":
        monkeypatch.delenv(variable, raising=False)
    adapter = make_model(model, api_key="none")
    monkeypatch.setattr(adapter, "body", None)  # Were the count to let it pass, nothing could be sent.
    specs = [ToolSpec(f"tool_{n}", "", CITY) for n in range(cap + 1)]
    with pytest.raises(StrictError, match=str(cap)):
        asyncio.run(adapter.respond(Request([], specs)))


def test_a_definition_is_built_once():
    assert definition(WEATHER, "anthropic") is definitions([WEATHER], "anthropic")[0]


def test_a_first_definition_and_a_new_model_load_no_other_codec_and_no_sdk():
    program = """
import sys
from toolrail.formats import definitions
definitions([])
assert not {"asyncio", "toolrail.formats.gemini"} & set(sys.modules)
from toolrail.models import PROVIDERS, make_model
for provider in PROVIDERS:
    make_model(provider + ":m")
assert not {"openai", "anthropic", "google.genai", "boto3", "litellm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
