"""Other frameworks' real tool objects, run by our executor."""

import subprocess
import sys
from types import SimpleNamespace
from typing import Annotated

import agents
import fastmcp
import pydantic_ai as ai
import pytest
from fastmcp.dependencies import Depends
from langchain_core import tools as lc
from langgraph.types import interrupt
from pydantic import BaseModel, Field, field_validator

from toolrail import DefinitionError, ToolCall, ToolExecutor, ToolRegistry, UsageError, tool

Cents = Annotated[int, Field(gt=0, description="How much.")]
ANN = SimpleNamespace(user="ann")


@lc.tool("refund")
def in_langchain(cents: Cents, ctx: Annotated[object, lc.InjectedToolArg], memo: str = "") -> str:
    """Pay money back."""
    return f"{ctx.user} paid {cents}"


class InLangChainClass(lc.BaseTool):
    name: str = "refund"
    description: str = "Pay money back."

    def _run(self, cents: Cents, ctx: Annotated[object, lc.InjectedToolArg], memo: str = "", run_manager=None) -> str:
        return f"{ctx.user} paid {cents}"


async def with_run_context(ctx: ai.RunContext[None], cents: Cents, memo: str = "") -> str:
    """Pay money back."""
    return f"{ctx.user} paid {cents}"


@agents.function_tool(name_override="refund")
def in_agents(ctx: agents.RunContextWrapper[None], cents: Cents, memo: str = "") -> str:
    """Pay money back."""
    return f"{ctx.user} paid {cents}"


@fastmcp.FastMCP().tool(name="refund")
def in_fastmcp(cents: Cents, memo: str = "", ctx: object = Depends(lambda: None)) -> str:
    """Pay money back."""
    return f"{ctx.user} paid {cents}"


@fastmcp.tools.FunctionTool.from_function
def refund(cents: Cents, ctx: fastmcp.Context, memo: str = "") -> str:
    """Pay money back."""
    return f"{ctx.user} paid {cents}"


THEIRS = [in_langchain, InLangChainClass(), ai.Tool(with_run_context, name="refund"), in_agents, in_fastmcp, refund]


def pay(cents: int) -> str:
    """Pay."""
    return "paid"


def run(theirs, arguments, **options):
    executor = ToolExecutor([theirs], **options)
    return executor.execute(ToolCall("1", next(iter(executor)).name, arguments))


@pytest.mark.parametrize("theirs", THEIRS)
def test_descriptions_constraints_and_hidden_parameters_are_kept(theirs):
    ours = tool(theirs)
    properties = ours.spec.parameters["properties"]
    assert (ours.name, ours.description, list(properties)) == ("refund", "Pay money back.", ["cents", "memo"])
    assert properties["cents"]["description"] == "How much."
    assert run(theirs, {"cents": 5}, deps={"ctx": ANN}).output == "ann paid 5"
    for wrong in {"cents": 0}, {"cents": 5, "ctx": "bob"}:
        assert run(theirs, wrong, deps={"ctx": ANN}).error.type == "validation"
    with pytest.raises(UsageError, match="ctx"):
        run(theirs, {"cents": 5})


@pytest.mark.parametrize("theirs", THEIRS)
def test_a_policy_can_be_added(theirs):
    assert run(tool(theirs, approve=True), {"cents": 5}, deps={"ctx": ANN}).error.type == "permission"


async def is_large(context, arguments, call_id):
    return arguments["cents"] > 50


@pytest.mark.parametrize(
    ("theirs", "asked"),
    [
        (ai.Tool(pay, requires_approval=True), [1, 99]),
        (ai.FunctionToolset([pay], requires_approval=True), [1, 99]),
        (ai.FunctionToolset([pay]).approval_required(), [1, 99]),
        (ai.FunctionToolset([pay]).approval_required(lambda _, __, arguments: arguments["cents"] > 50), [99]),
        (ai.FunctionToolset([pay]).approval_required(lambda context, *_: getattr(context, "deps", False)), [1, 99]),
        (agents.function_tool(pay, needs_approval=True), [1, 99]),
        (agents.function_tool(pay, needs_approval=is_large), [99]),
        (agents.function_tool(pay), []),
    ],
)
def test_their_approval_is_kept(theirs, asked):
    assert [cents for cents in (1, 99) if run(theirs, {"cents": cents}).error] == asked


def test_a_toolset_gives_its_tools_under_its_names():
    own = ai.FunctionToolset([pay], timeout=5)
    tools = ToolRegistry(ai.CombinedToolset([own.prefixed("bank"), own.renamed({"send": "pay"})]))
    assert [(each.name, each.options.timeout) for each in tools] == [("bank_pay", 5), ("send", 5)]


@pytest.mark.parametrize(
    "theirs",
    [
        ai.Tool(pay, prepare=lambda context, definition: None),
        ai.FunctionToolset([pay]).filtered(lambda context, definition: False),
        agents.function_tool(pay, is_enabled=False),
        agents.Agent("inner").as_tool("ask", "Ask."),
        fastmcp.tools.FunctionTool.from_function(pay, auth=lambda context: False),
    ],
)
def test_a_guard_that_cannot_be_kept_is_refused(theirs):
    with pytest.raises(DefinitionError, match="its own framework"):
        ToolRegistry([theirs])


def test_a_fastmcp_server_gives_its_tools():
    server = fastmcp.FastMCP(tools=[refund])
    server.tool(annotations={"readOnlyHint": True})(pay)
    server.tool(pay, name="for_its_page", meta={"ui": {"visibility": ["app"]}})
    server.resource("shop://hours")(lambda: "9 to 5")
    for tools in server, [server]:
        effects = [(each.name, each.options.effect == "read") for each in ToolRegistry(tools)]
        assert effects == [("refund", False), ("pay", True)]
    assert ToolExecutor(server).execute(ToolCall("1", "pay", {"cents": 5})).output == "paid"


@pytest.mark.parametrize(
    "guard",
    [
        lambda server: server.disable(names={"refund"}),
        lambda server: server.local_provider.tool(pay, enabled=False),
        lambda server: server.add_middleware(fastmcp.server.middleware.Middleware()),
        lambda server: server.mount(fastmcp.FastMCP(), "inner"),
        lambda server: setattr(server, "auth", object()),
    ],
)
def test_a_fastmcp_server_that_guards_its_tools_is_refused(guard):
    server = fastmcp.FastMCP(tools=[refund])
    guard(server)
    with pytest.raises(DefinitionError, match="its own framework"):
        ToolRegistry(server)


def test_a_crash_is_not_turned_into_a_result_and_a_refusal_is_read():
    def pay(cents: int):
        """Pay."""
        raise lc.ToolException("Too much.") if cents > 50 else ConnectionError()

    crashed = run(agents.function_tool(pay), {"cents": 1}).error
    refused = run(lc.StructuredTool.from_function(pay, handle_tool_error=True), {"cents": 99}).error
    assert (crashed.outcome_unknown, refused.outcome_unknown, refused.message) == (True, False, "Too much.")


def raising(error):
    def pay(cents: int):
        """Pay."""
        raise error

    return pay


ERRORS_FOR_THE_MODEL = [
    (lc.tool, lc.ToolException),
    (ai.Tool, ai.ModelRetry),
    (ai.Tool, ai.exceptions.ToolFailed),
    (fastmcp.tools.FunctionTool.from_function, fastmcp.exceptions.ToolError),
]


@pytest.mark.parametrize(("make", "kind"), ERRORS_FOR_THE_MODEL)
def test_an_error_for_the_model_means_that_nothing_happened(make, kind):
    try:
        raise KeyError("The application's own, which is none of the tool's business.")
    except KeyError:
        error = run(tool(make(raising(kind("Too much."))), run_in="inline"), {"cents": 1}).error
    assert (error.message, error.outcome_unknown) == ("Too much.", False)


@pytest.mark.parametrize(("make", "kind"), ERRORS_FOR_THE_MODEL)
def test_an_error_for_the_model_that_only_words_a_crash_leaves_the_outcome_unknown(make, kind):
    async def pay(cents: int):
        """Pay."""
        try:
            raise TimeoutError
        except Exception as error:
            raise kind("The bank did not answer.") from error

    error = run(make(pay), {"cents": 1}).error
    assert (error.message, error.outcome_unknown) == ("The bank did not answer.", True)


def interrupting(cents: int):
    """Pay."""
    return interrupt("May I?")


@pytest.mark.parametrize(
    ("theirs", "told", "fix", "is_unknown"),
    [
        (ai.Tool(raising(ai.ApprovalRequired())), "needs a person's approval", "approve=", False),
        (ai.Tool(raising(ai.CallDeferred())), "handed its work on", "toolrail.Later", True),
        (lc.tool(interrupting), "stopped to ask a person", "approve=", True),
    ],
)
def test_a_tool_that_would_pause_its_framework_is_explained(theirs, told, fix, is_unknown, caplog):
    error = run(theirs, {"cents": 1}).error
    assert told in error.message and error.outcome_unknown == is_unknown
    assert fix in caplog.text


def test_an_inner_tools_wish_for_approval_does_not_say_that_the_outer_one_did_nothing():
    inner = tool(raising(ai.ApprovalRequired()), name="inner")

    def outer(cents: int):
        """Pay twice."""
        inner(cents)

    assert run(ai.Tool(outer), {"cents": 1}).error.outcome_unknown


def test_the_validators_of_an_args_schema_run_before_the_tool():
    class Payment(BaseModel):
        cents: int

        @field_validator("cents")
        def is_even(cls, cents):
            assert cents % 2 == 0
            return cents

    theirs = lc.tool(pay, args_schema=Payment)
    assert (run(theirs, {"cents": 1}).error.type, run(theirs, {"cents": 2}).output) == ("validation", "paid")


def test_tools_that_are_given_by_a_schema():
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}

    async def invoke(context, arguments):
        return arguments

    for theirs in (
        lc.Tool("echo", lambda text: text, "Echo."),
        lc.StructuredTool(name="echo", args_schema=schema, func=lambda **arguments: arguments),
        ai.Tool.from_schema(lambda **arguments: arguments, "echo", "Echo.", schema),
        agents.FunctionTool("echo", "Echo.", dict(schema), invoke),
    ):
        assert "hello" in run(theirs, {"text": "hello"}).content
        assert run(theirs, {}).error.type == "validation"


def test_what_is_not_for_the_model_stays_out_of_the_result():
    def look():
        """Look."""
        return "seen", "secret"

    for theirs in (
        lc.tool(look, response_format="content_and_artifact"),
        ai.Tool(lambda: ai.ToolReturn("seen", metadata="secret"), name="look"),
        fastmcp.tools.FunctionTool.from_function(lambda: fastmcp.tools.ToolResult("seen", meta={"a": 1}), name="look"),
    ):
        assert run(theirs, {}).content == "seen"


@pytest.mark.slow
def test_no_other_framework_is_imported():
    program = """
import sys, toolrail
from langchain_core.tools import Tool
toolrail.tool(Tool("echo", lambda text: text, "Echo."))
print(*{"agents", "fastmcp", "pydantic_ai", "langgraph"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
