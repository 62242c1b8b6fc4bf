"""The tools that a run's model is shown, and which of them each of its calls means."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.agent.builtin_tools import final_answer, tool_search
from toolrail.agent.builtin_tools.read_result import read_result
from toolrail.agent.settings import AgentSettings
from toolrail.calls import ToolCall
from toolrail.errors import ToolError, UsageError
from toolrail.execution.settings import BoundTool, tools_with_secrets
from toolrail.formats.history import without_native
from toolrail.journal.keys import request_digest
from toolrail.rendering import as_json
from toolrail.schema.validation.parse import invalid
from toolrail.tools.tool import Tool
from toolrail.transcript import Message
from toolrail.utils.sensitive import MASK


@dataclass(slots=True)
class Route:
    request: ToolCall
    """As the executor should see it."""
    tool: BoundTool
    refusal: ToolError | None = None


class ToolCatalog:
    """The tools that the model is offered. The list is the same on each request of a run.

    A change would void the provider's cache, and the thinking that Claude has done so far. So `read_result` is there
    from the start. Only an agent that has no tools goes without it, since its model may take none.
    """

    def __init__(self, settings: AgentSettings, allowed: Collection[str] | None, history: Sequence[Message]) -> None:
        self._settings = executor = settings.executor.settings
        self.tools = [tool for tool in executor.registry if allowed is None or tool.name in allowed]
        searches = settings.search_above is not None and len(self.tools) > settings.search_above
        own: list[Tool[..., Any]] = [tool_search.search_tools, tool_search.call_tool] if searches else []
        own += [settings.typed.tool] if settings.typed else []
        for tool in own:
            if tool.name in executor.registry:
                raise UsageError(f"The agent needs the name {tool.name!r} for a tool of its own. Rename yours.")
        shown = (
            [tool for tool in self.tools if tool.name in settings.pinned or tool.runs_scripts]
            if searches
            else self.tools
        )
        has_results = any(message["role"] == "tool" for message in history)
        self.can_read = bool(self.tools or has_results) and read_result.name not in executor.registry.by_name
        """Whether the model is offered `read_result`. A tool of the user's that has this name takes its place."""
        own += [read_result] if self.can_read else []
        self.specs = tuple(tool.spec_among(shown) for tool in shown + own)
        self._own = {tool.name: tool for tool in own}
        self.allowed = None if allowed is None else frozenset({*allowed, *self._own})

    def digest_of(self, entry: Mapping[str, Any]) -> str:
        """Name a call in an assistant's message, so that its record can be found from a history."""
        name, arguments = entry["function"]["name"], entry["function"]["arguments"]
        has_secrets = self.route(ToolCall("", name, arguments)).tool.validator.has_secrets
        return request_digest(entry["id"], name, None if has_secrets else arguments)

    def shown(self, entry: Mapping[str, Any]) -> str:
        """Write a call of an assistant's message with its secrets masked."""
        route = self.route(ToolCall("", entry["function"]["name"], entry["function"]["arguments"]))
        call = route.tool.mask(route.request)
        return f"{call.name} {call.arguments if isinstance(call.arguments, str) else as_json(call.arguments)}"

    @property
    def has_secrets(self) -> bool:
        """Whether any of the executor's tools has a secret parameter."""
        return bool(self._settings.derive(tools_with_secrets))

    def without_secrets(self, message: Any) -> Any:
        """Give a message with the secret arguments of its calls masked. The provider's own copy goes too."""
        entries = list(map(self._masked, message.get("tool_calls", ())))
        if entries == message.get("tool_calls", []):
            return message
        return without_native(message) | {"tool_calls": entries}

    def _masked(self, entry: Mapping[str, Any]) -> Mapping[str, Any]:
        request = ToolCall("", entry["function"]["name"], entry["function"]["arguments"])
        route = self.route(request)
        if not route.tool.has_secrets:
            return entry
        shown = route.tool.mask(route.request)
        if not route.tool.is_known and MASK not in as_json(shown.arguments):
            return entry  # It may be another agent's call, whose record is found by this very text.
        is_direct = route.request is request  # Otherwise it went through `call_tool`.
        arguments = shown.arguments if is_direct else {"name": shown.name, "arguments": shown.arguments}
        return {**entry, "function": {"name": request.name, "arguments": as_json(arguments)}}

    def route(self, request: ToolCall, is_alone: bool = True) -> Route:
        """Find the tool of a call. The agent's own tools take the one path too, but not the user's middleware."""
        own = self._own.get(request.name)
        if own is None:
            return Route(request, self._settings.bind(request.name))
        route = Route(request, self._settings.without_middleware().bind_tool(own))
        if own is tool_search.call_tool:
            try:
                inner = tool_search.unwrap(request)
                return Route(inner, self._settings.bind(inner.name))
            except ToolError as error:  # No tool has this name, so its arguments are masked as any tool's might be.
                return Route(request, self._settings.bind(request.name), error)
        elif own.name == final_answer.NAME and not is_alone:
            route.refusal = invalid("Give the final answer alone, after you have seen the results of your other calls.")
        return route
