from typing import Annotated, Any

import pytest
from pydantic import Field

from toolrail import Image, Tool, UsageError, lint, tool
from toolrail.tools import lint as linter


@tool(effect="read")
def get_order(order_id: Annotated[int, "Number on the receipt"]):
    """Look up an order."""


@tool(effect="write")
def refund(cents: Annotated[int, Field(gt=0, description="Amount")], extra: Annotated[Any, "Anything"] = None):
    """Pay money back to the customer."""


def described(name, description, properties=None):
    return Tool.from_schema(name, description, {"properties": properties or {}}, print, effect="read")


def codes(findings):
    return [(finding.tool, finding.level, finding.code) for finding in findings]


def test_good_tools_get_notes_at_most():
    assert lint([get_order]) == []
    assert {finding.level for finding in lint([get_order, refund])} == {"note"}


def test_a_bare_function():
    def ping(host: str, count: Annotated[int, "How many"]): ...

    findings = lint([ping])
    assert [finding.code for finding in findings] == ["no-description", "undocumented-parameter", "undeclared-effect"]
    assert findings[1].message == "No description for: host."


def test_what_a_provider_cannot_hold_is_noted_for_that_provider():
    strict, ignored = lint([refund], ["gemini", "anthropic"])[::-1]
    assert (strict.code, strict.format) == ("not-strict", "anthropic") and "`extra`" in strict.message
    assert (ignored.code, ignored.format) == ("ignored-keyword", "gemini") and "exclusiveMinimum" in ignored.message


def test_stand_ins_are_noted_where_they_are_used():
    dotted = described("files.read", "Read.", {"Content-Type": {"type": "string", "description": "Kind"}})
    found = {(finding.code, finding.format) for finding in lint([dotted], ["anthropic", "gemini", "mcp"])}
    assert found == {("renamed-tool", "anthropic"), ("renamed-parameter", "gemini")}


def test_a_parameter_that_nothing_fits():
    broken = described("book", "Book.", {"seats": {"type": "integer", "enum": ["1", "2"], "description": "Seats"}})
    assert codes(lint([broken], ["mcp"])) == [("book", "warning", "impossible-parameter")]


def test_too_many_tools_is_an_error_for_the_provider_that_refuses_them():
    tools = [described(f"tool_{number}", f"Number {number}.") for number in range(129)]
    assert [(f.tool, f.level, f.code, f.format) for f in lint(tools)] == [
        (None, "error", "too-many-tools", "openai-chat")
    ]
    assert lint(tools[:128]) == []


def test_near_identical_tools():
    text = "Find the customer's orders by email address, newest first, with their status and totals"
    tools = [
        described("find_orders", text),
        described("search", f"{text} included."),
        described("findOrders", "Something else."),
        described("to_km", "Convert miles to kilometres."),
        described("to_miles", "Convert kilometres to miles."),
    ]
    findings = lint(tools)
    assert codes(findings) == [("search", "warning", "similar-tools"), ("findOrders", "warning", "similar-tools")]
    assert all("find_orders" in finding.message for finding in findings)


def test_comparisons_grow_with_the_tools_and_not_with_their_square(monkeypatch):
    compared, jaccard = [], linter._jaccard
    monkeypatch.setattr(linter, "_jaccard", lambda *pair: compared.append(1) or jaccard(*pair))
    tools = [get_order.replace(f"t{number}", f"Get the record of shelf {number}.") for number in range(2000)]
    findings = lint([*tools, get_order.replace("again", "Get the record of shelf 3.")], ["mcp"])
    assert codes(findings) == [("again", "warning", "similar-tools")]
    assert len(compared) < 50 * len(tools)


def test_an_unknown_format_is_the_programmers_error():
    with pytest.raises(UsageError, match="Unknown format"):
        lint([get_order], ["opnai"])


def test_token_cost_follows_the_definition():
    longer = get_order.replace(description=get_order.description + " word" * 100)
    assert 30 < linter.token_cost(get_order) < 80
    assert 80 < linter.token_cost(longer, "anthropic") - linter.token_cost(get_order, "anthropic") < 130


def test_a_schema_that_cannot_be_sent_is_an_error():
    options = [{"properties": {f"p{number}": {"type": "string"}}} for number in range(2001)]
    vast = Tool.from_schema("vast", "Vast.", {"anyOf": options}, print, effect="read")
    assert codes(lint([vast], ["anthropic", "mcp"])) == [("vast", "error", "refused")]


def test_a_result_that_a_model_cannot_be_shown():
    class Connection: ...

    def opaque() -> dict[str, list[Connection | None]]: ...
    def readable() -> tuple[Any, bytes, Image, dict, None]: ...

    (finding,) = [each for each in lint([opaque, readable]) if each.code == "unreadable-result"]
    assert (finding.tool, finding.level, "Connection" in finding.message) == ("opaque", "warning", True)


def test_a_query_that_has_not_been_run_cannot_be_shown():
    from sqlalchemy.orm import Query

    def bare() -> Query: ...

    def generic() -> Query[int]: ...

    assert [each.tool for each in lint([bare, generic]) if each.code == "unreadable-result"] == ["bare", "generic"]
