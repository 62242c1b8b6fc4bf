"""Which names each page of the reference has. What is said of a name comes from its docstring."""

from typing import NamedTuple


class Page(NamedTuple):
    file: str
    title: str
    names: dict[str, str]
    """For each module, the names to import from it, separated by spaces. `*` is all that it exports."""
    returned: str = ""
    """The paths of classes that programs are given, and never import."""


PAGES = [
    Page(
        "tools.md",
        "Defining tools",
        {
            "toolrail": """tool Tool ToolRegistry get_tool_defs FuncInfo Injected PerCall ToolContext File Image
                register_renderer lint Finding token_cost""",
            "toolrail.tools.embedding": "LocalEmbedder",
        },
    ),
    Page(
        "calls.md",
        "Calls and results",
        {
            "toolrail": """process_response aprocess_response ToolResults ToolExecutor ToolCall ToolResult
                StreamAssembler assemble_stream aassemble_stream""",
        },
    ),
    Page(
        "agent.md",
        "Agents and models",
        {
            "toolrail": """Agent Run Usage Message make_model Fallback Model Request Reply Event TextDelta TextRetracted
                ReasoningDelta ProviderToolUsed ModelDelayed CallStarted Progress CallFinished CallWaiting RunEnded""",
            "toolrail.scripts": "*",
        },
    ),
    Page(
        "policies.md",
        "Policies and the journal",
        {
            "toolrail": """Approval Budget Known Untrusted PendingCall Plan Decision Happened NotHappened Later
                UndoReport Journal AuditEvent""",
        },
        returned="""execution.review.plans.PlannedTool execution.review.plans.PlannedBudget execution.writes.Write
            journal.records.Switch execution.policies.standing.StandingApproval journal.erasure.Erasure
            journal.checkpoints.Verification""",
    ),
    Page(
        "errors.md",
        "Errors",
        {
            "toolrail": """ToolrailError ToolError ToolErrorType DefinitionError StrictError UsageError NotFoundError
                ConversationBusyError ProviderError JournalError IncompleteRunError MissingExtraError""",
        },
    ),
    Page("testing.md", "Test models and evals", {"toolrail.testing": "*"}),
    Page("service.md", "Serving", {"toolrail.service": "*"}),
    Page(
        "integrations.md",
        "Integrations",
        {
            "toolrail.integrations.mcp": "*",
            "toolrail.integrations.openapi": "*",
            "toolrail.integrations.langchain": "to_langchain",
            "toolrail.integrations.pydantic_ai": "to_pydantic_ai",
            "toolrail.integrations.openai_agents": "to_openai_agents",
            "toolrail.integrations.temporal": "TemporalRuns TemporalUnavailableError work",
        },
    ),
]

# Programs make these records themselves, so their constructors are shown.
MADE_BY_PROGRAMS = {"Happened", "Later", "NotHappened", "PerCall", "Reply", "ToolCall", "Untrusted"}

# These members have no underscore because other modules of toolrail use them, but they are not for programs.
INTERNAL = {
    "Approval": "needs_names takes_context",
    "Budget": "tools label unit",
    "Caller": "identity is_operator dependencies may_decide may_manage",
    "Erasure": "require_finished",
    "Journal": "apply update log_run runs runs_under_way resumable enough_alike is_journal",
    "McpTools": "__init__ check_policies instructions_for",
    "Oidc": "identify",
    "OpenAPITools": "__init__ check_policies",
    "Role": "example scopes matches caller_of",
    "Slack": "open_cards refresh tell",
    "TemporalRuns": "publish_keys connection",
    "Tool": "runs_scripts state holds_back_repeats spec_among validator_among",
    "ToolContext": "on_progress",
    "ToolExecutor": "run_one run_batch new_context require_dependencies may_ask may_wait records",
    "ToolRegistry": "cached revision inline_executor find expects specs",
    "ToolResult": "details encoder history_entry",
    "Write": "asked is_edited undo_of for_the_model",
}
