"""Plain Python functions in, safe LLM tool calls out, with any provider."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrail.agent.agent import Agent
    from toolrail.agent.run import Event, Run, RunEnded
    from toolrail.calls import Decision, Happened, Later, NotHappened, PendingCall, ToolCall, ToolResult
    from toolrail.context import Injected, PerCall, ToolContext
    from toolrail.errors import (
        ConversationBusyError,
        DefinitionError,
        IncompleteRunError,
        JournalError,
        MissingExtraError,
        NotFoundError,
        ProviderError,
        StrictError,
        ToolError,
        ToolErrorType,
        ToolrailError,
        UsageError,
    )
    from toolrail.events import CallFinished, CallStarted, CallWaiting, Progress, TextDelta
    from toolrail.execution.executor import ToolExecutor
    from toolrail.execution.process_response import ToolResults, aprocess_response, process_response
    from toolrail.execution.review.plans import Plan
    from toolrail.execution.undo import UndoReport
    from toolrail.formats import StreamAssembler, aassemble_stream, assemble_stream
    from toolrail.journal.records import AuditEvent
    from toolrail.journal.store import Journal
    from toolrail.media import File, Image
    from toolrail.messages import ProviderToolUsed, ReasoningDelta, Reply, TextRetracted
    from toolrail.models.base import Model, Request
    from toolrail.models.catalog import make_model
    from toolrail.models.fallback import Fallback
    from toolrail.rendering import register_renderer
    from toolrail.tools.info import FuncInfo
    from toolrail.tools.lint import Finding, lint, token_cost
    from toolrail.tools.policies import Approval, Budget
    from toolrail.tools.registry import ToolRegistry, get_tool_defs
    from toolrail.tools.tool import Tool, tool
    from toolrail.transcript import Message, Usage

__all__ = [
    "Agent",
    "Approval",
    "AuditEvent",
    "Budget",
    "CallFinished",
    "CallStarted",
    "CallWaiting",
    "ConversationBusyError",
    "Decision",
    "DefinitionError",
    "Event",
    "Fallback",
    "File",
    "Finding",
    "FuncInfo",
    "Happened",
    "Image",
    "IncompleteRunError",
    "Injected",
    "Journal",
    "JournalError",
    "Later",
    "Message",
    "MissingExtraError",
    "Model",
    "NotFoundError",
    "NotHappened",
    "PendingCall",
    "PerCall",
    "Plan",
    "Progress",
    "ProviderError",
    "ProviderToolUsed",
    "ReasoningDelta",
    "Reply",
    "Request",
    "Run",
    "RunEnded",
    "StreamAssembler",
    "StrictError",
    "TextDelta",
    "TextRetracted",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolErrorType",
    "ToolExecutor",
    "ToolRegistry",
    "ToolResult",
    "ToolResults",
    "ToolrailError",
    "UndoReport",
    "Usage",
    "UsageError",
    "aassemble_stream",
    "aprocess_response",
    "assemble_stream",
    "get_tool_defs",
    "lint",
    "make_model",
    "process_response",
    "register_renderer",
    "token_cost",
    "tool",
]

# Each module loads on first use: a program that only needs schemas never pays for asyncio or SQLAlchemy.
_MODULES = {
    "agent.agent": ["Agent"],
    "agent.run": ["Run", "RunEnded", "Event"],
    "calls": ["Decision", "Happened", "Later", "NotHappened", "PendingCall", "ToolCall", "ToolResult"],
    "context": ["Injected", "PerCall", "ToolContext"],
    "errors": [
        "ConversationBusyError",
        "DefinitionError",
        "IncompleteRunError",
        "JournalError",
        "MissingExtraError",
        "NotFoundError",
        "ProviderError",
        "StrictError",
        "ToolError",
        "ToolErrorType",
        "ToolrailError",
        "UsageError",
    ],
    "events": ["CallFinished", "CallStarted", "CallWaiting", "Progress", "TextDelta"],
    "execution.executor": ["ToolExecutor"],
    "execution.review.plans": ["Plan"],
    "execution.undo": ["UndoReport"],
    "execution.process_response": ["ToolResults", "aprocess_response", "process_response"],
    "formats": ["StreamAssembler", "aassemble_stream", "assemble_stream"],
    "journal.records": ["AuditEvent"],
    "journal.store": ["Journal"],
    "media": ["File", "Image"],
    "transcript": ["Message", "Usage"],
    "models.base": ["Model", "Request"],
    "rendering": ["register_renderer"],
    "models.catalog": ["make_model"],
    "models.fallback": ["Fallback"],
    "messages": ["ProviderToolUsed", "ReasoningDelta", "Reply", "TextRetracted"],
    "tools.info": ["FuncInfo"],
    "tools.lint": ["Finding", "lint", "token_cost"],
    "tools.policies": ["Approval", "Budget"],
    "tools.registry": ["ToolRegistry", "get_tool_defs"],
    "tools.tool": ["Tool", "tool"],
}

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"toolrail.{module}"), name))
        raise AttributeError(f"module 'toolrail' has no attribute {name!r}")

    def __dir__():
        return __all__
