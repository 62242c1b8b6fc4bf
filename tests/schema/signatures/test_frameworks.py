"""What another framework would fill in is never the model's to set."""

from dataclasses import dataclass
from typing import Annotated, Optional

import pytest
from fastapi import Depends, Header, Security
from pydantic import create_model
from pydantic.json_schema import SkipJsonSchema

from tests.schema.support import parameters, run
from toolrail import DefinitionError, Injected, Tool, tool


def test_a_framework_dependency_fails_at_definition():
    @dataclass
    class Paging:
        user: int = Depends(int)

    def annotated(user: Annotated[int, Depends(int)] | None): ...
    def default(user=Security(int)): ...  # noqa: B008
    def header(user: Annotated[str, Header()]): ...
    def nested(paging: Paging): ...

    for function in annotated, default, header, nested:
        with pytest.raises(DefinitionError, match=r"user: Injected\["):
            tool(function)
    with pytest.raises(DefinitionError, match="Security"):
        Tool.from_schema("f", "", {}, default)


@pytest.mark.parametrize(
    ("module", "name", "is_marker"),
    [
        ("langchain_core.tools", "InjectedToolArg", True),
        ("langchain_core.tools", "InjectedToolCallId", True),
        ("langchain_core.runnables", "RunnableConfig", False),
        ("langchain_core.callbacks", "Callbacks", False),
        ("langchain_core.callbacks", "CallbackManagerForToolRun", False),
        ("langgraph.prebuilt", "InjectedState", True),
        ("langgraph.prebuilt", "ToolRuntime", False),
        ("langgraph.runtime", "Runtime", False),
        ("pydantic_ai", "RunContext", False),
        ("agents", "RunContextWrapper", False),
        ("agents.tool_context", "ToolContext", False),
        ("fastmcp", "Context", False),
        ("mcp.server.mcpserver", "Context", False),
    ],
)
def test_what_an_agent_framework_hides_is_never_offered(module, name, is_marker):
    theirs = getattr(pytest.importorskip(module), name)
    kinds = [Annotated[str, theirs], Annotated[str, theirs()]] if is_marker else [theirs, Optional[theirs]]  # noqa: UP045
    for kind in kinds:

        def orders(user: kind): ...
        def injected(user: Injected[kind]): ...

        fields = (
            create_model("Fields", __config__={"arbitrary_types_allowed": True}, user=(kind, ...))
            if is_marker
            else orders
        )
        for thing in orders, fields:
            with pytest.raises(DefinitionError, match="only its framework fills"):
                tool(thing)
        assert parameters(injected)["properties"] == {}


def test_a_default_that_fastmcp_fills_is_never_offered():
    token_claim = pytest.importorskip("fastmcp.dependencies").TokenClaim

    def orders(user: str = token_claim("sub")): ...

    with pytest.raises(DefinitionError, match="TokenClaim, which only its framework fills"):
        tool(orders)


def test_a_parameter_that_skips_the_schema_fails_at_definition():
    def orders(status: str, user: SkipJsonSchema[str] = ""): ...

    with pytest.raises(DefinitionError, match=r"'user'.*Injected"):
        tool(orders)


def test_a_function_can_serve_both_a_framework_and_a_model():
    def orders(user: Injected[int] = Depends(int)):  # noqa: B008
        return user

    assert (run(orders).output, tool(orders).signature.needs) == (7, ("user",))
